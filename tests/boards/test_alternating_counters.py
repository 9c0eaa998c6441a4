"""Two processes answer one address in turn. Prometheus takes each fall for a restart, so rates are far too high."""

import time

import pytest

from tests.support.panels import SETS, Viewer
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of

PLAN = plan_of({"targets": {"chat": {"engine": "vllm", "selector": {"job": "chat"}}}})
END = int(time.time()) // 60 * 60 - 600
TIMES = range(END - 150, END + 1, 15)


@pytest.fixture(scope="module")
def prometheus():
    with running_prometheus() as server:
        for replica, gap in (("steady", 0), ("alternating", 1_000_000)):
            own = {"job": "chat", "instance": replica, "model_name": "m"}
            tokens = [(at, 100 * (at - TIMES[0]) + gap * (n % 2)) for n, at in enumerate(TIMES)]
            server.load(
                [
                    ({"__name__": "up", "job": "chat", "instance": replica}, [(at, 1) for at in TIMES]),
                    ({"__name__": "vllm:num_requests_running", **own}, [(at, 2) for at in TIMES]),
                    ({"__name__": "vllm:generation_tokens_total", **own}, tokens),
                ]
            )
        server.record(PLAN, TIMES[0], END)
        yield server


@pytest.mark.parametrize("which", SETS)
def test_only_the_steady_replica_has_a_throughput(prometheus, which):
    dashboards = SETS[which][1](PLAN)
    overview, replicas = (Viewer(dashboards[stem], prometheus, END - 60, END) for stem in ("overview", "replicas"))
    assert overview.last("Output now") == pytest.approx({"chat m": 100})
    assert replicas.last("Output by replica") == pytest.approx({"chat m steady": 100})
    resets = replicas.last("Counter resets")
    assert resets["chat m steady"] == 0 and resets["chat m alternating"] > 1


@pytest.mark.parametrize(("replica", "jumping"), [("steady", 0), ("alternating", 1)])
def test_the_portable_set_warns_of_its_other_rates(prometheus, replica, jumping):
    overview = Viewer(SETS["portable"][1](PLAN)["overview"], prometheus, TIMES[0], END, replica=replica)
    assert overview.last("Counters") == {"vllm": jumping}
