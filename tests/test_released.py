"""What was released keeps working. The released program itself, from this repository's history, says what that is."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.released import COMMAND, released_environment
from tests.support.tools import ROOT
from tokenpager.cli import main

SMALL = "version: 1\ntargets:\n  chat: {engine: vllm, urls: ['http://vllm:8000']}\n"
# Run by either version. It prints every verb, flag and importable name, and the names of functions' parameters.
SURFACE = """
import importlib, inspect, json, click
from tokenpager import names
from tokenpager.cli import main

def command_line(command, path):
    yield path
    for option in command.params:
        yield from (f"{path} {flag}" for flag in option.opts + option.secondary_opts if flag.startswith("-"))
    for verb in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from command_line(command.get_command(None, verb), f"{path} {verb}")

def importable():
    named = {
        "spec": "read_spec parse_spec find_spec bundle_root", "plan": "load_plan make_plan Plan", "bundle": "build",
        "output": "write compare", "catalogue": "load_catalogue",
        "live.canary": "", "live.scrape": "", "live.check": "",
    }
    for path, listed in named.items():
        module = importlib.import_module(f"tokenpager.{path}")
        for name in listed.split() or module.__all__:
            value = getattr(module, name)
            yield f"{path}.{name}"
            if inspect.isfunction(value):
                yield from (f"{path}.{name}({parameter})" for parameter in inspect.signature(value).parameters)

exported = [name for name in vars(names).values() if isinstance(name, str) and name.startswith("tokenpager_")]
print(json.dumps([*command_line(main, "tokenpager"), *importable(), *exported]))
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return released_environment(tmp_path_factory.mktemp("released"))


def generate(folder, *flags):
    result = CliRunner().invoke(main, ["generate", "--spec", str(folder / "tokenpager.yaml"), *flags])
    assert result.exit_code == 0, result.output


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def emitted_names(folder):
    rules = "".join(path.read_text() for path in folder.glob("alerts/*.yml"))
    boards = {
        str(path.relative_to(folder)): json.loads(path.read_text()) for path in folder.glob("dashboards/**/*.json")
    }
    return {
        *re.findall(r"- ((?:alert|record): .*)", rules),
        *(f"{path}: {data['uid']}" for path, data in boards.items()),
        *(path.name for path in folder.glob("alerts/runbooks/*.md")),
    }


def test_verbs_flags_functions_and_exported_metrics_stay(released):
    then, now = (
        set(json.loads(subprocess.check_output([sys.executable, "-c", SURFACE], env=env))) for env in (released, None)
    )
    assert {"tokenpager canary compare --json", "output.write(root)", "tokenpager_probe_state"} <= then
    assert then - now == set()


def test_alerts_recorded_series_and_dashboard_uids_stay(released, tmp_path):
    shutil.copy(ROOT / "tests/spec/version-1.yaml", tmp_path / "tokenpager.yaml")
    subprocess.run([*COMMAND, "generate"], cwd=tmp_path, env=released, check=True)
    then = emitted_names(tmp_path)
    generate(tmp_path)
    assert {"alert: EngineStalled", "record: tokenpager:replica:up"} <= then
    assert then - emitted_names(tmp_path) == set()


def test_regenerating_a_released_bundle_removes_its_copy_of_the_source_and_nothing_of_the_users(released, tmp_path):
    old, fresh = tmp_path / "old", tmp_path / "fresh"
    for folder in (old, fresh):
        folder.mkdir()
        (folder / "tokenpager.yaml").write_text(SMALL)
    subprocess.run([*COMMAND, "generate"], cwd=old, env=released, check=True)
    assert len(files_in(old)) > 250
    theirs = {"secrets/pagerduty", ".gitignore", "alerts/mine.yml", "stack/probe/tokenpager/live/notes.md"}
    theirs.add("stack/probe/tokenpager/units.py")  # ours, until they took the header off
    for path in theirs:
        (old / path).parent.mkdir(exist_ok=True)
        (old / path).write_text(f"my {path}")

    generate(old)
    generate(fresh)
    generate(old, "--check")
    assert files_in(old) == files_in(fresh) | theirs
    assert all((old / path).read_text() == f"my {path}" for path in theirs)
    assert not (old / "stack/probe/tokenpager/cli").exists()
    assert len([path for path in files_in(fresh) if not {"runbooks", "dashboards"} & {*Path(path).parts[:2]}]) <= 30
