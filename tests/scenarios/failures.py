"""Scenarios for failing requests, garbage at HTTP 200, and counters that cannot be believed."""

from tests.scenarios.case import FAILING, WITHIN_2M, WITHIN_3M, Case, after, quiet
from tests.scenarios.series import Counter, from_probe, probe, series, sglang, switch, vllm

OWN = {"job": "chat", "instance": "a", "model_name": "m"}


def one_a_minute(start):
    """As a rate for each minute, which is 4 during one 15 s step of four."""
    return lambda now: 4 * (now >= start and now % 1 == 0)


def corrupted(count, **labels):
    return series("vllm:corrupted_requests_total", count, **OWN | labels)


def with_tokens(total, **changes):
    """A vLLM whose token counter reads as given."""
    replica = vllm(**changes, renamed=["generation_tokens_total"])
    return replica + series("vllm:generation_tokens_total", total, changes.get("up", 1), **OWN)


def alternating(now):
    """From minute 5, every other scrape reaches a second process."""
    return 6000 * now + (0 if now >= 5 and now % 0.5 else 1_000_000)


def sglang_replying(**more):
    http = {"job": "sg", "instance": "a", "endpoint": "/v1/chat/completions", "status_code": "200"}
    return sglang(600, **more) + series("sglang_http_responses_total", Counter(60), **http)


ERRORS = [
    quiet("a minute of 30% errors", "ErrorRateSevere", vllm(requests=42, failing=after(0, 18, 6))),
    quiet("4% errors", "ErrorRateSevere ErrorRateHigh", vllm(requests=96, failing=4)),
    quiet("SGLang streams that end well", "RequestsFailing", sglang_replying(num_transfer_failed_reqs_total=3)),
    # The slower page follows once 5% has held for five minutes, and Alertmanager holds it back.
    Case(
        "30% errors",
        vllm(requests=42, failing=after(0, 18, 9)),
        {"ErrorRateSevere": WITHIN_3M},
        lasts_until=8.75,
        ends_by=10,
    ),
    Case(
        "one replica of three fails everything",
        vllm(requests=after(20, 0, 9), running=0, failing=after(0, 20, 9))
        + vllm("b", requests=20)
        + vllm("c", requests=20),
        {"ErrorRateSevere": WITHIN_3M},
    ),
    Case("8% errors", vllm(requests=92, failing=after(0, 8)), {"ErrorRateHigh": (11.5, 12.5)}),
    Case(
        "every request still fails, at one a minute",
        vllm(requests=after(60, 0), running=0, failing=switch(after(0, 60), 8, one_a_minute(8))),
        FAILING,
        lasts_until=17,
    ),
    Case(
        "the first good request after thin failures clears the page",
        vllm(
            requests=switch(after(60, 0), 9.5, one_a_minute(10)),
            running=0,
            failing=switch(after(0, 60, 7), 7, one_a_minute(7), 9.5),
        ),
        FAILING,
        lasts_until=9.75,
        ends_by=10.25,
    ),
    Case(
        "SGLang aborts streams for lack of KV cache, under HTTP 200",
        sglang_replying(num_retraction_aborted_requests_total=Counter(after(0, 50, 9))),
        FAILING,
    ),
]

GARBAGE = [
    quiet("one corrupted answer", "OutputCorrupted", vllm(requests=4) + corrupted(after(7, 8))),
    quiet(
        "the probe's answers are sound",
        "OutputCorrupted",
        vllm(job="probed") + probe() + from_probe("probe_corrupt_output", after(0, 1, 5.25)),
    ),
    Case(
        "vLLM counts every answer as corrupted",
        vllm() + corrupted(Counter(after(0, 60, 9))),
        {"OutputCorrupted": (5, 6)},
        ends_by=10.25,
    ),
    Case(
        "corrupted answers on one quiet replica of two",
        vllm(requests=one_a_minute(0), running=0) + corrupted(Counter(one_a_minute(5))) + vllm("b"),
        {"OutputCorrupted": (7, 8)},
        lasts_until=17,
        labels={"instance": "a"},
    ),
    Case(
        "the probe gets NaN",
        vllm(job="probed") + probe() + from_probe("probe_corrupt_output", after(0, 1, 9)),
        {"OutputCorrupted": (5, 6)},
        ends_by=9,
        labels={"instance": "a"},
    ),
]

COUNTERS = [
    quiet(
        "a restart between two scrapes, after little work",
        "CountersAlternating",
        with_tokens(lambda now: 10 * now if now < 5 else 6000 * (now - 5)),
    ),
    Case("scrapes alternate", with_tokens(alternating), {"CountersAlternating": WITHIN_2M}, lasts_until=17),
    Case(
        "one scrape reaches a younger process",
        with_tokens(lambda now: 6000 * now if now != 5 else 9)
        + series("process_start_time_seconds", lambda now: 200 if now == 5 else 100, job="chat", instance="a"),
        {"CountersAlternating": (5, 5.5)},
    ),
]

CASES = [*ERRORS, *GARBAGE, *COUNTERS]
