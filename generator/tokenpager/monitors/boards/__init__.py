"""The boards. Each panel is written once, against a `View`; the portable and the recorded set differ in the view."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from tokenpager import names
from tokenpager.model import Engine
from tokenpager.monitors.boards import gateways, gpus, monitoring, overview, replicas, requests, scheduler, synthetic
from tokenpager.monitors.boards.causes import explained, why_left_out
from tokenpager.monitors.boards.common import OUR_FAULTS
from tokenpager.monitors.boards.model import Annotation, Board, Panel, Query, Row, Variable
from tokenpager.monitors.boards.portable import Portable
from tokenpager.monitors.boards.recorded import Recorded
from tokenpager.monitors.boards.view import GPU_HOST, GPU_PRICE, STEP, View, legend
from tokenpager.plan import Plan, make_plan
from tokenpager.promql import any_of, by, call
from tokenpager.spec import SpecFile
from tokenpager.spec.targets import Canary, TargetSpec


@dataclass(frozen=True)
class _Definition:
    uid: str
    title: str
    purpose: str
    rows: Callable[[View], tuple[Row, ...]]


_DEFINITIONS = (
    _Definition(names.BOARD_OVERVIEW, "Overview", "Whether users are served well.", overview.rows),
    _Definition(names.BOARD_REQUESTS, "Request lifecycle", "Where a request's time goes.", requests.rows),
    _Definition(names.BOARD_SCHEDULER, "Scheduler and cache", "What limits the engine.", scheduler.rows),
    _Definition(names.BOARD_REPLICAS, "Replicas", "Which replica is the odd one out.", replicas.rows),
    _Definition(names.BOARD_GPUS, "GPU and cost", "What the GPUs do, and what a token costs.", gpus.rows),
    _Definition(
        names.BOARD_MONITORING, "Monitoring health", "Whether boards and pages can be trusted.", monitoring.rows
    ),
)
_PATH = _Definition(names.BOARD_GATEWAYS, "Gateways", "Where requests are lost or slowed.", gateways.path_rows)
_TENANTS = _Definition(names.BOARD_TENANTS, "Tenants", "Who sends the requests.", gateways.tenant_rows)
_SYNTHETIC = _Definition(
    names.BOARD_SYNTHETIC, "Synthetic checks", "How servers with no metrics answer the probe.", synthetic.rows
)
# When no server has metrics, the others would be empty.
_WITHOUT_METRICS = (
    replace(_DEFINITIONS[0], rows=overview.verdict_rows),
    *(each for each in _DEFINITIONS if each.uid in (names.BOARD_GPUS, names.BOARD_MONITORING)),
)
_RECORDED = "Reads tokenpager's recording rules."


def recorded_boards(plan: Plan) -> tuple[Board, ...]:
    definitions = _DEFINITIONS if plan.scraped_targets else _WITHOUT_METRICS
    return (*_recorded(definitions, Recorded(plan, plan.scraped_targets)), *_in_both_sets(plan))


def _recorded(definitions: Iterable[_Definition], view: Recorded) -> tuple[Board, ...]:
    # Recorded series change once an interval, and their rates have a fixed window.
    return _boards(definitions, [view], view.variables(), view.plan.timing.interval, _RECORDED)


def _in_both_sets(plan: Plan) -> tuple[Board, ...]:
    """A gateway's own series are too many and too private to chart, and synthetic checks too few."""
    wanted = [_PATH] * bool(plan.gateways) + [_TENANTS] * any(gateway.tenants for gateway in plan.gateways)
    view = Recorded(plan, plan.scraped_targets)
    checked = (board for part in view.narrowed(plan.synthetic_targets) for board in _recorded([_SYNTHETIC], part))
    return (*_recorded(wanted, gateways.Layer(plan, plan.scraped_targets)), *checked)


def portable_boards(plan: Plan) -> tuple[Board, ...]:
    """One set for all of the spec's engines, so that adding an engine changes no uid."""
    if not plan.scraped_targets:
        return recorded_boards(plan)
    shown = {target.engine.name for target in plan.engine_targets or plan.gateways}
    engines = tuple(engine for engine in plan.engines if engine.name in shown)
    views = [
        Portable(plan, tuple(target for target in plan.targets if target.engine.name == engine.name), engine)
        for engine in engines
    ]
    # Grafana makes $__rate_interval at least four steps, which is then the window of the recorded rates.
    step = max(30, plan.timing.interval)
    basis = "Reads scraped metrics, and needs no rule."
    return (*_boards(_DEFINITIONS, views, views[0].variables(engines), step, basis), *_in_both_sets(plan))


