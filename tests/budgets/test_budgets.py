"""The budget spent agrees with what the clients saw."""

import time
from functools import cache

import pytest

from tests.budgets.histories import INTERVAL, SECONDS, SLOS, TIMES, real_drill, simulated
from tests.support.drill import recorded_drill
from tests.support.panels import Viewer
from tests.support.prometheus import running_prometheus, with_staleness
from tests.support.promtool import evaluate, groups_for
from tests.support.specs import plan_of
from tokenpager import names
from tokenpager.render import grafana

SPEC = {
    "labels": {"group_by": ["history"]},
    "targets": {engine: {"engine": engine, "selector": {"job": engine}} for engine in ("vllm", "sglang")},
    "slos": SLOS,
}
START = (int(time.time()) // INTERVAL) * INTERVAL - 2 * SECONDS
ALLOWED = {"errors": 0.001, "queue": 0.01, "first_token": 0.01}
each_history = pytest.mark.parametrize("key", list(simulated()), ids=": ".join)


def labelled():
    return [
        (own | {"job": engine, "history": name}, values)
        for (engine, name), history in simulated().items()
        for own, values in history.series
    ]


def budgets_left(spec, series, seconds):
    groups = groups_for(plan_of(spec), lambda rule: rule.name == names.SLO_BUDGET_LEFT)
    ((found,), _) = evaluate(groups, series, INTERVAL, [(names.SLO_BUDGET_LEFT, seconds)])
    return {(own["target"], own.get("history"), own["slo"]): left for own, left in found}


@cache
def recorded():
    return budgets_left(SPEC, labelled(), SECONDS)


def assert_agrees(left, history, slo):
    assert 1 - left == pytest.approx(history.bad_share(slo) / ALLOWED[slo], rel=0.1, abs=1e-6)


@each_history
@pytest.mark.parametrize("slo", SLOS)
def test_the_recorded_budget(key, slo):
    assert (simulated()[key].bad_share(slo) == 0) == key[1].startswith("healthy")
    assert_agrees(recorded()[*key, slo], simulated()[key], slo)


def test_the_recorded_budget_on_a_real_drill():
    drill, spec = real_drill(), recorded_drill().spec
    left = budgets_left(spec, drill.series, INTERVAL * (len(drill.series[0][1]) - 1))
    for slo in ("errors", "first_token"):
        assert_agrees(left["chat", None, slo], drill, slo)


@pytest.fixture(scope="module")
def prometheus():
    times = [START + at for at in TIMES]
    with running_prometheus() as server:
        for own, values in labelled():
            points = [(at, value) for at, value in zip(times, values, strict=True) if value is not None]
            server.load([(own, with_staleness(points, times))])
        server.load(recorded_drill().series)
        yield server


def portable_budgets(spec, prometheus, start, end, **selected):
    viewer = Viewer(grafana.portable(plan_of(spec))["overview"], prometheus, start, end, **selected)
    return viewer.last("Error budget left")


@pytest.fixture(scope="module")
def portable(prometheus):
    return portable_budgets(SPEC, prometheus, START, START + SECONDS)


@each_history
@pytest.mark.parametrize("slo", SLOS)
def test_the_portable_budget(key, slo, portable):
    engine, name = key
    assert_agrees(portable[f"{name} {engine} llama {slo}"], simulated()[key], slo)


def test_the_portable_budget_on_a_real_drill(prometheus):
    drill = recorded_drill()
    left = portable_budgets(drill.spec, prometheus, drill.phases[0]["start"], drill.phases[-1]["end"])
    for slo in ("errors", "first_token"):
        assert_agrees(left[f"chat smol {slo}"], real_drill(), slo)


def test_cost_needs_no_gpu_metrics(prometheus):
    targets = {"vllm": SPEC["targets"]["vllm"] | {"gpus_per_replica": 4}}
    plan = plan_of(SPEC | {"targets": targets, "gpus": {"price_per_hour": 3}})
    history = "healthy, and most users press Stop"
    (tokens,) = [v for own, v in simulated()["vllm", history].series if "generation_tokens" in own["__name__"]]
    expected = 4 * 3 * SECONDS / 3600 / (tokens[-1] / 1e6)
    needed = {names.REPLICA_EXPORTING, names.REPLICA_UP, names.MODEL_REPLICAS, names.copy("generation_tokens_total")}
    needed |= {rate("generation_tokens_total") for rate in (names.per_replica, names.per_model)}
    prometheus.record(plan, START, START + SECONDS, only=needed)
    for render in (grafana.portable, grafana.recorded):
        viewer = Viewer(render(plan)["gpus"], prometheus, START, START + SECONDS, history=history)
        (cost,) = viewer.last("Cost per million tokens in this time range").values()
        assert cost == pytest.approx(expected, rel=0.05)
