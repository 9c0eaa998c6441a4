import csv
import io
from functools import cache

import pytest

from tests.budgets.histories import SECONDS, SLOS, real_drill, simulated
from tests.history.ledger import INTERVAL, Ledger, share_under
from tests.history.past import DRILL_END, DRILL_START, NOW, PHASES, stored, unix
from tests.scenarios import synthetic
from tests.scenarios.series import sampled, series, switch
from tests.support.drill import recorded_drill
from tokenpager.live.history.period import Window, parse_moment
from tokenpager.live.history.report import period_before

HOUR, DAY = 3600, 86400
LENGTH = 13 * HOUR
START = NOW - 5 * DAY + 45
END = START + LENGTH


def spec_of(*jobs, **entry):
    targets = {job: {"engine": "vllm", "selector": {"job": job}, **entry} for job in jobs}
    slos = {name: SLOS[name] for name in ("queue", "errors")}
    return {"targets": targets, "slos": slos, "gpus": {"price_per_hour": 3, "currency": "EUR"}}


@cache
def fleet():
    """Two periods. The second has a crash loop, new metric names, a new pod and model name, and a quiet night."""
    ledger, crash = Ledger("fleet"), START + 2 * HOUR + 60
    night = range(START + 6 * HOUR - 30, START + 9 * HOUR - 30)
    ledger.process("a", START - LENGTH - HOUR, crash)
    for born in range(crash, crash + 1800, 90):
        ledger.process("a", born, born + 90, rate=lambda at: 30)
    ledger.process("a", crash + 1800, START + 11 * HOUR, folded_from=START + 4 * HOUR + 75)
    ledger.process("b", START - HOUR, START + 11 * HOUR, rate=lambda at: 0 if at in night else 2)
    ledger.process("c", START + 11 * HOUR - 105, END + 60, "renamed", rate=lambda at: 9)
    return ledger


def assert_agrees_with_the_ledger(found):
    ledger, usage = fleet(), found["usage"][0]
    for figures, start in ((usage, START), (usage["before"], START - LENGTH)):
        requests = ledger.between(start, start + LENGTH)
        hours = 2 * INTERVAL / HOUR * sum(start < at <= start + LENGTH for at, _, _ in ledger.scraped)
        generated = sum(each.generated for each in requests)
        expected = {
            "coverage": 1,
            "requests": len(requests),
            "prompt_tokens": sum(each.prompt for each in requests),
            "generation_tokens": generated,
            "gpu_hours": hours,
            "cost": 3 * hours,
            "cost_per_million_tokens": 3 * hours / generated * 1e6,
            "incidents": 0,
        }
        assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=0.002)
    assert usage["idle_cost"] == pytest.approx(3 * 2 * 3, rel=0.01)
    assert usage["change"]["requests"] == usage["requests"] - usage["before"]["requests"]
    requests = ledger.between(START, END)
    slos = {(each["slo"], each["model"]): each for each in found["slos"]}
    for model in (None, "m", "renamed"):
        own = [each for each in requests if model in (None, each.model)]
        assert slos["queue", model]["budget_left"] == pytest.approx(1 - (1 - share_under(own, 2)) / 0.01, abs=0.002)
        assert slos["errors", model]["bad"] == sum(each.failed for each in own)
    assert [slos[name, None]["met"] for name in ("queue", "errors")] == [True, False]


def test_totals_survive_restarts_and_renames(verbs, prometheus):
    prometheus.load(fleet().series())
    assert_agrees_with_the_ledger(verbs.json("report", START, END, spec=spec_of("fleet", gpus_per_replica=2)))


def test_budgets_count_the_requests_that_got_nothing(verbs, prometheus):
    start = NOW - 6 * DAY
    for (engine, name), history in simulated().items():
        prometheus.load(stored([(own | {"job": engine, "history": name}, each) for own, each in history.series], start))
    targets = {engine: {"engine": engine, "selector": {"job": engine}} for engine in ("vllm", "sglang")}
    spec = {"labels": {"group_by": ["history"]}, "targets": targets, "slos": SLOS}
    found = verbs.json("report", start, start + SECONDS, spec=spec)
    missed = {
        (each["target"], each["model"].partition(" in ")[2], each["slo"]): 1 - each["attained"]
        for each in found["slos"]
        if each["model"]
    }
    expected = {(*key, slo): history.bad_share(slo) for key, history in simulated().items() for slo in SLOS}
    assert missed == pytest.approx(expected, rel=0.1, abs=1e-6)


def test_the_real_drills_faults_follow_so_closely_that_they_are_one_incident(verbs, tmp_path):
    found = verbs.json("report", DRILL_START, DRILL_END, "--html", tmp_path / "page.html")
    slos = {each["slo"]: each for each in found["slos"]}
    for slo in ("errors", "first_token"):
        assert 1 - slos[slo]["attained"] == pytest.approx(real_drill().bad_share(slo), rel=0.1)
    faults = [(start, end) for name, start, end in PHASES if name != "healthy"]
    spans = [(unix(each["start"]), unix(each["end"])) for each in found["incidents"]]
    assert spans == [pytest.approx((faults[0][0], faults[-1][1]), abs=60, rel=0)]
    assert {"a replica hung", "missed the SLO errors"} <= set(found["incidents"][0]["what"])
    answered = sum(client["outcome"] == "answered" for client in recorded_drill().clients)
    assert found["total"]["requests"] >= answered
    assert "chat: error budget left" in (tmp_path / "page.html").read_text()


