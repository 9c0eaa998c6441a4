"""What every dashboard must have, whatever the spec."""

import json
import re

import pytest

from tests.boards.specs import EVERYTHING, ODD_TEXT, SIMPLE, every_dashboard
from tests.support.panels import panels_of
from tests.support.specs import plan_of
from tokenpager import bundle, names
from tokenpager.catalogue import load_catalogue
from tokenpager.monitors import boards, rule_files
from tokenpager.monitors.boards.common import OUR_FAULTS
from tokenpager.render import grafana

DASHBOARDS = every_dashboard()
EXPORTERS = sorted(load_catalogue().engines)
ENGINES = [name for name in EXPORTERS if load_catalogue().engines[name].kind == "engine"]
UIDS = {value for name, value in vars(names).items() if name.startswith("BOARD_")}
OPTIONAL_UIDS = {names.BOARD_GATEWAYS, names.BOARD_TENANTS, names.BOARD_SYNTHETIC}
# These only feed rules and other panels.
INTERNAL_SIGNALS = {"completions", "first_tokens", "progress", "response_time", "awake", "start_time"}


def queries_of(dashboard):
    return [
        *(target["expr"] for panel in panels_of(dashboard) for target in panel["targets"]),
        *(annotation["expr"] for annotation in dashboard["annotations"]["list"]),
        *(variable["query"] for variable in dashboard["templating"]["list"] if variable["type"] == "query"),
    ]


def one_engine(engine, **more):
    return plan_of({"targets": {"ours": {"engine": engine, "urls": ["a:1"]}}, **more})


def test_panels_tile_the_grid_without_overlap_gap_or_empty_row():
    for path, dashboard in DASHBOARDS.items():
        places = [panel["gridPos"] for panel in dashboard["panels"]]
        cells = [(y, x) for p in places for y in range(p["y"], p["y"] + p["h"]) for x in range(p["x"], p["x"] + p["w"])]
        assert sorted(cells) == [(y, x) for y in range(max(cells)[0] + 1) for x in range(24)], path
        assert places == sorted(places, key=lambda place: (place["y"], place["x"])), path
        kinds = "".join("R" if panel["type"] == "row" else "p" for panel in dashboard["panels"])
        assert re.fullmatch("(Rp+)+", kinds), path
        assert len({panel["id"] for panel in dashboard["panels"]}) == len(places), path


def test_the_overview_says_whether_since_when_and_why_in_a_window_of_900_pixels():
    for render in (grafana.portable, grafana.recorded):
        # A line of the grid is 38 pixels, and the controls above it take about 100.
        panels = panels_of(render(plan_of(SIMPLE))["overview"])
        first = {panel["title"] for panel in panels if (panel["gridPos"]["y"] + panel["gridPos"]["h"]) * 38 <= 800}
        assert {"Status", "Status over time", "Firing alerts", "Parts of end-to-end time", "KV cache now"} <= first


def test_every_panel_has_a_unit_advice_and_a_cause_for_no_data():
    for path, dashboard in DASHBOARDS.items():
        for panel in panels_of(dashboard):
            defaults = panel["fieldConfig"]["defaults"]
            advice, _, cause = panel["description"].partition("\n\n")
            assert defaults["unit"] and len(defaults["noValue"].split()) >= 5 and cause, (path, panel["title"])
            assert re.search(r"\b[Ww]hen\b|[a-z]: [a-z]|follow|Add |Sort ", advice), (path, panel["title"])
            assert panel["datasource"]["uid"] == "${datasource}"


def test_the_panels_that_runbooks_name_exist():
    titles = {panel["title"] for dashboard in DASHBOARDS.values() for panel in panels_of(dashboard)}
    named = {title for file in names.runbooks().values() for title in re.findall(r'"([A-Z][^"]+)"', file.read_text())}
    assert named and named - titles == set()


def test_the_cause_names_what_the_engine_needs_or_lacks():
    def cause(plan, stem, title):
        (panel,) = [panel for panel in grafana.recorded(plan)[stem]["panels"] if panel["title"] == title]
        return panel["fieldConfig"]["defaults"]["noValue"]

    assert "speculative decoding" in cause(one_engine("vllm"), "scheduler", "Speculative decoding: acceptance")
    assert "--enable-metrics" in cause(one_engine("sglang"), "scheduler", "Requests waiting")
    assert "llama.cpp exports no histograms" in cause(plan_of(EVERYTHING), "scheduler", "Queue time")


