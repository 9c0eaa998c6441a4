"""`tokenpager diagnose` as it is typed."""

import base64
import json
import re
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import unquote_plus

import httpx
import pytest
from click.testing import CliRunner

from tests.diagnose.constructed import END, LATE, PERIODS, exported, serve
from tests.support.fake_server import FakeServer
from tests.support.prometheus import running_prometheus
from tests.support.tools import ROOT, TOOLS, free_port, tool
from tokenpager.catalogue import load_catalogue
from tokenpager.cli import main
from tokenpager.errors import UserError
from tokenpager.live.history.diagnose import diagnose
from tokenpager.live.history.diagnose.causes import general_advice
from tokenpager.live.history.diagnose.periods import choose
from tokenpager.live.history.period import Window, parse_time

MODEL = 's3://bucket/a.b+c "$x" \x1b[31m'


@pytest.fixture(scope="module", autouse=True)
def loaded(shared_prometheus):
    shared_prometheus.load(exported(serve(output=300), "cli-slow", model_name=MODEL))
    shared_prometheus.load(exported(serve(), "cli-fine"))


@pytest.fixture(autouse=True)
def without_a_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    result = CliRunner().invoke(main, ["diagnose", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


@contextmanager
def proxy(prometheus, change=lambda query, reply: reply):
    """Passes queries on to real Prometheus, and lets `change` edit each answer."""
    headers = []

    def answer(request):
        headers.append(request.headers)
        reply = client.post(request.path, data=request.params)
        return change(unquote_plus(request.body.decode()), reply.json())

    with (
        httpx.Client(base_url=prometheus.base_url, trust_env=False, timeout=60) as client,
        FakeServer(otherwise=answer) as server,
    ):
        yield server.url, headers


def test_a_pages_command_works_without_the_spec(prometheus):
    at = time.strftime("%Y-%m-%dT%H:%M:%S.123456789Z", time.gmtime(LATE - 300))
    code, out, _ = run("--prometheus", prometheus.base_url, "--target", "chat", "--model", MODEL, "--at", at)
    assert code == 1
    assert "1. Longer outputs [longer-outputs]" in out
    assert "[target-ignored]" in out
    assert "\x1b" not in out


def test_json_and_the_local_stacks_port(prometheus, tmp_path):
    port = prometheus.base_url.rpartition(":")[2]
    (tmp_path / "tokenpager.yaml").write_text(
        f"version: 1\nstack: {{ports: {{prometheus: {port}}}}}\n"
        "targets: {cli-slow: {engine: vllm, urls: [a:8000]}, cli-fine: {engine: vllm, urls: [a:8001]}}\n"
    )
    code, out, _ = run("--end", END, "--json")
    data = json.loads(out)
    assert code == 1
    assert [(found["target"], found["verdict"]) for found in data["diagnoses"]] == [
        ("cli-slow", "slow"),
        ("cli-fine", "healthy"),
    ]
    assert data["diagnoses"][0]["seconds"]["decode"] == pytest.approx({"baseline": 2, "now": 6}, rel=0.05)
    assert (data["findings"][0]["code"], data["findings"][0]["severity"]) == ("longer-outputs", "error")
    assert run("--end", END, "--target", "cli-fine")[0] == 0
    assert run("--target", "cli-fnie") == (2, "", "--target cli-fnie is not in the spec; did you mean cli-fine?\n")


def test_credentials_reach_the_specs_prometheus_alone_and_no_report(prometheus, tmp_path):
    (tmp_path / "password").write_text("hunter2\n")
    token = base64.b64encode(b"me:hunter2").decode()
    with proxy(prometheus) as (url, sent), proxy(prometheus) as (other, leaked):
        (tmp_path / "tokenpager.yaml").write_text(
            f"version: 1\nprometheus: {{url: '{url}', headers: {{X-Scope-OrgID: team}},\n"
            "  basic_auth: {username: me, password_file: password}}\n"
            "targets: {chat: {engine: vllm, selector: {job: cli-slow}}}\n"
        )
        _, out, err = run("--end", END, "--html", "report.html")
        run("--end", END - 86400 * 9, "--prometheus", other)
    assert {(headers["Authorization"], headers["X-Scope-OrgID"]) for headers in sent} == {(f"Basic {token}", "team")}
    assert {headers["Authorization"] for headers in leaked} == {None}
    assert not re.search(f"hunter2|{token}", out + err + (tmp_path / "report.html").read_text())


def test_a_real_warning_is_shown_and_nothing_is_called_healthy():
    config = f"remote_read: [{{url: 'http://127.0.0.1:{free_port()}/read', read_recent: true}}]"
    with running_prometheus(config=config) as prometheus:
        prometheus.load(exported(serve(), "chat"))
        report = diagnose(prometheus, PERIODS)
    assert "remote_read" in report.problems[0].evidence
    assert [found.verdict for found in report.diagnoses] == ["not enough data"]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"isPartial": True}, "some storage nodes did not answer"),
        ({"status": "error", "error": "too many samples"}, "too many samples"),
    ],
)
def test_a_partial_or_failed_answer_is_shown(prometheus, change, told):
    with proxy(prometheus, lambda query, reply: reply | change if "preemptions" in query else reply) as (url, _):
        code, out, _ = run("--prometheus", url, "--target", "cli-fine", "--end", END, "--json")
    data = json.loads(out)
    assert (code, data["diagnoses"][0]["verdict"]) == (1, "not enough data")
    assert data["findings"][0]["code"] == "incomplete-data"
    assert told in data["findings"][0]["evidence"]


