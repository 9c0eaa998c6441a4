"""Faults on real gateways in front of real llama.cpp servers. Each must page once, for the layer at fault."""

import itertools
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tests.gateways.programs import CATALOGUE_NAMES, ask, gateway
from tests.support.engines import llama_server
from tests.support.panels import Viewer
from tests.support.stack import running_up
from tests.support.tools import free_port
from tokenpager.render import grafana

pytestmark = [pytest.mark.engine, pytest.mark.long]

GATEWAYS = ("litellm", "smg", "vllm-router")
TEAMS = ("search", "search", "support")
BAR_SECONDS = 120


class Path:
    """Three ports for engines and two for each gateway, so that a replacement can start before its predecessor ends."""

    def __init__(self, cleanup):
        self.cleanup, self.engines, self.gateways, self.answers = cleanup, {}, {}, []
        self.engine_ports = [free_port() for _ in range(3)]
        self.gateway_ports = {name: [free_port(), free_port()] for name in GATEWAYS}

    def spec(self):
        def at(ports):
            return {"urls": [f"127.0.0.1:{port}" for port in ports], "startup_grace": "1h"}

        gateways = {
            name: {"gateway": CATALOGUE_NAMES[name], "targets": ["chat"], **at(ports)}
            for name, ports in self.gateway_ports.items()
        }
        gateways["litellm"] |= {"probe": True, "api_key_file": "key"}
        chat = {"engine": "llamacpp", "model": "smol", "min_replicas": 2, **at(self.engine_ports)}
        return {"scrape_interval": "15s", "targets": {"chat": chat}, "gateways": gateways}

    def start_engines(self, *numbers):
        for n in numbers:
            self.engines[n] = self.cleanup.enter_context(llama_server("--threads", "1", port=self.engine_ports[n]))

    def start_gateways(self, copy, *engines):
        urls = [self.engines[n].url for n in engines]
        self.gateways = {
            name: self.cleanup.enter_context(gateway(name, urls, ports[copy]))
            for name, ports in self.gateway_ports.items()
        }

    @contextmanager
    def clients(self):
        over = threading.Event()

        def client(name):
            for team, stream in zip(itertools.cycle(TEAMS), itertools.cycle((False, True))):
                self.answers.append(ask(self.gateways[name].url, team, stream, 45, max_tokens=2) | {"through": name})
                if over.wait(3):
                    return

        threads = [threading.Thread(target=client, args=(name,)) for name in GATEWAYS]
        try:
            for thread in threads:
                thread.start()
            yield
        finally:
            over.set()
            for thread in threads:
                thread.join()


def pages(up, since):
    """Seconds until each alert first paged, by its name and target."""
    first = {}
    for sent in (sent for sent in up.inbox.of("page") if sent.at > since):
        for labels in (alert["labels"] for alert in sent.alerts if alert["status"] == "firing"):
            first.setdefault((labels["alertname"], labels["target"]), round(sent.at - since))
    return first


def tenant_errors(up, answers, since):
    """How far each figure on the board is from what LiteLLM's clients counted."""
    counted = Counter()
    for answer in (answer for answer in answers if answer["through"] == "litellm"):
        # No team has a rate limit here, so a 429 says that LiteLLM had no backend.
        figures = (1, answer["status"] >= 429, answer["prompt_tokens"], answer["completion_tokens"])
        counted.update({(answer["team"], column): int(n) for column, n in zip("ABCD", figures, strict=True)})
    lines = Viewer(grafana.recorded(up.plan)["tenants"], up.prometheus, since, time.time()).lines(
        "Totals in this time range"
    )
    shown = {(line.labels["tenant"], line.ref_id): line.value for line in lines}
    print({key: (count, shown.get(key)) for key, count in counted.items()})
    return [abs(shown[key] / count - 1) for key, count in counted.items() if count]


def test_faults_on_the_request_path(tmp_path):
    (tmp_path / "key").write_text("sk-probe")
    results = {}

    @contextmanager
    def drill(name):
        began = time.time()
        yield
        results[name] = pages(up, began)
        print(name, results[name], flush=True)

    with ExitStack() as cleanup:
        path = Path(cleanup)
        path.start_engines(0, 1)
        path.start_gateways(0, 0, 1)
        up, started = cleanup.enter_context(running_up(tmp_path, path.spec())), time.time()
        time.sleep(30)
        with path.clients():
            with drill("rolling restart"):
                time.sleep(45)
                replaced = [*path.gateways.values(), path.engines[0]]
                path.start_engines(2)
                path.start_gateways(1, 1, 2)
                time.sleep(30)
                for program in replaced:
                    program.child.kill()
                time.sleep(BAR_SECONDS)
                assert up.notified() == []
            for name, killed in (("one backend", [1]), ("both backends", [1, 2])):
                with drill(name):
                    for number in killed:
                        path.engines[number].kill()
                    time.sleep(BAR_SECONDS + 15)
                    path.start_engines(*killed)
                    # Long enough for the routers to admit them again, and for any late page.
                    time.sleep(210)
        time.sleep(100)
        errors = tenant_errors(up, path.answers, started)
        processes = [psutil.Process(each.child.process.pid) for each in path.gateways.values()]
        with path.clients():
            with drill("freeze"):
                for process in processes:
                    process.suspend()
                time.sleep(BAR_SECONDS)
                for process in processes:
                    process.resume()
                time.sleep(75)
            with drill("kill"):
                for each in path.gateways.values():
                    each.child.kill()
                time.sleep(BAR_SECONDS)
        assert [sent.names for sent in up.inbox.of("ticket")] == []

    engines = {("ReplicasBelowMinimum", "chat")}
    assert {name: set(paged) for name, paged in results.items()} == {
        "rolling restart": set(),
        "one backend": engines,
        "both backends": engines,
        "freeze": {("GatewayFrozen", name) for name in GATEWAYS},
        "kill": {("GatewayDown", name) for name in GATEWAYS},
    }
    assert max(seconds for paged in results.values() for seconds in paged.values()) <= BAR_SECONDS
    assert max(errors) <= 0.01
