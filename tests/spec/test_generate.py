import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.support.tools import PROMETHEUS_MAJORS, ROOT, monitoring_tool
from tokenpager import bundle, output
from tokenpager.cli import main

SMALL = "version: 1\ntargets:\n  chat: {engine: llamacpp, urls: ['http://a:8080'], probe: false}\n"
RULES = "alerts/target-chat.yml"
VERSION_1 = ROOT / "tests/spec/version-1.yaml"


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def generate(tmp_path):
    def run(text=SMALL, *flags, out="out"):
        spec = tmp_path / "spec.yaml"
        spec.write_bytes(text if isinstance(text, bytes) else text.encode())
        return CliRunner().invoke(main, ["generate", "--spec", str(spec), "--out", str(tmp_path / out), *flags])

    return run


@pytest.fixture
def out(generate, tmp_path):
    assert generate().exit_code == 0
    return tmp_path / "out"


def test_a_version_1_spec_gives_the_same_bytes_anywhere_and_promtool_accepts_them(tmp_path):
    for seed in "12":
        (tmp_path / seed).mkdir()
        shutil.copy(VERSION_1, tmp_path / seed / "tokenpager.yaml")
        environment = os.environ | {"PYTHONHASHSEED": seed, "LC_ALL": "C" if seed == "1" else "C.UTF-8"}
        subprocess.run(
            [sys.executable, "-m", "tokenpager", "generate"], cwd=tmp_path / seed, env=environment, check=True
        )
    assert tree(tmp_path / "1") == tree(tmp_path / "2")
    for major in PROMETHEUS_MAJORS:
        rules = sorted((tmp_path / "1/alerts").glob("*.yml"))
        subprocess.run([monitoring_tool("promtool", major), "check", "rules", "--lint-fatal", *rules], check=True)


@pytest.mark.parametrize(
    "text",
    [
        SMALL.replace("\n", "\r\n").encode("utf-8-sig"),
        SMALL.encode("utf-16"),
        SMALL.replace("llamacpp", "LlamaCpp").replace("http://a:8080", "HTTP://A:8080/v1/"),
        SMALL.replace("http://a:8080", "a:8080/metrics") + "scrape_interval: 15000ms\nslos:\n",
    ],
)
def test_equal_meanings_give_equal_bytes(text, generate, out):
    assert generate(text, "--check").exit_code == 0


def test_check_reports_drift_without_writing_and_generate_repairs_it(generate, out):
    clean = tree(out)
    (out / RULES).write_bytes(clean[RULES] + b"# edited\n")
    (out / "alerts/gpus.yml").unlink()
    drifted = tree(out)
    result = generate(SMALL, "--check")
    assert (result.exit_code, tree(out)) == (1, drifted)
    assert RULES in result.output and "alerts/gpus.yml" in result.output
    assert generate().exit_code == 0
    assert tree(out) == clean


def test_a_checkout_with_crlf_has_not_drifted(generate, out):
    for path, content in tree(out).items():
        (out / path).write_bytes(content.replace(b"\n", b"\r\n"))
    assert generate(SMALL, "--check").exit_code == 0


def test_stale_files_go_and_the_users_stay(generate, out):
    shutil.copy(out / RULES, out / "alerts/my-copy.yml")
    assert generate(SMALL.replace("chat", "code")).exit_code == 0
    assert sorted(path.name for path in (out / "alerts").glob("[mt]*.yml")) == ["my-copy.yml", "target-code.yml"]


def test_a_stale_path_that_the_user_took_over_stays(generate, out):
    (out / RULES).write_text("groups: []\n")
    assert generate(SMALL.replace("chat", "code")).exit_code == 0
    assert (out / RULES).read_text() == "groups: []\n"


@pytest.mark.parametrize("path", ["docker-compose.yml", RULES, "alerts", "dashboards/recorded/overview.json"])
def test_a_file_in_the_way_stops_everything(path, generate, tmp_path):
    theirs = tmp_path / "out" / path
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    result = generate()
    assert (result.exit_code, tree(tmp_path / "out")) == (2, {path: b"mine"})
    assert str(theirs) in result.stderr


def test_a_link_is_not_written_through(generate, out, tmp_path):
    (out / RULES).rename(tmp_path / "elsewhere")
    (out / RULES).symlink_to(tmp_path / "elsewhere")
    before = tree(tmp_path / "out")
    assert generate(SMALL + "scrape_interval: 30s\n").exit_code == 2
    assert tree(tmp_path / "out") == before


def test_the_manifest_cannot_name_a_file_outside(generate, out, tmp_path):
    shutil.copy(out / RULES, tmp_path / "outside.yml")
    with (out / ".tokenpager-files").open("a") as manifest:
        manifest.write(f"../outside.yml\n{tmp_path}/outside.yml\n")
    assert generate().exit_code == 0
    assert (tmp_path / "outside.yml").exists()


def test_a_failure_halfway_leaves_the_old_bundle(generate, out, monkeypatch):
    before, move, moves = tree(out), shutil.move, []

    def failing_move(source, destination):
        moves.append(destination)
        if len(moves) == 3:
            raise OSError(28, "No space left on device", str(destination))
        return move(source, destination)

    monkeypatch.setattr(shutil, "move", failing_move)
    result = generate(SMALL.replace("chat", "a-new-name") + "scrape_interval: 30s\n")
    assert (result.exit_code, tree(out)) == (2, before)
    assert "No space left" in result.stderr


