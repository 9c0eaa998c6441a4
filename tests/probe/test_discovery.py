"""Selector targets, through real Prometheus scraping constructed engines."""

from pathlib import Path

import pytest
import yaml

from tests.probe.fakes import FakeVllm, probing
from tests.support.fake_server import FakeServer
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tests.support.tools import wait_until
from tokenpager.clients.prometheus import Prometheus
from tokenpager.live.probe.discovery import Discovery
from tokenpager.live.probe.target import ProbeTarget

DISCOVERY_OK = "tokenpager_probe_discovery_ok"
LABELS = {"replica": "pod", "group_by": ["cluster"]}
SELECTOR = {"engine": "vllm", "selector": {"job": "engines"}}


def discovered(prometheus, target=SELECTOR, labels=LABELS):
    plan = plan_of({"labels": labels, "prometheus": {"url": prometheus.base_url}, "targets": {"chat": target}})
    replicas = Discovery(ProbeTarget(plan.targets[0], plan, Path())).replicas(prometheus)
    return {replica.key: (replica.url, replica.metrics_path, replica.params) for replica in replicas}


def store(*rows, **extra):
    """Answers every query with these label sets, and has no /api/v1/targets, as a long-term store."""
    result = [{"metric": labels, "value": [0, "1"]} for labels in rows]
    return {"/api/v1/query": (200, {"status": "success", "data": {"resultType": "vector", "result": result}, **extra})}


def test_real_prometheus_gives_each_replica_its_address_and_never_a_router():
    routers_page = 'vllm:num_requests_running{server="http://a:8000"} 0\n'
    with FakeVllm() as eu, FakeVllm() as us, FakeServer() as silent, FakeServer() as router:
        router.routes["/metrics"] = (200, routers_page)
        us.routes["/stats"] = us.routes.pop("/metrics")
        renamed = {"instance": "node-7", "__metrics_path__": "/stats", "__param_model": "m"}
        statics = [
            {"targets": [eu.address], "labels": {"pod": "vllm-0", "cluster": "eu"}},
            {"targets": [us.address], "labels": {"pod": "vllm-0", "cluster": "us", **renamed}},
            {"targets": [silent.address], "labels": {"pod": "vllm-1", "cluster": "eu"}},
            {"targets": [router.address], "labels": {"pod": "router", "cluster": "eu"}},
            {"targets": [eu.address], "labels": {"pod": "other", "cluster": "eu", "job": "other"}},
        ]
        job = {"job_name": "engines", "scrape_interval": "1s", "static_configs": statics}
        with running_prometheus(config=yaml.safe_dump({"scrape_configs": [job]})) as prometheus:
            wait_until(lambda: len(prometheus.query("up == 1")) == 4 and prometheus.query("up == 0"), 60, "scrapes")
            assert discovered(prometheus) == {
                ("vllm-0", "eu"): (eu.url, "/metrics", {}),
                ("vllm-0", "us"): (us.url, "/stats", {"model": ["m"]}),
                ("vllm-1", "eu"): (silent.url, "/metrics", {}),
            }
            by_model = SELECTOR | {"selector": {"job": "engines", "model_name": "smol"}}
            assert set(discovered(prometheus, by_model)) == {("vllm-0", "eu"), ("vllm-0", "us")}

            with probing(SELECTOR, labels=LABELS, prometheus={"url": prometheus.base_url}) as probe:
                wait_until(lambda: probe.value("tokenpager_probe_state", state="serving") == 2, 30, "both engines")
                us.routes["/v1/completions"] = (500, "")
                wait_until(lambda: probe.get("/health/chat/vllm-0?cluster=us").status_code == 503, 30, "the failure")
                assert probe.get("/health/chat/vllm-0?cluster=eu").status_code == 200
                assert probe.get("/health/chat").status_code == 200
        assert not router.asked("/v1/completions")


@pytest.mark.parametrize(
    ("instance", "scrape", "url"),
    [
        ("10.0.0.7:8001", {}, "http://10.0.0.7:8001"),
        ("10.0.0.7", {"scheme": "https"}, "https://10.0.0.7:8000"),
        ("[fd00::7]:8001", {}, "http://[fd00::7]:8001"),
        ("https://gateway/chat/metrics", {}, "https://gateway/chat"),
        ("not an address", {}, None),
    ],
)
def test_without_a_targets_route_the_instance_label_is_the_address(instance, scrape, url):
    with FakeServer(store({"pod": "p", "instance": instance})) as server, Prometheus(server.url) as prometheus:
        found = discovered(prometheus, SELECTOR | {"scrape": scrape})
    assert found == ({("p", ""): (url, "/metrics", {})} if url else {})


def test_a_label_that_only_the_store_adds_does_not_hide_the_scrape_url():
    own = {"job": "engines", "instance": "node-7"}
    active = [{"labels": own | {"pod": pod}, "scrapeUrl": f"http://{pod}.svc:8000/metrics"} for pod in "ab"]
    routes = store(own | {"pod": "b", "cluster": "eu"})
    routes["/api/v1/targets"] = (200, {"status": "success", "data": {"activeTargets": active}})
    with FakeServer(routes) as server, Prometheus(server.url) as prometheus:
        assert discovered(prometheus) == {("b", "eu"): ("http://b.svc:8000", "/metrics", {})}


def test_known_replicas_outlast_an_outage_or_a_partial_answer_and_gone_ones_leave_no_series():
    with FakeVllm() as one, FakeVllm() as two, FakeServer() as server:
        both = store({"instance": one.address}, {"instance": two.address})
        server.routes = both
        settings = {"url": server.url, "headers": {"X-Scope-OrgID": "team"}}
        with probing(SELECTOR, prometheus=settings, scrape_interval="1s") as probe:

            def after_five_rounds(routes, queries_in_a_round):
                server.routes, wanted = routes, len(server.asked("/api/v1/query")) + 5 * queries_in_a_round
                wait_until(lambda: len(server.asked("/api/v1/query")) > wanted, 60, "five rounds")
                return probe.value(DISCOVERY_OK), len(probe.states())

            probe.reaches("serving", "serving")
            assert after_five_rounds({"/api/v1/query": (503, "down")}, 1) == (0, 2)
            assert after_five_rounds(store({"instance": one.address}, warnings=["a store is down"]), 2) == (1, 2)
            assert after_five_rounds(store({"instance": one.address}), 2) == (1, 1)
            assert two.address not in probe.get("/metrics").text
        assert {request.headers["X-Scope-OrgID"] for request in server.received} == {"team"}


def test_workers_that_share_one_page_are_judged_apart():
    ticks = iter(range(10**6))

    def page(_):
        counter = 'ray_vllm_generation_tokens_total{{model_name="m",WorkerId="{}"}} {}\n'
        return 200, counter.format("a", next(ticks)) + counter.format("b", 7)

    with FakeServer({"/metrics": page}) as node, FakeServer() as server:
        server.routes = store(*({"WorkerId": name, "instance": node.address} for name in "ab"))
        with probing(SELECTOR, labels={"replica": "WorkerId"}, prometheus={"url": server.url}) as probe:
            wait_until(lambda: probe.states() == {"a": "serving", "b": "rejected"}, 30, "a verdict for each")
