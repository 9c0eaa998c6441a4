"""What panels show on real Prometheus, against figures worked out from the constructed fleet's own observations."""

from statistics import mean

import pytest
from pytest import approx

from tests.boards import constructed
from tests.boards.constructed import DECOY, EDGES, END, INTERVAL, LAGS, ODD, QUEUED, START, TIMES, UPGRADED_AT
from tests.support.panels import SETS, Viewer, panels_of
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tokenpager.render import grafana

PLAN = plan_of(constructed.SPEC)
EAST, WEST = f"east chat {ODD}", f"west chat {ODD}"
EAST_QUEUED = QUEUED["east-1"] + QUEUED["east-2"]


@pytest.fixture(scope="module")
def prometheus():
    with running_prometheus() as server:
        server.load(constructed.series())
        server.record(PLAN, TIMES[0], END)
        yield server


@pytest.fixture(scope="module", params=list(SETS))
def board(request, prometheus):
    dashboards = SETS[request.param][1](PLAN)

    def view(stem, **selected):
        return Viewer(dashboards[stem], prometheus, START, END, **selected)

    view.is_portable = request.param == "portable"
    return view


def panel(viewer, title):
    return next(found for found in panels_of(viewer.dashboard) if found["title"] == title)


def interpolated(observed, quantile, edges=EDGES):
    rank = quantile * len(observed)
    for low, high in zip((0, *edges), edges, strict=False):
        below, within = sum(x <= low for x in observed), sum(low < x <= high for x in observed)
        if below + within >= rank:
            return low + (high - low) * (rank - below) / within


def distribution(name, observed, edges=EDGES):
    quantiles = {f"{name} p{percent}": interpolated(observed, percent / 100, edges) for percent in (50, 95, 99)}
    return quantiles | {f"{name} mean": mean(observed)}


def test_quantiles_join_ranks_and_spellings_and_keep_clusters_apart(board):
    expected = distribution(EAST, EAST_QUEUED) | distribution(WEST, QUEUED["west"])
    assert board("scheduler", model=ODD).last("Queue time") == approx(expected)


def test_old_and_new_metric_names_add_up(board):
    expected = distribution(EAST, [0.4] * 10 + [1.2] * 10)
    # Half of the gaps fill their bucket exactly, where float noise picks the side of the empty bucket above.
    del expected[f"{EAST} p50"]
    shown = board("requests", model=ODD).last("Inter-token latency")
    assert {name: shown[name] for name in expected} == approx(expected)
    assert board("scheduler", model=ODD).last("Prefix-cache hit rate") == approx({EAST: 600 / 3000})
    assert board("scheduler", model=ODD).last("KV-cache use") == approx({EAST: 0.7})


def test_quantiles_in_the_first_and_last_bucket_are_marked_as_bounds(board):
    name = "east odd extreme"
    assert board("scheduler", model="extreme").last("Queue time") == approx(
        {f"{name} p50 at most": 0.3, f"{name} p95 at least": 60, f"{name} p99 at least": 60, f"{name} mean": 60.0008}
    )


def test_a_hung_engine_has_no_latency_rather_than_a_good_one(board):
    assert board("scheduler", model="hung").last("Queue time") == {}


def test_variables_offer_engines_only_and_follow_each_other(board):
    assert board("replicas").options("cluster") == ["east", "west"]
    assert board("replicas", cluster="west").options("model") == [ODD]
    assert board("replicas", cluster="west").options("replica") == ["one"]


def test_selections_are_text_not_regexes(board):
    def running(**selected):
        return board("replicas", **selected).last("Running by replica")

    assert running(model=ODD, cluster="east", replica=["one", "two", "decoy"]) == {f"{EAST} one": 6, f"{EAST} two": 2}
    both = running(model=[ODD, DECOY], replica=["two", "decoy"])
    assert both == {f"{EAST} two": 2, f"east odd {DECOY} decoy": 40}


def test_errors_and_abandoned_requests_are_the_engines_own(board):
    overview = board("overview", model=ODD)
    # Replica one: 15 responses, 2 of them 5xx, 1 failed stream, 10 finished. Replica two has no HTTP metrics.
    assert overview.last("Failed now") == approx({EAST: 3 / 20})
    per_scrape = {f"{EAST} all": 20, f"{EAST} failed": 3, f"{EAST} abandoned": 3}
    assert overview.last("Responses") == approx({name: count / INTERVAL for name, count in per_scrape.items()})
    reasons = board("requests", model=ODD).last("Finish reasons")
    assert reasons == approx({f"{EAST} stop": 14 / INTERVAL, f"{EAST} error": 1 / INTERVAL})


def test_slo_burn_and_budget(board):
    burn = {EAST: mean(x > 2 for x in EAST_QUEUED) / 0.1, WEST: 1 / 0.1}
    overview = board("overview")
    assert overview.last("SLO burn rate") == approx({f"{name} queue": rate for name, rate in burn.items()})
    promise = "(SLO: 90% of queue time under 2s)"
    # East's queue is on the verge of a backlog, so its 3 abandoned requests of one scrape in 13 may count as bad.
    met = overview.last("Requests within their SLO")
    assert met == approx({f"{EAST} {promise}": 11 / 15, f"{WEST} {promise}": 0}, rel=0.02)
    left = {f"{name} queue": 1 - (1 - met[f"{name} {promise}"]) / 0.1 for name in burn}
    assert overview.last("Error budget left") == approx(left)


