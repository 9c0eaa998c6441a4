"""What reaches PagerDuty, Slack, a mailbox and a webhook through real Alertmanager. The four are loopback mocks."""

import html
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.stack.mail import smtp
from tests.stack.programs import alert, laid_out, post, running_alertmanager
from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.tools import PROMETHEUS_MAJORS, monitoring_tool, wait_until
from tokenpager.render import alertmanager
from tokenpager.render.layout import ALERTMANAGER_CONFIG

MODEL = """s3://b/a.b+c "$X" {{ .Y }} <!channel> &"""
ANNOTATIONS = {
    "summary": "10.0.0.7:8000 makes no progress",
    "value": "3 requests are stuck",
    "runbook_url": "https://git.example.com/runbooks/EngineStalled.md",
    "dashboard_url": "https://grafana.example.com/d/overview?var-target=chat&var-cluster=eu",
    "confirm": "tokenpager check --target chat --exercise 1",
    "diagnose": "tokenpager diagnose --target chat --at 2024-03-01T01:03:00Z",
}
# From 2024-03-01T00:34:05Z.
DASHBOARD = f"{ANNOTATIONS['dashboard_url']}&from=1709253245000&to=now"
COMMAND = ANNOTATIONS["diagnose"]
HEADLINE = f"EngineStalled ({MODEL} on chat, cluster eu): 10.0.0.7:8000 makes no progress"


def stalled(**options):
    labels = {"target": "chat", "cluster": "eu", "model": MODEL}
    return alert("EngineStalled", annotations=ANNOTATIONS, since="2024-03-01T03:04:05+02:00", **labels, **options)


def receivers(http, mail):
    login = {"auth_username": "pager", "auth_password_file": "secrets/smtp", "require_tls": False}
    hook = {"url": f"{http.url}/hook", "http_config": {"authorization": {"credentials_file": "secrets/hook"}}}
    page = {
        "pagerduty_configs": [
            {"routing_key_file": "secrets/pagerduty", "url": f"{http.url}/pagerduty", "details": {"team": "ml"}}
        ],
        "slack_configs": [{"api_url_file": "secrets/slack"}],
        "email_configs": [{"to": "oncall@example.com", "from": "am@example.com", "smarthost": mail.address, **login}],
        "webhook_configs": [hook],
    }
    return {"page": page}


@pytest.fixture(scope="module", params=PROMETHEUS_MAJORS)
def sent(request, tmp_path_factory):
    """The two notifications, firing and resolved, that each receiver got."""
    folder = tmp_path_factory.mktemp("notifications")
    with FakeServer(otherwise="ok") as http, smtp() as mail:
        (folder / "secrets").mkdir()
        for name, text in {
            "pagerduty": "R0UT1NG\n",
            "slack": f"{http.url}/slack\n",
            "smtp": "pw",
            "hook": "t0k\n",
        }.items():
            (folder / "secrets" / name).write_text(text)
        plan = plan_of(
            {
                "labels": {"model": "model", "group_by": ["cluster"]},
                "targets": {"chat": {"engine": "vllm", "urls": ["10.0.0.7:8000"]}},
                "receivers": receivers(http, mail),
            }
        )
        layout = laid_out(plan, folder)
        config = Path(layout.path(ALERTMANAGER_CONFIG))
        config.write_text(config.read_text().replace("group_interval: 30s", "group_interval: 1s"))
        with running_alertmanager(plan, layout, request.param) as client:
            for count, over in ((1, False), (2, True)):
                post(client, stalled(over=over))
                wait_until(lambda n=count: (len(http.received), len(mail.received)) == (3 * n, n), 30, "notifications")
        return SimpleNamespace(
            mail=mail.received, **{to: http.asked(f"/{to}") for to in ("pagerduty", "slack", "hook")}
        )


def test_pagerduty_opens_and_closes_one_readable_incident(sent):
    opened, closed = (request.json for request in sent.pagerduty)
    assert (opened["routing_key"], opened["event_action"], closed["event_action"]) == ("R0UT1NG", "trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"]
    assert opened["payload"]["summary"] == f"[FIRING] {HEADLINE}"
    assert opened["payload"]["severity"] == "critical"
    assert [link["href"] for link in opened["links"]] == [ANNOTATIONS["runbook_url"], DASHBOARD]
    details = opened["payload"]["custom_details"]
    assert details["team"] == "ml"
    assert details["firing"].startswith(f"1 firing\n\n{HEADLINE}")
    assert "Value: 3 requests are stuck" in details["firing"]
    assert f"Diagnose: {COMMAND}\n" in details["firing"]


def test_slack_gets_links_and_no_mention(sent):
    firing, resolved = (request.json["attachments"][0] for request in sent.slack)
    assert firing["title"] == "[FIRING] " + html.escape(HEADLINE, quote=False)
    assert firing["text"].splitlines() == [
        "3 requests are stuck",
        f"Since 2024-03-01T01:04:05Z | <{ANNOTATIONS['runbook_url']}|Runbook> | <{html.escape(DASHBOARD)}|Dashboard>",
        f"`{ANNOTATIONS['confirm']}`",
        f"`{COMMAND}`",
    ]
    assert resolved["title"].startswith("[RESOLVED] EngineStalled")
    assert not any("<!channel>" in str(request.json) for request in sent.slack)


def test_email_has_text_and_escaped_html(sent):
    (login, firing), (_, resolved) = sent.mail
    assert login == ["pager", "pw"]
    assert (firing["Subject"], resolved["Subject"]) == (f"[FIRING] {HEADLINE}", f"[RESOLVED] {HEADLINE}")
    text, page = (firing.get_body((kind,)).get_content() for kind in ("plain", "html"))
    assert "<!channel>" not in page
    for words in (HEADLINE, COMMAND, DASHBOARD, *ANNOTATIONS.values()):
        assert words in text
        assert words in html.unescape(page)


def test_webhook_gets_the_alert_and_its_token(sent):
    firing, resolved = sent.hook
    assert firing.headers["authorization"] == "Bearer t0k"
    assert (firing.json["status"], resolved.json["status"]) == ("firing", "resolved")
    assert firing.json["commonLabels"]["model"] == MODEL
    assert firing.json["commonAnnotations"] == ANNOTATIONS


def test_a_command_from_the_rules_of_an_older_release_gets_the_alerts_start(tmp_path):
    older = {"startsAt": "2024-03-01T03:04:05+02:00", "annotations": {"diagnose": "tokenpager diagnose"}}
    (tmp_path / "data.json").write_text(json.dumps({"alerts": [{"status": "firing", **older}]}))
    (tmp_path / "t.tmpl").write_text(
        alertmanager.templates(plan_of({"targets": {"a": {"engine": "vllm", "urls": ["a"]}}}))
    )
    flags = [
        "--template.glob=t.tmpl",
        "--template.data=data.json",
        '--template.text={{ template "tokenpager.text" . }}',
    ]
    text = subprocess.check_output([monitoring_tool("amtool"), "template", "render", *flags], cwd=tmp_path, text=True)
    assert "Diagnose: tokenpager diagnose --at 2024-03-01T01:04:05Z\n" in text
