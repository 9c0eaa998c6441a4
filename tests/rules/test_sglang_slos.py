"""SGLang's histograms hold more than users' requests, and time a request that does not stream to its 50th token."""

from functools import cache

import pytest

from tests.scenarios.series import INTERVAL, Counter, from_probe, sampled, series, sglang
from tests.support.promtool import evaluate, groups_for
from tests.support.specs import plan_of
from tokenpager import names

SPEC = {
    "labels": {"group_by": ["case"]},
    "prometheus": {"url": "http://prometheus:9090"},
    "targets": {"probed": {"engine": "sglang", "selector": {"job": "sg"}}},
}
OWN = {"job": "sg", "instance": "a", "model_name": "m"}


def histogram(name, edge, good, bad, **labels):
    """Of requests a minute."""
    return [
        sample
        for le, count in ((edge, good), ("+Inf", good + bad))
        for sample in series(f"sglang:{name}_seconds_bucket", Counter(count), le=le, **OWN | labels)
    ]


def first_tokens(good, bad, **labels):
    return histogram("time_to_first_token", "10.0", good, bad, **labels)


def queue(good, bad, finished, running):
    ended = series("sglang:e2e_request_latency_seconds_count", Counter(finished), **OWN)
    return sglang(600, running) + histogram("queue_time", "2.0", good, bad) + ended


PROBES = from_probe("probe_slo_requests_total", Counter(4), slo="first_token", result="good")
STREAMS = sglang(600) + first_tokens(12, 4, is_streaming="true")
# The SLO, the series, and the share of users' requests that missed it.
CASES = {
    "others do not stream": ("first_token", STREAMS + first_tokens(0, 40, is_streaming="false"), 4 / 16),
    "the probe does not stream": ("first_token", STREAMS + first_tokens(4, 0, is_streaming="false") + PROBES, 4 / 16),
    "an old release counts the probe": ("first_token", sglang(600) + first_tokens(16, 4) + PROBES, 4 / 16),
    "an idle server runs 24 health checks a minute": ("queue", queue(24 + 4, 4, finished=8, running=0), 4 / 8),
    "a busy one runs none, and its requests are long": ("queue", queue(12, 4, finished=0, running=5), 4 / 16),
}


@cache
def shares():
    columns = [column for case, (_, samples, _) in CASES.items() for column in sampled(samples, 4, case=case)]
    groups = groups_for(plan_of(SPEC), lambda rule: rule.name == names.SLO_BAD_SHARE)
    (found,), _ = evaluate(groups, columns, INTERVAL, [(names.SLO_BAD_SHARE + '{window="5m"}', 240)])
    return {(labels["case"], labels["slo"]): value for labels, value in found}


@pytest.mark.parametrize("case", CASES)
def test_only_what_users_felt_counts(case):
    slo, _, expected = CASES[case]
    assert shares()[case, slo] == pytest.approx(expected)
