"""Histories that hold several incidents: a real drill, and constructed ones with seeded random faults."""

import random
import re
from dataclasses import replace

import pytest

from tests.diagnose.constructed import END, PERIODS, START, Load, during, exported, series, serve
from tests.diagnose.recordings import DRILL, Recording
from tokenpager.live.history.diagnose import diagnose
from tokenpager.live.history.diagnose.periods import choose
from tokenpager.live.history.diagnose.report import as_data, as_text, findings_of

REAL = Recording(DRILL)
FIRST_FREEZE, OVERLOAD, SECOND_FREEZE = (REAL.phases[name] for name in ("freeze-1", "overload", "freeze-2"))
DAY = 86400


@pytest.fixture(scope="module", autouse=True)
def loaded(shared_prometheus):
    shared_prometheus.load(REAL.series(job="drill"))


def told(prometheus, now, job="drill", **options):
    report = diagnose(prometheus, choose(now, **options), target=job)
    check_invariants(report)
    # Other work shared the drill's CPU, and its clients' log shows that they waited twice as long at times.
    (found,) = report.diagnoses
    staged = (each for each in found.incidents[1:] if job != "drill" or each.causes[0].code != "slower-engine")
    return replace(report, diagnoses=(replace(found, incidents=(*found.incidents[:1], *staged)),))


def kinds(diagnosis):
    return ["hang" if each.causes[0].code == "stalled" else each.verdict for each in diagnosis.incidents]


def is_at(incident, window):
    """An incident includes the time in which the server catches up."""
    return abs(incident.window.start - window.start) <= 30 and -30 <= incident.window.end - window.end <= 90


def check_invariants(report):
    """What must hold for any history."""
    text = " ".join(as_text(report).split())
    assert "at least 100%" not in text
    assert not re.search(r"\b(nan|inf|None%)\b|[ (]-\d[\d.]*( requests|%)", text)
    assert sum(map(int, re.findall(r"about (\d+)% of the time lost", text))) <= 100 * len(report.diagnoses)
    for gave_up, ended in re.findall(r"gave up on (\d+) of the (\d+)", text.replace(",", "")):
        assert int(gave_up) <= int(ended)
    for found in report.diagnoses:
        steps, period = found.fleet.steps, report.periods.period
        assert (found.verdict in ("outage", "slow")) == bool(found.incidents)
        for incident in found.incidents:
            shares = [cause.share for cause in incident.causes]
            assert shares == sorted(shares, reverse=True)
            assert 0 <= min(shares) <= sum(shares) <= 1 + 1e-9
            assert period.start - steps.step <= incident.window.start < incident.window.end <= period.end
            assert all(cause.evidence for cause in incident.causes)
            if incident.causes[0].code == "stalled":
                hung = range(steps.within(incident.window).start, steps.within(incident.window).stop - 3)
                assert not set(hung) & set(found.before.steps)
        if (room := found.headroom) and room.served and found.before.is_like(found.before.during(steps.period[-20:])):
            assert room.served >= 0.9 * found.before.traffic / len(found.fleet.replicas)
            assert room.slowed_at is None or room.slowed_at > room.served


def test_a_pages_command_leads_with_the_live_hang_and_lists_the_rest_as_over(prometheus):
    paged = SECOND_FREEZE.start + 60
    report = told(prometheus, paged + 20, at=paged)
    (found,) = report.diagnoses
    assert (found.verdict, kinds(found)) == ("outage", ["hang", "hang", "slow"])
    assert [each.ongoing for each in found.incidents] == [True, False, False]
    assert abs(found.trouble.start - SECOND_FREEZE.start) <= 30
    assert is_at(found.incidents[1], FIRST_FREEZE)
    assert is_at(found.incidents[2], OVERLOAD)
    assert as_text(report).count(": over.") == 2
    assert [(f.code, f.severity) for f in findings_of(report)][:2] == [("stalled", "error"), ("stalled", "warning")]
    assert [each["ongoing"] for each in as_data(report)["diagnoses"][0]["incidents"]] == [True, False, False]


def test_without_a_time_it_leads_with_what_is_still_going(prometheus):
    assert kinds(told(prometheus, OVERLOAD.end - 20).diagnoses[0]) == ["slow", "hang"]
    assert kinds(told(prometheus, SECOND_FREEZE.end - 20).diagnoses[0]) == ["hang", "hang", "slow"]


@pytest.mark.parametrize("phase", [FIRST_FREEZE, OVERLOAD, SECOND_FREEZE], ids=["first", "overload", "second"])
def test_a_day_later_each_time_finds_its_own_incident(prometheus, phase):
    (found,) = told(prometheus, phase.end + DAY, at=phase.start + 90).diagnoses
    assert is_at(found.incidents[0], phase)


@pytest.mark.parametrize("hours", [1, 7, pytest.param(7 * 24, marks=pytest.mark.long)])
def test_a_longer_period_loses_no_incident(prometheus, hours):
    (found,) = told(prometheus, REAL.times[-1], length=hours * 3600).diagnoses
    in_time = sorted(found.incidents, key=lambda incident: incident.window.start)
    assert [is_at(*pair) for pair in zip(in_time, (FIRST_FREEZE, OVERLOAD, SECOND_FREEZE), strict=True)] == [True] * 3
    assert not any(each.ongoing for each in in_time)


