"""A constructed engine whose faults a test can switch, and the probe running against it in this process."""

import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.tools import wait_until
from tokenpager.live.probe.fleet import fleets_of
from tokenpager.live.probe.server import ProbeServer
from tokenpager.names import PROBE_REPLICA

COMPLETION = {"choices": [{"text": ",", "finish_reason": "length"}], "usage": {"prompt_tokens": 2}}
EMBEDDING = {"data": [{"embedding": [0.5, -0.5]}], "usage": {"prompt_tokens": 2}}


class FakeVllm(FakeServer):
    def __init__(self, **options):
        routes = {
            "/metrics": lambda _: (200, self.page()),
            "/version": (200, {"version": "0.32.0"}),
            "/v1/models": (200, {"data": [{"id": "smol"}]}),
            "/v1/completions": lambda _: self._compute(COMPLETION),
            "/v1/embeddings": lambda _: self._compute(EMBEDDING),
        }
        super().__init__(routes, **options)
        self.label, self.tokens, self.awake, self.is_busy = "smol", 0, 1, False
        self.thawed = threading.Event()
        self.thawed.set()

    def __exit__(self, *_):
        self.thawed.set()
        super().__exit__()

    def page(self):
        self.tokens += self.is_busy
        own = f'engine="0",model_name="{self.label}"'
        return (
            f"vllm:num_requests_running{{{own}}} 0\n"
            f"vllm:num_requests_waiting{{{own}}} 0\n"
            f"vllm:generation_tokens_total{{{own}}} {self.tokens}\n"
            f'vllm:engine_sleep_state{{{own},sleep_state="awake"}} {self.awake}\n'
        )

    def _compute(self, result):
        self.thawed.wait()
        self.tokens += 1
        return 200, result


class ProbeClient:
    def __init__(self, url):
        self.url = url

    def get(self, path):
        return httpx.get(self.url + path, trust_env=False, verify=False, timeout=30)

    def samples(self, name, **labels):
        return [
            sample
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def states(self):
        return {s.labels[PROBE_REPLICA]: s.labels["state"] for s in self.samples("tokenpager_probe_state") if s.value}

    def reaches(self, *states, timeout=30):
        wait_until(lambda: sorted(self.states().values()) == sorted(states), timeout, f"the states {states}")


@contextmanager
def probing(target, root=Path(), **spec):
    """The probe on one target named chat, which by default is quick to ask and slow to give up."""
    target = {"engine": "vllm", **target, "probe": {"quiet": "1s", **target.get("probe", {})}}
    plan = plan_of({"targets": {"chat": target}, **spec})
    if "patience" in target["probe"]:
        # A spec cannot make the allowance as short as a test wants it.
        plan = replace(plan, targets=(replace(plan.targets[0], prefill_allowance=0),))
    fleets = fleets_of(plan, root)
    with ProbeServer("127.0.0.1", 0, fleets) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for fleet in fleets:
            fleet.start()
        try:
            yield ProbeClient(f"http://127.0.0.1:{server.server_address[1]}")
        finally:
            for fleet in fleets:
                fleet.stop()
            server.shutdown()
