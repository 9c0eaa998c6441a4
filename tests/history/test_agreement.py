"""The verbs against the live rules, and on each kind of store."""

import os
import time
from contextlib import contextmanager

import pytest
import yaml

from tests.drills.rig import running_rig
from tests.history.conftest import Verbs
from tests.history.past import DRILL_END, DRILL_START, NOW, drill_series, stored, unix
from tests.history.test_report import END, START, assert_agrees_with_the_ledger, fleet, spec_of
from tests.scenarios.cases import CASES, SPEC
from tests.scenarios.test_alerts import FLEETS, MINUTES, fired_together, sampled
from tests.stores.victoria import victoria_metrics
from tests.support.prometheus import running_prometheus
from tests.support.tools import monitoring_tool
from tokenpager.live.demo.traffic import Users
from tokenpager.live.history.backtest import replay

pytestmark = pytest.mark.long

INTERVAL = 15
STORES = ("prometheus2", "prometheus3", "victoriametrics")


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Prometheus 2 goes with its own promtool."""

    @contextmanager
    def store(name):
        major = 2 if name == "prometheus2" else 3
        monkeypatch.setenv("PATH", str(monitoring_tool("promtool", major).parent), prepend=os.pathsep)
        with victoria_metrics(tmp_path) if name == "victoriametrics" else running_prometheus(major) as running:
            yield running, Verbs(tmp_path, running.base_url)

    return store


@pytest.mark.parametrize("kind", [None, *FLEETS])
@pytest.mark.parametrize("name", STORES)
def test_every_scenario_fires_as_in_an_unbroken_run_of_the_real_rules(opened, name, kind, monkeypatch):
    if name == "prometheus3":
        monkeypatch.setattr(replay, "STEPS_PER_PIECE", (25, 25))  # the joins fall within the faults
    spec, cases = FLEETS[kind] if kind else (SPEC, CASES)
    start, end = NOW - 86400, MINUTES * 60

    def on_the_clock(labels, values):
        is_a_time = labels["__name__"].endswith(("_timestamp_seconds", "_start_time_seconds"))
        return labels, [value + start if is_a_time and isinstance(value, int | float) else value for value in values]

    columns = (on_the_clock(*each) for case in cases for each in sampled(case.series, MINUTES, cluster=case.name))
    with opened(name) as (store, verbs):
        store.load(stored(columns, start))
        alerts = verbs.json("backtest", start, start + end, spec=spec)["alerts"]
    found = {}
    for alert in alerts:
        key = tuple(sorted(alert["labels"].items()))
        found[key] = (found.get(key, [unix(alert["start"]) - start])[0], unix(alert["end"]) - start)
    expected = {
        tuple(sorted(pair for pair in each.labels.items() if pair[0] != "alertstate")): (
            each.start,
            min(each.end + INTERVAL, end),
        )
        for each in fired_together(2 if name == "prometheus2" else 3, kind)
        if each.name != "Watchdog"
    }
    differing = [
        (key, found.get(key), expected.get(key)) for key in found | expected if found.get(key) != expected.get(key)
    ]
    assert not differing, "\n".join(map(str, differing))


@pytest.mark.parametrize("name", ["prometheus2", "victoriametrics"])
def test_other_stores_give_the_answers_of_prometheus_3(verbs, opened, name):
    def answers(verbs):
        backtest, suggest, report = (
            verbs.json(verb, DRILL_START, DRILL_END) for verb in ("backtest", "suggest", "report")
        )
        figures = [edge["achieved"] for signal in suggest["signals"] for edge in signal["edges"]]
        figures += [slo["attained"] for slo in report["slos"]]
        return (
            backtest["alerts"],
            suggest["spec_lines"],
            len(report["incidents"]),
            report["total"]["generation_tokens"],
            figures,
        )

    *expected, figures = answers(verbs)
    with opened(name) as (store, own):
        store.load([*drill_series(), *fleet().series()])
        # The requests that got nothing are estimated with functions that MetricsQL defines a little differently.
        assert answers(own) == (*expected, pytest.approx(figures, abs=0.025))
        assert_agrees_with_the_ledger(own.json("report", START, END, spec=spec_of("fleet", gpus_per_replica=2)))


@pytest.mark.engine
def test_a_drill_on_real_vllm_pages_as_it_did_live(tmp_path):
    """A freeze, an overload and a crash, on Prometheus 3 with the probe and on Prometheus 2 without it."""
    with running_rig("backtest", tmp_path) as rig:
        began = time.time()
        with rig.vllm() as engine, rig.users(Users(count=3, pause=0, patience=600, max_tokens=20)):
            time.sleep(75)
            engine.worker().suspend()
            rig.expect("freeze", rig.note(staged="freeze"), "page", ["EngineStalled"], within=180)
            engine.worker().resume()
            rig.expect_resolved("freeze", rig.note(recovered="freeze"))
            with rig.users(Users(count=24, pause=1, patience=600, max_tokens=12)):
                rig.expect("overload", rig.note(staged="overload"), "page", ["SloBurnSevere"], within=180)
            rig.expect_resolved("overload", rig.note(recovered="overload"))
            engine.kill()
            rig.expect("kill", rig.note(staged="kill"), "page", ["ReplicasBelowMinimum"], within=120)
        time.sleep(2 * INTERVAL)
        ended, pairs = int(time.time()), []
        for stack, up in rig.stacks.items():
            verbs, spec = Verbs(tmp_path, up.url("prometheus")), yaml.safe_load(up.spec_path.read_text())
            alerts = [a for a in verbs.json("backtest", began, ended, spec=spec)["alerts"] if a["severity"] == "page"]
            replayed = sorted((sorted(a["labels"].items()), unix(a["start"]), unix(a["end"])) for a in alerts)
            live = sorted(live_pages(up.prometheus, int(began), ended))
            rig.note(stack=stack, live=live, replayed=replayed)
            pairs.append((live, replayed))
    for live, replayed in pairs:
        assert len(live) >= 3
        assert replayed == [
            (labels, *(pytest.approx(at, abs=2 * INTERVAL, rel=0) for at in times)) for labels, *times in live
        ]


def live_pages(prometheus, start, end):
    for series in prometheus.query_range('ALERTS{alertstate="firing", severity="page"}', start, end, 1):
        labels = sorted(pair for pair in series.labels.items() if pair[0] not in ("__name__", "alertstate"))
        times = {at for at, _ in series.points}
        starts, ends = (sorted(at for at in times if at + beside not in times) for beside in (-1, 1))
        yield from ((labels, first, last) for first, last in zip(starts, ends, strict=True))
