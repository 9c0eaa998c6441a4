"""Routes, groups and inhibition on real Alertmanager."""

import itertools
import subprocess
from types import SimpleNamespace

import pytest

from tests.stack.programs import alert, laid_out, post, running_alertmanager
from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.tools import PROMETHEUS_MAJORS, monitoring_tool, wait_until
from tokenpager.monitors.alerts import ALERTS, outage_pages
from tokenpager.render.layout import ALERTMANAGER_CONFIG
from tokenpager.render.services import notices

PAGE, TICKET = 'sev "1"\\', "warning"
SPEC = {
    "labels": {"group_by": ["cluster"]},
    "alerting": {"severity": {"page": PAGE, "ticket": TICKET}},
    "targets": {
        "chat": {"engine": "vllm", "urls": ["a:1"]},
        "code.v2": {"engine": "vllm", "urls": ["b:1"]},
        "fleet": {"engine": "vllm", "selector": {"job": "vllm"}},
    },
    "gateways": {"edge": {"gateway": "litellm", "urls": ["g:1"], "targets": ["chat"]}},
    "slos": {
        "a_first_token": {"signal": "time_to_first_token", "under": "10s", "objective": "99%"},
        "queue": {"signal": "queue_time", "under": "2s", "objective": "99%"},
    },
}
_clusters = (f"c{number}" for number in itertools.count())


def page(name, severity=PAGE, **labels):
    return {"name": name, "severity": severity, "target": "chat", "model_name": "m", **labels}


class Router(SimpleNamespace):
    def send(self, *pages, cluster=None):
        """Into a cluster of their own, which keeps tests apart."""
        cluster = cluster or next(_clusters)
        post(self.client, *(alert(**{"cluster": cluster, **labels}) for labels in pages))
        return cluster

    def audible(self, *pages):
        """Which of these alerts, by position, nothing holds back."""
        case = self.send(*({**labels, "index": str(index)} for index, labels in enumerate(pages)))
        # The inhibitor reads alerts in order, so when it has seen this later pair it has seen ours.
        mark = self.send(page("TargetVanished"), page("EngineStalled"))
        wait_until(lambda: len(self._active(mark)) == 1, 30, "the inhibitor", pause=0.01)
        return sorted(int(found["labels"]["index"]) for found in self._active(case))

    def _active(self, cluster):
        return self.client.get(
            "/api/v2/alerts", params={"filter": f'cluster=~"{cluster}(-.*)?"', "inhibited": False}
        ).json()

    def groups(self, *pages):
        query = {"filter": f'cluster="{self.send(*pages)}"'}

        def grouped():
            groups = self.client.get("/api/v2/alerts/groups", params=query).json()
            return sum(len(group["alerts"]) for group in groups) == len(pages) and groups

        return wait_until(grouped, 30, "the groups", pause=0.01)


@pytest.fixture(scope="module", params=PROMETHEUS_MAJORS)
def router(request, tmp_path_factory):
    with FakeServer(otherwise="ok") as http:
        receivers = {to: {"webhook_configs": [{"url": f"{http.url}/{to}"}]} for to in ("page", "ticket", "watchdog")}
        receivers["page"]["pagerduty_configs"] = [{"routing_key_file": "key", "url": f"{http.url}/pagerduty"}]
        folder = tmp_path_factory.mktemp("routing")
        (folder / "key").write_text("k")
        plan = plan_of(SPEC | {"receivers": receivers})
        with running_alertmanager(plan, laid_out(plan, folder), request.param) as client:
            yield Router(client=client, http=http)


def test_the_first_page_in_the_order_holds_back_all_later_ones(router):
    order = outage_pages()
    for first in range(len(order)):
        pages = [page(name, **({"model_name": ""} if ALERTS[name].whole_target else {})) for name in order[first:]]
        assert router.audible(*pages) == [0], order[first]


