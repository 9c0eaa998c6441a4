"""The recorded status of constructed servers, with the rules and alerts running in promtool."""

import random

import pytest

from tests.support import promtool
from tests.support.simulator import Request, Server, arrivals, scraped
from tests.support.specs import plan_of
from tokenpager import names
from tokenpager.monitors.boards.status import WORDS

SECONDS, TROUBLE = 600, 300
TIMES = range(0, SECONDS + 1, 15)


def traffic(**trouble):
    times = arrivals(random.Random(1), 1, 0, SECONDS)
    return [Request(at, 2, **(trouble if at > TROUBLE else {})) for at in times]


# The spec's keys, a server for each replica, and the word expected at the end.
CASES = {
    "Serving": ({}, [Server(traffic())]),
    "Idle": ({}, [Server([])]),
    "Down": ({}, [Server(traffic(), stop=TROUBLE)]),
    "Starting": ({}, [Server([], start=SECONDS + 1)]),
    "Scaled to zero": ({"min_replicas": 0}, [Server(traffic(), stop=TROUBLE)]),
    "Too few replicas": ({"min_replicas": 2}, [Server(traffic()), Server(traffic(), stop=TROUBLE)]),
    "No progress": ({}, [Server(traffic(), frozen=(TROUBLE, SECONDS + 1))]),
    "Failing": ({}, [Server(traffic(fails=True))]),
    "Paging": ({}, [Server(traffic(delay=5))]),
    "Ticket open": ({"model": "another"}, [Server(traffic())]),
    "Missing its SLO": (
        {},
        [
            Server(
                [Request(at, 2, delay=5 * (at % 10 == 0 and at > 480)) for at in range(SECONDS)]
                + [Request(500.5, 2, delay=5)] * 15
            )
        ],
    ),
    "No metrics": ({}, []),
}


@pytest.fixture(scope="module")
def words():
    targets = {
        f"t{n}": {"engine": "vllm", "selector": {"job": f"t{n}"}, **keys} for n, (keys, _) in enumerate(CASES.values())
    }
    series = [
        one
        for n, (_, servers) in enumerate(CASES.values())
        for replica, server in enumerate(servers)
        for one in scraped([server], TIMES, job=f"t{n}", instance=f"r{replica}")
    ]
    series.append(
        ({"__name__": "up", "job": f"t{list(CASES).index('No metrics')}", "instance": "r0"}, [1] * len(TIMES))
    )
    alerts = ("SloBurnSevere", "ModelNameChanged")
    groups = promtool.groups_for(plan_of({"targets": targets}), lambda rule: rule.name in (names.MODEL_STATUS, *alerts))
    query = f"max by (target, model_name) ({names.MODEL_STATUS})"
    (found,), _ = promtool.evaluate(groups, series, 15, [(query, SECONDS)])
    return {
        word: [WORDS[code][0] for labels, code in found if labels["target"] == f"t{n}"] for n, word in enumerate(CASES)
    }


def test_each_server_gets_its_one_word(words):
    assert words == {word: [word] for word in CASES}