def test_an_empty_answer_is_shown(prometheus, tmp_path):
    code, out, _ = run("--prometheus", prometheus.base_url, "--model", "nobody", "--html", "report.html")
    assert code == 1
    assert "[no-data]" in out
    assert 'model_name="nobody"' in out
    assert "no-data" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ((), "check the address"),
        (("--at", "yesterday"), "is not a time"),
        (("--at", "2025-01-01T03:00:00"), "no time zone"),
        (("--at", "1760000000000"), "not milliseconds"),
        (("--at", "2099-01-01T00:00:00Z"), "in the future"),
        (("--at", END, "--end", END), "give one of them"),
        (("--period", "30"), "not a duration"),
        (("--baseline", "1s"), "out of range"),
        (("--end", END, "--baseline-end", END), "must not be after"),
        (("--spec", "missing.yaml"), "missing.yaml"),
        (("--html", "."), "not a report"),
    ],
)
def test_bad_input(arguments, told):
    code, out, err = run("--prometheus", f"127.0.0.1:{free_port()}", *arguments)
    assert (code, out) == (2, "")
    assert told in err


def test_only_a_report_is_written_over(prometheus, tmp_path):
    asked = ("--prometheus", prometheus.base_url, "--model", "nobody", "--html")
    (tmp_path / "notes.html").write_text("mine")
    paths = ("notes.html", "missing/report.html", "report.html", "report.html")
    assert [run(*asked, path)[0] for path in paths] == [2, 2, 1, 1]
    assert (tmp_path / "notes.html").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.html", "report.html"]


@pytest.mark.parametrize("text", ["86400.5", "1970-01-02T00:00:00.500000001Z", "1970-01-02t01:00:00.5+01:00"])
def test_times(text):
    assert parse_time(text) == pytest.approx(86400.5)


def test_periods():
    assert (choose(10_000).period, choose(10_000).baseline) == (Window(8200, 10_000), Window(4600, 8200))
    assert choose(10_060, at=10_000).period == Window(9100, 10_060)
    assert choose(99_000, at=10_000).period == Window(9100, 10_900)
    with pytest.raises(UserError):
        choose(10_000, end=10_100)


def advised_flags(engine):
    return set(re.findall(r"--[\w-]+", " ".join(load_catalogue().engines[engine].advice.values())))


def test_advised_flags_exist_in_the_installed_engines():
    usage = subprocess.run([tool("conda/bin/llama-server"), "--help"], capture_output=True, text=True).stdout
    assert set() < advised_flags("llamacpp") <= set(re.findall(r"--[\w-]+", usage))
    (package,) = TOOLS.glob("vllm/lib/python3*/site-packages/vllm")
    source = "".join(path.read_text() for path in [package / "engine/arg_utils.py", *package.rglob("cli_args.py")])
    assert set() < advised_flags("vllm") <= set(re.findall(r'"(--[\w-]+)"', source))


def test_every_code_is_an_anchor_and_engines_advise_on_no_other():
    anchors = set(re.findall(r'<a id="(\S+)">', (ROOT / "docs/reference/diagnose.md").read_text()))
    problems = {"no-data", "incomplete-data", "not-enough-data", "target-ignored"}
    assert anchors == set(general_advice()) | problems
    assert {code for engine in load_catalogue().engines.values() for code in engine.advice} <= anchors
