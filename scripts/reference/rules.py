"""The pages on alerts and recorded series."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from scripts.reference.markdown import document, table
from tokenpager import names
from tokenpager.model import AlertingRule
from tokenpager.monitors import rule_files
from tokenpager.monitors.alerts import ALERTS, outage_pages
from tokenpager.plan import make_plan
from tokenpager.spec import parse_spec
from tokenpager.units import duration

_EVERY_ALERT = """
version: 1
prometheus: {url: "http://prometheus:9090"}
gpus: {selector: {job: dcgm}}
targets:
  chat: {engine: vllm, urls: ["http://a"], canary: {baseline: baseline.json}}
  code: {engine: sglang, urls: ["http://b"]}
  local: {engine: ollama, urls: ["http://e"], model: any}
gateways:
  edge: {gateway: litellm, urls: ["http://c"], targets: [chat]}
  router: {gateway: smg, urls: ["http://d"], targets: [code]}
"""
_SIGNALS = (
    (names.copy("STEM"), "The copy, with the scraped labels. Sources that add up differ in `part`."),
    (names.per_replica("STEM"), "A gauge's value, or the rate per second over 2m. Not for buckets."),
    (names.per_model("STEM"), "The same over replicas. Buckets keep only the edges that all had throughout the 2m."),
    (names.per_tenant("STEM"), "A gateway's rate for each of its largest tenants, and for all others together."),
    (names.edge_shares("SIGNAL"), "The share of observations up to the `first` and the `last` `edge`."),
    (
        names.quantiles("SIGNAL"),
        "For `quantile` 0.5, 0.95 and 0.99. In the first or the `+Inf` bucket, the value is that edge, and `bound` is "
        "`at most` or `at least`.",
    ),
)


def _notes(stem: str) -> Any:
    return yaml.safe_load(Path(__file__).with_name(f"{stem}.yaml").read_text(encoding="utf-8"))


def alerts_page() -> str:
    files = rule_files(make_plan(parse_spec(_EVERY_ALERT, "reference")))
    rules = [rule for groups in files.values() for group in groups for rule in group.rules]
    waits = {rule.name: rule.for_ for rule in reversed(rules) if isinstance(rule, AlertingRule)}
    notes, runbooks = _notes("alerts"), names.runbooks()

    def row(name: str) -> list[str]:
        meaning = re.split(r"\n\n+", runbooks[name].read_text(encoding="utf-8").partition("## Meaning")[2].strip())[0]
        link = f"[`{name}`](../../generator/tokenpager/monitors/alerts/{name}.md)"
        needs = ", ".join(f"`{signal}`" for signal in ALERTS[name].needs)
        probe = ", or the probe" * ALERTS[name].or_probe
        return [link, duration(waits[name]) if waits[name] else "", needs + probe, f"{meaning} {notes.get(name, '')}"]

    def listed(alerts: Iterable[str]) -> str:
        return table(("Alert and runbook", "`for`", "Signals needed", "Meaning and limits"), map(row, alerts))

    pages = [name for name, alert in sorted(ALERTS.items()) if alert.severity == "page" and not alert.outage]
    pages += outage_pages()
    settable = " and ".join(f"`{name}`" for name, alert in sorted(ALERTS.items()) if alert.threshold is not None)
    return document(
        "Every alert",
        "Times hold for the default spec and scrapes every 15s or faster. Slower scrapes stretch them. An engine that "
        "lacks a signal does not get the alert, and `generate` says so. The spec can "
        f"[change](../alerts.md#changing-an-alert) each alert, and set the threshold of {settable}.",
        "## Pages",
        "A page holds back those below it.",
        listed(pages),
        "## Tickets",
        listed(name for name, alert in sorted(ALERTS.items()) if alert.severity == "ticket"),
        "## The heartbeat",
        listed([names.WATCHDOG]),
    )


def series_page() -> str:
    sections = (
        (f"## `tokenpager:{level}:`", table(("Series", "Value"), ((f"`{n}`", text) for n, text in listed.items())))
        for level, listed in _notes("series").items()
    )
    return document(
        "Recorded series",
        "The rules first copy each [signal](engines.md) under one name, which settles aliases, spellings and repeated "
        "ranks. Summaries, SLOs and alerts read only those copies. Every group is evaluated at the spec's "
        "`scrape_interval`, which must be the interval at which Prometheus really scrapes.",
        "The word after `tokenpager:` tells the labels. A `target` or `gateway` series has `target` and the spec's "
        "`labels.group_by`. A `model` or `failures` series adds the model label, and an `slo` series `slo` too. A "
        "`replica` series has the model and replica labels. An engine without a model label gets the target's `model`, "
        "or its name.",
        "## Signals",
        "A `STEM` is `running` for a gauge, `errors_total` for a counter, and `queue_time_bucket`, `queue_time_sum` or "
        "`queue_time_count` for a histogram. The 2m grows to four intervals when scrapes are slower than 30s. GPU "
        f"copies are in base units, with `instance` and {', '.join(f'`{label}`' for label in names.GPU_LABELS)}.",
        table(("Series", "Value"), ((f"`{name}`", text) for name, text in _SIGNALS)),
        *(block for section in sections for block in section),
    )
