"""The commands, against a server that replays real recordings."""

import json
import os
import ssl
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.canary.constructed import TOP, answer, case, recording, uniform
from tests.canary.replay import recorded, serving
from tests.support.tools import ROOT, free_port
from tokenpager.cli import main
from tokenpager.clients.openai import Message, Model, user
from tokenpager.errors import UserError
from tokenpager.live import canary
from tokenpager.live.canary.prompts import read_prompts

VERSION_1 = Path(__file__).parent / "baseline-v1.json"


def run(*args, **env):
    return CliRunner().invoke(main, ["canary", *map(str, args)], env=env, catch_exceptions=False)


def verdict(*args):
    result = run("compare", *args, "--json")
    return result.exit_code, json.loads(result.stdout)


@pytest.fixture
def server():
    with serving(recorded("vllm")) as replay:
        yield replay


@pytest.fixture
def baseline(tmp_path):
    canary.save(recorded("vllm"), tmp_path / "baseline.json")
    return tmp_path / "baseline.json"


@pytest.mark.parametrize(("name", "style"), [("vllm", "legacy"), ("llama-q4", "content")])
def test_record_stores_what_the_server_said(tmp_path, name, style):
    with serving(recorded(name), logprobs=style) as server:
        result = run("record", server.url + "/v1", "--out", tmp_path / "b.json")
    stored = canary.load(tmp_path / "b.json")
    assert result.exit_code == 0
    assert "can see a mean logprob change of" in result.stdout
    assert (stored.cases, stored.sampling) == (recorded(name).cases, recorded(name).sampling)
    assert stored.requests == len(server.received) <= 100
    assert [path.name for path in tmp_path.iterdir()] == ["b.json"]


def test_compare_gates_a_rollout(server, baseline):
    code, report = verdict(baseline, server.url.removeprefix("http://"))
    assert (code, report["drift"], report["findings"]) == (0, False, [])
    assert report["requests"] == len(server.received)
    server.recording = recorded("vllm+bos")
    result = run("compare", baseline, server.url)
    assert result.exit_code == 1
    assert "ids [1] added at the start" in result.stdout
    assert "ids [1] dropped at the start" in run("compare", server.url, baseline).stdout


def test_two_urls_take_at_most_200_requests():
    with serving(recorded("llama-q4")) as old, serving(recorded("llama-f16")) as new:
        code, report = verdict(old.url, new.url)
    assert (code, report["cause"]) == (1, "quantisation")
    assert report["requests"] == len(old.received) + len(new.received) <= 200


def test_the_cold_answer_asks_for_no_cache(server):
    canary.record(server.url)
    canary.record(server.url)
    salts = [body["cache_salt"] for path, body in server.received if body.get("prompt") == "3**7=?" and "v1" in path]
    assert [salts.index(salt) for salt in salts] == [0, 0, 2, 3, 3, 5]


def test_a_users_engine_gets_the_fields_that_its_file_names(tmp_path):
    engine = "{has_model: false, sources: {running: [{metric: busy}]}, api: {owned_by: acme, cache_switch: reuse}}"
    (tmp_path / "mine.yaml").write_text(engine)
    spec = tmp_path / "tokenpager.yaml"
    spec.write_text("{version: 1, catalogue: [mine.yaml], targets: {chat: {engine: mine, urls: [host]}}}")
    with serving(replace(recorded("vllm"), model=Model("smol", "acme"))) as server:
        assert run("record", server.url, "--out", tmp_path / "b.json", "--spec", spec).exit_code == 0
    sent = [body for path, body in server.received if body.get("prompt") == "3**7=?" and "v1" in path]
    assert [(body["reuse"], "cache_salt" in body) for body in sent] == [(False, False), (True, False), (False, False)]


def test_the_openai_routes_and_fields_are_enough(baseline):
    with serving(recorded("vllm+bos"), tokenize=False, strict=True) as server:
        code, report = verdict(baseline, server.url)
    assert (code, [finding["code"] for finding in report["findings"]]) == (1, ["special-tokens"])
    assert [path for path, _ in server.received].count("/tokenize") == 1


def test_ids_that_the_endpoint_did_not_use_are_dropped(server):
    server.intercept = lambda path, _: path == "/tokenize" and (200, {"tokens": [1]})
    assert {case.prompt_ids for case in canary.record(server.url).cases} == {None}


@pytest.mark.parametrize("style", ["ignored", "refused"])
def test_without_logprobs_the_report_says_that_it_is_weaker(server, baseline, style):
    server.logprobs = style
    result = run("compare", baseline, server.url)
    assert result.exit_code == 0
    assert "A weaker comparison, of text only" in result.stdout
    server.recording = recorded("vllm+gptq")
    assert run("compare", baseline, server.url).exit_code == 1


