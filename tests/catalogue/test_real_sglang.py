"""The catalogue against real SGLang. Expected values are what its clients saw, and what its log says."""

from itertools import pairwise

import pytest

from tests.scrapes.capture_sglang import CROWD, KV_TOKENS, MOST_RUNNING, load_phases
from tokenpager.catalogue import load_catalogue
from tokenpager.live.scrape import parse_scrape, signal_value

CATALOGUE, PHASES = load_catalogue(), load_phases()
SCRAPES = {name: parse_scrape(phase["page"]) for name, phase in PHASES.items()}
BEFORE = {later: earlier for earlier, later in pairwise(PHASES)} | {"retracted": "left a plain request"}


def value(phase, signal, suffix=""):
    return signal_value(SCRAPES[phase], CATALOGUE.engines["sglang"], CATALOGUE.signals[signal], suffix) or 0


def rise(phase, signal, suffix=""):
    return value(phase, signal, suffix) - value(BEFORE[phase], signal, suffix)


@pytest.mark.parametrize("phase", ["plain", "streamed", "retracted"])
def test_counts_and_times_are_those_of_the_clients(phase):
    clients = PHASES[phase]["clients"]
    usage, streams = [client["usage"] for client in clients], [client for client in clients if client["stream"]]
    prompt, output = (sum(each[key] for each in usage) for key in ("prompt_tokens", "completion_tokens"))
    exact = {
        ("completions", ""): len(clients),
        ("queue_time", "_count"): len(clients),
        ("prompt_tokens", ""): prompt,
        ("request_prompt_tokens", "_sum"): prompt,
        ("prefix_cache_queries", ""): prompt,
        ("prefix_cache_hits", ""): sum(each["prompt_tokens_details"]["cached_tokens"] for each in usage),
        ("generation_tokens", ""): output,
        ("request_generation_tokens", "_sum"): output,
        ("time_per_output_token", "_count"): len(clients),
        # A short answer that is not streamed is in neither of these two.
        ("time_to_first_token", "_count"): len(streams),
        ("inter_token_latency", "_count"): sum(stream["usage"]["completion_tokens"] - 1 for stream in streams),
        ("preemptions", ""): PHASES[phase]["logged_retractions"],
        ("aborts", ""): 0,
        ("errors", ""): 0,
    }
    assert {key: rise(phase, *key) for key in exact} == exact
    waited, took = sum(stream["first_token"] for stream in streams), sum(client["seconds"] for client in clients)
    assert rise(phase, "time_to_first_token", "_sum") == pytest.approx(waited, rel=0.05, abs=0.2)
    assert rise(phase, "e2e_latency", "_sum") == pytest.approx(took, rel=0.05)


def test_gauges_show_a_full_batch_and_its_queue():
    assert (value("crowded", "running"), value("crowded", "waiting")) == (MOST_RUNNING, CROWD - MOST_RUNNING)
    # The gauge is from some step of the 40 before the scrape, at which each request held under 48 tokens.
    assert 0 < value("crowded", "kv_cache_usage") < MOST_RUNNING * 48 / KV_TOKENS
    assert (rise("crowded", "progress") > 40 * MOST_RUNNING, rise("crowded", "generation_tokens")) == (True, 0)
    assert value("retracted", "preemptions") > 0


@pytest.mark.parametrize(("phase", "first_tokens"), [("left a stream", 1), ("left a plain request", 0)])
def test_a_client_that_leaves_is_an_abort_and_a_completion_but_no_error(phase, first_tokens):
    risen = [rise(phase, signal) for signal in ("aborts", "completions", "responses", "errors", "first_tokens")]
    assert risen == [1, 1, 1, 0, first_tokens]


def test_a_refusal_is_a_response_and_a_health_check_is_in_the_queue_time():
    assert [rise("refused", signal) for signal in ("responses", "errors", "completions")] == [1, 0, 0]
    assert (rise("health", "queue_time", "_count"), rise("health", "completions")) == (1, 0)
    # A stream's response is counted a moment after its end, so only a later scrape has them all.
    sent = sum(len(PHASES[phase]["clients"]) for phase in ("plain", "streamed"))
    assert value("health", "responses") - value("started", "responses") == sent