def test_containers_can_read_the_bundle_whatever_the_umask(generate, tmp_path):
    previous = os.umask(0o077)
    try:
        generate()
    finally:
        os.umask(previous)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out").rglob("*")} == {0o644, 0o755}


def test_skipped_and_rounded_slos_are_announced(generate):
    assert "no default SLO on queue_time: llama.cpp exports no histograms" in generate().stderr
    slos = "slos: {s: {signal: time_to_first_token, under: 2s, round: down, objective: 95%}}\n"
    assert "2s is rounded down to 1s" in generate(SMALL.replace("llamacpp", "vllm") + slos).stderr


def test_a_price_that_reaches_no_panel_is_announced(generate):
    second = "  code: {engine: llamacpp, urls: [b], gpus: {gpu: 0}}\ngpus: {price_per_hour: 2}\n"
    assert "no cost or energy panels for chat:" in generate(SMALL + second).stderr


def test_git_stages_no_secret_and_the_users_git_files_stay(generate, out):
    (out / "secrets/pagerduty").write_text("key")
    git = ["git", "-c", "core.excludesFile=/dev/null"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for arguments in (["init", "-q"], ["add", "-A"]):
        subprocess.run([*git, *arguments], cwd=out, env=env, check=True)
    assert subprocess.check_output([*git, "ls-files", "secrets"], cwd=out, env=env) == b"secrets/.gitignore\n"

    (out / "secrets/.gitignore").write_text("pagerduty\n")
    assert (generate().exit_code, (out / "secrets/.gitignore").read_text()) == (0, "pagerduty\n")
    shutil.rmtree(out / "secrets")  # as in a clone of a repository that ignores the folder
    assert generate(SMALL, "--check").exit_code == 0
    assert not (out / ".gitignore").exists()


def test_the_run_after_one_that_was_killed_at_any_step_leaves_nothing_behind(tmp_path):
    def marked(*paths, text=""):
        return {path: bundle.with_header(path, text) for path in paths}

    old = marked("alerts/target-a.yml", "alerts/gpus.yml")
    new = marked("alerts/target-b.yml", "alerts/gpus.yml", "kubernetes/rules.yaml", text="new")
    for name, files in (("old", old), ("new", new)):
        output.write(files, tmp_path / name)
    killer = (
        "import itertools, os, pathlib, shutil, sys; from tokenpager import output\n"
        "copy, move, calls = shutil.copy2, shutil.move, itertools.count()\n"
        "def dying(function):\n"
        "    return lambda *a: os.kill(os.getpid(), 15) if next(calls) == int(sys.argv[2]) else function(*a)\n"
        "shutil.copy2, shutil.move = dying(copy), dying(move)\n"
        f"output.write({new}, pathlib.Path(sys.argv[1]))"
    )
    for step in (0, 3, 5, 6, 8):
        shutil.copytree(tmp_path / "old", killed := tmp_path / f"killed-{step}")
        assert subprocess.run([sys.executable, "-c", killer, killed, str(step)]).returncode == -signal.SIGTERM
        for name, files in (("old", old), ("new", new)):
            shutil.copytree(killed, folder := tmp_path / f"{name}-{step}")
            assert output.compare(files, folder)
            output.write(files, folder)
            assert tree(folder) == tree(tmp_path / name)
            assert {path.name for path in folder.iterdir()} == {path.name for path in (tmp_path / name).iterdir()}


def test_what_a_killed_run_of_the_first_release_left_is_cleared_too(generate, out):
    shutil.copy(out / RULES, out / "alerts/target-chat-backup.yml")
    clean = tree(out)
    (out / ".tokenpager-new-x1").mkdir()
    (out / "alerts/target-code.yml").write_text((out / RULES).read_text().replace("chat", "code"))
    assert "stale: alerts/target-code.yml\nstale: .tokenpager-new-x1\n" in generate(SMALL, "--check").stdout
    assert generate().exit_code == 0
    assert (tree(out), (out / ".tokenpager-new-x1").exists()) == (clean, False)


def test_alerts_that_come_and_go_are_listed(generate):
    two = "version: 1\ntargets:\n  chat: {engine: vllm, urls: [a]}\n  code: {engine: vllm, urls: [b]}\n"
    slo = "slos: {wait: {signal: queue_time, under: 2s, objective: 99%, targets: [code]}}\n"
    assert "Alerts added for chat, code: " in generate(two).stdout
    foretold, done = generate(two + slo, "--check").stdout, generate(two + slo).stdout
    assert re.search(r"(?m)^Alerts added for code: .*SloBurnFast \(wait\)", done)
    assert re.search(r"(?m)^Alerts removed for chat, code: .*SloBurnFast \(first_token\), SloBurnFast \(queue\)", done)
    assert "EngineStalled" not in done
    assert "Alerts to remove for chat, code: " in foretold
    quieter = generate(two + slo + "scrape_interval: 30s\nalerts: {EngineStalled: {enabled: false}}\n").stdout
    assert quieter.splitlines()[:-1] == ["Alerts removed for chat, code: EngineStalled"]


def test_a_large_fleet_shows_progress(generate, monkeypatch):
    monkeypatch.setattr("tokenpager.cli.generate.PROGRESS_EVERY", 1)
    said = generate(SMALL + "  code: {engine: llamacpp, urls: [b]}\n").stderr
    assert re.findall(r"\d of \d targets", said) == ["1 of 2 targets"]
