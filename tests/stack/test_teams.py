"""A target's own receivers, labels and overrides: in its rules, on real Alertmanager, and in Kubernetes."""

import json
from contextlib import contextmanager

import pytest
import yaml
from click.testing import CliRunner

from tests.kubernetes.example import built
from tests.kubernetes.test_objects import of_kind, validate
from tests.stack.programs import alert, laid_out, post, running_alertmanager
from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.stack import write_spec
from tests.support.tools import PROMETHEUS_MAJORS, wait_until
from tokenpager import bundle
from tokenpager.cli import main
from tokenpager.errors import UserError
from tokenpager.live.check.deployment import routing_faults
from tokenpager.live.check.sources.server import Address
from tokenpager.plan import load_plan
from tokenpager.render import kubernetes, rules

WIKI = "https://wiki.example.com/x?page={{stall}}#now"


def teams(url="http://hooks"):
    def to(path):
        return {"webhook_configs": [{"url": f"{url}/{path}"}]}

    return {
        "alerting": {"labels": {"team": "platform", "site": "eu"}},
        "alerts": {"KvCacheFull": {"threshold": "80%", "for": "20m"}, "PreemptionsHigh": {"enabled": False}},
        "receivers": {"page": to("shared-page"), "ticket": to("shared-ticket")},
        "targets": {
            "chat": {"engine": "vllm", "urls": ["a:1"]},
            "search": {
                "engine": "vllm",
                "selector": {"job": "search"},
                "receivers": {"page": to("search-page")},
                "alerting": {"labels": {"team": "search"}},
                "alerts": {
                    "KvCacheFull": {"threshold": "70%"},
                    "PreemptionsHigh": {"enabled": True},
                    "EngineStalled": {"runbook_url": WIKI},
                },
            },
            "staging": {
                "engine": "vllm",
                "urls": ["b:1"],
                "receivers": {"ticket": to("staging-ticket")},
                "alerting": {"tickets_only": True},
            },
        },
    }


@pytest.fixture(scope="module")
def alerts():
    files = rules.files(plan_of(teams()))
    groups = {name: yaml.safe_load(files[f"alerts/target-{name}.yml"])["groups"] for name in teams()["targets"]}
    return {name: {r["alert"]: r for r in found[0]["rules"] if "alert" in r} for name, found in groups.items()}


def test_a_targets_own_keys_win_one_by_one(alerts):
    chat, search = alerts["chat"], alerts["search"]
    assert (chat["KvCacheFull"]["expr"].split()[-1], chat["KvCacheFull"]["for"]) == ("0.8", "20m")
    assert (search["KvCacheFull"]["expr"].split()[-1], search["KvCacheFull"]["for"]) == ("0.7", "20m")
    assert ("PreemptionsHigh" in chat, "PreemptionsHigh" in search) == (False, True)
    assert {(r["labels"]["team"], r["labels"]["site"]) for r in search.values()} == {("search", "eu")}
    assert {r["labels"]["team"] for r in chat.values()} == {"platform"}
    links = {name: found["EngineStalled"]["annotations"]["runbook_url"] for name, found in alerts.items()}
    assert [name for name, link in links.items() if "wiki.example.com" in link] == ["search"]
    assert "{{stall}}" not in links["search"]


def test_staging_only_makes_tickets(alerts):
    assert {rule["labels"]["severity"] for rule in alerts["staging"].values()} == {"ticket"}
    assert alerts["chat"]["EngineStalled"]["labels"]["severity"] == "page"


@contextmanager
def running(folder, spec, major=3):
    path = write_spec(folder, spec)
    plan = load_plan(path)
    layout = laid_out(plan, folder, alertmanager=f"127.0.0.1:{plan.spec.stack.ports.alertmanager}")
    with running_alertmanager(plan, layout, major) as client:
        yield client, path


