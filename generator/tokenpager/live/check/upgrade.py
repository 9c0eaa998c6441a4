"""What changes for monitoring between an old server and a new one."""

from collections.abc import Iterator, Mapping

from tokenpager.live.check.buckets import difference
from tokenpager.live.check.contract import Contract, some
from tokenpager.live.check.signals import State, has_finished
from tokenpager.live.scrape import Scrape
from tokenpager.live.scrape.readings import bare_name
from tokenpager.model import Engine, Finding, Signal

_OWN_QUERIES = "see what your own dashboards and rules lose with `tokenpager check NEW --against FILE`"


def upgrade_findings(
    old: tuple[Scrape, Contract],
    new: tuple[Scrape, Contract],
    signals: Mapping[str, Signal],
    expected_model: str | None,
) -> Iterator[Finding]:
    """Beyond what the new server's own contract says."""
    (old_scrape, before), (new_scrape, after) = old, new
    if not (before.engine and after.engine and before.signals and after.signals):
        return
    if before.engine.name != after.engine.name:
        evidence = f"{before.engine.title} becomes {after.engine.title}"
        fix = f"set the target's `engine: {after.engine.name}` and regenerate"
        yield Finding("engine-changed", "warning", after.engine.name, evidence, fix)
    if not expected_model and (gone := sorted(set(before.models) - set(after.models))) and after.models:
        evidence = f"the model label becomes {some(after.models)}, so graphs and error budgets would start afresh"
        yield Finding(
            "model-name", "error", gone[0], evidence, f"start the new one with `--served-model-name {gone[0]}`"
        )
    served = has_finished(new_scrape, after.engine, signals)
    for signal in (signal for name, signal in signals.items() if name in before.signals and name in after.signals):
        yield from _signal_change(signal, before, after, served)
    yield from _bucket_changes(before, after)
    if before.engine.name == after.engine.name:
        yield from _metric_changes(old_scrape, new_scrape, after.engine, served)


def _signal_change(signal: Signal, before: Contract, after: Contract, served: bool) -> Iterator[Finding]:
    was, now = before.signals[signal.name], after.signals[signal.name]
    if was.state not in (State.OK, State.WAITING) or not was.metrics or not before.engine:
        return
    if now.state in (State.UNSUPPORTED, State.OPTIONAL):
        successor = before.engine.retired.get(bare_name(was.metrics[0], before.engine) or "")
        # A counter may only be waiting for its first event, but ordinary requests fill a histogram.
        lost = now.state == State.UNSUPPORTED or (served and signal.type == "histogram")
        fix = f"its place is taken by {successor}" if successor else "expect its panels and alerts to have no data"
        evidence = f"the new server does not have it: {now.cause}"
        yield Finding("signal-lost", "warning" if lost and not successor else "info", signal.name, evidence, fix)
    elif now.metrics and not set(was.metrics) & set(now.metrics):
        evidence = f"{some(was.metrics)} becomes {some(now.metrics)}; tokenpager reads both"
        yield Finding("alias-changed", "info", signal.name, evidence, _OWN_QUERIES)


def _bucket_changes(before: Contract, after: Contract) -> Iterator[Finding]:
    for signal in (name for name in before.layouts if name in after.layouts):
        old, new = min(before.layouts[signal], default=()), min(after.layouts[signal], default=())
        if set(old) - set(new):
            fix = "during the rollout, quantiles use only the shared edges; move any query off a lost one"
            yield Finding("buckets-changed", "warning", signal, difference(old, new), fix)
        elif old != new:
            yield Finding("buckets-changed", "info", signal, difference(old, new), "")


def _metric_changes(old: Scrape, new: Scrape, engine: Engine, served: bool) -> Iterator[Finding]:
    was, now = ({bare_name(name, engine): name for name in scrape.families()} for scrape in (old, new))
    if gone := sorted(name for bare, name in was.items() if bare and bare not in now):
        caveat = "" if served else "; some may appear with its first request"
        yield Finding(
            "metrics-removed", "info", engine.name, f"the new server lacks {some(gone, 20)}{caveat}", _OWN_QUERIES
        )