def engine_boards(plan: Plan, engine: Engine) -> tuple[Board, ...]:
    """For any servers of one engine, with the plan's labels and signals. Their uids end in the engine's name."""
    stand_in = TargetSpec(engine=engine.name, urls=["http://any"], canary=Canary(baseline="any"))
    spec = plan.spec.model_copy(update={"targets": {engine.name: stand_in}, "gateways": {}, "slos": {}})
    return tuple(
        replace(board, uid=f"{board.uid}-{engine.name}", title=f"{board.title} ({engine.title})")
        for board in portable_boards(make_plan(SpecFile(spec, plan.document, plan.catalogue_files)))
    )


def _boards(
    definitions: Iterable[_Definition], views: Sequence[View], variables: tuple[Variable, ...], step: int, basis: str
) -> tuple[Board, ...]:
    boards = []
    for definition in definitions:
        rows, left_out = _merged(views, definition)
        boards.append(
            Board(
                definition.uid,
                f"LLM inference: {definition.title}",
                f"{definition.purpose} {basis}{why_left_out(views[0].plan, left_out)}",
                rows,
                _variables(rows, variables),
                _annotations(views),
                step,
                left_out,
            )
        )
    return tuple(boards)


def _merged(views: Sequence[View], definition: _Definition) -> tuple[tuple[Row, ...], dict[str, tuple[str, ...]]]:
    """Each engine's queries in one panel, and for each panel that none can fill, the signals that it lacks."""
    rows, left_out = [], {}
    for alike in zip(*(definition.rows(view) for view in views), strict=True):
        by_title: dict[tuple[str, str], list[Panel]] = {}
        for view, row in zip(views, alike, strict=True):
            for panel in row.panels:
                possible = tuple(query for query in panel.queries if view.has(*query.signals))
                by_title.setdefault((panel.kind, panel.title), []).append(replace(panel, queries=possible))
                if panel.queries and not possible:
                    left_out[panel.title] = tuple(name for name in panel.queries[0].signals if not view.has(name))
        filled = (_joined(panels) for panels in by_title.values() if any(panel.queries for panel in panels))
        if panels := tuple(explained(views[0].plan, panel) for panel in filled):
            rows.append(Row(alike[0].title, panels))
    shown = {panel.title for row in rows for panel in row.panels}
    return tuple(rows), {title: signals for title, signals in left_out.items() if title not in shown}


def _joined(versions: Sequence[Panel]) -> Panel:
    panels = [panel for panel in versions if panel.queries]
    queries = tuple(dict.fromkeys(query for panel in panels for query in panel.queries))
    if panels[0].kind in ("table", "heatmap"):
        # A column, like a heatmap, is one query.
        legends = dict.fromkeys(query.legend for query in queries)
        queries = tuple(_either(query for query in queries if query.legend == name) for name in legends)
    return replace(panels[0], queries=queries)


def _either(queries: Iterable[Query]) -> Query:
    alike = list(queries)
    return replace(alike[0], expr=any_of(query.expr for query in alike))


def _variables(rows: Sequence[Row], variables: Iterable[Variable]) -> tuple[Variable, ...]:
    text = " ".join(str(query.expr) for row in rows for panel in row.panels for query in panel.queries)
    price = Variable(GPU_PRICE, "Price of a GPU-hour")
    return tuple(
        variable if f"${variable.name}" in text else replace(variable, hidden=True)
        for variable in (*variables, price)
        if variable.name not in (GPU_HOST, GPU_PRICE) or f"${variable.name}" in text
    )


def _annotations(views: Sequence[View]) -> tuple[Annotation, ...]:
    first = views[0]
    labels = first.plan.labels
    firing = first.alerts(OUR_FAULTS)
    # A short alert would fall between the steps of a long time range.
    alerts = by("group", ("alertname", *labels.of_model), call("max_over_time", firing.over(STEP)))
    restarts = (
        Annotation(
            "Restarts" if len(views) == 1 else f"Restarts of {view.targets[0].engine.title}",
            view.starts(),
            "Replica restarted or joined",
            view.replica,
            "neutral",
        )
        for view in views
    )
    return (Annotation("Alerts", alerts, legend(["alertname"]), labels.of_model, "bad"), *restarts)
