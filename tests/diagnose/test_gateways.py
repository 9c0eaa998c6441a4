"""A constructed LiteLLM in front of a constructed vLLM."""

from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate

import pytest

from tests.diagnose.constructed import LATE, PERIODS, Load, during, exported, scrape_times, serve
from tests.support.specs import plan_of
from tokenpager.live.history.diagnose import diagnose

CALM = serve()


def litellm(job, requests, team_of=lambda index, request: ("search", "support")[index % 2], added=0, failing=False):
    """From LATE on, it takes `added` seconds longer, or fails every request."""
    events = {}
    for index, request in enumerate(requests):
        is_late = request.arrived >= LATE
        took, status = request.finished - request.arrived + added * is_late, "500" if failing and is_late else "200"
        amounts = {"proxy_total_requests_metric_total": 1}
        if status == "200":
            amounts |= {"request_total_latency_metric_sum": took, "request_total_latency_metric_count": 1}
            amounts |= {"input_tokens_metric_total": request.prompt, "output_tokens_metric_total": request.output}
        for name, amount in amounts.items():
            events.setdefault((name, team_of(index, request), status), []).append((request.arrived + took, amount))
    own = {"job": f"{job}-g", "instance": "g:4000"}
    yield own | {"__name__": "litellm_in_flight_requests"}, [(at, 1) for at in scrape_times()]
    for (name, team, status), listed in events.items():
        moments, amounts = zip(*sorted(listed), strict=True)
        totals = list(accumulate(amounts))
        points = [(at, totals[bisect_right(moments, at) - 1]) for at in scrape_times() if at >= moments[0]]
        yield own | {"__name__": f"litellm_{name}", "team_alias": team, "status_code": status}, points


@pytest.fixture
def causes(prometheus, job):
    """Of each layer, when the page of `target` is looked into."""

    def found(engine, gateway, target="edge"):
        prometheus.load([*exported(engine, job), *gateway])
        edge = {"gateway": "litellm", "selector": {"job": f"{job}-g"}, "targets": ["chat"]}
        chat = {"engine": "vllm", "selector": {"job": job}}
        plan = plan_of({"targets": {"chat": chat}, "gateways": {"edge": edge}, "gpus": {"selector": {"job": job}}})
        report = diagnose(prometheus, PERIODS, plan, target, {"edge": "edge", "chat": "m"}[target])
        return {each.fleet.target: each.causes for each in report.diagnoses}

    return found


def leading(found):
    return {target: causes[0].code if causes else None for target, causes in found.items()}


def test_a_healthy_path_blames_nobody(causes, job):
    assert leading(causes(CALM, litellm(job, CALM))) == {"edge": None, "chat": None}


@pytest.mark.parametrize("fault", ["slow", "failing", "dead"])
def test_the_gateway_is_blamed_while_its_engine_is_well(causes, job, fault):
    served = CALM if fault == "slow" else [request for request in CALM if request.arrived < LATE]
    gateway = litellm(job, CALM, added=5 * (fault == "slow"), failing=fault == "failing")
    found = causes(served, during(gateway, end=LATE) if fault == "dead" else gateway)
    assert leading(found) == {"edge": "gateway", "chat": None}


def test_a_slow_engine_is_not_blamed_on_its_gateway(causes, job):
    slow = serve(token_time=0.05)
    assert leading(causes(slow, litellm(job, slow))) == {"edge": "slower-engine", "chat": "slower-engine"}


@pytest.mark.parametrize(("team", "shown"), [("batch", "batch"), ("ann@example.org", "(hidden)"), (None, None)])
def test_one_tenants_burst_is_named_and_everybodys_growth_is_not(causes, job, team, shown):
    load = replace(Load(), slots=6)
    busy = serve(load, rate=3)

    def team_of(index, request):
        return team if team and request.arrived >= LATE and index % 3 else ("search", "support")[index % 2]

    found = causes(busy, litellm(job, busy, team_of), "chat")
    assert set(leading(found).values()) == {"tenant-burst" if team else "more-traffic"}
    assert not team or found["chat"][0].evidence.startswith(f"{shown} went from 0 to")
