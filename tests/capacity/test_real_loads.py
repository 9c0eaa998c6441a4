"""Recordings of real vLLM, against what `vllm bench serve` measured on the same server afterwards."""

import pytest

from tests.capacity.recordings import measured_limit, predict, recording, spec_of
from tests.support.specs import plan_of
from tokenpager import names


@pytest.fixture(scope="module")
def recorded(prometheus):
    found = {name: recording(name) for mix in ("long-prompts", "long-outputs") for name in (f"{mix}-1", f"{mix}-2")}
    for each in found.values():
        prometheus.load(each.series(job=each.name))
    return found


# The server had places for 16 requests, and a budget of 512 tokens for each step.
@pytest.mark.parametrize(
    ("name", "under", "binds"),
    [
        ("long-prompts-1", 2.5, "token-budget"),
        ("long-outputs-1", 1, "sequence-limit"),
        ("long-prompts-2", 1, "token-budget"),
        ("long-outputs-2", 1, "sequence-limit"),
    ],
)
def test_the_limit_and_what_binds(prometheus, recorded, name, under, binds):
    found, measured = predict(prometheus, recorded[name], under), measured_limit(recorded[name], under)
    assert found.limit.estimate == pytest.approx(measured, rel=0.2)
    assert found.limit.low < measured < found.limit.high
    assert found.bottleneck.code == binds
    assert {"prompt": found.mix.prompt, "output": found.mix.output} == pytest.approx(
        recorded[name].data["mix"], rel=0.1
    )


def test_an_slo_that_never_broke_gives_a_load_that_the_load_test_bore(prometheus, recorded):
    found = predict(prometheus, each := recorded["long-outputs-1"], 2.5)
    assert measured_limit(each, 2.5) is None
    assert found.limit.kind == "at least"
    assert found.limit.low <= each.data["load_test"][-1]["rate"]


def test_the_recorded_demand_is_the_rate_that_the_clients_sent(prometheus, recorded):
    each = recorded["long-outputs-1"]
    window, sent = each.phases["history"], each.data["phases"][0]["requests"]
    block = {"workload": "a", "namespace": "a", "requests_per_replica": 4, "max_replicas": 9}
    plan = plan_of(spec_of(each.name, autoscale=block | {"prometheus_url": "http://prometheus:9090"}))
    prometheus.record(plan, window.start, window.end)
    # Demand looks back two minutes, which is one rise and fall of the load.
    (demand,) = prometheus.query_range(names.TARGET_DEMAND, window.start + 130, window.end, 10)
    values = [value for _, value in demand.points]
    assert sum(values) / len(values) == pytest.approx(sent / window.seconds, rel=0.1)