def test_missing_data_is_never_zero_or_success(verbs, prometheus):
    ledger, start = Ledger("holes"), NOW - 7 * DAY
    ledger.process("a", start, start + HOUR + 60, queued=lambda at: 0.1, unseen=range(start + 1200, start + 2400))
    prometheus.load(ledger.series())
    spec = spec_of("holes", "absent")
    found = verbs.json("report", start, start + HOUR, spec=spec)
    absent, holes = found["usage"]
    assert {name for name, value in absent.items() if value is not None} == {"target", "coverage", "before", "change"}
    assert holes["coverage"] == pytest.approx(2 / 3, abs=0.02) and holes["requests"] == len(
        ledger.between(0, start + HOUR)
    )
    assert [holes["gpu_hours"], holes["cost"], holes["before"]["requests"], holes["change"]["requests"]] == [None] * 4
    assert [each["met"] for each in found["slos"] if each["slo"] == "queue"] == [None, None]
    assert found["incidents"] == [] and found["total"]["coverage"] == 0
    text = verbs.run("report", start, start + HOUR, spec=spec).stdout
    assert "unknown: no data" in text and "unknown: data for 6" in text and " met " not in text


def test_a_shared_gpu_is_paid_for_once(verbs, prometheus):
    start = NOW - 8 * DAY
    for job, rate in (("left", 4), ("right", 0)):
        (ledger := Ledger(job)).process(job, start - 60, start + HOUR + 60, rate=lambda at, rate=rate: rate)
        prometheus.load(ledger.series())
    for pod, gpu in (("left", "0"), ("left", "1"), ("right", "1")):
        labels = {"__name__": "DCGM_FI_DEV_GPU_TEMP", "instance": "node", "pod": pod, "gpu": gpu, "UUID": f"GPU-{gpu}"}
        prometheus.load(stored([(labels, [50] * 130)], start - 60, step=30))
    spec = spec_of("left", "right")
    for name, entry in spec["targets"].items():
        entry["gpus"] = {"pod": name}
    found = verbs.json("report", start, start + HOUR, spec=spec)
    figures = [each[name] for each in (found["total"], *found["usage"]) for name in ("gpu_hours", "idle_cost")]
    assert figures == pytest.approx([2, 1.5, 1.5, 0, 0.5, 1.5])


def test_label_values_stay_text(verbs, prometheus, tmp_path):
    ledger, start = Ledger("names"), NOW - 9 * DAY
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=2", "007", "1e5", "TRUE", "MARCH1"]
    for index, model in enumerate([*risky, "a;=3", 'é,"b"', "<i>a|b</i>"]):
        ledger.process(str(index), start, start + 300, model)
    prometheus.load(ledger.series())
    arguments, spec = ("report", start, start + 285), spec_of("names")
    rows = list(csv.DictReader(io.StringIO(verbs.run(*arguments, "--format", "CSV", spec=spec).stdout)))
    assert {row["model"] for row in rows} == {"", "a;'=3", 'é,"b"', "'<i>a|b</i>", "'\t'=2"} | {
        f"'{model}" for model in risky if model != "\t=2"
    }
    assert [row["value"] for row in rows if row["figure"] == "cost"] == ["missing"] * 2
    assert r"\<i\>a\|b\</i\>" in verbs.run(*arguments, "--html", tmp_path / "page.html", spec=spec).stdout
    assert "&lt;i&gt;a|b" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("before", "start", "end"),
    [
        ("2026-02-01", "2026-03-01", "2026-04-01"),
        ("2025-10-01", "2026-01-01", "2026-04-01"),
        ("2026-02-22", "2026-03-01", "2026-03-08"),
    ],
)
def test_months_are_compared_with_months(before, start, end):
    before, start, end = (parse_moment(text, 0) for text in (before, start, end))
    assert period_before(Window(start, end)) == Window(before, start)


def test_health_checks_do_not_dilute_an_idle_sglangs_slo(verbs, prometheus):
    """Each scrape sees ten health checks and one slow request."""
    start, own = NOW - 14 * DAY, {"job": "checked", "instance": "a", "model_name": "m"}
    rises = {"num_running_reqs": 0, "num_queue_reqs": 0, "e2e_request_latency_seconds_count": 1}
    columns = [({"__name__": f"sglang:{name}"}, rise) for name, rise in rises.items()]
    columns += [
        ({"__name__": "sglang:queue_time_seconds_bucket", "le": le}, n) for le, n in (("2.0", 10), ("+Inf", 11))
    ]
    prometheus.load(stored([(own | labels, [rise * n for n in range(41)]) for labels, rise in columns], start))
    spec = {"targets": {"checked": {"engine": "sglang", "urls": ["a"]}}, "slos": {"queue": SLOS["queue"]}}
    (queue,) = verbs.json("report", start, start + 600, spec=spec)["slos"]
    assert (queue["events"], queue["bad"]) == (40, 40)


def test_synthetic_checks_count_only_while_the_probe_runs(verbs, prometheus):
    """Ten minutes of checks, three of them failing, and then ten with the probe dead."""
    start, spec = NOW - 15 * DAY, {"targets": {"chat": synthetic.SPEC["targets"]["chat"] | {"engine": "openai"}}}
    checks = synthetic.probe(switch("serving", 3, "failing", 6), alive=switch(1, 10.25, 0), a_minute=12)
    prometheus.load(stored(sampled(checks + series("up", 1, job="other"), 20), start))
    found = verbs.json("report", start, start + 1200, spec=spec)
    assert [(each["events"], each["bad"], each["met"]) for each in found["slos"]] == [(120, 36, False), (84, 0, None)]
    assert found["usage"][0]["coverage"] == pytest.approx(0.5) and found["total"]["requests"] is None
    assert "Errors, 120 synthetic requests" in verbs.run("suggest", start, start + 1200, spec=spec).stdout
    fired = [alert["name"] for alert in verbs.json("backtest", start, start + 1200, spec=spec)["alerts"]]
    assert fired[0] == "SyntheticChecksFailing" and fired[-1] == "SyntheticChecksStopped"
