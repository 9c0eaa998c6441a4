"""The viewer in real Chromium on real Prometheus. Expected values come from the constructed fleet's observations."""

import json
from dataclasses import dataclass, field
from statistics import mean
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx
import pytest
import yaml
from click.testing import CliRunner
from playwright.sync_api import expect
from pytest import approx

from tests.boards import constructed
from tests.boards.constructed import END, INTERVAL, ODD, QUEUED, START, TIMES, UPGRADED_AT, Exporter
from tests.support.browser import chromium, drawn, opened, overflow
from tests.support.fake_server import FakeServer
from tests.support.prometheus import running_prometheus, with_staleness
from tests.support.specs import plan_of
from tests.view.support import panel, serving, settled, tiles
from tokenpager.cli import main
from tokenpager.clients.http import Access, bearer
from tokenpager.clients.prometheus import Prometheus
from tokenpager.live.view import server, shipped
from tokenpager.render import grafana

PLAN = plan_of(constructed.SPEC)
EAST, WEST = f"east chat {ODD}", f"west chat {ODD}"
MARKUP = """<img src=x onerror="document.title=1">"} or vector(7) # $__range \\ '"""
TOKEN = "not-for-the-browser"
TALL = 3000


@dataclass
class Gate:
    """Stands before Prometheus, wants a token, and breaks on demand."""

    prometheus: Prometheus
    url: str = ""
    broken: str | None = None  # it fails the queries that contain this
    alerts: list = field(default_factory=list)

    def __call__(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, "no"
        if self.broken is not None and self.broken in request.params.get("query", ""):
            return 503, json.dumps({"status": "error", "error": "the store is on fire"})
        if request.route == "/api/v1/alerts":
            return json.dumps({"status": "success", "data": {"alerts": self.alerts}})
        reply = self.prometheus.request("GET", request.route, params=request.params)
        return reply.status, reply.body


@pytest.fixture(scope="module")
def gate():
    world = {}
    odd = Exporter(world, "vllm:", job="odd", cluster="east", pod="markup", llm=MARKUP)
    odd.gauge("num_requests_running", 0).gauge("num_requests_waiting", 13)
    with running_prometheus() as prometheus:
        prometheus.load([*constructed.series(), *((dict(k), with_staleness(v, TIMES)) for k, v in world.items())])
        prometheus.record(PLAN, TIMES[0], END)
        gate = Gate(prometheus)
        with FakeServer(otherwise=gate, keep_alive=True) as front:
            gate.url = f"http://{front.address}"
            yield gate


@pytest.fixture(scope="module")
def site(gate):
    with serving(shipped.of_plan(PLAN), lambda: Prometheus(gate.url, Access(bearer(TOKEN)), 120)) as url:
        yield url


@pytest.fixture(scope="module")
def tab(site):
    with chromium() as browser, opened(browser, f"{site}/runbooks", timezone_id="Asia/Kolkata") as page:
        yield page


@pytest.fixture
def show(tab, site, gate):
    def show(board, height=900, width=1400, **more):
        parameters = {"from": START * 1000, "to": END * 1000, "refresh": ""}
        parameters |= {f"var-{name}": value for name, value in more.items()}
        tab.set_viewport_size({"width": width, "height": height})
        tab.goto(f"{site}/d/tokenpager-{board}/any-title?{urlencode(parameters, doseq=True)}")
        return settled(tab)

    yield show
    gate.broken = None


def asked(page):
    return parse_qs(urlsplit(page.url).query)


def lines(chart):
    return dict(zip(chart["legend"], chart["traces"], strict=True))


def messages(site, board, **selected):
    parameters = {"from": START * 1000, "to": END * 1000} | {f"var-{name}": value for name, value in selected.items()}
    reply = httpx.get(f"{site}/api/d/tokenpager-{board}", params=parameters, timeout=120, trust_env=False)
    return [json.loads(line) for line in reply.iter_lines()]


def notices(site, board, **selected):
    layout, *rest = messages(site, board, **selected)
    return {layout["panels"][each["index"]]["title"]: each["notice"] for each in rest if "notice" in each}


def test_charts_heatmaps_and_repeats_draw_the_observed_values(show):
    page = show("scheduler", TALL, model=ODD)
    charts, times = drawn(page), range(START, END + 1, INTERVAL)
    queue = lines(charts["Queue time"])
    assert queue[f"{WEST} mean"] == [[at, approx(mean(QUEUED["west"]))] for at in times]
    assert queue[f"{EAST} mean"] == [[at, approx(mean(QUEUED["east-1"] + QUEUED["east-2"]))] for at in times]
    assert charts["Queue time"]["axis"][1].endswith(" s") and charts["Queue time"]["marks"] == len(queue)
    # Steps of 5, 5 and 100 tokens in the east, and of 1 and 20 in the west, in buckets that end at 1, 8 and 64.
    for cluster, counts in (("east", [0, 2, 0, 1]), ("west", [1, 0, 1, 0])):
        (heatmap,) = [chart for title, chart in charts.items() if title.endswith(f": {cluster}")]
        assert [row[-1] or 0 for row in heatmap["traces"][0]] == approx([count / INTERVAL for count in counts])
        assert heatmap["axis"] == ["≤ 1", "≤ 8", "≤ 64", "higher"] and heatmap["marks"] == 1
    plot = panel(page, "KV-cache use").locator(".plot")
    assert [shape["y0"] for shape in plot.evaluate("p => p.layout.shapes") if shape.get("xref") == "paper"] == [0.9]
    panel(page, "Queue time").locator(".help").hover()
    assert "batch" in panel(page, "Queue time").locator(".about").inner_text()


def test_tiles_and_tables_give_values_in_their_units_and_colours(show):
    page = show("overview", TALL, model=ODD, cluster="east")
    assert tiles(panel(page, "Output now")) == {EAST: [f"{(2 * 600 + 300) // INTERVAL} tok/s", None]}
    # Two 5xx responses and one stream that ended in an error, among 15 on one replica and 5 on the other.
    assert tiles(panel(page, "Failed now")) == {EAST: ["15%", "red"]}
    assert panel(page, "Status over time").locator(".bartext").all_text_contents()[-1] == "Failing"
    alerts = panel(page, "Firing alerts")
    assert alerts.get_by_role("link", name="Watchdog").get_attribute("href") == "/runbooks/Watchdog"

    page.get_by_role("link", name="Replicas", exact=True).click()
    table = panel(settled(page), "Replicas now")
    assert asked(page)["var-model"] == [ODD] and asked(page)["from"] == [str(START * 1000)]

    def column(name):
        index = [heading.rstrip(" ↑↓") for heading in table.locator("th").all_inner_texts()].index(name)
        return table.locator(f"td:nth-child({index + 1})").all_inner_texts()

    assert (column("Running"), column("KV cache")) == (["6", "2"], ["70%", "50%"])
    for _ in range(2):
        table.get_by_role("button", name="KV cache").click()
    assert column("Running") == ["2", "6"]


def test_the_tabs_are_the_boards_own_links(show):
    links = grafana.recorded(PLAN)["gpus"]["links"]
    tabs = show("gpus", 300).locator(".tabs a[href*='/d/']:not([aria-current])")
    assert tabs.evaluate_all("tabs => tabs.map(a => [a.pathname, a.text])") == [[x["url"], x["title"]] for x in links]


def test_another_board_opens_in_the_same_page_and_never_shows_the_last_ones_numbers(show):
    page = show("overview", model=ODD)
    page.evaluate("window.isSamePage = true")
    held = []
    page.route("**/api/d/*", lambda route: held.append(route))
    with page.expect_request("**/api/d/tokenpager-scheduler?*"):
        page.get_by_role("link", name="Scheduler and cache").click()
    assert page.locator(".panel").count() == 0 and page.title() == "Scheduler and cache - tokenpager"
    assert page.locator("nav [aria-current]").all_inner_texts() == ["Scheduler and cache"]
    held.pop().continue_()
    page.unroute_all()
    assert lines(drawn(settled(page))["Requests waiting"])[EAST][-1] == [END, 2]

    page.go_back()
    assert tiles(panel(settled(page), "Waiting now"))[EAST][0] == "2" and page.title() == "Overview - tokenpager"
    assert page.evaluate("window.isSamePage")
    with page.context.expect_page() as beside:
        page.get_by_role("link", name="Replicas", exact=True).click(modifiers=["ControlOrMeta"])
    beside.value.close()
    assert page.title() == "Overview - tokenpager"


def test_a_phone_shows_the_current_tab_after_going_back(show):
    page = show("monitoring", width=375)
    page.get_by_role("link", name="Overview").click()
    settled(page).go_back()
    expect(page.locator("nav [aria-current]")).to_have_text("Monitoring health")
    expect(page.locator("nav [aria-current]")).to_be_in_viewport()


def test_zoom_selection_theme_and_legend_work_and_the_address_keeps_them(show):
    page = show("scheduler", 420, model="respelled")
    queue = panel(page, "Queue time")
    (restart,) = [shape["x0"] for shape in queue.locator(".plot").evaluate("plot => plot.layout.shapes")]
    assert UPGRADED_AT <= restart <= UPGRADED_AT + 60
    page.get_by_label("Restarts").uncheck()
    assert queue.locator(".shapelayer path").count() == 0

    queue.get_by_role("button", name="mean").click()
    assert len(drawn(page)["Queue time"]["traces"]) == 1
    area = queue.locator(".nsewdrag").bounding_box()
    page.mouse.move(area["x"] + area["width"] / 4, area["y"] + 30)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 3 / 4, area["y"] + 30, steps=3)
    page.mouse.up()
    page.wait_for_url(lambda url: str(START) not in url)
    zoomed = [int(asked(settled(page))[side][0]) / 1000 for side in ("from", "to")]
    assert zoomed == approx([START + (END - START) / 4, END - (END - START) / 4], abs=3)
    assert queue.locator(".plot").evaluate("plot => plot.layout.xaxis.range") == zoomed
    page.go_back()
    assert settled(page).evaluate("shownRange") == [START, END]

    page.locator("#var-model summary").click()
    page.get_by_label(ODD, exact=True).check()
    assert sorted(asked(settled(page))["var-model"]) == ["respelled", ODD]
    assert sorted(drawn(page)["Requests waiting"]["legend"]) == [EAST, "east odd respelled", WEST]

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.locator("#theme").click()
    page.reload()
    assert asked(page)["theme"] == ["dark"] and background() != light

    # The browser is five and a half hours ahead of UTC.
    page.locator("#range summary").click()
    page.get_by_label("From").fill("2026-01-31 05:30:00")
    page.get_by_label("To", exact=True).fill("2026-01-31 06:30")
    page.get_by_role("button", name="Apply").click()
    assert settled(page).evaluate("shownRange") == [1769817600, 1769821200]


