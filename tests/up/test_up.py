"""`tokenpager up` with real Prometheus and Alertmanager, and a stand-in for the engine."""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import httpx
import psutil
import pytest
from click.testing import CliRunner

from tests.support.stack import running_up, up_command, up_environment, write_spec
from tests.support.tools import free_port, wait_until
from tests.up import stand_in
from tokenpager.cli import main
from tokenpager.live.up.summary import read_summary

MODEL = 's3://b/[red]a.b+c "$x" {{y}}'


@pytest.fixture
def env(tmp_path):
    stand_in.install(tmp_path / "bin/vllm")
    return up_environment(first_on_path=[tmp_path / "bin"])


def spec_of(*args, **target):
    serve = {"model": MODEL, "gpus": 0, "port": free_port(), "args": list(args)}
    return {"scrape_interval": "1s", "targets": {"chat": {"engine": "vllm", "serve": serve, "probe": False, **target}}}


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def started_in(folder):
    return alive(p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder))


def test_under_nohup_it_outlives_its_terminal(tmp_path, env):
    with running_up(tmp_path, spec_of(), env=env, nohup=True) as up:
        up.process.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            up.process.wait(3)
        assert up.prometheus.query("vector(1)")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=str)
def test_nothing_outlives_it_not_even_a_frozen_worker(tmp_path, env, number):
    with running_up(tmp_path, spec_of(), env=env) as up:
        below = up.descendants()
        assert {"prometheus", "sleep"} <= {process.name() for process in below}
        up.descendant("sleep 600").suspend()
        up.descendant("stand_in.py").suspend()
        up.process.send_signal(number)
        assert up.process.wait(30) == (-number if number == signal.SIGKILL else 0)
        wait_until(lambda: not alive(below), 20 if number == signal.SIGKILL else 2, "every descendant to end")
        assert "Traceback" not in up.output


def test_a_whole_life(tmp_path, env):
    """One run for several promises, as each start costs seconds."""
    (tmp_path / "key").write_text("hunter2\r\n")
    spec = spec_of(api_key_file="key") | {"alerts": {"ReplicasBelowMinimum": {"for": "1s"}}}
    with running_up(tmp_path, spec, env=env) as up:
        assert all(up.url(name) in up.output for name in ("prometheus", "alertmanager", "chat"))
        assert "no receiver" not in up.output
        assert json.loads((tmp_path / "serve.json").read_text())["env"]["VLLM_API_KEY"] == "hunter2"
        assert not any("hunter2" in " ".join(process.cmdline()) for process in up.descendants())
        for runbook in ("EngineStalled.md", "runbooks.html"):
            assert httpx.get(f"{up.url('prometheus')}/user/{runbook}", trust_env=False).status_code == 200

        def measured():
            # In the first seconds the rates still climb, and two queries may fall on either side of an evaluation.
            models = [model for model in read_summary(up.prometheus, up.plan).models if all(astuple(model))]
            return [m for m in models if m.tokens_per_second / m.requests_per_second == pytest.approx(80 / 4)]

        (model,) = up.wait_until(measured, 60, "a summary with 20 tokens a request")
        assert (model.target, model.model, model.running, model.waiting) == ("chat", MODEL, 3, 7)
        assert (model.queue_seconds, model.tokens_per_iteration) == pytest.approx((1 / 4, 120 / 10))
        healthy_at = time.time()

        second = subprocess.run(up_command(up.spec_path), env=env, capture_output=True, text=True, timeout=60)
        assert (second.returncode, "in use by another `tokenpager up`" in second.stderr) == (2, True)

        up.descendant("--storage.path").kill()
        up.wait_for_output("alertmanager was killed by signal 9; restarting it")
        up.wait_until(lambda: up.output.count("alertmanager is ready") == 2, 60, "Alertmanager to return")

        worker = up.descendant("sleep 600")
        up.descendant("stand_in.py").kill()
        up.wait_for_output("chat was killed by signal 9. Monitoring goes on")
        up.wait_for("page", "ReplicasBelowMinimum")
        up.wait_for_output("ReplicasBelowMinimum on chat (page)")
        assert not alive([worker])

    with running_up(tmp_path, spec | {"receivers": {}}, env=env) as up:
        assert [series.value for series in up.prometheus.query("vllm:num_requests_waiting", at=healthy_at)] == [7]
        assert "no receiver is configured, so nobody is paged" in up.output
    assert not [
        file for file in (tmp_path / ".tokenpager").rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()
    ]


