"""Records each gateway's /metrics under health and faults, and what its clients got.

Usage: python -m tests.gateways.capture
"""

import json
import lzma
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.gateways.programs import CATALOGUE_NAMES, ask, gateway
from tests.support.engines import llama_server

CAPTURES = Path(__file__).parent / "captures.json.xz"
SERVED = [{"team": team, "stream": stream} for team in ("search", "search", "support") for stream in (False, True)]
REFUSED = [{"model": "absent"}, {"messages": [{"role": "user", "content": "word " * 3000}]}, *[{"team": "limited"}] * 3]
LONG_STREAM = [{"stream": True, "max_tokens": 150, "ignore_eos": True}]
IMPATIENT = [{"timeout": 6}, {"timeout": 6, "stream": True}]


def load_captures():
    """For each program and phase, the `page` that was scraped and what its `clients` got."""
    return json.loads(lzma.decompress(CAPTURES.read_bytes()))


def main():
    with ExitStack() as stack, ThreadPoolExecutor(16) as pool:
        engines = [stack.enter_context(llama_server("--threads", "1")) for _ in range(2)]
        processes = [psutil.Process(engine.process.pid) for engine in engines]
        urls = [engine.url for engine in engines]
        gateways = {name: stack.enter_context(gateway(name, urls)) for name in CATALOGUE_NAMES}
        captures = {name: {} for name in gateways}

        def capture(phase, requests):
            def of(name):
                answers = [ask(gateways[name].url, **request) for request in requests]
                # LiteLLM counts a request a moment after it has answered.
                time.sleep(5)
                captures[name][phase] = {"clients": answers, "page": gateways[name].page()}

            list(pool.map(of, gateways))
            CAPTURES.write_bytes(lzma.compress(json.dumps(captures, indent=0).encode()))

        capture("fresh", [])
        capture("healthy", SERVED)
        capture("a long stream", LONG_STREAM)
        capture("clients' own errors", REFUSED)
        for process in processes:
            process.suspend()
        capture("frozen backends, and clients gave up", IMPATIENT)
        held = [pool.submit(ask, each.url, stream=stream) for each in gateways.values() for stream in (False, True)]
        capture("frozen backends, and two clients wait", [])
        for process in processes:
            process.resume()
        for request in held:
            request.result()
        capture("thawed", [])
        engines[0].kill()
        capture("one backend killed", SERVED)
        engines[1].kill()
        capture("both killed", SERVED)
        # The routers give a backend up after three failed health checks, a minute apart.
        time.sleep(200)
        capture("both dead for minutes", SERVED)


if __name__ == "__main__":
    main()
