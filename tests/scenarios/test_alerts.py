import re
from functools import cache

import pytest

from tests.scenarios import synthetic
from tests.scenarios.cases import ALONE, CASES, SPEC
from tests.scenarios.gateways import FLEETS as GATEWAYS
from tests.scenarios.series import INTERVAL, Counter, sampled, series, vllm
from tests.support.promtool import firings, groups_for, run_test
from tests.support.specs import plan_of
from tests.support.tools import PROMETHEUS_MAJORS, ROOT
from tokenpager.model import AlertingRule
from tokenpager.monitors.alerts import ALERTS

MINUTES = 17
FLEETS = {**GATEWAYS, "ollama": (synthetic.SPEC, synthetic.CASES)}
OF_OTHER_FLEETS = [(fleet, case) for fleet, (_, cases) in FLEETS.items() for case in cases]
each_prometheus = pytest.mark.parametrize("major", PROMETHEUS_MAJORS)


def fired_and_rendered(groups, series, minutes, major):
    """Asking for no alerts makes promtool print the ones that fire, with their annotations expanded."""
    names = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    shown = [{"alertname": name, "eval_time": f"{at}m"} for name in names for at in {min(9, minutes), minutes}]
    fired, output = firings(groups, series, INTERVAL, minutes * 60, major, alert_rule_test=shown)
    assert not re.findall(r".*(?:error expanding|<no value>|\{\{).*", output)
    return fired


@cache
def fired_together(major, fleet=None):
    """Each case is a cluster of one fleet, so any mixing of clusters fails a case."""
    spec, cases = FLEETS[fleet] if fleet else (SPEC, CASES)
    series = [column for case in cases for column in sampled(case.series, MINUTES, cluster=case.name)]
    return fired_and_rendered(groups_for(plan_of(spec)), series, MINUTES, major)


def assert_as_expected(case, fired):
    assert {firing.name for firing in fired} == set(case.fires)
    for firing in fired:
        earliest, latest = case.fires[firing.name]
        assert earliest <= firing.start / 60 <= latest, firing
        assert case.ends_by is None or firing.end / 60 < case.ends_by, firing
        assert firing.end / 60 >= case.lasts_until, firing
        assert case.labels.items() <= firing.labels.items(), firing


@each_prometheus
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_scenario(case, major):
    assert_as_expected(case, [firing for firing in fired_together(major) if firing.labels.get("cluster") == case.name])


@each_prometheus
@pytest.mark.parametrize(
    ("fleet", "case"), OF_OTHER_FLEETS, ids=[f"{fleet}: {case.name}" for fleet, case in OF_OTHER_FLEETS]
)
def test_scenario_of_another_fleet(fleet, case, major):
    assert_as_expected(case, [f for f in fired_together(major, fleet) if f.labels.get("cluster") == case.name])


@each_prometheus
def test_only_the_watchdog_fires_outside_the_cases(major):
    assert [firing.name for firing in fired_together(major) if "cluster" not in firing.labels] == ["Watchdog"]


@each_prometheus
def test_every_page_names_its_model(major):
    pages = [firing for firing in fired_together(major) if firing.labels["severity"] == "page"]
    # A server that never came up has not told its name.
    assert {firing.labels["cluster"] for firing in pages if "model_name" not in firing.labels} == {"never up"}


@each_prometheus
@pytest.mark.parametrize(("spec", "minutes", "case"), ALONE, ids=[case.name for *_, case in ALONE])
def test_scenario_alone(spec, minutes, case, major):
    groups = groups_for(
        plan_of(spec), lambda rule: isinstance(rule, AlertingRule) and rule.name in (*case.fires, *case.near)
    )
    assert_as_expected(case, fired_and_rendered(groups, sampled(case.series, minutes), minutes, major))


def test_every_alert_has_both_kinds_of_scenario_and_a_runbook():
    cases = [*CASES, *(case for *_, case in (*ALONE, *OF_OTHER_FLEETS))]
    assert {name for case in cases for name in case.fires} == set(ALERTS)
    assert {name for case in cases for name in case.near} == set(ALERTS) - {"Watchdog"}
    runbooks = {file.stem: file.read_text() for file in (ROOT / "generator/tokenpager/monitors/alerts").glob("*.md")}
    assert set(runbooks) == set(ALERTS)
    for name, text in runbooks.items():
        assert re.findall(r"(?m)^#+ (.*)", text) == [name, "Meaning", "Impact", "Diagnosis", "Mitigation"]
        assert f"`{name}`" in (ROOT / "docs/reference/alerts.md").read_text()