@pytest.mark.long
def test_incidents_a_day_back_are_found_and_a_server_that_stayed_away_is_still_away(prometheus):
    now = REAL.times[-1] + DAY
    (found,) = told(prometheus, now, length=2 * DAY).diagnoses
    assert kinds(found) == ["outage", "hang", "slow", "hang"]
    assert (found.causes[0].code, found.incidents[0].ongoing) == ("not-reporting", True)
    assert found.trouble.seconds == pytest.approx(DAY, abs=60)
    (finished,) = (
        s["values"]
        for s in REAL.data["series"]
        if s["labels"]["__name__"].endswith("e2e_request_latency_seconds_count")
    )
    said = re.search(r"(\d+) requests finished in the whole period", " ".join(found.notes))
    # The difference is the probe's requests.
    assert int(said[1]) == pytest.approx(max(filter(None, finished)), rel=0.1)


def test_a_hang_on_the_border_between_two_parts_is_one_incident(prometheus):
    (found,) = told(prometheus, FIRST_FREEZE.start + 70 + 6 * 3600, length=12 * 3600).diagnoses
    assert kinds(found) == ["outage", "hang", "slow", "hang"]
    assert is_at(found.incidents[1], FIRST_FREEZE)


@pytest.mark.long
def test_a_long_baseline_hides_no_hang(prometheus):
    (found,) = told(prometheus, SECOND_FREEZE.end, length=300, baseline_length=7 * DAY).diagnoses
    assert kinds(found)[0] == "hang"


def test_the_limit_is_named(prometheus):
    (found,) = told(prometheus, OVERLOAD.end - 20).diagnoses
    assert "never ran more than 4 requests at once" in found.causes[0].evidence
    assert found.causes[0].fix.endswith("Raise --max-num-seqs.")
    assert "has room" not in " ".join(cause.fix for cause in found.causes)


def test_a_full_kv_cache_is_not_called_the_sequence_limit(judged, job):
    exports = [
        (labels, [(at, value * 12) for at, value in points] if "kv_cache" in labels["__name__"] else points)
        for labels, points in exported(serve(rate=5), job)
    ]
    found = judged(exports)
    assert {cause.code for cause in found.causes} == {"more-traffic", "kv-cache"}
    assert "Raise --max-num-seqs" not in " ".join(cause.fix for cause in found.causes)


def test_no_traffic_is_not_called_fine(judged, job):
    found = judged(exported([], job))
    assert found.verdict == "not enough data"
    assert "does not show that it is well" in found.summary


def test_two_bursts_of_errors_are_two_incidents(judged, job):
    def failed(at):
        return sum(min(max(at - start, 0), 120) for start in (END - 1500, END - 600))

    http = {"job": job, "instance": "a:8000", "handler": "/v1/completions"}
    exports = [
        *exported(serve(), job),
        series("http_requests_total", lambda at: at - START + 200, status="2xx", **http),
    ]
    found = judged([*exports, series("http_requests_total", failed, status="5xx", **http)])
    assert [(each.causes[0].code, each.ongoing) for each in found.incidents] == [("errors", False)] * 2


def with_faults(seed, faults):
    """A hang holds every request that is inside or arrives, and an overload adds requests that wait 20 s each."""
    requests, chance = serve(Load(rate=2, slots=16), seed=seed), random.Random(seed)
    for kind, start, end in faults:
        if kind == "hang":
            held = [r for r in requests if r.finished > start and r.arrived < end]
            late = (replace(r, scheduled=end, first_token=end + 0.1, finished=end + 2) for r in held)
            requests = [*(r for r in requests if r.finished <= start or r.arrived >= end), *late]
        else:
            extra = (r for r in serve(Load(rate=4, slots=99), seed=chance.random()) if start < r.arrived < end - 20)
            requests += [
                replace(r, scheduled=r.scheduled + 20, first_token=r.first_token + 20, finished=r.finished + 20)
                for r in extra
            ]
    return requests


@pytest.mark.parametrize("seed", [0, 3, *(pytest.param(seed, marks=pytest.mark.long) for seed in (1, 2, 4, 5))])
def test_random_histories(prometheus, job, seed):
    chance = random.Random(seed)
    starts = [PERIODS.period.start + 60 + slot * 420 + chance.randrange(60) for slot in range(4)]
    faults = [(chance.choice(["hang", "slow"]), at, at + chance.randrange(90, 180)) for at in starts[seed % 2 :]]
    # Half of the servers are too young to have a baseline.
    born = PERIODS.period.start - 30 if seed >= 3 else START - 200
    prometheus.load(during(exported(with_faults(seed, faults), job), start=born))

    (found,) = told(prometheus, END, job).diagnoses
    in_time = sorted(zip(found.incidents, kinds(found), strict=True), key=lambda pair: pair[0].window.start)
    assert [kind for _, kind in in_time] == [kind for kind, _, _ in faults]
    kind, start, end = chance.choice(faults)
    (found,) = told(prometheus, end - 10, job, at=start + 60).diagnoses
    assert (kinds(found)[0], found.incidents[0].ongoing) == (kind, True)
    assert abs(found.trouble.start - start) <= 45


@pytest.mark.parametrize("healthy_seconds", [0, 60, 3000])
def test_an_overload_that_follows_a_hang_at_once_is_its_own_incident_and_leads(prometheus, job, healthy_seconds):
    start, end = END - 260, END - 140
    overloaded = serve(Load(rate=1, slots=4), since=end, rate=3)
    held = [r for r in overloaded if r.finished > start and r.arrived < end]
    late = [replace(r, scheduled=end, first_token=end + 0.1, finished=end + 2) for r in held]
    requests = [*late, *(r for r in overloaded if r.finished <= start or r.arrived >= end)]
    prometheus.load(during(exported(requests, job), start=start - healthy_seconds))
    (found,) = told(prometheus, END, job).diagnoses
    assert kinds(found) == ["slow", "hang"]
    assert [each.ongoing for each in found.incidents] == [True, False]
    assert found.causes[0].code == ("more-traffic" if healthy_seconds else "at-capacity")
