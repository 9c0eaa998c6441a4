"""Grafana dashboards."""

import json
from collections.abc import Sequence
from typing import Any

from tokenpager import names
from tokenpager.monitors.boards import engine_boards, portable_boards, recorded_boards
from tokenpager.monitors.boards.model import Board
from tokenpager.plan import Plan
from tokenpager.render.grafana.adapter import dashboard_data

Dashboards = dict[str, dict[str, Any]]  # by file stem, such as `overview`

_STEMS = names.BOARD_OVERVIEW.removesuffix("overview")


def portable(plan: Plan) -> Dashboards:
    return _rendered(portable_boards(plan), plan, "tokenpager")


def recorded(plan: Plan) -> Dashboards:
    """With the uids of the portable set, so that either replaces the other."""
    return _rendered(recorded_boards(plan), plan, "tokenpager")


def for_engine(plan: Plan, engine: str) -> Dashboards:
    boards = engine_boards(plan, plan.catalogue.engines[engine])
    return {
        stem.removesuffix(f"-{engine}"): data for stem, data in _rendered(boards, plan, f"tokenpager-{engine}").items()
    }


def text_of(dashboard: dict[str, Any]) -> str:
    return json.dumps(dashboard, indent=2, sort_keys=True, ensure_ascii=False) + "\n"


def files(plan: Plan) -> dict[str, str]:
    sets = {"dashboards/recorded": recorded(plan)}
    if plan.spec.dashboards.portable:
        sets["dashboards"] = portable(plan)
    if plan.spec.dashboards.every_engine:
        engines = (name for name, engine in plan.catalogue.engines.items() if engine.kind == "engine")
        sets |= {f"dashboards/engines/{engine}": for_engine(plan, engine) for engine in engines}
    return {f"{folder}/{stem}.json": text_of(data) for folder, found in sets.items() for stem, data in found.items()}


def _rendered(boards: Sequence[Board], plan: Plan, tag: str) -> Dashboards:
    currency = plan.spec.gpus.currency
    return {board.uid.removeprefix(_STEMS): dashboard_data(board, boards, tag, currency) for board in boards}
