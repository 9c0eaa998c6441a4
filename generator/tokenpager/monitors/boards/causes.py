"""Why a panel may be empty, from what the catalogue says of its signals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tokenpager.model import Engine, Source
from tokenpager.monitors.boards.model import Panel
from tokenpager.plan import Plan

NARROW = 6


def explained(plan: Plan, panel: Panel) -> Panel:
    if panel.no_data:
        return panel
    signals = list(dict.fromkeys(signal for query in panel.queries for signal in query.signals))
    known = [plan.catalogue.signals[name] for name in signals]
    needs_requests = any(signal.type == "histogram" or signal.share_of for signal in known)
    briefly = "No requests, or no metrics" if needs_requests else "No metrics: down or off"
    return replace(
        panel,
        no_data=_causes(plan, signals, needs_requests),
        no_data_briefly=briefly if panel.kind == "tile" and panel.width <= NARROW else "",
    )


def why_left_out(plan: Plan, panels: Mapping[str, tuple[str, ...]]) -> str:
    titles: dict[str, list[str]] = {}
    for title, signals in panels.items():
        reasons = (engine.why_lacking(name) for engine in _expected(plan, signals) for name in signals[:1])
        titles.setdefault("; ".join(dict.fromkeys(reasons)), []).append(f'"{title}"')
    return "".join(f" Left out, as {reason}: {', '.join(listed)}." for reason, listed in titles.items() if reason)


def _expected(plan: Plan, signals: Sequence[str]) -> list[Engine]:
    """Nobody wonders why a gateway has no KV cache."""
    return [engine for engine in plan.engines if plan.catalogue.signals_of(engine).keys() >= set(signals[:1])]


def _causes(plan: Plan, signals: list[str], needs_requests: bool) -> str:
    having = [engine for engine in plan.engines if not signals or any(name in engine.sources for name in signals)]
    causes = list(filter(None, (_requirement(engine, signals) for engine in having)))
    causes += ["no request has finished lately"] if needs_requests else []
    causes += (engine.why_lacking(signals[0]) for engine in _expected(plan, signals) if engine not in having)
    switch = f" ({having[0].switch})" if len(having) == 1 else ""
    causes.append(f"the server is down or not scraped; or its metrics are off{switch}")
    return f"No data: {'; or '.join(causes)}"


def _requirement(engine: Engine, signals: list[str]) -> str:
    sources: list[Source] = [source for name in signals for source in engine.sources.get(name, ())]
    if not sources:
        return ""
    needs = [sources[0].needs] if all(source.needs for source in sources) and not sources[0].lazy else []
    oldest = min((_release(s.since) for listed in engine.sources.values() for s in listed if s.since), default=[])
    if all(source.since and _release(source.since) > oldest for source in sources):
        since = min((source.since or "" for source in sources), key=_release)
        until = max((source.until or "" for source in sources), key=_release)
        closed = all(source.until for source in sources)
        versions = f"{since} or later" if not closed else since if since == until else f"{since} to {until}"
        needs.append(f"{engine.title} {versions}")
    return f"it needs {' and '.join(filter(None, needs))}" if needs else ""


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]
