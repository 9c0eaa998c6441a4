import time

import pytest

from tests.support.fake_server import FakeServer
from tests.support.prometheus import running_prometheus
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import Unreachable, UserError
from tokenpager.live.history import store
from tokenpager.live.history.period import DAY, Window, between, parse_moment, roughly
from tokenpager.plan import make_plan
from tokenpager.spec import parse_spec

NOW = int(time.time()) // 15 * 15
FIRST = NOW - 36_000
PLAN = make_plan(parse_spec("version: 1\ntargets: {chat: {engine: vllm, urls: [a]}, new: {engine: vllm, urls: [b]}}"))
JANUARY_31 = 1_769_817_600


@pytest.fixture(scope="module")
def limited():
    with running_prometheus(flags=["--query.max-samples=1000"]) as running:
        up = {"__name__": "up", "job": "chat"}
        running.load([(up, [(at - 4, at) for at in range(FIRST, NOW + 1, 15)])])
        yield running


def opened(prometheus, start, end, **options):
    return store.open_history(PLAN, prometheus, Window(start, end), lambda *_: None, **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-01-31", JANUARY_31),
        (" 2026-01-31t02:00:00+01:00", JANUARY_31 + 3600),
        (str(JANUARY_31), JANUARY_31),
        ("7D", JANUARY_31 + 3 * DAY),
        ("now-90m", JANUARY_31 + 10 * DAY - 5400),
        ("now", JANUARY_31 + 10 * DAY),
    ],
)
def test_times_as_people_type_them(text, expected):
    assert parse_moment(text, JANUARY_31 + 10 * DAY) == expected


@pytest.mark.parametrize(
    "text", ["7", "yesterday", "2026-02-30", "31/01/2026", "2026-01-31T03:00", "1769817600000", ""]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ValueError, match=";"):
        parse_moment(text, NOW)


def test_a_range_ends_now_at_the_latest_and_runs_forwards():
    assert between(None, NOW + DAY, NOW, 60) == Window(NOW - 60, NOW)
    with pytest.raises(UserError, match="not before --to"):
        between(NOW - 60, NOW - 90, NOW, 60)
    assert [roughly(seconds) for seconds in (0, 75, 3601, 93_700)] == ["0s", "1m 15s", "1h", "1d 2h"]


def test_a_range_over_the_sample_limit_comes_whole(limited):
    (found,) = store.fetch_range(limited, "up", FIRST, NOW, 15)
    assert found.points == tuple((at, at) for at in range(FIRST, NOW + 1, 15))


def test_the_range_starts_where_the_data_does(limited):
    history = opened(limited, NOW - 7 * DAY, NOW)
    assert history.starts == {"chat": FIRST}
    assert ["starts at" in history.notes()[0], "no data for target new" in history.notes()[1]] == [True, True]
    assert opened(limited, FIRST + 100, NOW).window.start == FIRST + 100
    with pytest.raises(UserError, match=r'no data for {job="chat"}'):
        opened(limited, FIRST - DAY, FIRST - 60)


def test_a_range_beyond_retention_is_refused_unless_it_is_the_default(limited):
    assert limited.retention() == 3650 * DAY
    with pytest.raises(UserError, match="beyond that retention; use --from 3650d"):
        opened(limited, NOW - 3651 * DAY, NOW)
    assert opened(limited, NOW - 3651 * DAY, NOW, must_be_kept=False).starts == {"chat": FIRST}


def test_passing_failures_are_retried_and_a_refusal_is_not(monkeypatch):
    monkeypatch.setattr(store, "_PAUSES", (0, 0, 0))
    empty = '{"status": "success", "data": {"resultType": "matrix", "result": []}}'
    replies = [(502, "<html>"), (429, '{"error": "rate limit"}'), empty, (401, "no"), *[(503, "{}")] * 4]
    with FakeServer(otherwise=lambda _: replies.pop(0)) as server, Prometheus(server.url) as prometheus:
        assert store.fetch_range(prometheus, "up", 0, 15, 15) == []
        for status in (401, 503):
            with pytest.raises(Unreachable, match=f"HTTP {status}"):
                store.fetch_range(prometheus, "up", 0, 15, 15)
    assert replies == []
