"""The gateways' catalogue files, rules and boards on real scrapes. Expected values are what their clients got."""

import re
from collections import Counter
from itertools import pairwise

import pytest
import yaml

from tests.check.support import SERVED, check, run, serving
from tests.gateways.capture import load_captures
from tests.gateways.programs import CATALOGUE_NAMES
from tests.support.panels import Viewer, panels_of
from tests.support.prometheus import running_prometheus, scraped_series
from tests.support.specs import plan_of
from tokenpager import bundle
from tokenpager.catalogue import load_catalogue
from tokenpager.errors import UserError
from tokenpager.live.check import check_contract
from tokenpager.live.scrape import parse_scrape, signal_value
from tokenpager.render import grafana

PHASES = load_captures()
START, PHASE_SECONDS = 1_760_000_400, 120
CHAT = {"chat": {"engine": "vllm", "urls": ["chat:1"], "probe": False}}
each_gateway = pytest.mark.parametrize("name", CATALOGUE_NAMES)


def value(name, phase, signal, suffix=""):
    catalogue, scrape = load_catalogue(), parse_scrape(PHASES[name][phase]["page"])
    return signal_value(scrape, catalogue.engines[CATALOGUE_NAMES[name]], catalogue.signals[signal], suffix) or 0


def rise(name, phase, signal, suffix=""):
    before = dict(pair[::-1] for pair in pairwise(PHASES[name]))[phase]
    return value(name, phase, signal, suffix) - value(name, before, signal, suffix)


@each_gateway
def test_each_phase_counts_what_the_clients_got(name):
    for phase in (phase for phase in list(PHASES[name])[1:] if not re.search("frozen|thawed", phase)):
        statuses = [answer["status"] for answer in PHASES[name][phase]["clients"]]
        own_doing = sum(400 <= status < 500 for status in statuses) if "own errors" in phase else 0
        expected = [len(statuses), len(statuses) - statuses.count(200) - own_doing, own_doing]
        assert [rise(name, phase, signal) for signal in ("responses", "errors", "gateway_refused")] == expected, phase


@each_gateway
def test_a_dead_backend_shows_as_failed_attempts(name):
    assert [rise(name, phase, "gateway_failed_attempts") for phase in ("healthy", "clients' own errors")] == [0, 0]
    assert rise(name, "one backend killed", "gateway_failed_attempts") > rise(name, "one backend killed", "errors")
    if name != "litellm":
        assert [value(name, phase, "gateway_backends_up") for phase in ("healthy", "both dead for minutes")] == [2, 0]


@each_gateway
def test_only_litellm_times_a_whole_stream(name):
    [stream] = PHASES[name]["a long stream"]["clients"]
    timed = rise(name, "a long stream", "e2e_latency" if name == "litellm" else "gateway_reply_time", "_sum")
    assert timed / stream["seconds"] > 0.9 if name == "litellm" else timed / stream["seconds"] < 0.2


@each_gateway
def test_check_knows_the_gateway_in_every_phase(name):
    for phase, captured in PHASES[name].items():
        contract = check_contract(parse_scrape(captured["page"]))
        faults = [found for found in contract.findings if found.code != "no-requests"]
        assert (contract.engine.name, faults) == (CATALOGUE_NAMES[name], []), phase


