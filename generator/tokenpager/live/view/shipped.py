"""The dashboards that `view` draws. They are always read from the JSON that Grafana would get."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tokenpager import names
from tokenpager.catalogue import Catalogue, load_catalogue
from tokenpager.clients.prometheus import Prometheus
from tokenpager.document import read_text
from tokenpager.errors import UserError
from tokenpager.live.view.queries import Json
from tokenpager.model import Engine
from tokenpager.plan import Plan, make_plan
from tokenpager.promql import call, select
from tokenpager.render import grafana
from tokenpager.signals.resolve import presence
from tokenpager.spec import parse_spec

Boards = dict[str, Json]  # by uid, in the order of their links


@dataclass(frozen=True)
class Shipped:
    """`portable` is drawn instead of `boards` where the recording rules have no data, if there is such a set."""

    boards: Callable[[], Boards]
    portable: Boards | None = None

    def suited_to(self, prometheus: Prometheus, start: float, end: float) -> Boards:
        """Raises Unreachable, so that a page asks a dead Prometheus once rather than once for every panel."""
        recorded = call("group", call("last_over_time", select(names.TARGET_INFO).over(f"{int(end - start)}s")))
        has_rules = prometheus.query(recorded, end)
        return self.portable if self.portable and not has_rules else self.boards()


def of_plan(plan: Plan, which: str | None = None) -> Shipped:
    """`which` is recorded or portable. By default, Prometheus's data decides."""
    recorded, portable = (
        _by_uid(json.loads(grafana.text_of(data)) for data in render(plan).values())
        for render in (grafana.recorded, grafana.portable)
    )
    return Shipped(lambda: portable if which == "portable" else recorded, None if which else portable)


def of_folder(folder: Path) -> Shipped:
    """Read for each page, so a regenerated bundle shows at once."""

    def boards() -> Boards:
        if not (paths := sorted(folder.glob("*.json"))):
            raise UserError(f"{folder}: no dashboards here; give a folder such as dashboards/recorded")
        return _by_uid(_parsed(path, read_text(path)) for path in paths)

    boards()
    return Shipped(boards)


@lru_cache(maxsize=32)
def _parsed(path: Path, text: str) -> Json:
    try:
        dashboard: Json = json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: {error.msg}; write it again with `tokenpager generate`") from None
    if not isinstance(dashboard, dict) or not str(dashboard.get("uid")).startswith("tokenpager-"):
        raise UserError(f"{path}:1: not a dashboard of tokenpager's; move it out of this folder")
    return dashboard


def of_engines_in(prometheus: Prometheus) -> Shipped:
    """Without a spec: the portable boards of the engines whose metrics it holds."""
    catalogue, metrics = load_catalogue(), set(prometheus.api("label/__name__/values") or ())
    targets = {
        name: {"engine": name, "urls": [f"http://{name}"]}
        for name, engine in catalogue.engines.items()
        if engine.kind == "engine" and metrics.intersection(_signs_of(engine, catalogue))
    }
    if not targets:
        fix = "check that it scrapes your servers, or give another --prometheus"
        raise UserError(f"{prometheus.base_url} has no metrics of an inference engine; {fix}")
    return of_plan(make_plan(parse_spec(json.dumps({"version": 1, "targets": targets}))), "portable")


def _signs_of(engine: Engine, catalogue: Catalogue) -> Iterator[str]:
    for source, suffix in presence(engine, catalogue.signals):
        # A name without the engine's prefix, such as http_requests_total, could be any program's.
        if source.metric.startswith(engine.prefix):
            yield from source.spellings(suffix)


def _by_uid(dashboards: Iterable[Json]) -> Boards:
    """The overview leads, and its links give the order of the rest."""
    found = {dashboard["uid"]: dashboard for dashboard in dashboards}
    first = next((uid for uid in found if uid.startswith(names.BOARD_OVERVIEW)), next(iter(found)))
    order = [first, *(link["url"].removeprefix("/d/") for link in found[first]["links"])]
    return {uid: found[uid] for uid in order if uid in found} | found


def short_title(dashboard: Json) -> str:
    return str(dashboard["title"]).rpartition(": ")[2]
