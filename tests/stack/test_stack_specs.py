"""Specs whose stack could not start, and the keys that we let through to Prometheus and Alertmanager."""

import re
import subprocess
import typing

import pytest
import yaml
from pydantic import BaseModel

from tests.stack.programs import laid_out
from tests.support.specs import plan_of
from tests.support.tools import monitoring_tool
from tokenpager.errors import UserError
from tokenpager.plan import make_plan
from tokenpager.render import compose
from tokenpager.render.alertmanager import version_notice
from tokenpager.render.layout import ALERTMANAGER_CONFIG
from tokenpager.render.services import notices
from tokenpager.spec import parse_spec
from tokenpager.spec.receivers import KINDS

HEAD = "version: 1\ntargets:\n  chat: {engine: vllm, serve: {model: m}}\n"
TARGETS = {"chat": {"engine": "vllm", "urls": ["a:1"]}}


def other(keys):
    return f"  other: {{engine: vllm, urls: ['a:1'], {keys}}}"


def served(keys, engine="vllm", more=""):
    return f"  other: {{engine: {engine}, serve: {{port: 8001, {keys}}}{more}}}"


def paging(kind, keys):
    return f"receivers: {{page: {{{kind}_configs: [{{{keys}}}]}}}}"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("  other: {engine: vllm, serve: {model: m}}", "port 8000 is target chat's too; set targets.other.serve.port"),
        ("stack: {ports: {grafana: 8000}}", "port 8000 is target chat's too; set stack.ports.grafana"),
        ("stack: {ports: {probe: 9090}}", "port 9090 is prometheus's too"),
        ("stack: {retention: 7d}", "use 30d or more"),
        ("  Grafana: {engine: sglang, serve: {model: m}}", "rename the target"),
        ("  dcgm_exporter: {engine: sglang, serve: {model: m}}", "rename the target"),
        (served("model: m", "tgi"), "start it yourself and give its urls"),
        (served("model: m", "sglang", ", api_key_file: k"), "the process list shows"),
        (served("model: 'm:v1'", "sglang"), "give the target a `model`"),
        (served("model: --help"), "cannot start with -"),
        (served("model: m, args: [--served_model_name=x]"), "set the target's `model`"),
        (served("model: m, args: ['--max-model-len 4096']"), "list them as two"),
        (served("model: m, args: ['--api-key hunter2']"), "use api_key_file"),
        (served("model: m, env: {HF_TOKEN: hunter2}"), "pass_env"),
        (served("model: m, image: 'a b'"), "an image's name"),
        (other("scrape: {tls_confg: {}}"), "did you mean tls_config?"),
        (other("scrape: {tls_config: {ca_fle: x}}"), "did you mean ca_file?"),
        (other("scrape: {tls_config: {cert_file: x}}"), "go together"),
        (other("scrape: {scrape_interval: 1m}"), "top of the spec"),
        (other("scrape: {scrape_timeout: 20s}"), "use 15s or less"),
        (other("scrape: {scrape_timeout: 5}"), "not a duration"),
        (other("scrape: {scheme: https}"), "put it in urls"),
        (other("scrape: {sample_limit: many}"), "wrong type"),
        (other("scrape: {basic_auth: {username: a}, bearer_token_file: b}"), "keep one"),
        (other("scrape: {basic_auth: {username: a, password: hunter2}}"), "password_file"),
        (other("scrape: {metric_relabel_configs: [{regex: '(', action: drop}]}"), "not a regular expression"),
        (other("scrape: {relabel_configs: [{source_labels: [a]}]}"), "needs target_label"),
        (other("scrape: {relabel_configs: [{action: labeldrop, source_labels: [a]}]}"), "does not take this"),
        (other("scrape: [a]"), "wrong type"),
        ("remote_write: [{uri: 'http://a'}]", "did you mean url?"),
        ("remote_write: [{url: 'http://a'}, {url: 'http://a'}]", "keep one"),
        ("remote_write: [{url: 'http://a', headers: {user-agent: a}}]", "a header that Prometheus lets you set"),
        ("  other: {engine: vllm, urls: ['localhost:1', '127.0.0.1:1']}", "list it once"),
        ("  other: {engine: vllm, urls: ['chat:8000']}", "target chat already has"),
        ("remote_write: [{name: a}]", "url: required"),
        ("remote_write: [{url: 'http://u:hunter2@a/push'}]", "use basic_auth"),
        ("remote_write: [{url: 'http://a', headers: {Authorization: hunter2}}]", "credentials_file"),
        ("receivers: {page: {pagerduty_config: []}}", "did you mean pagerduty_configs?"),
        ("receivers: {page: {slack_configs: []}}", "too few entries"),
        ("receivers: {page: {slack_configs: {api_url_file: a}}}", "write a list"),
        (paging("pagerduty", "routing_key: hunter2"), "routing_key_file"),
        (paging("pagerduty", "severity: critical"), "needs routing_key_file"),
        (paging("slack", "api_url: 'https://example.com/hunter2'"), "api_url_file"),
        (paging("slack", "api_url_file: a, chanel: b"), "did you mean channel?"),
        (paging("webhook", "url: 'hook:8080'"), "not a URL"),
        (paging("webhook", "url: 'http://hook/?token=hunter2'"), "url_file"),
        (paging("webhook", "url: 'http://hook', url_file: a"), "keep one"),
        (paging("email", "to: a@b, from: a@b"), "smarthost: required"),
        (paging("email", "to: a@b, from: a@b, smarthost: mail"), "host:port"),
    ],
)
def test_a_mistake_gets_its_line_and_remedy(line, words):
    with pytest.raises(UserError, match=f"^tokenpager.yaml:4: .*{re.escape(words)}") as raised:
        compose.files(make_plan(parse_spec(HEAD + line)))
    assert "hunter2" not in str(raised.value)