@pytest.mark.parametrize("engine", EXPORTERS)
def test_every_signal_that_an_engine_has_is_on_a_panel_and_no_other(engine):
    plan = one_engine(engine)
    has = set(plan.engines[0].sources)
    for define in (boards.portable_boards, boards.recorded_boards):
        shown = {s for board in define(plan) for panel in board.panels for q in panel.queries for s in q.signals}
        assert has - INTERNAL_SIGNALS <= shown <= has


def test_uids_are_stable_and_never_clash():
    for spec, uids in ((SIMPLE, UIDS - OPTIONAL_UIDS), (EVERYTHING, UIDS)):
        for render in (grafana.portable, grafana.recorded):
            assert {dashboard["uid"] for dashboard in render(plan_of(spec)).values()} == uids
    side_by_side = [d for path, d in DASHBOARDS.items() if path.startswith("simple") and "/recorded/" not in path]
    assert len({d["uid"] for d in side_by_side}) == len({d["title"] for d in side_by_side}) == 6 * (1 + len(ENGINES))
    assert max(len(dashboard["uid"]) for dashboard in side_by_side) <= 40


def test_each_board_links_to_the_rest_of_its_set_with_time_and_variables():
    for path, dashboard in DASHBOARDS.items():
        family = [d for other, d in DASHBOARDS.items() if other.rpartition("/")[0] == path.rpartition("/")[0]]
        assert {link["url"] for link in dashboard["links"]} == {f"/d/{d['uid']}" for d in family if d is not dashboard}
        assert all(link["keepTime"] and link["includeVars"] for link in dashboard["links"])
        assert {"datasource", "model", "replica"} <= {variable["name"] for variable in dashboard["templating"]["list"]}
        assert bundle.MARKER in dashboard["description"]


def test_portable_boards_need_no_rule_and_no_job_of_ours():
    for path, dashboard in DASHBOARDS.items():
        if path.startswith("simple") and "/recorded/" not in path:
            assert not re.search(r"tokenpager:|job[=!]", " ".join(queries_of(dashboard))), path


def test_recorded_boards_read_only_series_that_a_rule_records():
    for plan in (plan_of(EVERYTHING), *map(one_engine, EXPORTERS)):
        recorded = {rule.name for groups in rule_files(plan).values() for group in groups for rule in group.rules}
        text = " ".join(query for dashboard in grafana.recorded(plan).values() for query in queries_of(dashboard))
        assert set(re.findall(r"tokenpager:[\w:]+", text)) <= recorded


def test_queries_stay_short_however_large_the_fleet():
    targets = {f"t{n}": {"engine": "vllm", "urls": [f"host-{n}-{m}:1" for m in range(10)]} for n in range(40)}
    plan = plan_of({"targets": targets})
    for render, longest in ((grafana.recorded, 900), (grafana.portable, 2100)):
        # The list of our alerts' names grows with each alert, and is no harder to read for it.
        whole = (query for dashboard in render(plan).values() for query in queries_of(dashboard))
        queries = [query.replace(OUR_FAULTS.value, "") for query in whole]
        # Without rules, each SLO's two tiles have to work out for themselves which requests got nothing.
        long = {query for query in queries if render is grafana.portable and "[6h:" in query}
        assert max(map(len, set(queries) - long)) < longest
        assert len(long) <= 4 and all(len(query) < 3300 for query in long)


def test_the_specs_text_is_no_variable_and_no_markup():
    for path, dashboard in DASHBOARDS.items():
        for panel in panels_of(dashboard):
            shown = json.dumps([panel["title"].removesuffix(": $cluster"), panel["description"], panel["fieldConfig"]])
            assert not re.search(r"\$\w|\[\[|(?<!\\)<b", shown.replace(ODD_TEXT[-10:], "")), (path, panel["title"])
    titles = [
        panel["title"].replace("\u2060", "") for panel in DASHBOARDS["everything/dashboards/requests.json"]["panels"]
    ]
    assert f"{ODD_TEXT} per second" in titles


def test_a_grouping_label_may_share_a_name_with_one_of_our_variables():
    dashboard = grafana.recorded(one_engine("vllm", labels={"group_by": ["model"]}))["overview"]
    variables = [variable["name"] for variable in dashboard["templating"]["list"]]
    assert variables == ["datasource", "model_label", "target", "model", "replica"]


def test_the_spec_chooses_the_sets():
    def folders(**keys):
        return {path.rpartition("/")[0] for path in grafana.files(one_engine("vllm", dashboards=keys))}

    assert folders() == {"dashboards", "dashboards/recorded"}
    assert folders(portable=False) == {"dashboards/recorded"}
    assert folders(every_engine=True) - folders() == {f"dashboards/engines/{engine}" for engine in ENGINES}