def test_throughput_on_every_engine_and_spelling(board):
    shown = board("overview").last("Output now")
    small = "east small" if board.is_portable else "east small small"
    expected = {EAST: 1500, WEST: 75, "east odd ray": 150, "east odd respelled": 150, "east odd hung": 0, small: 45}
    assert {name: shown[name] * INTERVAL for name in expected} == approx(expected)
    assert "east odd gone" not in shown


def test_sglang_ranks_count_once_and_its_average_is_no_percentile(board):
    scheduler = board("scheduler", model="coder")
    assert scheduler.last("Requests waiting") == {"east code coder": 6}
    assert scheduler.last("Preemptions") == approx({"east code coder": 6 / INTERVAL})
    assert scheduler.last("Average queue time of the last batch") == approx({"east code coder average": 0.4})
    assert scheduler.last("Queue time") == {}
    assert board("replicas").last("Waiting by role") == {"east code coder (decode)": 6}


def test_status_in_words(board, display):
    overview = board("overview")
    shown = display("tile", overview.lines("Status"), panel=panel(overview, "Status"))
    words = {tile["name"]: tile["text"] for tile in shown}
    expected = {"east odd hung": "No progress", "east odd idle": "Idle"}
    if board.is_portable:
        expected |= {
            "east odd frozen": "No progress",
            "east odd gone": "Down",
            "east odd ray": "Working",
            EAST: "Queueing",
        }
    else:
        expected |= {"east odd ray": "Serving", EAST: "Failing", WEST: "Paging"}
    assert {name: words[name] for name in expected} == expected
    assert board.is_portable or shown[0]["text"] == "No progress"


def test_the_first_screen_tells_how_long_each_status_and_alert_has_lasted(board, display):
    overview = board("overview")
    history = {line.name: line for line in overview.lines("Status over time")}
    assert {name: history[name].value for name in overview.last("Status")} == overview.last("Status")
    assert {value for _, value in history["east odd idle"].points} == {0} and history["east odd idle"].points[1:]
    rows = display("table", overview.lines("Firing alerts"), panel=panel(overview, "Firing alerts"))
    assert list(rows[0])[:3] == ["Alert", "Severity", "Active for"]
    assert {row["Alert"]: row["Active for"] for row in rows} == {"SloBurnFast": "7 mins", "Watchdog": "-"}


def test_the_heatmap_is_drawn_for_each_cluster(board):
    lines = board("scheduler", model=ODD).lines("Tokens per iteration, heatmap")
    counts = {(line.labels["cluster"], float(line.name)): line.value * INTERVAL for line in lines}
    observed = {"east": [5, 5, 100], "west": [1, 20]}
    edges = (1, 8, 64, float("inf"))
    assert counts == approx({(c, edge): sum(x <= edge for x in seen) for c, seen in observed.items() for edge in edges})


def test_the_recorded_heatmap_drops_an_edge_that_came_with_an_upgrade(prometheus):
    scheduler = Viewer(grafana.recorded(PLAN)["scheduler"], prometheus, START, END, model="rebucketed")
    lines = scheduler.lines("Tokens per iteration, heatmap")
    assert {line.name for line in lines} == {"1.0", "8.0", "64.0", "+Inf"}
    assert len({len(line.points) for line in lines}) == 1


def test_imbalance_outliers_and_versions(board):
    replicas = board("replicas", model=ODD, cluster="east")
    imbalance = replicas.last("Imbalance: busiest replica over the mean")
    assert (imbalance[f"{EAST} requests running"], imbalance[f"{EAST} generated tokens"]) == approx((6 / 4, 1200 / 750))
    assert replicas.last("Token gap: slowest and median replica") == approx(
        {f"{EAST} slowest": 1.2, f"{EAST} median": 0.8}
    )
    assert replicas.last("Replicas by version") == {f"{EAST} 0.32.0": 1, f"{EAST} 0.9.2": 1}
    assert replicas.last("Mean token gap by version") == approx({f"{EAST} 0.32.0": 0.4, f"{EAST} 0.9.2": 1.2})


def test_the_replica_table_has_one_row_for_each(board, display):
    replicas = board("replicas", model=ODD, cluster="east", replica=["one", "two"])
    rows = display("table", replicas.lines("Replicas now"), panel=panel(replicas, "Replicas now"))
    # Float noise decides whether Grafana shows 80 or 80.0.
    rows = [row | {"Output": row["Output"].replace(".0 ", " ")} for row in rows]
    same = {"cluster": "east", "job" if board.is_portable else "target": "chat", "llm": ODD, "Waiting": "0"}
    same |= {"Mean first token": "-"}
    assert sorted(rows, key=lambda row: row["Replica"]) == [
        same | {"Replica": "one", "Running": "6", "Waiting": "2", "KV cache": "70%", "Output": "80 tok/s"}
        | {"Failed": "0.200 req/s", "Mean token gap": "400 ms"},
        same | {"Replica": "two", "Running": "2", "KV cache": "50%", "Output": "20 tok/s"}
        | {"Failed": "-", "Mean token gap": "1.20 s"},
    ]  # fmt: skip


