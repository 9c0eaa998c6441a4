"""`tokenpager capacity` on constructed histories, whose limit is measured by holding the same model at steady loads."""

import math
import random
from dataclasses import replace
from functools import cache
from statistics import fmean

import pytest

from tests.diagnose.constructed import END, START, Load, during, exported, frozen, serve
from tests.stores.victoria import victoria_metrics
from tests.support.fake_server import FakeServer
from tests.support.prometheus import running_prometheus
from tests.support.tools import free_port
from tokenpager.live.history.capacity.limit import Point, find_limit

SLO = {"signal": "queue_time", "under": "2s", "objective": "95%"}
MOST = 8 / 2.08  # places, over the seconds that a request holds one


def waves(low, high):
    """Three rises and falls, between these shares of the most that a replica can finish."""
    return Load(rate=lambda at: MOST * (low + (high - low) * math.sin(3 * math.pi * (at - START) / 5400) ** 2))


@cache
def true_limit():
    rate = 0.7 * MOST
    while fmean(r.scheduled - r.arrived > 2 for seed in (7, 8) for r in serve(Load(rate=rate), seed=seed)) <= 0.05:
        rate *= 1.03
    return rate


def spec_of(job, engine="vllm", **target):
    return {"targets": {"chat": {"engine": engine, "selector": {"job": job}, **target}}, "slos": {"queue": SLO}}


@pytest.fixture(scope="module")
def busy(prometheus):
    """Two replicas that pass their limit, and their requests."""
    served = [serve(waves(0.3, 1.05), seed=seed) for seed in (1, 2)]
    for index, requests in enumerate(served):
        prometheus.load(exported(requests, "busy", instance=f"{index}:8000"))
    return served


@pytest.fixture
def answer(prometheus, verbs, job):
    def of(series, *options, **target):
        prometheus.load(series)
        (found,) = verbs.json("capacity", START, END, *options, spec=spec_of(job, **target))["fleets"]
        return found, " ".join(verbs.run("capacity", START, END, *options, spec=spec_of(job, **target)).stdout.split())

    return of


def test_the_limit_the_bottleneck_the_replicas_and_their_cost(busy, verbs):
    spec = spec_of("busy", gpus_per_replica=2) | {"gpus": {"price_per_hour": 3}}
    (found,) = verbs.json("capacity", START, END, "--rate", "40", spec=spec)["fleets"]
    limit, need = found["limit"], found["need"]
    assert limit["estimate"] == pytest.approx(true_limit(), rel=0.1)
    assert limit["low"] < true_limit() < limit["high"]
    assert found["bottleneck"]["code"] == "sequence-limit"
    assert (found["mix"]["prompt"], found["mix"]["output"]) == pytest.approx((500, 100), rel=0.05)
    assert need["fewest"] <= math.ceil(40 / true_limit()) <= need["most"]
    assert need["monthly_cost_of_replica"] == 2 * 3 * 730
    assert 0.6 * true_limit() < found["requests_per_replica"] < 0.8 * true_limit()
    assert found["headroom"]["low"] < 0


@pytest.mark.parametrize("store", ["Prometheus 2", "VictoriaMetrics"])
def test_other_stores_give_the_same_answer(busy, verbs, store):
    (expected,) = verbs.json("capacity", START, END, spec=spec_of("busy"))["fleets"]
    older = store == "Prometheus 2"
    with running_prometheus(2) if older else victoria_metrics(verbs.folder, ["-retentionPeriod=100y"]) as other:
        for index, requests in enumerate(busy):
            other.load(exported(requests, "busy", instance=f"{index}:8000"))
        (found,) = verbs.json("capacity", START, END, spec=spec_of("busy"), url=other.base_url)["fleets"]
    for bound in ("low", "estimate", "high"):
        assert found["limit"][bound] == pytest.approx(expected["limit"][bound], rel=0.02)
    assert found["bottleneck"]["code"] == expected["bottleneck"]["code"]


def test_growth_multiplies_the_peak(busy, verbs):
    (found,) = verbs.json("capacity", START, END, "--growth", "2X", spec=spec_of("busy"))["fleets"]
    assert found["need"]["rate"] == pytest.approx(2 * 2 * 1.05 * MOST, rel=0.1)
    assert found["need"]["monthly_cost_of_replica"] is None


def test_text_progress_and_a_page(busy, verbs):
    result = verbs.run("capacity", START, END, "--rate", "40", "--html", verbs.folder / "c.html", spec=spec_of("busy"))
    page = (verbs.folder / "c.html").read_text()
    for said in ("The sequence limit.", "Prompts of about", "replicas for 40 requests a second"):
        assert said in " ".join(result.stdout.split())
        assert said in page
    assert "Share that missed the SLO queue, by load" in page
    assert "Reading chat" in result.stderr


def test_a_history_that_never_reached_the_limit_gives_only_a_bound(answer, job):
    found, text = answer(exported(serve(waves(0.2, 0.5)), job), "--rate", "40")
    assert (found["limit"]["kind"], found["limit"]["high"], found["bottleneck"]) == ("at least", None, None)
    assert found["limit"]["low"] == pytest.approx(0.5 * MOST, rel=0.15)
    assert found["need"]["fewest"] is None
    assert "At least" in text
    assert f"At most {found['need']['most']} replicas" in text