def test_a_label_value_stays_text_in_the_page_and_in_promql_and_fits_a_phone(show):
    page = show("overview", width=375, model=MARKUP)
    assert tiles(panel(page, "Waiting now")) == {f"east odd {MARKUP}": ["13", None]}
    assert page.locator("#var-model b").inner_text() == MARKUP
    assert page.locator("img").count() == 0 and overflow(page) == 0


def test_a_failed_refresh_takes_the_old_numbers_away_and_the_next_brings_them_back(show, gate):
    page = show("overview", model=ODD)
    gate.broken = "waiting"
    page.locator("#reload").click()
    failed = panel(settled(page), "Waiting now").inner_text()
    assert "Query failed" in failed and "the store is on fire" in failed
    assert tiles(panel(page, "Waiting now")) == {} and tiles(panel(page, "Output now"))

    gate.broken = ""
    page.locator("#reload").click()
    assert "Prometheus is unreachable" in settled(page).get_by_role("alert").inner_text()
    assert page.locator(".tile, .plot, td").count() == 0

    gate.broken = None
    page.locator("#refresh").select_option("5s")
    assert tiles(panel(settled(page), "Waiting now"))[EAST][0] == "2" and not page.get_by_role("alert").inner_text()
    # Now the viewer's own server stops answering, and only the timer asks again.
    page.route("**/api/d/*", lambda route: route.abort())
    page.get_by_role("alert").get_by_text("No answer from tokenpager view").wait_for()
    page.unroute_all()
    assert page.locator(".tile, .plot, td").count() == 0


