import pytest

from tests.history.past import DRILL_END, DRILL_START, NOW, PHASES, stored, unix
from tests.scenarios.series import only, sampled, silent, switch, vllm
from tests.support.drill import recorded_drill
from tests.support.fake_server import FakeServer
from tests.support.promtool import UNHEARD, firings, groups_for
from tests.support.specs import plan_of
from tests.support.tools import free_port
from tokenpager.live.history.backtest import replay
from tokenpager.live.history.backtest.routing import Firing, deliver
from tokenpager.live.history.backtest.stages import stages

HOUR = 3600


def spec_of(job, **more):
    slos = {"queue": {"signal": "queue_time", "under": "2s", "objective": "99%"}}
    return {"targets": {job: {"engine": "vllm", "urls": ["a"]}}, "slos": slos, **more}


def test_the_drill_pages_in_each_fault_and_only_then(verbs, tmp_path):
    found = verbs.json("backtest", DRILL_START, DRILL_END, "--html", tmp_path / "page.html")
    pages = [alert for alert in found["alerts"] if alert["severity"] == "page" and alert["notified"]]
    phases = [[name, start] for name, start, end in PHASES for page in pages if start < unix(page["start"]) <= end]
    assert list(dict.fromkeys(map(tuple, phases))) == [(name, at) for name, at, _ in PHASES if name != "healthy"]
    assert [pages[0]["name"], pages[0]["labels"]["model_name"]] == ["EngineStalled", "smol"]
    reasons = {each["name"]: each["reason"] for each in found["not_judged"]}
    assert "too little history: it needs 3d" in reasons["SloBurnSlow"]
    assert "it needs 6h" in reasons["SloBurnFast"] and "SloBurnSevere" not in reasons
    assert "no GPU metric" in reasons["GpuOverheating"] and not {"EngineStalled", "ProbeDown"} & set(reasons)
    assert (tmp_path / "page.html").read_text().count("<figcaption>Requests waiting") >= 3


@pytest.mark.parametrize("every", [1, pytest.param(2, marks=pytest.mark.long), pytest.param(4, marks=pytest.mark.long)])
def test_pieces_give_what_one_unbroken_run_of_the_real_rules_gives(verbs, prometheus, monkeypatch, every):
    """Each fault spans a join: a `for`, a `keep_firing_for`, a start-up grace, a remembered model and `ALERTS`."""
    start, minutes = NOW - (19 + every) * HOUR, 14
    faults = {
        'cr"a\\sh\né': vllm(job="pieces", up=switch(1, 2, 0, 8)),
        "silent": silent(vllm(job="pieces"), 4, 6.5),
        "late": vllm(job="pieces", up=0),
        "model": vllm(job="pieces") + vllm("b", "other", "pieces", up=only(1, until=3)),
        "hang": vllm(job="pieces", requests=switch(60, 3, 0, 9)),
        "left": vllm(job="pieces", requests=switch(60, 1, 1, 4.5), abandoned=switch(0, 1, 90, 4.5), waiting=30),
        "slow": vllm(job="pieces", queued_long=switch(0, 1, 60, 7)),
    }
    spec = spec_of("pieces", labels={"group_by": ["cluster"]})
    spec["targets"]["pieces"] |= {"probe": False, "startup_grace": "7m"}
    columns = [each for name, samples in faults.items() for each in sampled(samples, minutes, cluster=name)]
    # The rules run every 15 s, and the server is scraped at `every` one of those times.
    columns = [(own, [UNHEARD if n % every else value for n, value in enumerate(values)]) for own, values in columns]
    monkeypatch.setattr(replay, "STEPS_PER_PIECE", (21, 21))
    fired = assert_as_in_one_run(verbs, prometheus, spec, columns, start, minutes)
    assert len({cluster for _, cluster, _, _ in fired}) >= (len(faults) if every == 1 else 3)


def test_a_late_piece_reads_its_samples_at_the_right_times(verbs, prometheus, monkeypatch):
    """Its samples start long after its warm-up does, and so are read with an offset."""
    faults = {
        "crash": vllm(job="late", up=switch(1, 49.5, 0, 53)),
        "hang": vllm(job="late", requests=switch(60, 51, 0, 54)),
        "silent": silent(vllm(job="late"), 51, 54),
    }
    spec = spec_of("late", labels={"group_by": ["cluster"]})
    spec["targets"]["late"]["probe"] = False
    columns = [each for name, samples in faults.items() for each in sampled(samples, 56, cluster=name)]
    monkeypatch.setattr(replay, "STEPS_PER_PIECE", (200, 200))
    fired = assert_as_in_one_run(verbs, prometheus, spec, columns, NOW - 30 * HOUR, 56)
    assert {cluster for _, cluster, start, _ in fired if start > 50 * 60} == set(faults)


