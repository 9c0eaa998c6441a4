"""`tokenpager push` against a constructed Grafana; no real one has run it."""

import json
import ssl
import time
from email.utils import formatdate
from functools import cache

import pytest
import trustme
from click.testing import CliRunner

from tests.push.grafana import TOKEN, Grafana
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tokenpager.cli import main
from tokenpager.clients import grafana as client
from tokenpager.render import grafana as dashboards

# The engine with the fewest panels keeps these tests quick.
SPEC = 'version: 1\ntargets:\n  chat: {engine: llamacpp, urls: ["http://llama:8080"]}\n'
NEW_PANEL = "signals:\n  mine: {type: gauge, title: Spare slots, sources: {llamacpp: [{metric: my_spare_slots}]}}\n"
OVERVIEW, LAST = "tokenpager-overview", "tokenpager-monitoring"

each_release = pytest.mark.parametrize("grafana", [10, 12, 13], indirect=True)


@cache
def generated(which):
    return {model["uid"]: model for model in getattr(dashboards, which)(plan_of(SPEC)).values()}


@pytest.fixture
def grafana(request):
    with Grafana(getattr(request, "param", 13)) as server:
        yield server


@pytest.fixture
def push(grafana, tmp_path):
    def run(*options, code=0, more="", url=grafana.url, env=None):
        (tmp_path / "tokenpager.yaml").write_text(SPEC + more)
        grafana.requests.clear()
        variables = {"GRAFANA_TOKEN": TOKEN, "GRAFANA_SERVICE_ACCOUNT_TOKEN": None, "GRAFANA_URL": None, **(env or {})}
        arguments = ["push", *filter(None, [url]), "--spec", tmp_path / "tokenpager.yaml", *options]
        result = CliRunner().invoke(main, list(map(str, arguments)), env=variables, catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert TOKEN not in result.output
        return json.loads(result.output) if "--json" in options else result.output

    return run


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(client, "sleep", slept.append)
    return slept


def problems(report):
    return [(finding["code"], finding["subject"]) for finding in report["findings"] if finding["severity"] != "info"]


def panels(grafana):
    return {uid: entry["model"]["panels"] for uid, entry in grafana.dashboards.items()}


def holds(grafana, which):
    return panels(grafana) == {uid: model["panels"] for uid, model in generated(which).items()}


def opens_on(grafana):
    variables = grafana.dashboards[OVERVIEW]["model"]["templating"]["list"]
    return next(variable for variable in variables if variable["type"] == "datasource").get("current", {}).get("value")


@each_release
def test_creates_the_folder_and_dashboards_once(grafana, push):
    assert "Created the folder tokenpager" in push()
    assert grafana.folders == {"tokenpager": "tokenpager"}
    assert {entry["folder"] for entry in grafana.dashboards.values()} == {"tokenpager"}
    assert holds(grafana, "portable")
    assert push().count("unchanged") == len(grafana.dashboards)
    assert grafana.writes == []


def test_a_dry_run_shows_the_diff_and_writes_nothing(grafana, push):
    assert "Would create the folder" in push("--dry-run")
    assert grafana.writes == []
    push()
    shown = push("--dry-run", more=NEW_PANEL)
    assert any(line.startswith("+") and "my_spare_slots" in line for line in shown.splitlines())
    assert "would update" in shown
    assert grafana.writes == []


@each_release
@pytest.mark.parametrize("message", ["", "carried over"])
def test_an_edit_stops_the_whole_push_unless_forced(grafana, push, message):
    push()
    grafana.edit(LAST, message and grafana.dashboards[LAST]["history"][0]["message"], refresh="1h")
    report = push("--json", "--set", "recorded", code=1)
    assert problems(report) == [("edited", LAST)]
    assert "alice" in report["findings"][-1]["evidence"]
    assert grafana.writes == []
    assert "overwritten" in push("--force", "--set", "recorded")
    assert holds(grafana, "recorded")


def test_a_dry_run_shows_what_force_would_lose(grafana, push):
    push()
    grafana.edit(OVERVIEW, description="mine \x1b[2J")
    assert '-  "description": "mine \\u001b[2J",' in push("--dry-run", code=1)


@each_release
@pytest.mark.parametrize("when", ["on save", "on upgrade"])
def test_a_migration_is_not_an_edit_and_hides_none(grafana, push, when):
    grafana.migrates = when == "on save"
    push()
    for uid in grafana.dashboards:
        grafana.migrate(uid)
    push()
    assert grafana.writes == []
    push(more=NEW_PANEL)
    assert "my_spare_slots" in json.dumps(panels(grafana))
    grafana.edit(OVERVIEW, refresh="1h")
    assert problems(push("--json", code=1)) == [("edited", OVERVIEW)]


def test_without_history_the_stamp_decides(grafana, push):
    push()
    grafana.intercept = lambda _, path: path.endswith("/versions") and (404, {"message": "Not found"})
    grafana.edit(OVERVIEW, schemaVersion=99, gnetId=None)
    grafana.edit(LAST, refresh="1h")
    assert problems(push("--json", "--set", "recorded", code=1)) == [("edited", LAST)]


def test_adopts_an_import_of_our_files_but_not_a_stranger(grafana, push):
    grafana.store(generated("portable")[OVERVIEW])
    grafana.store({"uid": LAST, "title": "Someone's own"})
    assert problems(push("--json", "--set", "recorded", code=1)) == [("edited", LAST)]


@each_release
def test_a_save_during_the_push_is_kept_even_when_forced(grafana, push):
    push()
    grafana.intercept = lambda method, _: grafana.edit(OVERVIEW, refresh="1h") if method == "POST" else None
    assert problems(push("--json", "--force", "--set", "recorded", code=1)) == [("conflict", OVERVIEW)]
    assert grafana.dashboards[OVERVIEW]["model"]["refresh"] == "1h"


def test_what_force_cannot_solve_is_found_before_any_write(grafana, push):
    push()
    grafana.dashboards[LAST]["provisioned"] = True
    grafana.read_only = {"tokenpager-scheduler"}
    found = problems(push("--json", "--force", "--set", "recorded", code=1))
    assert found == [("read-only", "tokenpager-scheduler"), ("provisioned", LAST)]
    assert grafana.writes == []


@pytest.mark.parametrize("grafana", [10], indirect=True)
def test_finds_a_folder_and_a_namesake_past_the_first_page(grafana, push):
    grafana.folders = {f"f{n}": f"A team {n}" for n in range(2000)} | {"llm": "Zoo"}
    for n in range(1200):
        grafana.store({"uid": f"d{n}", "title": f"0 board {n}"})
    grafana.store({"uid": "theirs", "title": generated("portable")[LAST]["title"]}, "llm")
    assert problems(push("--json", "--folder", "zoo", code=1)) == [("title-taken", LAST)]
    assert grafana.writes == []
    del grafana.dashboards["theirs"]
    push("--folder", "zoo")
    assert (len(grafana.folders), grafana.dashboards[LAST]["folder"]) == (2001, "llm")


def test_only_the_folder_option_moves_dashboards(grafana, push):
    push()
    grafana.store(grafana.dashboards[OVERVIEW]["model"], folder="")
    push("--set", "recorded")
    assert grafana.dashboards[OVERVIEW]["folder"] == ""
    push("--set", "recorded", "--folder", "LLM / prod ✓")
    assert {grafana.folders[entry["folder"]] for entry in grafana.dashboards.values()} == {"LLM / prod ✓"}


def test_folders_that_cannot_be_used(grafana, push):
    grafana.folders, grafana.read_only = {"a": "LLM", "b": "LLM"}, {"a", ""}
    assert "one of their uids: a, b" in push("--folder", "LLM", code=2)
    assert problems(push("--json", "--folder", "a", code=1)) == [("read-only", "LLM")]
    assert "Editor role" in push(code=2)
    assert grafana.dashboards == {}


def test_takes_the_recorded_set_from_the_data_source_that_has_every_targets_rules(grafana, push):
    grafana.sources += [{"uid": uid, "name": uid, "type": "prometheus"} for uid in ("down", "mimir")]
    grafana.targets_with_rules = {"prom": ["another"], "mimir": ["another", "chat"]}
    assert push("--json")["set"] == "recorded"
    assert holds(grafana, "recorded")
    assert opens_on(grafana) == "mimir"
    assert push("--json", "--datasource", "Prometheus")["set"] == "portable"
    assert opens_on(grafana) == "prom"
    assert "did you mean mimir?" in push("--datasource", "mimr", code=2)
    push("--set", "portable")
    assert holds(grafana, "portable")


def test_an_outage_of_prometheus_does_not_swap_the_set(grafana, push):
    grafana.targets_with_rules = {"prom": ["chat"]}
    push()
    grafana.targets_with_rules = {}
    assert "cannot tell whether the rules are still loaded" in push(code=2)
    assert holds(grafana, "recorded")


def test_asks_the_specs_prometheus_when_the_token_may_not_list_data_sources(grafana, push):
    grafana.may_list_sources = False
    with running_prometheus() as prometheus:
        more = f"prometheus: {{url: '{prometheus.base_url}'}}\n"
        assert push("--json", more=more)["set"] == "portable"
        prometheus.record(plan_of(SPEC), time.time() - 30, time.time(), only={"tokenpager:target:info"})
        assert push("--json", more=more)["set"] == "recorded"


def test_a_private_ca_and_a_sub_path(push, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    with Grafana(sub_path="/tools/grafana", tls=context) as secure:
        assert "CA file" in push(url=secure.url, code=2)
        assert "CA file" in push("--ca-file", tmp_path / "other.pem", url=secure.url, code=2)
        assert secure.requests == []
        assert "sub-path" in push("--ca-file", tmp_path / "ca.pem", url=secure.url.removesuffix("/grafana"), code=2)
        push("--ca-file", tmp_path / "ca.pem", url=f"{secure.url}/d/abc/some-board?orgId=1")
        assert holds(secure, "portable")


def test_where_the_token_and_address_come_from(grafana, push, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", encoding="utf-16")
    push("--token-file", tmp_path / "token", url=None, env={"GRAFANA_TOKEN": "old", "GRAFANA_URL": grafana.url})
    push(url=None, more=f"alerting: {{grafana_url: '{grafana.url}/'}}\n")
    assert "GRAFANA_URL" in push(url=None, code=2)
    assert "Editor role" in push(env={"GRAFANA_TOKEN": None}, code=2)
    assert "one line" in push(env={"GRAFANA_TOKEN": f"{TOKEN}\nmore"}, code=2)
    assert "wrong or has expired" in push(env={"GRAFANA_TOKEN": "old"}, code=2)


def test_waits_out_429_as_told(grafana, push, waits):
    told = [{"Retry-After": "7"}, {}, {"Retry-After": formatdate(time.time() + 50, usegmt=True)}]
    grafana.intercept = lambda _, path: path.endswith("/db") and told and (429, {}, told.pop(0))
    push()
    assert waits[:2] == [7, 2]
    assert 20 < waits[2] <= 50
    assert holds(grafana, "portable")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((429, {}), "run again later"),
        ((429, {}, {"Retry-After": "3600"}), "run again in 3600 s"),
        ((302, "", {"Location": "/grafana/login?token=abc"}), "/grafana/login'; give Grafana's final address"),
        ((200, "<html>Sign in</html>"), "login proxy"),
        ((200, [1]), "not an answer from Grafana"),
        ((500, {"message": f"Authorization: Bearer {TOKEN}"}), "Bearer <token>"),
    ],
)
def test_an_unusable_answer_names_the_remedy(grafana, push, waits, reply, said):
    grafana.intercept = lambda *_: reply
    assert said in push(code=2)
    assert grafana.writes == []


def test_a_failure_part_of_the_way_says_how_far_it_got(grafana, push):
    grafana.intercept = lambda method, _: method == "POST" and grafana.dashboards and (413, "")
    assert f"after saving {OVERVIEW}." in push(code=2)
    grafana.intercept = lambda *_: None
    push()
    assert holds(grafana, "portable")