def test_a_lost_chat_template_is_drift_but_never_having_one_is_not(server, baseline, tmp_path):
    server.intercept = lambda path, _: "chat" in path and (400, {"error": "no chat template"})
    assert verdict(baseline, server.url)[1]["cause"] == "refused"
    assert run("record", server.url, "--out", tmp_path / "base.json").exit_code == 0
    assert verdict(tmp_path / "base.json", server.url)[0] == 0


def test_nothing_listening_is_exit_2(baseline):
    result = run("compare", baseline, f"127.0.0.1:{free_port()}", "--json")
    assert (result.exit_code, result.stdout) == (2, "")


@pytest.mark.parametrize("after", [1, 20, 60])
@pytest.mark.parametrize("failure", [(500, {}), (503, {}), (404, {}), (302, {}), (200, b"<html>"), (200, {"error": 1})])
def test_a_server_that_fails_midway_is_never_no_drift(server, baseline, after, failure):
    server.intercept = lambda *_: len(server.received) > after and failure
    kept = baseline.read_bytes()
    result = run("record", server.url, "--out", baseline, "--force")
    assert (result.exit_code, result.stdout) == (2, "")
    assert baseline.read_bytes() == kept


def garbage(logprob):
    """What a model with NaN logits gives on either endpoint. `logprob` is False for a server that sends none."""
    entry = {"token": "!", "logprob": logprob}
    logprobs = None if logprob is False else {"content": [{**entry, "top_logprobs": [entry]}] * 4}
    return 200, {"choices": [{"text": "!!!!", "logprobs": logprobs}]}


@pytest.mark.parametrize("logprob", [float("nan"), float("-inf"), None, -9999.0, False, -11.76])
def test_corrupt_output_is_never_stored_and_never_passes(server, baseline, logprob):
    server.intercept = lambda path, _: path.endswith("completions") and garbage(logprob)
    kept = baseline.read_bytes()
    for result in (run("record", server.url, "--out", baseline, "--force"), run("compare", baseline, server.url)):
        assert (result.exit_code, "output is corrupt" in result.stderr) == (2, True)
    assert baseline.read_bytes() == kept


def test_one_prompt_with_nan_is_enough_to_refuse(server):
    server.intercept = lambda path, body: "v1" in path and body and body.get("prompt") == "3**7=?" and garbage(None)
    with pytest.raises(UserError, match="output is corrupt"):
        canary.record(server.url)


def test_a_hung_server_is_exit_2(server, baseline):
    server.intercept = lambda *_: time.sleep(1)
    result = run("compare", baseline, server.url, "--timeout", 0.1)
    assert result.exit_code == 2
    assert "hung" in result.stderr


def test_every_request_is_reported_to_the_caller(server):
    seen = []
    made = canary.record(server.url, on_request=seen.append)
    assert sorted(request.path for request in seen) == sorted(path for path, _ in server.received)
    assert (len(seen), sum(request.generates for request in seen)) == (made.requests, 2 + 8 * 2 * 3 + 4)
    assert all(request.seconds > 0 and request.status == 200 for request in seen)


def test_the_api_key_comes_from_a_file_or_the_environment_and_is_never_shown(server, baseline, tmp_path):
    server.api_key = "s3cret"
    (tmp_path / "key").write_text("s3cret\r\n", encoding="utf-16")
    assert run("record", server.url, "--out", baseline, "--force", "--api-key-file", tmp_path / "key").exit_code == 0
    assert "s3cret" not in baseline.read_text()
    assert run("compare", baseline, server.url, TOKENPAGER_API_KEY="s3cret").exit_code == 0
    for result in (
        run("compare", baseline, server.url, TOKENPAGER_API_KEY="s3cret-old"),
        run("compare", baseline, server.url.replace("//", "//me:s3cret@")),
    ):
        assert result.exit_code == 2
        assert "s3cret" not in result.output


