"""The verbs on real scrapes of gateways. Expected values are what their clients got."""

import re
from collections import Counter

import pytest

from tests.gateways.capture import load_captures
from tests.gateways.programs import CATALOGUE_NAMES
from tests.history.past import NOW
from tests.support.prometheus import scraped_series

PHASES = load_captures()
# Each life of a gateway. It is restarted twice, and the last one gets no request.
LIVES = (4, 3, 1)
START = NOW - 13 * 86400
END = START + 120 * sum(LIVES) - 15
PRIVATE = r"[0-9a-f]{64}|@example|127\.0\.0\.1|id-search"


def lived(name):
    return [phase for count in LIVES for phase in list(PHASES[name].values())[:count]]


def spec_of(**tenants):
    gateways = {name: {"gateway": kind, "selector": {"job": name}} for name, kind in CATALOGUE_NAMES.items()}
    gateways["litellm"] |= {"tenants": tenants, "targets": ["chat"]}
    return {"targets": {"chat": {"engine": "vllm", "urls": ["a"]}}, "gateways": gateways}


@pytest.fixture(scope="module", autouse=True)
def _loaded(prometheus):
    for name in CATALOGUE_NAMES:
        pages = [phase["page"] for phase in lived(name) for _ in range(8)]
        prometheus.load(
            scraped_series(list(zip(range(START, END + 1, 15), pages, strict=True)), job=name, instance="a")
        )
        failing = [PHASES[name][phase]["page"] for phase in PHASES[name]] + [None] * 10
        scrapes = [(START - 3600 + 15 * index, page) for index, page in enumerate(failing)]
        prometheus.load(scraped_series(scrapes, job=name, instance="a"))


def got(clients):
    return [len(clients), *(sum(each[key] for each in clients) for key in ("prompt_tokens", "completion_tokens"))]


def test_tenants_and_gateways_have_the_totals_that_their_clients_got(verbs):
    found = verbs.json("report", START, END, spec=spec_of())
    clients = [client for phase in lived("litellm") for client in phase["clients"]]
    teams = {team: got([each for each in clients if each["team"] == team]) for team in ("search", "support", "limited")}
    tenants = {each["tenant"]: each for each in found["tenants"]}
    assert {
        name: [each["requests"], each["prompt_tokens"], each["generation_tokens"]] for name, each in tenants.items()
    } == teams
    assert tenants["support"]["cost_share"] == pytest.approx(sum(teams["support"][1:]) / sum(got(clients)[1:]))
    answered = [each["seconds"] for each in clients if each["team"] == "search" and each["status"] == 200]
    assert tenants["search"]["mean_latency"] == pytest.approx(sum(answered) / len(answered), rel=0.1)
    sent = {name: sum(len(phase["clients"]) for phase in lived(name)) for name in CATALOGUE_NAMES}
    assert {each["target"]: each["requests"] for each in found["usage"]} == sent | {"chat": None}
    assert found["total"]["requests"] is None
    assert {each["attained"] for each in found["slos"] if each["target"] != "chat"} == {1}


def test_errors_go_to_their_tenant_and_the_smallest_tenants_are_summed(verbs):
    found = verbs.json("report", START - 3600, START - 3000, spec=spec_of(by="key_alias", keep=1))
    failed = Counter(c["team"] for phase in PHASES["litellm"].values() for c in phase["clients"] if c["status"] >= 500)
    errors = {each["tenant"]: each["errors"] for each in found["tenants"]}
    assert errors == {"search-key": failed["search"], "(other)": failed["support"]}


@pytest.mark.long
def test_nothing_private_is_written_unless_the_spec_asks(verbs, tmp_path):
    for verb in ("backtest", "suggest", "report"):
        result = verbs.run(
            verb, START - 3600, START - 3300, "--html", page := tmp_path / f"{verb}.html", spec=spec_of()
        )
        assert result.exit_code == 0 and "litellm" in result.stdout
        assert not re.search(PRIVATE, result.output + page.read_text().partition("<script>")[0])
    assert "search@example.org" in verbs.run("report", START, END, spec=spec_of(by="user_email")).stdout
