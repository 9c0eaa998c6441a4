"""The bar: real vLLM's recorded metrics, in real Prometheus."""

from bisect import bisect_right

import pytest

from tests.diagnose.recordings import BUSY, FAULTS, HELD_OUT, LIGHT, STARVED, Recording
from tests.stores.victoria import victoria_metrics
from tests.support.prometheus import running_prometheus
from tokenpager.live.history.diagnose import diagnose
from tokenpager.live.history.diagnose.periods import Periods, choose
from tokenpager.live.history.period import Window

RECORDING = Recording(FAULTS)
CASES = {case.name: case for case in RECORDING.cases()}


@pytest.fixture(scope="module", autouse=True)
def loaded(shared_prometheus):
    shared_prometheus.load(RECORDING.series())


def judge(prometheus, periods, job="faults"):
    (found,) = diagnose(prometheus, periods, target=job).diagnoses
    return found


@pytest.mark.parametrize("name", CASES)
def test_the_first_cause_is_the_induced_one_and_a_healthy_period_has_none(prometheus, name):
    case = CASES[name]
    found = judge(prometheus, case.periods, case.job)
    assert [cause.code for cause in found.causes[:1]] == ([case.cause] if case.cause else [])
    assert (found.verdict == "healthy") == (case.cause is None)


# With time to spare, two faults added only a quarter to the mean, which so few requests cannot tell from chance.
@pytest.mark.parametrize(
    ("path", "unseen"),
    [(HELD_OUT, ()), (BUSY, ()), (LIGHT, ("more-traffic", "kv-cache"))],
    ids=["held-out", "busy", "light"],
)
def test_under_other_loads_no_wrong_cause_comes_first(prometheus, path, unseen):
    recording = Recording(path)
    prometheus.load(recording.series())
    for case in recording.cases():
        first = [cause.code for cause in judge(prometheus, case.periods, case.job).causes[:1]]
        assert first == ([case.cause] if case.cause and case.name not in unseen else []), case.name


def test_the_split_is_the_engines_own_sums(prometheus):
    found = judge(prometheus, CASES["more-traffic"].periods)

    def rise(metric):
        (values,) = (s["values"] for s in RECORDING.data["series"] if s["labels"]["__name__"] == metric)
        first, last = (values[bisect_right(RECORDING.times, at) - 1] for at in (found.trouble.start, found.trouble.end))
        return last - first

    for part in ("queue", "prefill", "decode"):
        mean = rise(f"vllm:request_{part}_time_seconds_sum") / rise(f"vllm:request_{part}_time_seconds_count")
        assert found.now.parts[part] == pytest.approx(mean)
    assert "--max-num-seqs" in found.causes[0].fix


def test_a_fault_at_the_end_of_a_mostly_healthy_period_is_found_and_dated(prometheus):
    healthy, fault = RECORDING.phases["healthy"], RECORDING.phases["longer-prompts"]
    cut = healthy.start + 40
    found = judge(prometheus, Periods(Window(cut, fault.start + 24), Window(healthy.start, cut)))
    assert found.causes[0].code == "longer-prompts"
    assert abs(found.trouble.start - fault.start) < 10


def test_a_server_too_young_for_a_baseline_is_compared_with_itself(prometheus):
    end = RECORDING.phases["longer-prompts"].end
    found = judge(prometheus, Periods(Window(end - 600, end), Window(end - 1800, end - 600)))
    assert found.causes[0].code == "longer-prompts"
    assert "stands in" in " ".join(found.notes)


def test_prometheus_2_gives_the_same_diagnosis(prometheus):
    periods = CASES["kv-cache"].periods
    with running_prometheus(2) as older:
        older.load(RECORDING.series())
        found = judge(older, periods)
    expected = judge(prometheus, periods)
    assert (found.summary, found.causes) == (expected.summary, expected.causes)


def test_victoria_metrics_gives_the_same_diagnosis(prometheus, tmp_path):
    periods = CASES["kv-cache"].periods
    with victoria_metrics(tmp_path, ["-retentionPeriod=100y"]) as store:
        store.load(RECORDING.series(job="faults"))
        found = judge(store, periods)
    expected = judge(prometheus, periods)
    assert [cause.code for cause in found.causes] == [cause.code for cause in expected.causes]
    assert found.now.parts == pytest.approx(expected.now.parts, rel=0.1)


def test_a_server_that_was_never_well_is_not_healthy_and_its_default_budget_is_not_blamed(prometheus):
    starved = Recording(STARVED)
    prometheus.load(starved.series(job="starved"))
    first, *later = starved.phases.values()
    for periods in (choose(first.end), *(Periods(phase, first) for phase in later)):
        found = judge(prometheus, periods, "starved")
        assert (found.verdict, [cause.code for cause in found.causes]) == ("slow", ["at-capacity"])
