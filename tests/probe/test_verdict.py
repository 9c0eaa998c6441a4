"""The default timings, on a simulated clock against constructed engines."""

from dataclasses import dataclass, field
from itertools import groupby

import pytest

from tokenpager.live.probe.verdict import Outcome, Result, ScrapeStatus, Snapshot, Verdict

QUIET, PATIENCE, GRACE = 15, 30, 900
OK = Result(Outcome.OK, 0, 200)
REFUSED = Result(Outcome.UNREACHABLE, 0)
ERROR = Result(Outcome.ERROR, 0, 500)


@dataclass
class Run:
    states: list = field(default_factory=list)  # one for each second
    requests: list = field(default_factory=list)

    def first(self, state, after=0):
        return self.states.index(state, after)

    def story(self):
        return [state for state, _ in groupby(filter(None, self.states))]


def run(look, answer, seconds=600, patience=PATIENCE, shared_url=False):
    """`look(now)` gives a Snapshot, and `answer(now)` an Result, or None while requests get none."""
    verdict, result = Verdict(0, QUIET, patience, GRACE, shared_url), Run()
    next_look, sent = 0, None
    for now in (half / 2 for half in range(2 * seconds)):
        if sent is not None and (
            reply := answer(now) or (now >= sent + patience and Result(Outcome.TIMEOUT, patience))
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
    return result


def page(tokens=0, kv=0, **gauges):
    return Snapshot(ScrapeStatus.READ, {"progress": tokens, "kv_cache_usage": kv}, **gauges)


def idle(_):
    return page()


@pytest.mark.parametrize("is_busy", [True, False])
@pytest.mark.parametrize("frozen", range(100, 116))
def test_a_hang_is_a_stall_within_45_seconds_and_over_at_the_thaw(frozen, is_busy):
    result = run(
        lambda now: page(is_busy * (now if now >= 300 else min(now, frozen))),
        lambda now: None if frozen <= now < 300 else OK,
    )
    assert result.story() == ["serving", "stalled", "serving"]
    assert frozen + PATIENCE - 1 <= result.first("stalled") <= frozen + 46
    assert result.first("serving", 200) <= 301


def test_an_idle_engine_is_asked_four_times_a_minute_whatever_its_gauges_say():
    result = run(lambda _: page(running=3, waiting=2), lambda _: OK)
    assert result.story() == ["serving"]
    assert 38 <= len(result.requests) <= 40


@pytest.mark.parametrize("every", [1, 14, 20, 29, 38])
def test_timeouts_behind_a_queue_or_prefill_are_no_stall_while_anything_moves(every):
    assert run(lambda now: page(kv=now // every), lambda now: OK if now < 10 else None).story() == ["serving"]


def test_progress_during_a_wait_restarts_the_45_seconds_and_no_more():
    result = run(lambda now: page(tokens=now >= 25), lambda now: OK if now < 10 else None)
    assert 25 + 40 <= result.first("stalled") <= 25 + 46


@pytest.mark.parametrize(("patience", "story"), [(30, ["serving", "stalled", "serving"]), (200, ["serving"])])
def test_a_prefill_that_moves_nothing_for_three_minutes_needs_patience(patience, story):
    assert run(idle, lambda now: None if 100 <= now < 280 else OK, patience=patience).story() == story


def test_a_page_that_is_empty_now_and_then_does_not_hide_a_hang():
    result = run(
        lambda now: page(7) if now % 20 < 10 else Snapshot(ScrapeStatus.READ, {}), lambda now: OK if now < 100 else None
    )
    assert result.story() == ["serving", "stalled"]


def test_a_hang_that_began_before_the_probe_started_is_a_stall_and_never_serving():
    result = run(idle, lambda _: None)
    assert result.story() == ["stalled"]
    assert result.states[:PATIENCE] == [None] * PATIENCE


def test_a_frozen_process_whose_metrics_hang_too_is_a_stall():
    result = run(
        lambda now: page() if now < 100 else Snapshot(ScrapeStatus.SLOW), lambda now: OK if now < 100 else None
    )
    assert result.story() == ["serving", "stalled"]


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
