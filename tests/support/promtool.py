"""Runs rules over given series in promtool, and reads back what they did."""

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from tests.support.tools import monitoring_tool
from tokenpager.model import AlertingRule
from tokenpager.monitors import rule_files
from tokenpager.promql import Selector
from tokenpager.render.rules import group_data
from tokenpager.render.yamltext import dump

UNHEARD = "_"  # as a value: no sample arrives, and nothing marks the series stale


@dataclass(frozen=True)
class Firing:
    labels: dict
    start: float
    end: float  # the last evaluation at which it fired

    @property
    def name(self):
        return self.labels["alertname"]


def groups_for(plan, wanted=lambda rule: isinstance(rule, AlertingRule)):
    """The generated rule groups, cut down to the wanted rules and all that they read."""
    groups = [group for groups in rule_files(plan).values() for group in groups]
    left = {id(rule): rule for group in groups for rule in group.rules}
    found = [rule for rule in left.values() if wanted(rule)]
    while found:
        read = {selector for rule in found for selector in _selectors(left.pop(id(rule)).expr)}
        found = [rule for rule in left.values() if any(_may_read(selector, rule) for selector in read)]
    kept = (replace(g, rules=tuple(r for r in g.rules if id(r) not in left)) for g in groups)
    return [group_data(group, plan) for group in kept if group.rules]


def _selectors(expr):
    return [expr] if isinstance(expr, Selector) else [s for child in expr.children() for s in _selectors(child)]


def _may_read(selector, rule):
    """False only if its name, or a label that the rule sets, rules it out."""

    def rules_out(matcher):
        value = rule.labels[matcher.label]
        matches = re.fullmatch(matcher.value, value) if "~" in matcher.op else matcher.value == value
        return bool(matches) == matcher.op.startswith("!")

    if rule.name not in selector.metrics():
        return False
    return not any(rules_out(matcher) for matcher in selector.matchers if matcher.label in rule.labels)


def notation(values):
    """None is a scrape without the series, which Prometheus marks stale."""
    words, alive = [], False
    for value, run in groupby(values):
        count = len(list(run))
        if value == UNHEARD:
            words.append(f"_x{count}")
            continue
        if value is None:
            words += ["stale"] * alive + [f"_x{count - alive}"] * (count > alive)
        else:
            words.append(f"{value:.12g}" + (f"+0x{count - 1}" if count > 1 else ""))
        alive = value is not None
    return " ".join(words)


def _series_name(labels):
    return "{" + ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items()) + "}"


def run_test(groups, series, interval, major=3, drift_ms=0, **checks):
    """`series` is [(labels with __name__, a value for each interval)]; `checks` are promtool's own keys.

    With `drift_ms`, each sample comes that much later, relative to the evaluations, than the one before.
    """
    inputs = [{"series": _series_name(labels), "values": notation(values)} for labels, values in series]
    test = {
        "rule_files": ["rules.yml"],
        "evaluation_interval": f"{interval}s",
        "group_eval_order": [group["name"] for group in groups],
        "tests": [{"interval": f"{interval * 1000 + drift_ms}ms", "input_series": inputs, **checks}],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.yml").write_text(dump({"groups": groups}))
        Path(folder, "test.yml").write_text(json.dumps(test, ensure_ascii=False, indent=0))
        command = [monitoring_tool("promtool", major), "test", "rules", "test.yml"]
        env = os.environ | {"GOGC": "400"}  # by default, Go collects garbage for a third of the time
        return subprocess.run(command, cwd=folder, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def evaluate(groups, series, interval, queries, major=3, **checks):
    """For each (query, seconds), its [(labels, value)]; and promtool's output.

    promtool prints results only when they differ from what was expected, so each query expects the impossible.
    """
    impossible = [{"labels": '{never="seen"}', "value": 0}]
    tests = [{"expr": query, "eval_time": f"{at}s", "exp_samples": impossible} for query, at in queries]
    output = run_test(groups, series, interval, major, promql_expr_test=tests, **checks).stdout
    answers = re.findall(r'exp: \{never="seen"\}.*\n\s*got: ?(.*)', output)
    assert len(answers) == len(queries), output[:3000]
    return [_samples(answer) for answer in answers], output


def _samples(text):
    pair = r'(\w+)=("(?:[^"\\]|\\.)*")'
    return [
        ({name: json.loads(value) for name, value in re.findall(pair, found["labels"])}, float(found["value"]))
        for found in re.finditer(rf"\{{(?P<labels>(?:{pair}(?:, )?)*)\}} (?P<value>[^,\s]+)", text)
    ]


def firings(groups, series, interval, seconds, major=3, **checks):
    """Every alert that fired within `seconds`; and promtool's output."""
    times = f'timestamp(ALERTS{{alertstate="firing"}})[{seconds + interval}s:{interval}s]'
    queries = [(f"{edge}_over_time({times})", seconds) for edge in ("min", "max")]
    (starts, ends), output = evaluate(groups, series, interval, queries, major, **checks)
    return [Firing(labels, start, end) for (labels, start), (_, end) in zip(starts, ends, strict=True)], output