def test_a_private_ca(baseline, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    command = [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(recorded("vllm"), tls) as server:
        assert "CA file" in run("compare", baseline, server.url).stderr
        assert run("compare", baseline, server.url, "--ca-file", certificate).exit_code == 0


def test_one_of_several_models_must_be_named(server, baseline):
    server.intercept = lambda path, _: path == "/v1/models" and (200, {"data": [{"id": "smol"}, {"id": "lora"}]})
    assert "lora, smol" in run("compare", baseline, server.url).stderr
    assert "did you mean smol?" in run("compare", baseline, server.url, "--model", "smoll").stderr
    assert run("compare", baseline, server.url, "--model", "smol").exit_code == 0


def test_a_servers_text_cannot_steer_the_terminal(tmp_path):
    with serving(replace(recorded("vllm"), model=Model("\x1b[2J[red]"))) as server:
        assert "?[2J[red]" in run("record", server.url, "--out", tmp_path / "b.json").stdout
        server.intercept = lambda *_: (200, {"data": [{"id": "\x1b]0;a"}, {"id": "b"}]})
        assert "\x1b" not in run("record", server.url, "--out", tmp_path / "c.json").stderr


def test_a_baseline_is_replaced_only_when_forced(server, baseline):
    baseline.write_text("mine")
    result = run("record", server.url, "--out", baseline)
    assert (result.exit_code, baseline.read_text(), server.received) == (2, "mine", [])
    assert "--force" in result.stderr
    assert run("record", server.url, "--out", baseline, "--force").exit_code == 0
    assert canary.load(baseline).model.name == "smol"


def test_a_file_that_appears_while_recording_is_kept(server, tmp_path):
    server.intercept = lambda *_: (tmp_path / "b.json").write_text("theirs") and None
    assert run("record", server.url, "--out", tmp_path / "b.json").exit_code == 2
    assert (tmp_path / "b.json").read_text() == "theirs"


def test_a_full_disk_leaves_the_old_baseline(baseline, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    kept = baseline.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space"):
        canary.save(uniform(answer(TOP)), baseline, replace=True)
    assert (baseline.read_bytes(), list(baseline.parent.iterdir())) == (kept, [baseline])


def test_a_version_1_baseline_opens_in_every_release():
    """Never regenerate this file: it stands for the baselines that users keep. Real vLLM 0.32.0, float32."""
    stored = canary.load(VERSION_1)
    first = stored.cases[0]
    assert (first.prompt, first.prompt_tokens, first.answers["cold"].positions[0].top["The"]) == (
        user("3**7=?"),
        {35},
        -2.2364,
    )
    with serving(stored) as server:
        assert run("compare", VERSION_1, server.url).exit_code == 0
    assert {
        body["max_tokens"] for _, body in server.received if body.get("prompt") == "3**7=?" and "logprobs" in body
    } == {6}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "b.json").write_text(VERSION_1.read_text(), encoding=encoding, newline="\r\n")
    assert canary.load(tmp_path / "b.json") == canary.load(VERSION_1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:9000], "cut off"),
        (lambda _: "", "cut off"),
        (lambda _: "[" * 100_000, "not a canary baseline"),
        (lambda _: '{"version": 1}', "not a canary baseline"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade tokenpager"),
        (lambda text: text.replace("-2.2364", "NaN"), "cases.0.answers.cold"),
        (lambda text: text.replace("-2.2364", "-1e308"), "damaged"),
        (lambda text: text.replace("3**7", "\\ud800"), "damaged"),
        (lambda text: text.partition('"cases"')[0] + '"cases": []}', "damaged"),
    ],
)
def test_a_damaged_baseline_is_exit_2(tmp_path, damage, message):
    (tmp_path / "b.json").write_text(damage(VERSION_1.read_text()))
    result = run("compare", VERSION_1, tmp_path / "b.json")
    assert result.exit_code == 2
    assert result.stderr.startswith(str(tmp_path / "b.json"))
    assert message in result.stderr


def test_a_mistyped_file_is_not_taken_for_a_host(baseline):
    assert "basline.json: No such file" in run("compare", baseline, "basline.json").stderr


def test_own_prompts_are_stored_and_asked_again(tmp_path):
    (tmp_path / "p.txt").write_text("one\n")
    with serving(recording(case("chat", "one", answer(TOP)))) as server:
        options = ("--prompts", tmp_path / "p.txt", "--endpoint", "chat")
        assert run("record", server.url, "--out", tmp_path / "b.json", *options).exit_code == 0
        assert "its own prompts" in run("compare", tmp_path / "b.json", server.url, *options).stderr
        assert verdict(tmp_path / "b.json", server.url)[1]["answers_compared"] == 1
    assert "/v1/completions" not in {path for path, _ in server.received}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.txt", "Grüße: 🙂 \n\ntwo\ntwo\n"),
        ("p.YAML", "- 'Grüße: 🙂'\n- messages: [{role: User, content: two}]\n"),
        ("p.json", json.dumps(["Grüße: 🙂", {"prompt": "two"}], indent="\t")),
        ("p.jsonl", '"Grüße: 🙂"\n{"messages": [{"role": "user", "content": "two"}]}\n'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_prompt_files(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    assert read_prompts(tmp_path / name) == ((Message("user", "Grüße: 🙂"),), (Message("user", "two"),))


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("p.txt", "\n", "p.txt:1: 0 prompts"),
        ("p.txt", "\n".join(map(str, range(201))), "p.txt:1: 201 prompts"),
        ("p.yaml", "- one\n- Question: two\n", "p.yaml:2:"),
        ("p.yaml", "prompt: one\n", "p.yaml:1:"),
        ("p.jsonl", '"one"\n{"messages": \n', "p.jsonl:2:"),
        ("p.json", '["one",\n"two" "three"]', "p.json:2:"),
        ("p.json", '["one", 2]', "p.json: prompt 2:"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_prompt_file_names_its_place(tmp_path, name, text, place):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=place):
        read_prompts(tmp_path / name)


def test_every_finding_is_a_heading_in_the_docs():
    headings = (ROOT / "docs/reference/canary.md").read_text().splitlines()
    assert all(f"### {code}" in headings for code in (*canary.CAUSES, "no-logprobs", "noisy", "not-compared"))