def assert_as_in_one_run(verbs, prometheus, spec, columns, start, minutes):
    prometheus.load(stored(columns, start))
    unbroken, _ = firings(groups_for(plan_of(spec)), columns, 15, minutes * 60)
    expected = {
        (each.name, each.labels["cluster"], each.start, min(each.end + 15, minutes * 60))
        for each in unbroken
        if each.name != "Watchdog"
    }
    data = verbs.json("backtest", start, start + minutes * 60, spec=spec)
    assert not [note for note in data["notes"] if "Nothing was judged" in note]
    found = data["alerts"]
    assert {
        (a["name"], a["labels"]["cluster"], unix(a["start"]) - start, unix(a["end"]) - start) for a in found
    } == expected
    return expected


def test_a_stopped_prometheus_is_no_outage_but_a_removed_target_is(verbs, prometheus):
    start, columns = NOW - 40 * HOUR, sampled(vllm(job="gaps", up=switch(only(1, until=14), 2, None, 12)), 18)
    prometheus.load(stored([(labels, values[:48]) for labels, values in columns], start, stale_markers=False))
    prometheus.load(stored([(labels, values[48:]) for labels, values in columns], start + 720))
    found = verbs.json("backtest", start, start + 18 * 60, spec=spec_of("gaps"))
    assert all(unix(alert["start"]) > start + 14 * 60 for alert in found["alerts"])
    assert [(a["name"], a["still_firing"]) for a in found["alerts"] if a["notified"]] == [("TargetVanished", True)]
    assert [a["inhibited_by"] for a in found["alerts"] if a["name"] == "ReplicasBelowMinimum"] == [["TargetVanished"]]
    assert {"name": "ProbeDown", "target": "gaps", "reason": "there was no probe then"} in found["not_judged"]
    assert ["No probe watched" in found["notes"][0], "scraped nothing" in found["notes"][1]] == [True, True]


def test_a_second_spec_shows_what_it_adds_and_removes(verbs, prometheus):
    start = NOW - 60 * HOUR
    prometheus.load(stored(sampled(vllm(job="two", queued_long=60), 4), start))
    changed = spec_of("two", alerts={"SloBurnSevere": {"enabled": False}})
    changed["targets"]["two"] |= {"urls": ["a", "b"], "min_replicas": 2, "startup_grace": "1m"}
    found = verbs.json("backtest", start, start + 240, "--against", verbs.spec(changed, "b.yaml"), spec=spec_of("two"))
    assert [[alert["name"] for alert in found[part]] for part in ("added", "removed")] == [
        ["ReplicasBelowMinimum"],
        ["SloBurnSevere"],
    ]


def test_slower_scrapes_than_the_spec_says_are_pointed_out(verbs, prometheus):
    start = NOW - 80 * HOUR
    prometheus.load(stored([(labels, values[::4]) for labels, values in sampled(vllm(job="slow"), 4)], start, 60))
    result = verbs.run("backtest", start, start + 240, spec=spec_of("slow"))
    assert "Set `scrape_interval: 1m`" in result.stdout and "scraped nothing" not in result.stdout


def test_no_page_waits_for_the_slow_stage_and_no_dashboard_rule_is_replayed():
    found = stages(plan_of(recorded_drill().spec | {"labels": {"group_by": ["cluster"]}}), bool)
    assert {rule.alert.severity for rule in found.slow.graph.rules if rule.alert} == {"ticket"}
    assert not [rule.name for rule in found.graph.rules if rule.name.endswith((":quantile", "budget_left"))]


def test_an_alert_is_sent_once_its_inhibitor_ends_unless_it_ends_too():
    def page(name, start, end, model="m"):
        return Firing({"alertname": name, "severity": "page", "target": "chat", "model_name": model}, start, end, True)

    alerts = [page("EngineStalled", 0, 90), page("ClientsGivingUp", 0, 60), page("RequestsFailing", 30, 300)]
    alerts += [page("ClientsGivingUp", 0, 60, "other"), page("EngineStalled", 900, 990)]
    deliver(alerts, plan_of({"targets": {"chat": {"engine": "vllm", "urls": ["a", "b"]}}}))
    assert [alert.notified is not None for alert in alerts] == [True, False, True, True, True]
    assert alerts[2].notified >= 90 and alerts[1].inhibited_by >= {"EngineStalled"}
    assert [alerts[index].opens_incident for index in (0, 3, 4)] == [True, True, True]


@pytest.mark.parametrize("verb", ["backtest", "suggest", "report"])
def test_what_cannot_be_read_exits_2(verbs, verb):
    with FakeServer(otherwise=(401, "no")) as locked:
        for url, start, end, message in (
            (f"127.0.0.1:{free_port()}", "1h", "now", "check the address"),
            (locked.url, "1h", "now", "HTTP 401; give its credentials"),
            (None, "200d", "199d", 'has no data for {job="chat"}'),
            (None, "4000d", "now", "beyond that retention"),
            (None, "1h", "2h", "is not before --to"),
            (None, "last week", "now", "is not a time"),
        ):
            result = verbs.run(verb, start, end, "--json", url=url)
            assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