def test_an_empty_panel_says_why(site):
    hung = notices(site, "scheduler", model="hung")
    assert hung["Queue time"]["heading"] == "No traffic"
    assert hung["KV-cache use"]["heading"] == "Nothing matches the selection"
    lacking = hung["Speculative decoding: acceptance"]
    assert lacking["heading"] == "Metric missing" and "speculative decoding" in lacking["text"]
    assert "tokenpager:spec_accepted_tokens_total" in lacking["text"]


def test_the_home_page_lists_alerts_states_and_budgets_and_links_onwards(tab, site, gate, monkeypatch):
    monkeypatch.setattr(server, "time", lambda: END)
    labels = {"alertname": "SloBurnFast", "severity": "page", "target": "chat", "cluster": "west", "llm": ODD}
    link = "https://grafana.example.com/d/tokenpager-requests?var-target=chat"
    annotations = {"summary": MARKUP, "dashboard_url": link}
    began = "2026-01-31T00:30:00.123456789Z"
    gate.alerts = [{"state": "firing", "labels": labels, "annotations": annotations, "activeAt": began}]
    tab.goto(site)
    assert tab.locator("h1").inner_text() == "1 alert is firing"
    assert tab.locator(".alert p").first.inner_text() == MARKUP
    states = tiles(tab.locator("#home"))
    assert states["east odd hung"] == ["No progress", "red"]
    # Every request in the west queued for longer than the SLO's 2 s, of which 10% may.
    assert states[f"{WEST} queue"] == ["-900%", "red"]
    target = tab.get_by_role("link", name="Dashboard").get_attribute("href")
    assert target == "/d/tokenpager-requests?var-target=chat&from=1769817600000&to=now"

    gate.broken = ""
    tab.evaluate("refreshHome()")
    gate.broken = None
    assert "Prometheus is unreachable" in tab.locator("h1").inner_text() and tab.locator(".tile").count() == 0
    tab.evaluate("refreshHome()")
    tab.get_by_role("link", name="Runbook", exact=True).click()
    assert tab.locator("h1").inner_text() == "SloBurnFast" and tab.locator("h2").count() >= 3


