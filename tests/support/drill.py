"""A recorded drill on real vLLM: healthy traffic, two freezes and an overload, with what the clients saw."""

import json
import lzma
from dataclasses import dataclass
from functools import cache

from tests.support.prometheus import STALE
from tests.support.tools import ROOT


@dataclass(frozen=True)
class Drill:
    spec: dict
    phases: list  # {phase: healthy, freeze or overload; start, end}
    series: list  # (labels, [(Unix time, value or STALE)]): everything scraped, ready for LoadedPrometheus.load
    alerts: list  # the firing ALERTS series of the live Prometheus, in the same form
    notifications: list  # {at, receiver, status, alerts: [labels]}
    clients: list  # {start, first_token, end, prompt_tokens, tokens, outcome: answered, stopped or timed out}


@cache
def recorded_drill(path=ROOT / "tests/history/recordings/drill.json.xz"):
    data = json.loads(lzma.decompress(path.read_bytes()))
    for part in ("series", "alerts"):
        data[part] = [(labels, [(at, STALE if v is None else v) for at, v in points]) for labels, points in data[part]]
    return Drill(**data)