def test_an_slo_that_always_broke_promises_no_number_of_replicas(answer, job):
    late = [replace(r, arrived=r.arrived - 3) for r in serve(waves(0.2, 0.5))]
    found, text = answer(exported(late, job), "--rate", "40")
    assert (found["limit"]["kind"], found["need"]["most"], found["requests_per_replica"]) == ("at most", None, None)
    assert "no number is known to be enough" in text


def test_too_few_requests_give_no_limit(answer, job):
    found, text = answer(exported(serve(Load(rate=0.005)), job), "--rate", "40")
    assert (found["limit"], found["need"], found["requests_per_replica"]) == (None, None, None)
    assert text.count("is not judged") == 1


def test_a_missing_bucket_is_not_read_as_success(answer, job):
    series = [
        (labels, points) for labels, points in exported(serve(waves(0.3, 1.05)), job) if labels.get("le") != "2.0"
    ]
    found, text = answer(series)
    assert found["limit"] is None
    assert "lacks its bucket" in text


def test_a_hang_and_a_gap_are_not_taken_for_the_limit(answer, job):
    start, end = START + 2600, START + 2800

    def held(r):
        return replace(r, scheduled=end, first_token=end + 0.1, finished=end + 2)

    requests = [held(r) if r.finished > start and r.arrived < end else r for r in serve(waves(0.2, 0.5))]
    series = exported(requests, job)
    found, text = answer([*during(series, end=END - 900), *during(series, start=END - 600)])
    assert found["limit"]["kind"] == "at least"
    assert "around hangs, starts, missing scrapes" in text


def test_a_server_that_is_hung_at_the_end_has_no_headroom_from_it(answer, job):
    found, _ = answer(frozen(exported(serve(waves(0.2, 0.5)), job), END - 1800))
    assert found["peak"]["rate"] == pytest.approx(0.5 * MOST, rel=0.15)


def test_a_time_of_longer_outputs_is_left_out(answer, job):
    found, text = answer(exported(serve(waves(0.2, 0.5), since=START + 600, until=START + 1200, output=250), job))
    assert found["mix"]["output"] == pytest.approx(100, rel=0.1)
    assert found["limit"]["kind"] == "at least"
    assert "longer or shorter than that mix" in text


def test_the_moments_after_most_replicas_left_are_not_taken_for_a_low_load(answer, job):
    left = END - 2290  # shortly before a block ends
    alone = exported(serve(Load(rate=0.5), since=left, until=left + 30, rate=20), job)
    others = (exported(serve(Load(rate=0.5), seed=n), job, instance=str(n)) for n in (1, 2))
    found, _ = answer([*alone, *during([series for other in others for series in other], end=left)])
    assert found["limit"]["kind"] == "at least"


def test_a_full_kv_cache_binds_first(answer, job):
    series = [
        (labels, [(at, value * 12) for at, value in points] if "kv_cache" in labels["__name__"] else points)
        for labels, points in exported(serve(waves(0.3, 1.05)), job)
    ]
    assert answer(series)[0]["bottleneck"]["code"] == "kv-cache"


def test_an_engine_without_latencies_says_so(prometheus, verbs, job):
    prometheus.load(exported(serve(), job, "llamacpp"))
    spec = {"targets": spec_of(job, "llamacpp")["targets"]}
    assert "has no latency SLO" in verbs.run("capacity", START, END, "--rate", "3", spec=spec).stdout


@pytest.mark.parametrize("seed", range(20))
def test_the_range_is_ordered_and_within_the_loads_seen(seed):
    chance = random.Random(seed)
    knee, loads = chance.uniform(0, 12), [chance.uniform(1, 10) for _ in range(chance.randrange(3, 200))]
    limit = find_limit([Point(load, chance.randrange(20, 90) * (load > knee), 100) for load in loads], 0.05, 300)
    if limit.kind == "found":
        assert limit.low < limit.estimate < limit.high
        assert min(loads) <= limit.estimate <= max(loads)
        assert limit.low <= knee <= limit.high
    else:
        assert (limit.kind, limit.low or limit.high) == (
            ("at least", max(loads)) if knee > max(loads) else ("at most", min(loads))
        )


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--rate", "0"], "not a number above 0"),
        (["--rate", "nan"], "not a number above 0"),
        (["--growth", "-2x"], "such as 2x"),
        (["--rate", "1", "--growth", "2x"], "give one of them"),
        (["--target", "caht"], "chat"),
        (["--model", "other"], "was not served"),
        (["--from", START - 9000, "--to", START - 8000], "has no data"),
    ],
)
def test_bad_input_exits_2(busy, verbs, options, said):
    result = verbs.run("capacity", START, END, *options, spec=spec_of("busy"))
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_an_unreachable_server_and_a_refused_login_exit_2(verbs):
    with FakeServer({"/api/v1/query_range": (401, "")}) as server:
        for url, said in ((server.url, "401"), (f"http://127.0.0.1:{free_port()}", "127.0.0.1")):
            result = verbs.run("capacity", START, END, spec=spec_of("busy"), url=url)
            assert result.exit_code == 2
            assert said in result.stderr