@each_gateway
def test_init_puts_the_gateway_in_front_of_the_engine(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = PHASES[name]["healthy"]["page"]
    with serving({"/metrics": SERVED}) as engine, serving({"/metrics": page, "/metrics/": page}) as gateway:
        assert run("init", engine, gateway).exit_code == 0
        report = check()
    [found] = yaml.safe_load((tmp_path / "tokenpager.yaml").read_text())["gateways"].values()
    assert (found["gateway"], found["urls"], found["targets"]) == (CATALOGUE_NAMES[name], [gateway], ["smol"])
    assert (report.faults, {server["engine"] for server in report.data["servers"]}) == ([], {"vllm", found["gateway"]})


def plan_with(**tenants):
    gateways = {
        name: {"gateway": own, "urls": [f"{name}:1"], "targets": ["chat"]} for name, own in CATALOGUE_NAMES.items()
    }
    gateways["litellm"]["tenants"] = tenants
    return plan_of({"targets": CHAT, "gateways": gateways})


@pytest.fixture(scope="module")
def recorded():
    """Each phase's page is scraped for two minutes."""
    times = range(START, START + PHASE_SECONDS * (len(PHASES["litellm"]) + 1), 15)
    with running_prometheus() as prometheus:
        for name, phases in PHASES.items():
            pages = [captured["page"] for captured in phases.values()]
            scrapes = [(at, pages[min((at - START) // PHASE_SECONDS, len(pages) - 1)]) for at in times]
            prometheus.load(scraped_series(scrapes, job=name, instance=f"{name}:1"))
        prometheus.load(scraped_series([(at, SERVED) for at in times], job="chat", instance="chat:1"))
        prometheus.record(plan_with(keep=2), times[0], times[-1])
        yield prometheus, times[-1]


def test_the_tenants_totals_are_what_their_clients_got(recorded):
    prometheus, _ = recorded
    counted = Counter()
    for answer in (answer for phase in list(PHASES["litellm"].values())[:4] for answer in phase["clients"]):
        team = answer["team"] if answer["team"] in ("search", "support") else "(other)"
        counted.update({(team, "A"): 1, (team, "C"): answer["prompt_tokens"], (team, "D"): answer["completion_tokens"]})
    board = Viewer(grafana.recorded(plan_with(keep=2))["tenants"], prometheus, START, START + 4 * PHASE_SECONDS)
    shown = {(line.labels["tenant"], line.ref_id): line.value for line in board.lines("Totals in this time range")}
    assert {key: shown[key] for key in counted} == pytest.approx(counted)
    tokens = {team: counted[team, "C"] + counted[team, "D"] for team, _ in counted}
    assert {team: shown[team, "F"] for team in tokens} == pytest.approx(
        {team: count / sum(tokens.values()) for team, count in tokens.items()}
    )


def test_nothing_private_is_recorded(recorded):
    prometheus, end = recorded
    private = set(re.findall(r'(?:hashed_api_key|user_email|user)="([^"]{5,})"', PHASES["litellm"]["healthy"]["page"]))
    series = prometheus.api("series", {"match[]": '{__name__=~"tokenpager:.+",target="litellm"}', "end": end})
    values = {text for labels in series for text in labels.values()}
    assert len(private) >= 6
    assert {"search", "support"} <= values
    assert not values & {*private, "127.0.0.1"}


def test_every_panel_of_the_gateway_boards_has_data(recorded):
    prometheus, _ = recorded
    boards, empty = grafana.recorded(plan_with(keep=2)), []
    for stem in ("gateways", "tenants"):
        # As a page about one gateway opens it.
        viewer = Viewer(boards[stem], prometheus, START, START + 3 * PHASE_SECONDS + 45, target="smg", model="smg")
        empty += [
            panel["title"] for panel, lines in zip(panels_of(boards[stem]), viewer.run(), strict=True) if not lines
        ]
    # There is no GPU, and the one scrape of the engine stands still.
    assert empty == ["Each replica's share of the work", "GPU utilisation"]


@pytest.mark.parametrize(
    ("gateway", "problem"),
    [
        ({"gateway": "litelm"}, "litellm"),
        ({"gateway": "vllm"}, "list an engine under `targets`"),
        ({"targets": ["chta"]}, "chat"),
        ({"serve": {"model": "m"}}, "only a target has this key"),
        ({"alerts": {"GatewayDwn": {}}}, "GatewayDown"),
        ({"tenants": {"keep": 0}}, "keep"),
    ],
)
def test_a_mistake_names_its_line_and_fix(gateway, problem):
    with pytest.raises(UserError, match=rf":\d+: .*{problem}"):
        plan_of({"targets": CHAT, "gateways": {"edge": {"gateway": "litellm", "urls": ["g:1"], **gateway}}})


def test_compose_and_kubernetes_scrape_a_gateway_and_route_its_pages():
    hook = {"page": {"webhook_configs": [{"url": "http://edge-team"}]}}
    gateways = {
        "edge": {"gateway": "litellm", "urls": ["g:4000"], "api_key_file": "secrets/key", "receivers": hook},
        "router": {"gateway": "smg", "selector": {"job": "router"}},
    }
    cluster = {"monitors": {"router": {"pods": {"app": "router"}, "port": 29000}}}
    files = bundle.build(plan_of({"targets": CHAT, "gateways": gateways, "kubernetes": cluster}))
    jobs = {job["job_name"]: job for job in yaml.safe_load(files["stack/prometheus/prometheus.yml"])["scrape_configs"]}
    assert (jobs["edge"]["metrics_path"], jobs["edge"]["static_configs"][0]["targets"]) == ("/metrics/", ["g:4000"])
    assert "credentials_file" in jobs["edge"]["authorization"]
    assert "page-edge" in files["stack/alertmanager/alertmanager.yml"]
    objects = [yaml.safe_load(text) for path, text in files.items() if re.match("kubernetes/.*(edge|router)", path)]
    assert {"ScrapeConfig", "PodMonitor", "PrometheusRule", "AlertmanagerConfig"} <= {made["kind"] for made in objects}
