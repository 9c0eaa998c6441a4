"""Every rule and panel query on real VictoriaMetrics and real Prometheus, holding the same samples."""

import time
from contextlib import contextmanager

import pytest

from tests.boards.recording import real_vllm
from tests.scenarios.cases import CASES, SPEC
from tests.scenarios.series import INTERVAL
from tests.stores.compare import by_labels, worst_difference
from tests.stores.victoria import victoria_metrics
from tests.support.panels import SETS, Viewer, panels_of
from tests.support.prometheus import running_prometheus, scraped_series, with_staleness
from tests.support.promtool import UNHEARD
from tests.support.specs import plan_of
from tests.support.tools import wait_until
from tokenpager import names
from tokenpager.model import AlertingRule
from tokenpager.monitors import rule_files

START = int(time.time() - 3600) // 60 * 60
# docs/stores.md states it. MetricsQL's `rate` and `increase` start one sample earlier than PromQL's.
TOLERANCE = 0.2


@contextmanager
def both_holding(series, plan, end, folder, only=None):
    """With the series, and with what Prometheus records from them."""
    with running_prometheus() as prometheus, victoria_metrics(folder) as store:
        loaded, load = [], prometheus.load

        def load_and_keep(more):
            loaded.extend(more := list(more))
            load(more)

        prometheus.load = load_and_keep
        prometheus.load(series)
        prometheus.record(plan, START, end, only)
        store.load(loaded)
        wait_until(lambda: store.query("up", end), 60, "the store to index the series")
        yield prometheus, store


def test_every_rule_gives_the_same_series_in_every_alert_scenario(tmp_path):
    """Each scenario is a cluster, and its trouble is three minutes old."""
    plan, end = plan_of(SPEC), START + 8 * 60
    times = range(START, end + 1, INTERVAL)
    series = []
    for case in CASES:
        for labels, values in (sample([(at - START) / 60 for at in times]) for sample in case.series):
            heard = {at: value for at, value in zip(times, values, strict=True) if value is not UNHEARD}
            points = [(at, value) for at, value in heard.items() if value is not None]
            series.append((labels | {"cluster": case.name}, with_staleness(points, heard)))
    # The summaries are left to the panels below.
    rules = [
        rule for stem, groups in rule_files(plan).items() if stem != "summaries" for g in groups for rule in g.rules
    ]
    different, alerts = {}, set()
    with both_holding(series, plan, end, tmp_path, {rule.name for rule in rules}) as servers:
        for rule in rules:
            expected, actual = (by_labels(server.query(rule.expr, end)) for server in servers)
            if worst_difference(expected, actual) > TOLERANCE:
                different[rule.name] = expected.items() ^ actual.items()
            if isinstance(rule, AlertingRule) and actual:
                alerts.add(rule.name)
    # Its window spans two scrapes, so one sample more changes it by up to half where a series begins.
    different.pop(names.REPLICA_TOKEN_TIME, None)
    assert different == {}
    assert len(alerts) >= 20


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    plan = plan_of({"targets": {"chat": {"engine": "vllm", "urls": ["vllm:8000"]}}})
    scrapes = [(START + at, page) for at, page in real_vllm()["scrapes"] if at <= 240]
    series, end = scraped_series(scrapes, job="chat", instance="vllm:8000"), START + 240
    with both_holding(series, plan, end, tmp_path_factory.mktemp("store")) as servers:
        yield plan, end, servers


def shown_at(end, lines):
    return {
        (
            ("query", line.ref_id),
            ("le", line.labels["le"]) if "le" in line.labels else ("legend", line.name),
        ): line.value
        for line in lines
        if line.points[-1][0] == end
    }


@pytest.mark.parametrize("which", SETS)
def test_every_panel_shows_the_same_lines_of_real_vllm(real, which):
    plan, end, servers = real
    differences = {}
    for stem, dashboard in SETS[which][1](plan).items():
        viewers = [Viewer(dashboard, server, START, end) for server in servers]
        for name in (name for name, variable in viewers[0].variables.items() if variable["type"] == "query"):
            assert viewers[1].options(name) == viewers[0].options(name)
        for panel, *answers in zip(panels_of(dashboard), *(viewer.run() for viewer in viewers), strict=True):
            expected, actual = (shown_at(end, lines) for lines in answers)
            if expected or actual:
                differences[f"{stem}: {panel['title']}"] = worst_difference(expected, actual)
    print(which, len(differences), "panels; largest:", sorted(differences.items(), key=lambda item: -item[1])[:3])
    assert len(differences) >= 25
    assert {name: share for name, share in differences.items() if share > TOLERANCE} == {}
