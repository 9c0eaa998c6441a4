import pytest
from click.testing import CliRunner

from tokenpager.cli import main

HEAD = "version: 1\ntargets:\n  chat:\n    engine: vllm\n    urls: [a:8000]\n"


def slo(**keys):
    """Its keys start on line 8."""
    keys = {"signal": "queue_time", "under": "500ms", "objective": "99%"} | keys
    return HEAD + "slos:\n  s:\n" + "".join(f"    {key}: {value}\n" for key, value in keys.items() if value)


BOMB = HEAD + "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
BOMB += "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12))
MERGE_BOMB = (
    HEAD
    + "a0: &a0 {x: 1}\n"
    + "".join(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12))
)

BAD = {
    "unknown key": (HEAD + "    min_replica: 2\n", 6, "did you mean min_replicas?"),
    "unknown section": (HEAD + "slo: {}\n", 6, "did you mean slos?"),
    "duplicate key": (HEAD + "    engine: sglang\n", 6, "first on line 4"),
    "wrong type": (HEAD + "    min_replicas: two\n", 6, "a whole number"),
    "boolean for a number": (HEAD + "    min_replicas: true\n", 6, "a whole number"),
    "text for a list": (HEAD.replace("[a:8000]", "a:8000"), 5, "a list"),
    "number for a name": (HEAD + "    model: 3.10\n", 6, "put it in quotes"),
    "no unit": (HEAD + "scrape_interval: 15\n", 6, "such as 30s"),
    "bad unit": (slo(under="500 parsecs"), 9, "a number and a unit"),
    "no percent sign": (slo(objective="0.99"), 10, "99.5%"),
    "no budget": (slo(objective="100%"), 10, "below 100%"),
    "off an edge": (slo(under="400ms"), 9, "nearest: 300ms, 500ms"),
    "below every edge": (slo(under="100ms", round="down"), 9, "nearest: 300ms"),
    "no threshold": (slo(under=None), 7, "add it"),
    "lacking signal": (slo().replace("vllm", "llamacpp"), 8, "llama.cpp exports no histograms"),
    "unknown signal": (slo(signal="queue_tim"), 8, "did you mean queue_time?"),
    "a gauge has no SLO": (slo(signal="waiting"), 8, "use a histogram"),
    "unknown target": (slo(targets="[chatt]"), 11, "did you mean chat?"),
    "unknown engine": (HEAD.replace("vllm", "vlm"), 4, "did you mean vllm?"),
    "unknown alert": (HEAD + "alerts:\n  EngineStaled: {for: 1m}\n", 7, "did you mean EngineStalled?"),
    "later version": (HEAD.replace("version: 1", "version: 2") + "new_key: 1\n", 1, "upgrade tokenpager"),
    "no version": (HEAD.replace("version: 1\n", ""), 1, "version: required"),
    "two ways to find it": (HEAD + "    selector: {job: x}\n", 6, "exactly one of"),
    "unreachable minimum": (HEAD + "    min_replicas: 2\n", 6, "lower it"),
    "one URL twice": (HEAD.replace("[a:8000]", "[a:8000, 'http://A:8000/v1']"), 5, "keep one"),
    "a name that is a path": (HEAD.replace("chat:", "../x:"), 3, "is not a name"),
    "a label with another job": (HEAD + "labels: {group_by: [instance]}\n", 6, "choose a different one"),
    "a signal without sources": (HEAD + "signals:\n  mine: {type: gauge}\n", 7, "needs a type"),
    "a query for a metric": (
        HEAD + "signals:\n  running: {sources: {vllm: [{metric: 'a or b'}]}}\n",
        7,
        "not a metric name",
    ),
    "a canary without the probe": (HEAD + "    probe: false\n    canary: {baseline: b}\n", 7, "needs the probe"),
    "a tab": (HEAD + "\tmodel: m\n", 6, "indent with spaces"),
    "two documents": (HEAD + "---\n" + HEAD, 6, "not valid YAML"),
    "a Python tag": (HEAD + "    model: !!python/name:os.system x\n", 6, "remove it"),
    "empty": ("# nothing\n", 1, "version: 1"),
    "not a mapping": ("- a\n", 1, "keys and values"),
    "alias bomb": (BOMB, 6, "fewer aliases"),
    "merge bomb": (MERGE_BOMB, 6, "fewer aliases"),
    "a long flat list": (HEAD + "a: [" + "1," * 450_000 + "]\n", 6, "100,000 values; shorten"),
    "a control character": (HEAD + "# ééééééééééééé\n# \x01\n\n\n\n", 7, "control character"),
    "half a character": (HEAD + '    model: "\\ud800"\n', 6, "invalid Unicode character"),
    "alias loop": (HEAD + "a: &a [*a]\n", 6, "looping alias"),
    "too deep": (HEAD + "a: " + "[" * 100_000, 6, "32 levels"),
    "too large": (HEAD + "#" * 2**20, 1, "1 MiB"),
    "a huge number": (HEAD + "    min_replicas: " + "9" * 5000 + "\n", 6, "not a valid int"),
    "a password in a URL": (HEAD.replace("a:8000", "'http://me:hunter2@a'"), 5, "in a file"),
    "a secret in a header": (
        HEAD + "prometheus:\n  url: p:9090\n  headers: {Authorization: hunter2}\n",
        8,
        "credentials_file",
    ),
    "a secret in a receiver": (
        HEAD + "receivers:\n  page: {pagerduty_configs: [{routing_key: hunter2}]}\n",
        7,
        "routing_key_file",
    ),
}


@pytest.mark.parametrize(("text", "line", "remedy"), BAD.values(), ids=BAD)
def test_a_bad_spec_gets_its_line_and_a_remedy_and_writes_nothing(text, line, remedy, tmp_path):
    spec = tmp_path / "spec.yaml"
    spec.write_text(text)
    result = CliRunner().invoke(main, ["generate", "--spec", str(spec)])
    assert result.exit_code == 2, result.exception
    assert result.stderr.startswith(f"{spec}:{line}: ")
    assert remedy in result.stderr
    assert "hunter2" not in result.output
    assert list(tmp_path.iterdir()) == [spec]


@pytest.mark.parametrize(
    ("content", "remedy"), [(None, "check the path"), (b"a: 1\nb: \xe9\xff\n", ":2: this is not UTF-8")]
)
def test_an_unreadable_spec(content, remedy, tmp_path):
    if content:
        (tmp_path / "spec.yaml").write_bytes(content)
    result = CliRunner().invoke(main, ["generate", "--spec", str(tmp_path / "spec.yaml")])
    assert result.exit_code == 2
    assert remedy in result.stderr