def test_restarts_and_alerts_are_marked(board):
    marks = board("overview").annotations()
    restarts = [line for name, lines in marks.items() if name.startswith("Restarts") for line in lines]
    assert {line.labels["pod"] for line in restarts} == {"respelled", "rebucketed"}
    assert all(0 <= at - UPGRADED_AT <= 90 for line in restarts for at, _ in line.points)
    assert [line.name for line in marks["Alerts"]] == [f"SloBurnFast chat west {ODD}"]
    counts = {line.labels["pod"]: line.value for line in board("replicas").lines("Restarts in this time range")}
    assert (counts["rebucketed"], counts["two"]) == (1, 0)


def test_firing_alerts_are_ours_and_include_those_of_no_model(board):
    def firing(**selected):
        lines = board("overview", **selected).lines("Firing alerts")
        return {(line.labels["alertname"], line.labels["severity"]) for line in lines}

    assert firing() == {("Watchdog", "none"), ("SloBurnFast", "page")}
    assert firing(cluster="east", model=ODD) == {("Watchdog", "none")}


def test_cost_and_energy_use_the_targets_gpus_and_all_of_its_tokens(board):
    # Selecting something else must not put one model's tokens over all of the GPUs.
    gpus = board("gpus", model=DECOY)
    tokens_per_second, gpu_count, watts = {"east": 100, "west": 5}, {"east": 2, "west": 1}, {"east": 500, "west": 100}
    cost = {f"{c} chat": 2.5 * gpu_count[c] / (rate * 3600 / 1e6) for c, rate in tokens_per_second.items()}
    assert gpus.last("Cost per million tokens") == approx(cost)
    assert gpus.last("Cost per million tokens in this time range") == approx(cost)
    assert gpus.last("Tokens per joule") == approx(
        {f"{c} chat": rate / watts[c] for c, rate in tokens_per_second.items()}
    )


def test_gpu_figures_are_in_base_units_without_sentinels(board):
    gpus = board("gpus", cluster="east")
    assert gpus.last("GPU utilisation") == approx({"east node 0": 0.8, "east node 1": 0.8})
    assert gpus.last("GPU memory in use")["east node 0"] == approx(0.75)
    assert gpus.last("GPU clock")["east node 0"] == approx(1.4e9)
    assert gpus.last("Time throttled")["east node 0 power"] == approx(3 / INTERVAL)
    assert board("gpus", cluster="west").last("XID errors") == {"west node 0 XID 79": 2}
    assert set(gpus.last("XID errors").values()) == {0}


def test_signals_from_the_spec(board):
    requests = board("requests")
    assert requests.last("Lag") == approx(distribution(EAST, LAGS, (10, 50, 100)))
    assert requests.last("Lookups per second") == approx({EAST: 3 * 1024 / INTERVAL})
    assert requests.last("Misses as a share of lookups") == approx({EAST: 0.25})


def test_a_canary_that_never_compared_is_not_unchanged(board):
    monitoring = board("monitoring")
    verdicts = monitoring.last("Answers against the baseline")
    assert verdicts == {"east chat one weights": 1, "east chat two": 0, "west chat one": -1}
    assert monitoring.last("Time since the last comparison") == {"east chat one": 600, "east chat two": 60}


def test_a_replica_that_never_answered_shows_among_the_scrapes(board):
    shown = board("monitoring").last("Scrapes that succeed")
    assert shown == {"east chat one": 1, "east chat two": 1, "east chat dead": 0}


def test_every_query_runs_across_upgrades(board):
    for stem in grafana.recorded(PLAN):
        assert any(board(stem).run())


@pytest.mark.parametrize(
    ("model", "mixed"), [("extreme", 0), ("ray", 0), (ODD, 1), ("respelled", 1), ("rebucketed", 1)]
)
def test_the_portable_set_warns_of_mixed_versions(prometheus, model, mixed):
    overview = Viewer(grafana.portable(PLAN)["overview"], prometheus, START, END, model=model)
    assert overview.last("Versions and buckets")["vllm"] == mixed


def test_an_engines_own_set_prices_the_selected_gpus_and_replicas(prometheus):
    dashboard = grafana.for_engine(plan_of(constructed.SPEC | {"gpus": {}}), "vllm")["gpus"]
    selected = {"cluster": "east", "model": ODD}
    assert Viewer(dashboard, prometheus, START, END, cluster="east").options("replica")[-2:] == ["respelled", "two"]
    assert Viewer(dashboard, prometheus, START, END, **selected).last("Cost per million tokens") == {}
    priced = Viewer(dashboard, prometheus, START, END, gpu_price="1.2", **selected)
    assert priced.last("Cost per million tokens") == approx({"east selected GPUs": 1.2 * 3 / (100 * 3600 / 1e6)})
