"""The default timings, on a simulated clock against constructed engines."""

from dataclasses import dataclass, field
from itertools import groupby

import pytest

from tokenpager.live.probe.verdict import Outcome, Result, ScrapeStatus, Snapshot, Verdict

QUIET, PATIENCE, ALLOWANCE, GRACE = 15, 30, 120, 900
OK = Result(Outcome.OK, 0, 200)
REFUSED = Result(Outcome.UNREACHABLE, 0)
ERROR = Result(Outcome.ERROR, 0, 500)


@dataclass
class Run:
    states: list = field(default_factory=list)  # one for each second
    requests: list = field(default_factory=list)
    corrupt: list = field(default_factory=list)  # the seconds in which it said so

    def first(self, state, after=0):
        return self.states.index(state, after)

    def story(self):
        return [state for state, _ in groupby(filter(None, self.states))]


def run(look, answer, seconds=600, allowance=ALLOWANCE, shared_url=False):
    """`look(now)` gives a Snapshot, and `answer(now)` an Result, or None while requests get none."""
    verdict, result = Verdict(0, QUIET, PATIENCE, allowance, GRACE, shared_url), Run()
    next_look, sent = 0, None
    for now in (half / 2 for half in range(2 * seconds)):
        if sent is not None and (
            reply := answer(now) or (now >= sent + allowance and Result(Outcome.TIMEOUT, allowance))
        ):
            verdict.answered(reply, now)
            next_look, sent = now, None
        if now >= next_look:
            verdict.saw(look(now), now)
            if verdict.wants_request(now):
                verdict.asked(now)
                result.requests.append(sent := now)
            next_look = now + verdict.seconds_to_next_scrape(now)
        if now.is_integer():
            result.states.append(verdict.state(now))
            result.corrupt += [now] * verdict.is_corrupt
    return result


def page(tokens=0, kv=0, **gauges):
    return Snapshot(ScrapeStatus.READ, {"progress": tokens, "kv_cache_usage": kv}, **gauges)


def idle(_):
    return page()


def decoding(until=float("inf"), again=float("inf")):
    return lambda now: page(20 * (now if now >= again else min(now, until)), running=3)


@pytest.mark.parametrize("frozen", range(100, 166))
def test_a_hang_during_decoding_is_a_stall_within_35_seconds_and_over_at_the_thaw(frozen):
    result = run(decoding(frozen, 300), lambda now: None if frozen <= now < 300 else OK, seconds=320)
    assert result.story() == ["serving", "stalled", "serving"]
    assert frozen + PATIENCE - 1 <= result.first("stalled") <= frozen + 35
    assert result.first("serving", 250) <= 301


@pytest.mark.parametrize("running", [0, 2], ids=["idle", "stale gauge"])
@pytest.mark.parametrize("frozen", range(100, 116))
def test_a_hang_while_idle_is_a_stall_after_the_allowance_with_one_request_open(frozen, running):
    answered = []

    def answer(now):
        return None if frozen <= now < 300 else answered.append(now) or OK

    result = run(lambda _: page(3 * len(answered), running=running), answer)
    assert result.story() == ["serving", "waiting", "stalled", "serving"]
    assert frozen + ALLOWANCE - 1 <= result.first("stalled") <= frozen + ALLOWANCE + QUIET + 1
    assert len([at for at in result.requests if frozen <= at < result.first("stalled") - 1]) == 1
    assert result.first("serving", 250) <= 301


def test_a_gauge_left_high_by_the_last_request_does_not_shorten_the_allowance():
    result = run(decoding(100), lambda now: None if 130 <= now < 240 else OK)
    assert result.story() == ["serving", "waiting", "serving"]


