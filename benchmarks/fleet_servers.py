"""A fleet of constructed replicas: each has the series of one real vLLM page, and repeats that page's traffic."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache

from tests.boards.recording import page_at
from tests.support.fake_server import FakeServer
from tests.support.prometheus import scraped_series
from tests.support.specs import plan_of

INTERVAL = 15
PLAN = plan_of(
    {"scrape_interval": f"{INTERVAL}s", "targets": {"fleet": {"engine": "vllm", "selector": {"job": "vllm"}}}}
)
RECORDED_AT = 340


@cache
def _samples() -> list[tuple[dict[str, str], float, bool]]:
    """Labels, value, and whether it is a counter."""
    return [
        (labels, points[0][1], labels["__name__"].endswith(("_total", "_bucket", "_sum", "_count")))
        for labels, points in scraped_series([(0, page_at(RECORDED_AT))])
    ]


def history(replicas: int, times: range, metrics: Iterable[str]) -> Iterator[tuple[dict[str, str], list]]:
    """Only what the boards under test read, as loading the past is slow."""
    wanted = ("up", "http_requests_total", "vllm:request_params_n_count", *(f"vllm:{name}" for name in metrics))
    for labels, value, rises in _samples():
        if labels["__name__"].startswith(wanted) and not labels["__name__"].endswith("_created"):
            points = [(at, value * (step if rises else 1)) for step, at in enumerate(times, 1)]
            for replica in range(replicas):
                yield labels | {"job": "vllm", "instance": f"replica-{replica}"}, points


@lru_cache(maxsize=2)
def _page(second: int) -> bytes:
    lines = []
    for labels, value, rises in _samples():
        own = ",".join(f'{name}="{text}"' for name, text in labels.items() if name != "__name__")
        if labels["__name__"] != "up":
            lines.append(f"{labels['__name__']}{{{own}}} {value * (second if rises else 1)}\n")
    return "".join(lines).encode()


@contextmanager
def serving() -> Iterator[str]:
    """The address of a server that answers for every replica."""
    began = time.monotonic()

    with FakeServer(otherwise=lambda _: _page(int(time.monotonic() - began) + 1), keep_alive=True) as server:
        yield server.address
