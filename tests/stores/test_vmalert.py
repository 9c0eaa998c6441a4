"""Real vmalert beside real Prometheus, on the wall clock, behind vmauth with a tenant header and a token."""

import json
import time

import pytest
import yaml
from click.testing import CliRunner

from tests.stores import fleet, live, victoria
from tests.stores.compare import by_labels, worst_difference
from tests.support.specs import plan_of
from tests.support.tools import wait_until
from tokenpager import names
from tokenpager.cli import main
from tokenpager.clients.http import Access, bearer
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import Unreachable
from tokenpager.monitors.alerts import pipeline

# docs/benchmarks.md states these.
MOST_DELAY_SECONDS, MOST_CLEARING_DELAY = 60, 105
TOLERANCE = 0.05
QUANTILE_TOLERANCE = 0.1
# vmalert may count a scrape twice or not at all, and the outage lasts fourteen.
COUNT_TOLERANCE = 2 / 14
# Downtime is counted at the rate of only seven scrapes before it, so one more or less matters too.
DOWNTIME_TOLERANCE = COUNT_TOLERANCE + 1 / 7
REQUESTS_A_SECOND = 6


def failing_rules(vmalert):
    rules = [rule for group in vmalert.api("rules")["groups"] for rule in group["rules"]]
    return [(rule["name"], rule["lastError"]) for rule in rules if rule["health"] != "ok"]


def test_remote_write_reaches_the_store_and_vmalert_words_an_alert_as_prometheus_does(tmp_path):
    spec = fleet.SPEC | {"scrape_interval": "3s", "alerts": {"ReplicaDown": {"for": "0s"}}}
    spec["alerting"] = {"labels": {"team": '%{HOME} {{ "x" }}'}}
    with live.side_by_side(tmp_path, spec, fleet.Timeline(0, 3600, 3600), ["crash"]) as rulers:

        def down(ruler):
            notices = rulers.world.notices.get(ruler, ())
            return [(n.labels, n.annotations) for n in notices if n.labels["alertname"] == "ReplicaDown"]

        wait_until(lambda: down("vmalert") and down("prometheus"), 180, "both to raise ReplicaDown", pause=0.5)
        assert down("vmalert") == down("prometheus")
        ((labels, _),) = down("vmalert")
        assert (labels["instance"], labels["team"]) == ("crash-0", '%{HOME} {{ "x" }}')

        copies = wait_until(lambda: rulers.store.query(names.copy("running")), 180, "vmalert's results", pause=0.5)
        assert [series.labels["instance"] for series in copies] == ["crash-1"]
        assert failing_rules(rulers.vmalert) == []
        checked = CliRunner().invoke(main, ["check", "--spec", str(tmp_path / "tokenpager.yaml"), "--json"])
        assert json.loads(checked.stdout)["engine"] == "vllm"
        for headers in (bearer(live.TOKEN), {"X-Scope-OrgID": live.TENANT}):
            with Prometheus(rulers.store.base_url, Access(headers)) as stranger, pytest.raises(Unreachable):
                stranger.query("up")


def test_rules_that_fail_in_vmalert_are_seen_if_they_are_ours(tmp_path):
    duplicates = 'label_set(label_set(vector(1), "x", "1") or label_set(vector(1), "x", "2"), "x", "3")'
    rules = {
        "theirs": {"record": "a", "expr": duplicates},
        "tokenpager-works": {"record": "b", "expr": "vector(1)"},
        "tokenpager-records": {"record": "c", "expr": duplicates},
        "tokenpager-alerts": {"alert": "D", "expr": duplicates},
    }
    groups = [{"name": name, "interval": "1s", "rules": [rule]} for name, rule in rules.items()]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": groups}))
    (alert,) = pipeline.rules_failing.conditions(plan_of(fleet.SPEC))
    with victoria.victoria_metrics(tmp_path, ["-search.latencyOffset=1s"]) as store:
        flags = [f"-{use}.url={store.base_url}" for use in ("datasource", "remoteWrite")]
        own_metrics = [f"-pushmetrics.url={store.base_url}/api/v1/import/prometheus", "-pushmetrics.interval=1s"]

        def blamed():
            return {series.labels["group"] for series in store.query(alert.expr)}

        with victoria.running("vmalert", tmp_path, ["-rule=rules.yml", "-notifier.blackhole", *flags, *own_metrics]):
            wait_until(lambda: blamed() >= {"tokenpager-records", "tokenpager-alerts"}, 90, "both groups", pause=0.5)
            assert blamed() == {"tokenpager-records", "tokenpager-alerts"}