def test_the_probe_and_an_installed_grafana_are_started(tmp_path, env):
    home = tmp_path / "grafana-13"
    stand_in.install(home / "bin/grafana")
    (home / "conf").mkdir()
    (home / "conf/defaults.ini").touch()
    (tmp_path / "bin/grafana").symlink_to(home / "bin/grafana")
    with running_up(tmp_path, spec_of(probe=True), "--data", tmp_path / "kept", env=env) as up:
        started = json.loads((tmp_path / "server.json").read_text())
        assert started["argv"] == ["server", f"--homepath={home}"]
        assert started["env"]["GF_PATHS_DATA"] == str(tmp_path / "kept/data/grafana")
        assert started["env"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
        home_board = Path(started["env"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
        assert json.loads(home_board.read_text())["uid"] == "tokenpager-overview"
        up.wait_until(lambda: up.prometheus.query('tokenpager_probe_state{target="chat"}'), 60, "the probe's verdict")


def test_the_demo_sends_traffic_to_the_vllm_on_path_and_cleans_up(tmp_path, env):
    command = [sys.executable, "-m", "tokenpager", "demo", "--model", tmp_path]
    with subprocess.Popen(command, env=env | {"TMPDIR": str(tmp_path)}, stdout=subprocess.PIPE, text=True) as demo:
        try:
            sent = wait_until(lambda: [f for f in tmp_path.glob("*/request.json") if f.stat().st_size], 60, "a request")
            below = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.terminate()
        assert f"Starting chat: {tmp_path}/bin/vllm" in demo.communicate(timeout=30)[0]
    assert (demo.returncode, sent[0].parent.exists()) == (0, False)
    wait_until(lambda: not alive(below), 2, "every descendant to end")


def test_an_engine_that_cannot_start_ends_the_run_with_its_last_words(tmp_path, env):
    path = write_spec(tmp_path, spec_of("--fail"))
    done = subprocess.run(up_command(path, "--no-grafana"), env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "chat exited with code 1 before it was ready" in done.stderr
    assert done.stderr.endswith("as in [--gpu-memory-utilization, 0.6].\n")
    assert "?[2Jout of [bold]memory" in done.stderr
    wait_until(lambda: not started_in(tmp_path), 2, "every descendant to end")


def test_a_receiver_too_new_for_the_installed_alertmanager_is_explained(tmp_path):
    (tmp_path / "url").write_text("http://127.0.0.1:1/")
    target = {"engine": "vllm", "urls": [f"127.0.0.1:{free_port()}"], "probe": False}
    receivers = {"page": {"webhook_configs": [{"url_file": "url"}]}}
    command = up_command(write_spec(tmp_path, {"targets": {"chat": target}, "receivers": receivers}), "--no-grafana")
    done = subprocess.run(command, env=up_environment(major=2), capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Alertmanager 0.25 refuses webhook_configs.url_file" in done.stderr) == (2, True)


def test_every_obstacle_is_named_with_its_fix_before_anything_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        spec = spec_of() | {"receivers": {"page": {"pagerduty_configs": [{"routing_key_file": "secrets/pd"}]}}}
        spec["targets"]["chat"]["serve"]["port"] = port
        path = write_spec(tmp_path, spec)
        bare = {"PATH": str(tmp_path), "TOKENPAGER_TOOLS": str(tmp_path)}
        result = CliRunner().invoke(main, ["up", "--spec", str(path), "--no-grafana"], env=bare)
    line = next(number for number, text in enumerate(path.read_text().splitlines(), 1) if f"port: {port}" in text)
    us = psutil.Process()
    assert result.exit_code == 2
    assert (
        f"{path}:{line}: port {port} is in use by {us.name()} (pid {us.pid}); "
        "stop that, or set `targets.chat.serve.port` to a free one"
    ) in result.stderr
    assert f"{tmp_path}/secrets/pd is missing" in result.stderr
    assert all(f"{name} is not installed" in result.stderr for name in ("prometheus", "alertmanager", "vllm"))
    assert "apt install prometheus" in result.stderr
    assert not (tmp_path / ".tokenpager/bundle").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--public", "cat"], "did you mean chat?"), (["--data", "run[1]"], "would read *, ?, [ or \\")],
)
def test_bad_options(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["up", "--spec", str(write_spec(tmp_path, spec_of())), *options])
    assert (result.exit_code, message in result.stderr) == (2, True)