@pytest.mark.parametrize("major", PROMETHEUS_MAJORS)
def test_each_route_reaches_its_team_and_nobody_else(tmp_path, major):
    with FakeServer(otherwise="ok") as http, running(tmp_path, teams(http.url), major) as (client, path):
        for words, hook in [
            ([], "/shared-page"),
            (["--target", "chat"], "/shared-page"),
            (["--target", "search"], "/search-page"),
            (["--target", "search", "--severity", "ticket"], "/shared-ticket"),
            (["--target", "staging"], "/staging-ticket"),
        ]:
            earlier = len(http.received)
            result = CliRunner().invoke(main, ["test-page", "--spec", str(path), *words])
            assert result.exit_code == 0, result.output
            assert [request.path for request in http.received[earlier:]] == [hook]

        # One outage of staging is one ticket, as it would be one page.
        post(client, *(alert(name, "ticket", target="staging") for name in ("ReplicasBelowMinimum", "RequestsFailing")))

        def held_back():
            listed = client.get("/api/v2/alerts").json()
            return [found["labels"]["alertname"] for found in listed if found["status"]["inhibitedBy"]]

        assert wait_until(held_back, 30, "the inhibitor") == ["RequestsFailing"]
        assert list(routing_faults(load_plan(path), [Address(str(client.base_url))])) == []


def test_an_alertmanager_without_the_teams_route_is_named(tmp_path):
    with FakeServer(otherwise="ok") as http:
        earlier = teams(http.url)
        del earlier["targets"]["search"]["receivers"]
        with running(tmp_path, earlier) as (client, _):
            (tmp_path / "new").mkdir()
            path, url = write_spec(tmp_path / "new", teams(http.url)), str(client.base_url)
            words = ["test-page", "--spec", str(path), "--target", "search", "--alertmanager", url, "--json"]
            result = CliRunner().invoke(main, words)
            [fault] = routing_faults(load_plan(path), [Address(url)])
    assert (result.exit_code, [f["code"] for f in json.loads(result.stdout)["findings"]]) == (1, ["wrong-receiver"])
    assert (fault.code, "page-search" in fault.evidence) == ("routes-missing", True)


def test_a_teams_receivers_fit_the_operators_schema_and_its_secrets_are_mounted(tmp_path):
    spec = teams() | {"kubernetes": {}, "probe": {"image": "registry.example.com/tokenpager:1"}}
    mail = {"to": "a@example.com", "from": "b@example.com", "smarthost": "smtp.example.com:587"}
    spec["targets"]["search"]["receivers"] = {
        "page": {"pagerduty_configs": [{"routing_key_file": "secrets/search"}]},
        "ticket": {"slack_configs": [{"api_url_file": "secrets/slack"}], "email_configs": [mail]},
    }
    routed = of_kind(built(kubernetes.files(plan_of(spec)), tmp_path), "AlertmanagerConfig")
    for made in routed:
        validate(made)
    routes = {made["spec"]["route"]["receiver"]: made["spec"]["route"] for made in routed if "route" in made["spec"]}
    assert sorted(routes) == ["page-search", "ticket-search", "ticket-staging"]
    assert {"name": "target", "matchType": "=", "value": "search"} in routes["page-search"]["matchers"]
    assert "secrets/search" in bundle.build(plan_of(spec))["docker-compose.yml"]


@pytest.mark.parametrize(
    ("own", "problem"),
    [
        ({"alerts": {"EngineStaled": {}}}, "EngineStalled"),
        ({"alerts": {"Watchdog": {"enabled": False}}}, "belongs to no target"),
        ({"alerting": {"labels": {"severity": "x"}}}, "already carry this label"),
        ({"alerting": {"tickets_only": True}, "alerts": {"KvCacheFull": {"severity": "page"}}}, "never pages"),
        ({"receivers": {"page": {"pagerduty_configs": [{"routing_key": "abc"}]}}}, "routing_key_file"),
        ({"alerts": {"EngineStalled": {"runbook_url": "javascript:alert(1)"}}}, "not a link"),
    ],
)
def test_a_mistake_names_its_line_and_fix(own, problem):
    with pytest.raises(UserError, match=rf":\d+: .*{problem}"):
        bundle.build(plan_of({"targets": {"chat": {"engine": "vllm", "urls": ["a:1"], **own}}}))
