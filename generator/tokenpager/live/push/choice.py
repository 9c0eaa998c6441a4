"""Which set of dashboards to push, and which data source they open on."""

from collections.abc import Callable
from dataclasses import dataclass

from tokenpager import names
from tokenpager.clients.grafana import Forbidden, Grafana, Json
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import Unreachable, UserError, suggest
from tokenpager.live.push import stamp
from tokenpager.model import Finding
from tokenpager.plan import Plan
from tokenpager.promql import by, select

RECORDED, PORTABLE = "recorded", "portable"

_TARGETS_WITH_RULES = str(by("group", [names.TARGET], select(names.TARGET_INFO)))


@dataclass(frozen=True)
class Choice:
    board_set: str
    reason: str
    source: Json | None = None  # None leaves it to Grafana, which takes its default
    findings: tuple[Finding, ...] = ()


def choose(
    grafana: Grafana, plan: Plan, asked: str | None, source_name: str | None, own: Callable[[], Prometheus] | None
) -> Choice:
    """`own` opens the spec's Prometheus, which is asked only if no data source answers."""
    sources, doubts = _sources(grafana, source_name)
    named = sources[0] if source_name else None
    if asked == PORTABLE:
        return Choice(PORTABLE, "as asked", named)
    wanted, answered = {target.name for target in plan.targets}, False
    for source in sources:
        try:
            if wanted <= grafana.label_values(str(source.get("uid")), _TARGETS_WITH_RULES, names.TARGET):
                return Choice(RECORDED, f"the rules are loaded in data source {source.get('name')}", source)
            answered = True
        except UserError as error:
            doubts.append(str(error))
    if own and not answered:
        try:
            with own() as prometheus:
                found = {series.labels.get(names.TARGET) for series in prometheus.query(_TARGETS_WITH_RULES)}
            if wanted <= found:
                return Choice(RECORDED, f"the rules are loaded in {prometheus.base_url}", named)
            doubts = prometheus.warnings
        except Unreachable as error:
            doubts.append(str(error))
    return _without_rules(grafana, asked, named, doubts)


def _sources(grafana: Grafana, name: str | None) -> tuple[list[Json], list[str]]:
    try:
        sources = grafana.prometheus_sources()
    except Forbidden:
        # Listing takes a permission that querying does not, so a uid may still work.
        if name:
            return [{"uid": name, "name": name}], []
        return [], ["the token may not list data sources; give --datasource UID"]
    if not name:
        return sources, [] if sources else ["Grafana has no Prometheus data source; add one"]
    if chosen := [source for source in sources if name in (source.get("uid"), source.get("name"))]:
        return chosen[:1], []
    remedy = suggest(name, (str(source.get("name")) for source in sources))
    raise UserError(f"--datasource: Grafana has no Prometheus data source {name}; {remedy}")


def _without_rules(grafana: Grafana, asked: str | None, source: Json | None, doubts: list[str]) -> Choice:
    evidence = "; ".join(doubts) or f"no data source has {names.TARGET_INFO} for every target of the spec"
    if asked == RECORDED:
        fix = "load alerts/*.yml; the recorded dashboards are empty without them"
        return Choice(RECORDED, "as asked", source, (Finding("rules-not-seen", "info", "rules", evidence, fix),))
    # An outage of Prometheus is no reason to swap everyone's dashboards.
    overview = grafana.dashboard(names.BOARD_OVERVIEW) if doubts else None
    if overview and stamp.stamp_of(overview).get("set") == RECORDED:
        raise Unreachable(f"cannot tell whether the rules are still loaded: {evidence}\nRun again, or give --set.")
    fix = "load alerts/*.yml and push again for the recorded dashboards, which are exact and faster"
    return Choice(
        PORTABLE, "the rules were not seen", source, (Finding("rules-not-seen", "info", "rules", evidence, fix),)
    )


def opening_on(model: Json, source: Json | None) -> Json:
    """The dashboard with its data source variable preset."""
    if source is None:
        return model
    current = {"text": source.get("name"), "value": source.get("uid")}
    variables = [
        {**variable, "current": current} if variable["type"] == "datasource" else variable
        for variable in model["templating"]["list"]
    ]
    return {**model, "templating": {**model["templating"], "list": variables}}
