"""Exporters that a user describes in files of their own, listed under the spec's `catalogue`."""

import itertools
import json
import random
import subprocess

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from tests.support.tools import ROOT, monitoring_tool
from tokenpager.catalogue import load_catalogue
from tokenpager.cli import main
from tokenpager.spec.json_schema import json_schema

SPEC = "version: 1\ncatalogue: [mine.yaml]\ntargets:\n  chat: {engine: mine, urls: [a:1]}\n"
TWO_SIGNALS = """\
has_model: false
sources:
  running: [{metric: my_active}]
  generation_tokens: [{metric: my_tokens_total}]
"""


def generate(folder, file=TWO_SIGNALS, spec=SPEC):
    folder.mkdir(exist_ok=True)
    (folder / "mine.yaml").write_bytes(file if isinstance(file, bytes) else file.encode())
    (folder / "tokenpager.yaml").write_text(spec)
    return CliRunner().invoke(main, ["generate", "--spec", str(folder / "tokenpager.yaml")], catch_exceptions=False)


def assert_prometheus_loads(*folders):
    rules = [path for folder in folders for path in folder.glob("alerts/*.yml")]
    checked = subprocess.run([monitoring_tool("promtool"), "check", "rules", *rules], capture_output=True, text=True)
    assert rules and checked.returncode == 0, checked.stderr


def test_two_signals_give_a_small_bundle_that_says_what_is_left_out(tmp_path):
    result = generate(tmp_path)
    assert result.exit_code == 0, result.output
    assert_prometheus_loads(tmp_path)
    rules = (tmp_path / "alerts/target-chat.yml").read_text()
    assert "alert: ReplicasBelowMinimum" in rules and "alert: KvCacheFull" not in rules
    assert "mine gets no KvCacheFull alert, as it lacks the signal kv_cache_usage" in result.output
    for folder in ("dashboards", "dashboards/recorded"):
        board = json.loads((tmp_path / folder / "scheduler.json").read_text())
        titles = [panel["title"] for panel in board["panels"]]
        assert "Batch size" in titles and "KV-cache use" not in titles
        assert "mine exports no metric for it" in board["description"] and '"KV-cache use"' in board["description"]


def test_any_one_or_two_signals_of_any_kind_give_rules_that_load(tmp_path):
    chance, signals = random.Random(8), list(load_catalogue().signals)
    pairs = chance.sample(list(itertools.combinations(signals, 2)), 6)
    for number, chosen in enumerate([("errors",), ("e2e_latency",), ("progress",), ("waiting", "completions"), *pairs]):
        file = {
            "kind": chance.choice(["engine", "gateway"]),
            "has_model": number % 2 == 0,
            "sources": {name: [{"metric": f"my_{name}"}] for name in chosen},
        }
        result = generate(tmp_path / str(number), yaml.safe_dump(file))
        assert result.exit_code == 0, (file, result.output)
    assert_prometheus_loads(*tmp_path.iterdir())


def test_its_text_stays_text_in_rules_and_boards(tmp_path):
    result = generate(tmp_path, (ROOT / "tests/catalogue/exporters/odd-engine.yaml").read_text())
    assert result.exit_code == 0, result.output
    assert_prometheus_loads(tmp_path)
    assert "{{ .Flag }}" not in (tmp_path / "alerts/target-chat.yml").read_text()
    for path in tmp_path.glob("dashboards/**/*.json"):
        assert "$name" not in path.read_text() and "{{ engine }}" not in str(legends_in(path))


def legends_in(path):
    panels = json.loads(path.read_text())["panels"]
    return [target["legendFormat"] for panel in panels for target in panel.get("targets", ())]


def test_a_file_saved_on_windows_gives_the_same_rules(tmp_path):
    generate(tmp_path / "clean")
    generate(tmp_path / "windows", ("kind: Engine\n" + TWO_SIGNALS).replace("\n", "\r\n").encode("utf-8-sig"))
    clean, windows = ((tmp_path / name / "alerts/target-chat.yml").read_text() for name in ("clean", "windows"))
    assert clean == windows


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("", "mine.yaml:1: the file is empty"),
        ("[a, b]", "mine.yaml:1: the file: wrong type"),
        (
            TWO_SIGNALS.replace("running", "runing"),
            "mine.yaml:3: runing: not a signal of kind engine; did you mean running?",
        ),
        (
            TWO_SIGNALS.replace("running", "gpu_power"),
            "mine.yaml:3: gpu_power: not a signal of kind engine; it needs a file with `kind: gpu`",
        ),
        (TWO_SIGNALS.replace("has_model: false", "title: Mine"), "mine.yaml:1: has_model: required"),
        (
            TWO_SIGNALS.replace("my_active", "my_active, scael: 2"),
            "mine.yaml:3: scael: unknown key; did you mean scale?",
        ),
        (
            TWO_SIGNALS.replace("my_active", "my_active, valid: [9, 1]"),
            "mine.yaml:3: metric: valid is [lowest, highest]",
        ),
        (TWO_SIGNALS + "  queue_time: [{metric: wait_bucket}]", "mine.yaml:5: metric: name the histogram itself"),
        (TWO_SIGNALS + "kind: router", "mine.yaml:5: kind: not a valid choice"),
        (TWO_SIGNALS + "prefix: my(", "mine.yaml:5: prefix: 'my(' is not the start of a metric name"),
        (TWO_SIGNALS + "labels: {gpu: card}", "mine.yaml:5: gpu: tokenpager reads no such label"),
        ("has_model: false\nsources: {}", "mine.yaml:2: sources: too few entries"),
        ("kind: gpu\nsources: {gpu_power: [{metric: w}]}", "tokenpager.yaml:4: engine: mine is a GPU exporter"),
    ],
)
def test_a_wrong_file_gets_its_line_and_fix(tmp_path, file, message):
    result = generate(tmp_path, file)
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.yaml", "tokenpager.yaml"]


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("mine.yaml, gone.yaml", "No such file"),
        ("mine.yaml, other/Mine.yml", "two files are both named mine"),
        ("mine.yaml, 'my engine.yaml'", "rename the file"),
    ],
)
def test_a_wrong_list_of_files_gets_the_specs_line(tmp_path, listed, message):
    result = generate(tmp_path, spec=SPEC.replace("mine.yaml", listed))
    assert result.exit_code == 2 and "tokenpager.yaml:2: catalogue: " in result.output and message in result.output


def test_the_published_schema_is_current_and_accepts_every_file():
    schema = json.loads((ROOT / "docs/catalogue.schema.json").read_text())
    assert schema == json_schema("catalogue")
    validator = jsonschema.Draft202012Validator(schema)
    for path in (*ROOT.glob("generator/tokenpager/catalogue/*/*.yaml"), *ROOT.glob("tests/catalogue/exporters/*")):
        validator.validate(json.loads(json.dumps(yaml.safe_load(path.read_text()))))
    assert not validator.is_valid({"has_model": True, "sources": {"running": [{"name": "a"}]}})