@each_prometheus
def test_hostile_text_stays_text_in_a_page(major):
    model, team = 's3://b/a.b+c "q" it\'s $1 ${x} {{ .X }} \\n é', "{{ $labels.job }} %{HOME}"
    target = {"engine": "vllm", "selector": {"job": "a.b|c", "model_name": model}, "model": model}
    plan = plan_of(
        {"targets": {"chat": target}, "alerting": {"labels": {"team": team}, "severity": {"page": "critical"}}}
    )
    series = sampled(vllm(model=model, job="a.b|c", requests=0) + vllm("decoy", model, "c", requests=0), 3)
    encoded = "s3%3A%2F%2Fb%2Fa.b%2Bc+%22q%22+it%27s+%241+%24%7Bx%7D+%7B%7B+.X+%7D%7D+%5Cn+%C3%A9"
    expected = {
        "exp_labels": {"target": "chat", "instance": "a", "model_name": model, "severity": "critical", "team": team},
        "exp_annotations": {
            "summary": "The engine on a has stopped making tokens",
            "value": "no progress for at least 3m 0s; 2 running; 0 waiting",
            "runbook_url": "http://localhost:9090/user/runbooks.html#EngineStalled",
            "dashboard_url": f"http://localhost:3000/d/tokenpager-overview?var-target=chat&var-model={encoded}",
            "diagnose": "tokenpager diagnose --target chat --model '"
            + model.replace("'", "'\\''")
            + "' --at 1970-01-01T00:02:15Z",
            "confirm": "tokenpager check 'a' --exercise 1 --timeout 20",
        },
    }
    checks = [
        {"alertname": "EngineStalled", "eval_time": "3m", "exp_alerts": [expected]},
        {"alertname": "ModelNameChanged", "eval_time": "3m"},
    ]
    result = run_test(groups_for(plan), series, INTERVAL, major, alert_rule_test=checks)
    assert result.returncode == 0, result.stdout


def test_overrides_change_hold_severity_and_threshold():
    overrides = {
        "EngineStalled": {"for": "3m", "severity": "ticket"},
        "KvCacheFull": {"threshold": "50%", "for": "0s"},
        "Watchdog": {"enabled": False},
    }
    plan = plan_of({"targets": {"chat": {"engine": "vllm", "selector": {"job": "chat"}}}, "alerts": overrides})
    fired, _ = firings(groups_for(plan), sampled(vllm(requests=0, kv=0.6), 6), INTERVAL, 360)
    # Nothing was decoding, so the three minutes start one step after the allowance of two.
    assert {(f.name, f.labels["severity"], f.start) for f in fired} == {
        ("EngineStalled", "ticket", 315),
        ("KvCacheFull", "ticket", 0),
    }


@each_prometheus
def test_a_page_carries_the_queue_of_its_model_and_a_command_for_its_start(major):
    plan = plan_of({"prometheus": {"url": "https://store/a"}, "targets": {"chat": {"engine": "vllm", "urls": ["a"]}}})
    samples = vllm("elsewhere", "other", waiting=99)
    for replica, waiting, seconds in (("a", 200, 40), ("b", 7, 10)):
        own = {"job": "chat", "instance": replica, "model_name": "m"}
        samples += vllm(replica, waiting=waiting, queued_long=60)
        samples += series("vllm:request_queue_time_seconds_count", Counter(60), **own)
        samples += series("vllm:request_queue_time_seconds_sum", Counter(60 * seconds), **own)
    needed = ("SloBurnSevere", "tokenpager:running", "tokenpager:waiting", "tokenpager:queue_time_")
    groups = groups_for(plan, lambda rule: rule.name.startswith(needed))
    shown = [{"alertname": "SloBurnSevere", "eval_time": "4m"}]
    (page,), output = firings(groups, sampled(samples, 4), INTERVAL, 240, major, alert_rule_test=shown)
    assert "; 4 running; 207 waiting; mean queue time 25s" in output
    began = f"1970-01-01T00:00:{page.start - 45:02.0f}Z"
    assert f"tokenpager diagnose --prometheus https://store/a --target chat --model 'm' --at {began}" in output
