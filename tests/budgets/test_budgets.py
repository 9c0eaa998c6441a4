"""The budget spent agrees with what the clients saw."""

from functools import cache

import pytest

from tests.budgets.histories import INTERVAL, SECONDS, SLOS, real_drill, simulated
from tests.support.drill import recorded_drill
from tests.support.promtool import evaluate, groups_for
from tests.support.specs import plan_of
from tokenpager import names

SPEC = {
    "labels": {"group_by": ["history"]},
    "targets": {engine: {"engine": engine, "selector": {"job": engine}} for engine in ("vllm", "sglang")},
    "slos": SLOS,
}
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