def test_a_prefill_in_batches_of_a_minute_is_no_stall():
    def scrape(now):
        return page() if now < 100 else page(1 + (now - 100) // 60, running=1)

    assert "stalled" not in run(scrape, lambda now: OK if now < 100 else None).story()


@pytest.mark.parametrize("reply", [OK, ERROR, REFUSED, Result(Outcome.REJECTED, 0, 429), None])
@pytest.mark.parametrize("shared_url", [False, True])
def test_a_busy_engine_is_asked_once_a_minute_at_most_and_serves_whatever_it_answers(reply, shared_url):
    result = run(decoding(), lambda _: reply, shared_url=shared_url)
    assert set(result.states[5:]) == {"serving"}
    assert 3 <= len(result.requests) <= 10


@pytest.mark.parametrize("scrape", [idle, decoding()], ids=["idle", "busy"])
@pytest.mark.parametrize("status", [200, 400])
def test_corrupt_output_shows_within_a_minute_and_clears_within_seconds(scrape, status):
    nan = Result(Outcome.OK if status == 200 else Outcome.REJECTED, 0, status, corrupt=True)
    result = run(scrape, lambda now: nan if 125 <= now < 300 else OK)
    assert result.story() == ["serving"]
    assert 125 <= result.corrupt[0] <= 125 + 65
    assert 299 <= result.corrupt[-1] <= 306
    assert len(result.corrupt) == result.corrupt[-1] - result.corrupt[0] + 1


def test_an_idle_engine_is_asked_four_times_a_minute_whatever_its_gauges_say():
    result = run(lambda _: page(running=3, waiting=2), lambda _: OK)
    assert result.story() == ["serving"]
    assert 38 <= len(result.requests) <= 40


@pytest.mark.parametrize("every", [1, 14, 20, 29, 38])
def test_timeouts_behind_a_queue_or_prefill_are_no_stall_while_anything_moves(every):
    assert run(lambda now: page(kv=now // every), lambda now: OK if now < 10 else None).story() == ["serving"]


def test_progress_during_a_wait_restarts_the_allowance_and_no_more():
    result = run(lambda now: page(tokens=now >= 25), lambda now: OK if now < 10 else None)
    assert 25 + ALLOWANCE <= result.first("stalled") <= 25 + ALLOWANCE + 6


@pytest.mark.parametrize(
    ("prefill", "allowance", "is_stall"), [(90, 120, False), (119, 120, False), (180, 120, True), (180, 200, False)]
)
@pytest.mark.parametrize("start", range(100, 116, 3))
def test_a_prefill_that_moves_nothing_is_no_stall_within_the_allowance(start, prefill, allowance, is_stall):
    result = run(idle, lambda now: None if start <= now < start + prefill else OK, allowance=allowance)
    assert result.story() == ["serving", "waiting", *["stalled"] * is_stall, "serving"]


def test_a_page_that_is_empty_now_and_then_does_not_hide_a_hang():
    result = run(
        lambda now: page(7) if now % 20 < 10 else Snapshot(ScrapeStatus.READ, {}), lambda now: OK if now < 100 else None
    )
    assert result.story() == ["serving", "waiting", "stalled"]


def test_a_hang_that_began_before_the_probe_started_is_a_stall_and_never_serving():
    result = run(idle, lambda _: None)
    assert result.story() == ["waiting", "stalled"]
    assert result.states[:PATIENCE] == [None] * PATIENCE


def test_a_frozen_process_whose_metrics_hang_too_is_a_stall():
    result = run(
        lambda now: page() if now < 100 else Snapshot(ScrapeStatus.SLOW), lambda now: OK if now < 100 else None
    )
    assert result.story() == ["serving", "waiting", "stalled"]


def test_a_server_that_accepts_connections_before_it_reads_them_gets_its_startup_grace():
    result = run(lambda _: Snapshot(ScrapeStatus.SLOW), lambda _: None, seconds=1000)
    assert result.story() == ["loading", "stalled"]
    assert result.first("stalled") == GRACE


@pytest.mark.parametrize("meanwhile", [REFUSED, None], ids=["port closed", "host gone"])
def test_a_crash_is_unreachable_within_seconds_and_never_a_stall(meanwhile):
    result = run(
        lambda now: Snapshot(ScrapeStatus.DOWN) if 101 <= now < 300 else page(now),
        lambda now: meanwhile if 101 <= now < 300 else OK,
    )
    assert result.story() == ["serving", "unreachable", "serving"]
    assert result.first("unreachable") <= (107 if meanwhile else 112)
    assert result.first("serving", 200) <= 310


@pytest.mark.parametrize(
    ("reply", "state"),
    [
        (Result(Outcome.ERROR, 0, 503, loading=True), "loading"),
        (Result(Outcome.ERROR, 0, 503), "loading"),
        (Result(Outcome.ERROR, 0, 502), "unreachable"),
    ],
)
def test_a_restart_behind_a_proxy_is_no_failure(reply, state):
    result = run(
        lambda now: Snapshot(ScrapeStatus.GATEWAY) if 100 <= now < 300 else page(),
        lambda now: reply if 100 <= now < 300 else OK,
    )
    assert result.story() == ["serving", state, "serving"]


def test_a_request_that_fails_only_since_a_restart_is_rejected():
    result = run(
        lambda now: Snapshot(ScrapeStatus.DOWN) if 100 <= now < 150 else page(),
        lambda now: OK if now < 100 else REFUSED if now < 150 else ERROR,
    )
    assert result.story() == ["serving", "unreachable", "rejected"]


def test_failures_that_move_the_counters_themselves_do_not_pass_for_progress():
    answered = []

    def answer(now):
        answered.append(now)
        return OK if now < 100 else ERROR

    result = run(lambda _: page(tokens=len(answered)), answer)
    assert result.story() == ["serving", "failing"]
    assert result.first("failing") <= 100 + QUIET + 1


@pytest.mark.parametrize("reply", [Result(Outcome.REJECTED, 0, 401), ERROR])
def test_a_rejected_request_backs_off_to_once_in_five_minutes(reply):
    result = run(idle, lambda _: reply, seconds=3600)
    assert result.story() == ["rejected"]
    assert len(result.requests) <= 6 + 3600 / 300


def test_rejections_do_not_veto_a_page_once_progress_has_stopped():
    result = run(lambda now: page(min(max(now, 100), 200)), lambda _: Result(Outcome.REJECTED, 0, 401))
    assert result.story() == ["rejected", "serving", "rejected"]
    assert result.first("rejected", 150) <= 200 + QUIET


def test_falling_asleep_with_a_request_waiting_is_no_stall():
    result = run(lambda now: page(asleep=110 <= now < 400), lambda now: None if 100 <= now < 400 else OK)
    assert result.story() == ["serving", "sleeping", "serving"]
    assert not [at for at in result.requests if 110 <= at < 400]


@pytest.mark.parametrize(
    ("later", "state"), [(page(), "serving"), (page(running=2), None), (Snapshot(ScrapeStatus.DOWN), "unreachable")]
)
def test_an_answer_through_a_shared_url_does_not_vouch_for_a_dead_or_stuck_replica(later, state):
    result = run(lambda now: page() if now < 100 else later, lambda _: OK, shared_url=True)
    assert set(result.states[120:]) == {state}
