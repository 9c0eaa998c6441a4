import pytest
import yaml

from tests.history.ledger import EDGES, Ledger, share_under
from tests.history.past import NOW
from tests.support.specs import plan_of

DAY = 86400


def spec_of(*jobs):
    return {"targets": {job: {"engine": "vllm", "selector": {"job": job}} for job in jobs}}


def of_queue(found):
    return [each for each in found["signals"] if each["signal"] == "queue_time"]


def test_the_proposal_held_and_costs_the_pages_that_a_backtest_of_it_shows(verbs, prometheus, tmp_path):
    ledger, start = Ledger("tight"), NOW - 10 * DAY
    slow, end = range(start + 600, start + 780), start + 1200
    ledger.process("a", start, end + 15, rate=lambda at: 3 if at in slow else 150, queued=lambda at: 9 * (at in slow))
    prometheus.load(ledger.series())
    found = verbs.json("suggest", start, end, "--html", tmp_path / "page.html", spec=spec_of("tight"))
    (queue,) = of_queue(found)
    shares = {edge: share_under(ledger.requests, edge) for edge in EDGES}
    assert {edge["under"]: edge["achieved"] for edge in queue["edges"]} == pytest.approx(shares)
    assert 0.95 < shares[0.5] < 0.98 < 0.99 < shares[1] < 0.995 < shares[5] < 0.999
    assert [edge["tightest_objective"] for edge in queue["edges"][1:]] == [0.95, 0.99, 0.99, 0.995]
    slos = yaml.safe_load(found["spec_lines"])["slos"]
    assert slos["queue"] == {"signal": "queue_time", "under": "1s", "objective": "99%"}
    replayed = verbs.json("backtest", start, end, spec=spec_of("tight") | {"slos": slos})
    assert queue["proposal"]["pages"] == replayed["pages"] == 1
    assert [each["proposal"]["pages"] for each in found["signals"] if each["signal"] == "errors"] == [0]
    assert "<figcaption>Share under each edge" in (tmp_path / "page.html").read_text()


def test_the_worst_model_decides_and_few_requests_promise_little(verbs, prometheus):
    start, ledgers = NOW - 11 * DAY, {job: Ledger(job) for job in ("few", "no", "some", "two")}
    for job, rate in (("few", 2), ("no", 0), ("some", 7), ("two", 100)):
        ledgers[job].process("a", start, start + 615, rate=lambda at, rate=rate: rate, queued=lambda at: 0.1)
    ledgers["two"].process("b", start, start + 615, "slow", rate=lambda at: 20, queued=lambda at: 1.5)
    for ledger in ledgers.values():
        prometheus.load(ledger.series())
    found = verbs.json("suggest", start, start + 600, "--no-pages", spec=spec_of(*ledgers))
    assert [each["declined"][:20] for each in of_queue(found)[:2]] == ["too few requests: 80", "too few requests: 0,"]
    plan = plan_of(spec_of(*ledgers) | yaml.safe_load(found["spec_lines"]))
    # 280 requests leave a budget of five at 98%, and 800 at 99%.
    assert [[slo.description for slo in target.slos if slo.threshold] for target in plan.targets] == [
        [],
        [],
        ["98% of queue time under 300ms"],
        ["99% of queue time under 2s"],
    ]


def test_an_edge_that_the_catalogue_lacks_comes_with_its_buckets_line(verbs, prometheus):
    ledger, start = Ledger("own"), NOW - 12 * DAY
    ledger.process("a", start, start + 615, rate=lambda at: 20, queued=lambda at: 0.1)
    prometheus.load((own | {"le": "0.33"} if own.get("le") == "0.3" else own, each) for own, each in ledger.series())
    lines = verbs.json("suggest", start, start + 600, "--no-pages", spec=spec_of("own"))["spec_lines"]
    spec = spec_of("own") | yaml.safe_load(lines)
    spec["targets"]["own"] |= yaml.safe_load(lines.splitlines()[1].partition("under own: ")[2])
    assert "99% of queue time under 330ms" in [slo.description for slo in plan_of(spec).targets[0].slos]


@pytest.mark.parametrize("option", [("--objective", "100%"), ("--objective", "99"), ("--html", "absent/page.html")])
def test_a_bad_option_is_refused_before_any_work(verbs, option):
    result = verbs.run("suggest", "1h", "now", *option)
    assert (result.exit_code, result.stdout) == (2, "") and option[0] in result.stderr
