"""`tokenpager test-page` against real Alertmanager, with receivers that work and receivers that do not."""

import json
import socket
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from tests.stack.programs import alert, laid_out, post, running_alertmanager
from tests.support.fake_server import FakeServer
from tests.support.stack import write_spec
from tests.support.tools import PROMETHEUS_MAJORS
from tokenpager.cli import main
from tokenpager.plan import load_plan

both_versions = pytest.mark.parametrize("major", PROMETHEUS_MAJORS)


def hooks(http, *paths):
    return {"webhook_configs": [{"url": http.url + path} for path in paths]}


@contextmanager
def stack(folder, receivers, major=3, **more):
    path = write_spec(
        folder, {"targets": {"chat": {"engine": "vllm", "urls": ["a:1"]}}, "receivers": receivers, **more}
    )
    plan = load_plan(path)
    layout = laid_out(plan, folder, alertmanager=f"127.0.0.1:{plan.spec.stack.ports.alertmanager}")
    with running_alertmanager(plan, layout, major) as client:
        client.test_page = lambda *args: CliRunner().invoke(main, ["test-page", "--spec", str(path), *args])
        yield client


def codes(result):
    assert result.exit_code == 1, result.output
    assert not json.loads(result.stdout)["delivered"]
    return [finding["code"] for finding in json.loads(result.stdout)["findings"]]


@both_versions
def test_a_page_and_a_ticket_are_delivered_with_the_specs_labels(tmp_path, major):
    alerting = {"severity": {"page": "critical"}, "labels": {"team": "ml"}}
    with (
        FakeServer(otherwise="ok") as http,
        stack(tmp_path, {"page": hooks(http, "/p"), "ticket": hooks(http, "/t")}, major, alerting=alerting) as client,
    ):
        paged, ticketed = client.test_page(), client.test_page("--severity", "ticket", "--json")
    assert (paged.exit_code, ticketed.exit_code) == (0, 0), paged.output + ticketed.output
    [page], [ticket] = (request.json["commonLabels"] for request in http.asked("/p")), http.asked("/t")
    assert (page["alertname"], page["severity"], page["team"]) == ("TokenpagerTest", "critical", "ml")
    assert page["target"] in paged.output
    assert "Delivered by webhook" in paged.output
    assert json.loads(ticketed.stdout) == {
        "delivered": True,
        "target": ticket.json["commonLabels"]["target"],
        "receivers": ["ticket"],
        "integrations": {"webhook": 1},
        "findings": [],
    }


@both_versions
def test_a_refusal_and_a_missing_secret_both_fail(tmp_path, major):
    with FakeServer(otherwise=lambda request: (403 if request.path == "/bad" else 200, "ok")) as http:
        pagerduty = {"pagerduty_configs": [{"routing_key_file": "absent", "url": http.url}]}
        with stack(tmp_path, {"page": hooks(http, "/bad") | pagerduty}, major) as client:
            assert codes(client.test_page("--json")) == ["delivery-failed"] * 2


def test_one_working_webhook_does_not_cover_for_another(tmp_path):
    with (
        FakeServer(otherwise=lambda request: (503 if request.path == "/bad" else 200, "ok")) as http,
        stack(tmp_path, {"page": hooks(http, "/good", "/bad")}) as client,
    ):
        assert codes(client.test_page("--json", "--timeout", "2")) == ["delivery-failed"]


def test_the_watchdogs_heartbeat_is_not_taken_for_a_page_that_hangs(tmp_path):
    released = threading.Event()

    def answer(request):
        if request.path == "/page":
            post(client, alert("Watchdog", "none"))
            released.wait(60)
        return 200, "ok"

    with (
        FakeServer(otherwise=answer) as http,
        stack(tmp_path, {"page": hooks(http, "/page"), "watchdog": hooks(http, "/watchdog")}) as client,
    ):
        result = client.test_page("--json", "--timeout", "2")
        released.set()
    assert http.asked("/watchdog")
    assert codes(result) == ["delivery-unconfirmed"]


def test_no_receiver_and_a_silence_are_named(tmp_path):
    with stack(tmp_path, {}) as client:
        assert codes(client.test_page("--json")) == ["no-receiver"]
        now = datetime.now(UTC)
        silence = {
            "matchers": [{"name": "severity", "value": "page", "isRegex": False}],
            "startsAt": now.isoformat(),
            "endsAt": (now + timedelta(hours=1)).isoformat(),
            "createdBy": "test",
            "comment": "maintenance",
        }
        client.post("/api/v2/silences", json=silence).raise_for_status()
        assert codes(client.test_page("--json")) == ["alert-suppressed"]


@pytest.mark.parametrize("answer", [None, (200, "<html>"), (200, "[]"), (401, "")])
def test_what_is_not_an_alertmanager_is_exit_2(tmp_path, monkeypatch, answer):
    monkeypatch.chdir(tmp_path)
    with FakeServer(otherwise=lambda _: answer) as http, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = http.address if answer else f"127.0.0.1:{deaf.getsockname()[1]}"
        result = CliRunner().invoke(main, ["test-page", "--alertmanager", address])
    assert result.exit_code == 2
    assert address in result.stderr
