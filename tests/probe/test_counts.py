import pytest

from tests.support.specs import plan_of
from tokenpager.live.probe.requests import RequestCounts
from tokenpager.live.probe.verdict import Outcome, Result

SLOS = {
    "first": {"signal": "time_to_first_token", "under": "1s"},
    "gaps": {"signal": "inter_token_latency", "under": "100ms"},
    "errors": {"signal": "errors"},
}
SIZES = {
    "prompt": {"signal": "request_prompt_tokens", "under": 5},
    "output": {"signal": "request_generation_tokens", "under": 1},
}


def counted(answer, slos=SLOS, engine="vllm", one_token=True):
    slos = {name: {**slo, "objective": "99%"} for name, slo in slos.items()}
    counts = RequestCounts(
        plan_of({"targets": {"chat": {"engine": engine, "urls": ["host"]}}, "slos": slos}).targets[0]
    )
    counts.count(answer, one_token=one_token)
    assert {outcome: n for outcome, n in counts.outcomes.items() if n} == {answer.outcome: 1}
    return dict(key for key, count in counts.slo_results.items() if count)


@pytest.mark.parametrize(
    ("outcome", "seconds", "expected"),
    [
        (Outcome.OK, 1, {"first": "good", "errors": "good"}),
        (Outcome.OK, 1.01, {"first": "bad", "errors": "good"}),
        (Outcome.ERROR, 0.1, {"first": "bad", "errors": "bad"}),
        (Outcome.REJECTED, 0.1, {"errors": "good"}),
        (Outcome.TIMEOUT, 30, {"errors": "good"}),  # vLLM counts it as 2xx, and in no histogram
        (Outcome.UNREACHABLE, 0, {}),
    ],
)
def test_a_request_counts_in_the_slos_whose_signal_observed_it(outcome, seconds, expected):
    assert counted(Result(outcome, seconds)) == expected


def test_a_timeout_is_bad_on_an_engine_that_may_observe_aborted_requests():
    assert counted(Result(Outcome.TIMEOUT, 30), engine="sglang")["first"] == "bad"


def test_sizes_are_good_only_when_known():
    assert counted(Result(Outcome.OK, 99, prompt_tokens=5), SIZES) == {"prompt": "good", "output": "good"}
    assert counted(Result(Outcome.OK, 0, prompt_tokens=6), SIZES) == {"prompt": "bad", "output": "good"}
    assert counted(Result(Outcome.OK, 0), SIZES, one_token=False) == {"prompt": "bad", "output": "bad"}