@pytest.mark.parametrize(
    ("pages", "heard"),
    [
        ([page("TargetVanished"), page("EngineStalled", target="code.v2")], [0, 1]),
        ([page("EngineStalled"), page("BacklogStuck", model_name="other")], [0, 1]),
        ([page("EngineStalled", instance="a"), page("EngineStalled", instance="b")], [0, 1]),
        ([page("RequestsFailing", target="edge", model_name="edge"), page("ReplicasBelowMinimum")], [1]),
        ([page("SloBurnSevere", target="edge", model_name="edge"), page("BacklogStuck")], [1]),
        ([page("RequestsFailing", target="edge", model_name="edge"), page("SloBurnFast")], [0, 1]),
        ([page("RequestsFailing", target="edge"), page("EngineStalled", target="code.v2")], [0, 1]),
        ([page("GatewayDown", target="edge"), page("ReplicasBelowMinimum")], [0, 1]),
        ([page("EngineStalled", TICKET), page("BacklogStuck")], [0, 1]),
        ([page("ReplicasBelowMinimum"), page("ReplicaDown", TICKET), page("ProbeDown", TICKET)], [0, 2]),
        ([page("SloBurnSevere", slo="a_first_token"), page("SloBurnSevere", slo="queue")], [1]),
        ([page("SloBurnSevere", slo="a_first_token"), page("SloBurnFast", slo="queue")], [0]),
        ([page("SloBurnFast", slo="a_first_token", target="code.v2"), page("SloBurnFast", slo="queue")], [0, 1]),
        (
            [
                page("SloBurnFast", slo="queue"),
                page("SloBurnSlow", TICKET, slo="queue"),
                page("SloBurnSlow", TICKET, slo="a_first_token"),
            ],
            [0, 2],
        ),
    ],
)
def test_only_the_same_outage_is_held_back(router, pages, heard):
    assert router.audible(*pages) == heard


def test_an_outage_in_one_cluster_holds_back_nothing_in_another(router):
    router.send(page("TargetVanished"), page("ModelVanished"))
    assert router.audible(page("SloBurnFast", slo="queue")) == [0]


@pytest.mark.parametrize(
    ("pages", "incidents"),
    [
        ([page("RequestsFailing"), page("EngineStalled"), page("TargetVanished", model_name="")], 1),
        ([page("EngineStalled"), page("EngineStalled", target="code.v2")], 2),
        ([page("SloBurnSevere", target="fleet"), page("ClientsGivingUp", target="fleet")], 1),
        ([page("EngineStalled", target="fleet"), page("EngineStalled", target="fleet", model_name="other")], 2),
        ([page("EngineStalled"), page("KvCacheFull")], 2),
    ],
)
def test_one_outage_is_one_incident_whichever_page_comes_first(router, pages, incidents):
    assert len(router.groups(*pages)) == incidents


@pytest.mark.parametrize("target", ["chat", "fleet"])
def test_an_open_incident_does_not_swallow_a_graver_page(router, target):
    """PagerDuty adds a page to the open incident with the same dedup_key, and rings nobody if that is acknowledged."""
    cluster = next(_clusters)

    def keys():
        sent = (request.json for request in router.http.asked("/pagerduty"))
        return {event["dedup_key"] for event in sent if f"cluster {cluster})" in event["payload"]["summary"]}

    for count, name in enumerate(("SloBurnFast", "ClientsGivingUp", "EngineStalled"), 1):
        router.send(page(name, target=target), cluster=cluster)
        wait_until(lambda n=count: len(keys()) == n, 25, f"a new incident for {name}", pause=0.01)


@pytest.mark.parametrize(
    ("labels", "receiver"),
    [
        (page("EngineStalled"), "page"),
        (page("GpuHardwareFault", target="", model_name=""), "page"),
        (page("KvCacheFull", TICKET), "ticket"),
        (page("SomeoneElses", "info"), "ticket"),
        (page("Watchdog", "none", target="", model_name=""), "watchdog"),
    ],
)
def test_each_severity_reaches_its_receiver(router, labels, receiver):
    cluster = router.send(labels)

    def paths():
        return {r.path for r in router.http.received if r.json.get("commonLabels", {}).get("cluster") == cluster}

    assert wait_until(paths, 30, "a notification", pause=0.01) == {f"/{receiver}"}


@pytest.mark.parametrize(
    ("configured", "pages_reach", "notice"),
    [
        ((), "page", "no receiver is configured"),
        (("watchdog",), "page", "no receiver is configured"),
        (("ticket",), "ticket", "pages go to the ticket receiver"),
        (("page",), "page", "no ticket receiver"),
        (("page", "ticket"), "page", None),
    ],
)
def test_a_missing_receiver_is_announced(tmp_path, configured, pages_reach, notice):
    receivers = {name: {"webhook_configs": [{"url": "http://hook"}]} for name in configured}
    plan = plan_of({"targets": {"chat": SPEC["targets"]["chat"]}, "receivers": receivers})
    config = laid_out(plan, tmp_path).path(ALERTMANAGER_CONFIG)
    command = [monitoring_tool("amtool"), "config", "routes", "test", f"--config.file={config}", "severity=page"]
    assert subprocess.check_output(command, text=True).strip() == pages_reach
    assert [notice in said for said in notices(plan)] == ([True] if notice else [])
