"""Running rules in `promtool test rules`, which has Prometheus's own rule manager, and reading their results."""

import json
import math
import os
import re
import subprocess
import tempfile
from ast import literal_eval
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenpager.errors import UserError
from tokenpager.live.history.runs import Key, Run
from tokenpager.promql import quote

_LABEL = r'(\w+)=("(?:[^"\\]|\\.)*")'
_SAMPLE = re.compile(rf"\{{(?P<labels>(?:{_LABEL}(?:, )?)*)\}} (?P<value>[^,\s]+)")
_ANSWER = re.compile(r' # (\d+)", time: \S+,\n\s*exp: ?nil\n\s*got: ?(.*)')
_FAILURE = re.compile(r"rule: (\S+), time: (?:(\d+)h)?(?:(\d+)m)?(\d+)s, err: (.*)")


class RuleFailed(Exception):
    """promtool stops at the first failed evaluation, where Prometheus would go on."""

    def __init__(self, rule: str, seconds: int, problem: str) -> None:
        super().__init__(f"the rule {rule} failed: {problem}")
        self.seconds = seconds


def input_series(labels: Key, runs: Iterable[Run], origin: int, step: int) -> str:
    """One line of promtool's input, whose clock reads 0 at `origin`. A series goes stale whenever it has no value."""
    words, due = list[str](), origin
    for first, last, value in runs:
        if missing := (first - due) // step:
            words += ["stale", *[f"_x{missing - 1}"] * (missing > 1)] if words else [f"_x{missing}"]
        repeats = (last - first) // step
        if math.isfinite(value):
            words.append(repr(value).removesuffix(".0") + (f"+0x{repeats}" if repeats else ""))
        else:
            words += ["NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"] * (repeats + 1)
        due = last + step
    # Prometheus 3 stores label names, such as OpenTelemetry's dotted ones, that this notation cannot hold.
    series = ",".join(f"{re.sub(r'[^A-Za-z0-9_]', '_', name)}={quote(value)}" for name, value in labels)
    return json.dumps({"series": f"{{{series}}}", "values": " ".join([*words, "stale"])}, ensure_ascii=False)


def evaluate(
    program: str,
    rules: Sequence[Mapping[str, Any]],
    inputs: Iterable[str],
    step: int,
    queries: Sequence[tuple[str, int]],
) -> Iterator[tuple[int, Key, float]]:
    """Evaluates the rules in order at every step. Yields the samples of each (query, seconds), with its index.

    promtool prints a query's result only if it is not the expected one, so each is expected to be empty.
    """
    tests = [{"expr": f"{query} # {index}", "eval_time": f"{at}s"} for index, (query, at) in enumerate(queries)]
    try:
        with tempfile.TemporaryDirectory(prefix="tokenpager-backtest-") as folder:
            groups = {"groups": [{"name": "backtest", "rules": list(rules)}]}
            Path(folder, "rules.yml").write_text(json.dumps(groups, ensure_ascii=False), encoding="utf-8")
            with Path(folder, "test.yml").open("w", encoding="utf-8") as file:
                file.write(f"rule_files: [rules.yml]\nevaluation_interval: {step}s\ntests:\n- interval: {step}s\n")
                file.write(f"  promql_expr_test: {json.dumps(tests, ensure_ascii=False)}\n  input_series:\n")
                file.writelines(f"  - {line}\n" for line in inputs)
            result = subprocess.run(
                [program, "test", "rules", "test.yml"],
                cwd=folder,
                # Go's default collects garbage for a third of the time. TMPDIR is where promtool keeps its database.
                env={"GOGC": "400", "GOMEMLIMIT": "600MiB", **os.environ, "TMPDIR": folder},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
    except OSError as error:
        raise UserError(f"cannot run {program}: {error.strerror}; check it, and the space under $TMPDIR") from None
    output = result.stdout.decode(errors="replace")
    answers = _ANSWER.findall(output)
    if not answers and (failure := _FAILURE.search(output)):
        hours, minutes, seconds = (int(part or 0) for part in failure.group(2, 3, 4))
        # It lists the series at fault, and a gateway's labels hold keys and addresses.
        raise RuleFailed(failure[1], hours * 3600 + minutes * 60 + seconds, re.sub(r"\{.*\}", "{...}", failure[5]))
    if result.returncode != bool(answers) or len(answers) != len(re.findall(r"(?m)^\s*expr: ", output)):
        problem = " ".join(_ANSWER.sub("", output).split())[-500:] or f"exit status {result.returncode}"
        raise UserError(f"{program} could not replay the rules: {problem}; use promtool 2.42 or later")
    known: dict[str, Key] = {}
    for index, samples in answers:
        for sample in _SAMPLE.finditer(samples):
            if (text := sample["labels"]) not in known:
                # Go's escapes in a quoted string are also Python's.
                known[text] = tuple(sorted((name, literal_eval(value)) for name, value in re.findall(_LABEL, text)))
            yield int(index), known[text], float(sample["value"])
