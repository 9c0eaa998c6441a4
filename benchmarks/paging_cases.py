"""The faults and the healthy hours of the paging benchmark. Each case gives the addresses of one simulated fleet."""

from dataclasses import dataclass, replace
from math import inf
from random import Random

from tests.support.simulator import Request, Server, arrivals

HOUR = 3600
FAULT_SECONDS = 660


@dataclass(frozen=True)
class Address:
    servers: list[Server]
    listed: tuple[float, float] = (0, inf)


def chat(random: Random, rate: float, start: float, end: float, patience: float = inf) -> list[Request]:
    return [Request(at, random.uniform(1, 3), patience) for at in arrivals(random, rate, start, end)]


def _steady(random: Random, onset: float, patience: float = inf) -> list[Request]:
    return chat(random, random.uniform(0.5, 2), 0, onset + 2 * FAULT_SECONDS, patience)


def _during(requests: list[Request], onset: float, **changes: float) -> list[Request]:
    return [replace(r, **changes) if onset <= r.arrival < onset + FAULT_SECONDS else r for r in requests]


def crash(random: Random, onset: float) -> list[Address]:
    requests = _steady(random, onset)
    return [Address([Server(requests, stop=onset), Server(requests, start=onset + FAULT_SECONDS)])]


def hang_while_busy(random: Random, onset: float) -> list[Address]:
    requests = [*_steady(random, onset), Request(onset - 1, 3)]
    return [Address([Server(requests, slots=64, frozen=(onset, onset + FAULT_SECONDS))])]


def hang_with_gauges_at_zero(random: Random, onset: float) -> list[Address]:
    """It freezes in a lull. Its first trace is the first client to time out, so that is put at `onset`."""
    frozen = onset - 30
    requests = [r for r in _steady(random, onset, patience=30) if not frozen - 5 < r.arrival < frozen]
    return [Address([Server([*requests, Request(frozen, 2, 30)], frozen=(frozen, onset + FAULT_SECONDS))])]


def all_requests_failing(random: Random, onset: float) -> list[Address]:
    return [Address([Server(_during(_steady(random, onset), onset, fails=True))])]


def thirty_percent_errors(random: Random, onset: float) -> list[Address]:
    requests = _steady(random, onset)
    failing = zip(requests, _during(requests, onset, fails=True), strict=True)
    return [Address([Server([failed if random.random() < 0.3 else served for served, failed in failing])])]


def one_replica_of_three_failing(random: Random, onset: float) -> list[Address]:
    rate = random.uniform(0.2, 0.7)
    broken, *others = (chat(random, rate, 0, onset + 2 * FAULT_SECONDS) for _ in range(3))
    return [Address([Server(requests)]) for requests in (_during(broken, onset, fails=True), *others)]


def queue_collapse(random: Random, onset: float) -> list[Address]:
    """Throughput holds, and every request waits five seconds."""
    return [Address([Server(_during(_steady(random, onset), onset, delay=5))])]


def overload_with_impatient_clients(random: Random, onset: float) -> list[Address]:
    """Three times the capacity arrives, and clients give up after ten seconds."""
    calm = chat(random, 0.5, 0, onset + 2 * FAULT_SECONDS, patience=10)
    return [Address([Server(calm + chat(random, 5, onset, onset + FAULT_SECONDS, patience=10), slots=4)])]


def idle(random: Random) -> list[Address]:
    return [Address([Server([])])]


def one_request_an_hour(random: Random) -> list[Address]:
    """Half of them meet a cold server and miss both SLOs."""
    return [Address([Server([Request(random.uniform(0, HOUR), 2, delay=random.choice((0, 20)))])])]


def bursts(random: Random) -> list[Address]:
    """Ten times the traffic for up to 30 s every ten minutes; and once, 60 at a stroke, half of which miss the SLO."""
    requests = chat(random, 0.5, 0, HOUR)
    for start in arrivals(random, 1 / 600, 0, HOUR):
        requests += chat(random, 5, start, start + random.uniform(5, 30))
    stroke = random.uniform(0, HOUR)
    return [Address([Server(requests + [Request(stroke, random.uniform(1, 3)) for _ in range(60)])])]


def long_generations(random: Random) -> list[Address]:
    return [Address([Server([Request(at, random.uniform(120, 900)) for at in arrivals(random, 1 / 300, 0, HOUR)])])]


def users_pressing_stop(random: Random) -> list[Address]:
    times = arrivals(random, random.uniform(0.02, 0.5), 0, HOUR)
    requests = [Request(at, random.uniform(5, 30), random.choice((inf, random.uniform(1, 5)))) for at in times]
    return [Address([Server(requests, slots=32)])]


def code_completion(random: Random) -> list[Address]:
    """70% are cancelled before their end."""
    requests = []
    for at in arrivals(random, random.uniform(0.2, 3), 0, HOUR):
        work = random.uniform(0.5, 4)
        requests.append(Request(at, work, random.uniform(0.05, work) if random.random() < 0.7 else inf))
    return [Address([Server(requests, slots=8)])]


def _rollout(random: Random, before: dict, after: dict) -> list[Address]:
    """Three replicas restart in turn, in place or under a new address, losing the requests that they held."""
    addresses, in_place, down = [], random.random() < 0.5, random.uniform(300, 1200)
    for _ in range(3):
        back, requests = down + random.uniform(20, 400), chat(random, 0.3, 0, HOUR)
        old, new = Server(requests, stop=down, **before), Server(requests, start=back, **after)
        addresses += (
            [Address([old, new])] if in_place else [Address([old], (0, down + 10)), Address([new], (down, inf))]
        )
        down = back + random.uniform(65, 120)
    return addresses


def rolling_restarts(random: Random) -> list[Address]:
    return _rollout(random, {}, {})


def rolling_upgrades(random: Random) -> list[Address]:
    """Metrics are renamed and respelled, buckets change, and in half of the runs so does the model's name."""
    return _rollout(random, {"old_release": True}, {"model": random.choice(("smol", "s3://models/smol"))})


def scale_down(random: Random) -> list[Address]:
    stops = (inf, inf, random.uniform(300, HOUR), random.uniform(300, HOUR))
    return [
        Address([Server(chat(random, 0.3, 0, HOUR), stop=stop)], (0, stop + random.uniform(0, 90))) for stop in stops
    ]


def model_loading(random: Random) -> list[Address]:
    return [Address([Server(chat(random, 0.5, 0, HOUR), start=random.uniform(60, 840))])]


# Each fault, with the longest that its page may take.
FAULTS = {
    crash: 120,
    hang_while_busy: 120,
    hang_with_gauges_at_zero: 120,
    all_requests_failing: 120,
    thirty_percent_errors: 180,
    one_replica_of_three_failing: 180,
    queue_collapse: 120,
    overload_with_impatient_clients: 180,
}
FOUR_TIMES_SOONER = (all_requests_failing, queue_collapse)
HEALTHY = (
    idle,
    one_request_an_hour,
    bursts,
    long_generations,
    users_pressing_stop,
    code_completion,
    rolling_restarts,
    scale_down,
    model_loading,
    rolling_upgrades,
)