@pytest.mark.long
def test_the_same_pages_and_values_through_every_kind_of_outage(tmp_path):
    timeline = fleet.Timeline(fault=120, recovery=330, end=490)
    with live.side_by_side(tmp_path, fleet.SPEC, timeline) as rulers:
        time.sleep(timeline.end - rulers.world.second)
        assert failing_rules(rulers.vmalert) == []
        differences = _value_differences(rulers, timeline)
        missed = f'{names.SLO_BAD}{{window="1h", slo="queue", cluster="vanish"}}'
        downtime = [found.value for server in (rulers.prometheus, rulers.store) for found in server.query(missed)]
    ours, theirs = (_pages(rulers.world.notices[ruler]) for ruler in ("prometheus", "vmalert"))
    for name, pages in (("Prometheus", ours), ("vmalert", theirs)):
        for key, notices in sorted(pages.items()):
            times = [(n.fired - timeline.fault, n.resolved and n.resolved - timeline.recovery) for n in notices]
            print(name, *key, "fired, cleared after (s):", times)
    print("largest differences:", sorted(differences.items(), key=lambda item: -item[1])[:8], "downtime:", downtime)

    assert {key[:2] for key in ours} == fleet.PAGES
    assert theirs.keys() == ours.keys()
    for key, (page,) in ours.items():
        (same,) = theirs[key]  # a second one would be a page that cleared in mid-outage
        assert same.labels == page.labels
        assert same.fired - page.fired <= MOST_DELAY_SECONDS
        assert timeline.recovery < same.resolved <= page.resolved + MOST_CLEARING_DELAY
    assert differences.pop(names.SLO_BAD) <= COUNT_TOLERANCE
    sent = REQUESTS_A_SECOND * (timeline.recovery - timeline.fault)
    assert downtime == pytest.approx([sent, sent], rel=DOWNTIME_TOLERANCE)
    assert len(differences) > 50
    for name, share in differences.items():
        assert share <= (QUANTILE_TOLERANCE if name.endswith(":quantile") else TOLERANCE), name


class _Gateway(fleet.Replica):
    def scrape(self, second):
        return "litellm_in_flight_requests 0\n" if second < self.timeline.fault else None


@pytest.mark.long
def test_a_killed_gateway_pages_within_two_minutes(tmp_path):
    timeline = fleet.Timeline(fault=150, recovery=3600, end=3600)
    chat = fleet.SPEC["targets"]["chat"] | {"selector": {"cluster": "crash"}}
    edge = {"gateway": "litellm", "selector": {"cluster": "edge"}, "targets": ["chat"]}
    spec = fleet.SPEC | {"targets": {"chat": chat}, "gateways": {"edge": edge}}
    with live.side_by_side(tmp_path, spec, timeline, ["crash"]) as rulers:
        world = rulers.world
        with world.lock:
            world.replicas["edge-0"] = _Gateway("edge", 0, timeline, world.started)

        def pages():
            return [n for n in world.notices.get("vmalert", ()) if n.labels["alertname"] == "GatewayDown"]

        (page,) = wait_until(pages, 400, "the gateway's page", pause=1)
    print("vmalert paged after (s):", page.fired - timeline.fault)
    assert 0 < page.fired - timeline.fault <= 120


def _pages(notices):
    """Tickets too: none is expected."""
    found = {}
    for notice in notices:
        if notice.labels["alertname"] != "Watchdog":
            key = tuple(notice.labels.get(label, "") for label in ("cluster", "alertname", "instance", "slo"))
            found.setdefault(key, []).append(notice)
    return found


def _value_differences(rulers, timeline):
    """Rates and quantiles of the clusters that are steady by then, and the SLO misses of those that stayed up.

    Averaged over two minutes, as vmalert's values are those of a few evaluations earlier.
    """
    at, started = rulers.world.started + timeline.recovery, rulers.world.started
    recorded = rulers.prometheus.api("label/__name__/values")
    steady = 'cluster=~"healthy|restart|upgrade"'
    queries = {
        name: (f"avg_over_time({name}{{{steady}}}[2m])", at + 120)
        for name in recorded
        if name.endswith(("_total:by_model", "_sum:by_model", "_count:by_model", "_bucket:by_model", ":quantile"))
    }
    # With one scrape's worth of requests added, a stray few are no infinite difference from none.
    queries[names.SLO_BAD] = (f'{names.SLO_BAD}{{window="1h", cluster!="vanish"}} + 45', started + timeline.end - 30)
    return {
        name: worst_difference(*(by_labels(server.query(*query)) for server in (rulers.prometheus, rulers.store)))
        for name, query in queries.items()
    }