def test_credentials_stay_on_the_server(site, gate):
    gate.broken = "waiting"
    pages = [httpx.get(site + path, timeout=120, trust_env=False).text for path in ("/", "/d/tokenpager-overview")]
    sent = json.dumps([pages, messages(site, "overview")])
    gate.broken = None
    assert "on fire" in sent and TOKEN not in sent


def test_a_snapshot_is_one_file_that_shows_every_board(tab, gate, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    access = {"prometheus": {"url": gate.url, "authorization": {"credentials_file": "token"}}}
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump({"version": 1} | constructed.SPEC | access))
    file = tmp_path / "incident.html"
    options = f"view --spec {tmp_path}/spec.yaml --snapshot {file} --from {START} --to {END}".split()
    done = CliRunner().invoke(main, [*options, "--var", f"model={ODD}", "--var", f"model={MARKUP}"])
    assert done.exit_code == 0, done.output
    assert TOKEN not in file.read_text()
    with opened(tab.context.browser, file.as_uri(), offline=True) as page:
        waiting = {name: text for name, (text, _) in tiles(panel(page, "Waiting now")).items()}
        assert waiting == {EAST: "2", WEST: "0", f"east odd {MARKUP}": "13"}
        page.get_by_role("link", name="Scheduler and cache").click()
        panel(page, "Requests waiting").locator(".js-line").first.wait_for(state="attached")
        assert lines(drawn(page)["Requests waiting"])[EAST][-1] == [END, 2]


def test_without_a_spec_it_finds_the_engines_and_reads_their_own_metrics(gate):
    boards = shipped.of_engines_in(gate.prometheus).boards()
    queries = json.dumps(boards["tokenpager-scheduler"])
    assert [name for name in ("vllm", "sglang", "llamacpp", "tgi", "tokenpager:") if name in queries.lower()] == [
        "vllm",
        "sglang",
        "llamacpp",
    ]


def test_the_portable_boards_are_drawn_where_the_rules_have_no_data(gate):
    sets = shipped.of_plan(PLAN)
    assert "tokenpager:" in json.dumps(sets.suited_to(gate.prometheus, START, END))
    assert "tokenpager:" not in json.dumps(sets.suited_to(gate.prometheus, START - 7200, START - 3600))
