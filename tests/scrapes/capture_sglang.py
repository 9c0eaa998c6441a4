"""Sends real SGLang one kind of traffic after another, and saves its /metrics beside what the clients saw.

Run scripts/sglang-drill once, and then `python -m tests.scrapes.capture_sglang`.
"""

import json
import lzma
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.engines import sglang
from tests.support.tools import wait_until

PHASES = Path(__file__).with_name("sglang-1.0.1-phases.json.xz")
KV_TOKENS, MOST_RUNNING, CROWD = 256, 4, 6
# SGLang sets its gauges at every 40th decoding step.
_GAUGE_STEPS = 42


def load_phases():
    """For each, in order: its last page, the clients that ended in it, and the retractions logged so far."""
    return json.loads(lzma.decompress(PHASES.read_bytes()))


class Clients:
    def __init__(self, engine):
        self._http = httpx.Client(base_url=engine.url, timeout=600, trust_env=False, follow_redirects=True)
        self._engine, self._ended, self.phases, self.streamed = engine, [], {}, {}

    def ask(self, prompt, tokens, *, stream=False, leaves=False, **options):
        body = {"model": "smol", "prompt": prompt, "max_tokens": tokens, "min_tokens": tokens, "temperature": 0}
        body |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        seen, started = {"stream": stream}, time.monotonic()
        with suppress(httpx.ReadTimeout), self._http.stream("POST", "/v1/completions", json=body, **options) as reply:
            seen["status"] = reply.status_code
            for line in (line for line in reply.iter_lines() if "{" in line):
                seen.setdefault("first_token", time.monotonic() - started)
                seen["usage"] = json.loads(line.removeprefix("data:")).get("usage")
                self.streamed[prompt] = self.streamed.get(prompt, 0) + 1
                if leaves:
                    break
        self._ended.append(seen | {"seconds": time.monotonic() - started})

    def check_health(self):
        self._http.get("/health").raise_for_status()

    def end_phase(self, name, settle=1):
        time.sleep(settle)
        page = self._http.get("/metrics").text
        retracted = sum(map(int, re.findall(r"#retracted_reqs: (\d+)", self._engine.child.log_tail(2000))))
        self.phases[name], self._ended = {"page": page, "clients": self._ended, "logged_retractions": retracted}, []


def capture(clients):
    clients.end_phase("started", settle=15)
    for tokens in (4, 6, 8):
        clients.ask("Water boils at a temperature of", tokens)
    clients.end_phase("plain")
    for tokens in (5, 7):
        clients.ask("Water boils at a temperature of", tokens, stream=True)
    clients.end_phase("streamed")
    clients.check_health()
    clients.end_phase("health")
    clients.ask("Too long", 5000)
    clients.end_phase("refused")
    clients.ask("Once upon", 200, stream=True, leaves=True)
    clients.end_phase("left a stream", settle=10)
    clients.ask("Long ago", 200, timeout=1)
    clients.end_phase("left a plain request", settle=15)
    clients.streamed.clear()
    with ThreadPoolExecutor(CROWD) as pool:
        # Together they outgrow the KV cache.
        crowd = [pool.submit(clients.ask, f"{number} is a number", 75, stream=True) for number in range(CROWD)]
        wait_until(lambda: max(clients.streamed.values(), default=0) > _GAUGE_STEPS, 300, "the gauges to be set")
        clients.end_phase("crowded", settle=0)
    for request in crowd:
        request.result()
    clients.end_phase("retracted")


if __name__ == "__main__":
    flags = ("--max-total-tokens", KV_TOKENS, "--max-running-requests", MOST_RUNNING, "--enable-cache-report")
    with sglang(*flags, "--schedule-conservativeness", 0.1) as server:
        capture(everyone := Clients(server))
    PHASES.write_bytes(lzma.compress(json.dumps(everyone.phases).encode()))
    PHASES.with_name("sglang-1.0.1-served.txt").write_text(everyone.phases["streamed"]["page"])