def test_a_server_on_grafanas_port_is_pointed_out():
    plan = plan_of({"targets": {"chat": {"engine": "tgi", "urls": ["localhost:3000"]}}})
    assert "set stack.ports.grafana" in notices(plan)[-1]


# Values for the keys where any text would not do.
_EXAMPLES = {
    "smarthost": "mail:25",
    "parse_mode": "HTML",
    "type": "team",
    "thread_by_date": "daily",
    "api_type": "cloud",
    "chat_id": 1,
    "min_version": "TLS12",
    "max_version": "TLS13",
    "http_config": {"authorization": {"credentials_file": "file"}, "tls_config": {"server_name": "a"}},
    "tls_config": {"insecure_skip_verify": True},
    "actions": [{"type": "button", "text": "a", "url": "http://a"}],
    "responders": [{"type": "team", "name": "a"}],
    "sigv4": {"region": "eu-west-1"},
    **dict.fromkeys(("timeout", "retry", "expire", "ttl", "reopen_duration"), "1d"),
}
_RIVALS = {
    "pagerduty_configs": ["service_key_file"],
    "slack_configs": ["app_token_file", "app_url"],
    "webhook_configs": ["url_file"],
    "incidentio_configs": ["url_file", "http_config"],
    "telegram_configs": ["chat_id_file"],
    "sns_configs": ["phone_number", "target_arn"],
    "pushover_configs": ["monospace"],
}


def example(name, kind):
    if name in _EXAMPLES and not (name == "actions" and kind is str):
        return _EXAMPLES[name]
    if typing.get_origin(kind) is list:
        return [example("", *typing.get_args(kind))]
    if typing.get_origin(kind) is dict:
        return {"a": "b"}
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {key: example(key, field.annotation) for key, field in kind.model_fields.items()}
    return {bool: True, int: 1}.get(kind, "http://example.invalid/a")


def full_entry(kind):
    [entry] = example("", typing.get_args(KINDS[kind])[0])
    return {key: value for key, value in entry.items() if key not in _RIVALS.get(kind, ())}


def amtool(receiver, folder, major):
    plan = plan_of({"targets": TARGETS, "receivers": {"page": receiver}})
    command = [monitoring_tool("amtool", major), "check-config", laid_out(plan, folder).path(ALERTMANAGER_CONFIG)]
    return subprocess.run(command, capture_output=True, text=True), version_notice(plan)


@pytest.mark.parametrize("kind", KINDS)
def test_alertmanager_takes_every_key_that_we_do_and_the_notice_names_those_too_new(tmp_path, kind):
    receiver = {kind: [full_entry(kind)]}
    done, _ = amtool(receiver, tmp_path, 3)
    assert done.returncode == 0, done.stdout
    done, notice = amtool(receiver, tmp_path, 2)
    assert (done.returncode == 0) == (notice is None), done.stdout
    for refused in re.findall(r"field (\w+) not found", done.stdout):
        assert re.search(rf"\b({refused}|{kind})[,;]", notice)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (
            "[--gpu-memory-utilization, 0.7, --revision, 1.10]",
            ["--gpu-memory-utilization", "0.7", "--revision", "1.10"],
        ),
        ("[-fa, on, --a, False, --b, -1, --c, 1e-3]", ["-fa", "on", "--a", "False", "--b", "-1", "--c", "1e-3"]),
        ('[--config, {"level": 0.5, "on": true}]', ["--config", '{"level": 0.5, "on": true}']),
        ("--max-model-len 4096 --chat-template 'a b'", ["--max-model-len", "4096", "--chat-template", "a b"]),
    ],
)
def test_arguments_reach_the_engine_as_they_were_typed(typed, meant):
    text = "version: 1\ntargets:\n  chat:\n    engine: vllm\n    serve:\n      model: m\n      env: {A: 0.50, B: yes}\n"
    files = compose.files(make_plan(parse_spec(f"{text}      args: {typed}\n")))
    chat = yaml.safe_load(files["docker-compose.yml"])["services"]["chat"]
    assert chat["command"][-len(meant) :] == meant
    assert (chat["environment"]["A"], chat["environment"]["B"]) == ("0.50", "yes")
