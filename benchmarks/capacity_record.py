"""Record real vLLM under changing load, then load-test it: python -m benchmarks.capacity_record MIX OUT.json.gz

MIX is a key of MIXES. A run takes 20 minutes, and needs a core to itself: start it with `taskset -c 0`.
The load test is `vllm bench serve`, which times requests at the client and reads none of the server's metrics.
"""

import asyncio
import json
import math
import random
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx

from tests.diagnose import recordings
from tests.support.engines import small_model, vllm
from tests.support.tools import tool


@dataclass(frozen=True)
class Mix:
    prompt: int  # tokens, on average
    output: int


MIXES = {"long-prompts": Mix(128, 4), "long-outputs": Mix(16, 24)}
SPREAD = 0.3  # lengths are uniform within this share of the mean
FLAGS = ("--max-num-seqs=16", "--max-num-batched-tokens=256", "--max-model-len=256")
SCRAPE_INTERVAL = 2
HISTORY_SECONDS = 600
# The load test's rates, as shares of what the server finishes when it is never idle.
LADDER = (0.45, 0.6, 0.72, 0.84, 0.96, 1.08)
RUNG_SECONDS = 75
KEPT_BUCKETS = r'vllm:(time_to_first_token|request_queue_time)_seconds_bucket.*le="(0\.5|1\.0|2\.[05]|10\.0)"'
# The command `vllm bench serve`, once for each line of arguments, so that vLLM is imported only once.
BENCH = """
import contextlib, json, sys
with contextlib.redirect_stdout(sys.stderr):
    from vllm.benchmarks.serve import add_cli_args, main
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    add_cli_args(parser := FlexibleArgumentParser())
for line in sys.stdin:
    with contextlib.redirect_stdout(sys.stderr):
        result = main(parser.parse_args(json.loads(line)))
    print("RESULT", json.dumps({key: result[key] for key in ("completed", "failed", "ttfts")}), flush=True)
"""


def share_of_most(elapsed):
    """Two days in miniature, the second with the higher peak."""
    day = 2 * elapsed / HISTORY_SECONDS
    return 0.25 + (0.6 if day < 1 else 0.8) * math.sin(math.pi * day) ** 2


class Run:
    def __init__(self, mix, engine, bench):
        self.mix, self.engine, self.bench, self.random = mix, engine, bench, random.Random()
        self.data = {"mix": asdict(mix), "flags": FLAGS, "scrapes": [], "load_test": []}
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.AsyncClient(base_url=engine.url, trust_env=False, timeout=90, limits=limits)

    async def scrape(self):
        while True:
            at = time.time()
            try:
                text = (await self.http.get("/metrics", timeout=SCRAPE_INTERVAL - 0.1)).raise_for_status().text
            except httpx.HTTPError:
                text = None
            self.data["scrapes"].append((round(at, 3), text))
            await asyncio.sleep(at + SCRAPE_INTERVAL - time.time())

    def length(self, mean):
        return self.random.randint(math.floor(mean * (1 - SPREAD)), math.ceil(mean * (1 + SPREAD)))

    async def send(self):
        prompt = [self.random.randrange(1000, 40000) for _ in range(self.length(self.mix.prompt))]
        body = {"model": self.engine.model, "prompt": prompt, "max_tokens": self.length(self.mix.output)}
        options = {"ignore_eos": True, "stream": True, "temperature": 0}
        (await self.http.post("/v1/completions", json=body | options)).raise_for_status()

    async def most_served(self, seconds=25):
        """It only sets the scale of the loads, and is not part of the history."""

        async def client():
            while time.time() < start + seconds:
                await self.send()
                finished.append(time.time())

        start, finished = time.time() + 5, []  # once the batch is full
        await asyncio.gather(*(client() for _ in range(24)))
        return sum(start <= at < start + seconds for at in finished) / seconds

    async def history(self, most):
        start = due = time.time()
        requests = []
        while due < start + HISTORY_SECONDS:
            await asyncio.sleep(due - time.time())
            requests.append(asyncio.create_task(self.send()))
            due += self.random.expovariate(most * share_of_most(due - start))
        await asyncio.gather(*requests)
        await asyncio.sleep(SCRAPE_INTERVAL)
        self.data["history"] = {"start": start, "end": time.time(), "requests": len(requests)}

    def load_test(self, rate, seed):
        arguments = [
            *(f"--base-url={self.engine.url}", f"--model={small_model()}", f"--served-model-name={self.engine.model}"),
            *("--dataset-name=random", f"--random-input-len={self.mix.prompt}", f"--random-range-ratio={SPREAD}"),
            *(f"--random-output-len={self.mix.output}", f"--request-rate={rate}", f"--seed={seed}"),
            *(f"--num-prompts={round(rate * RUNG_SECONDS)}", "--temperature=0", "--disable-tqdm", "--save-detailed"),
        ]
        start = time.time()
        print(json.dumps(arguments), file=self.bench.stdin, flush=True)
        result = json.loads(next(line for line in self.bench.stdout if line.startswith("RESULT"))[len("RESULT") :])
        self.data["load_test"].append({"rate": rate, "start": start, "end": time.time(), **result})

    async def record(self):
        scraper = asyncio.create_task(self.scrape())
        self.data["vllm"] = (await self.http.get("/version")).json()["version"]
        await asyncio.gather(*(self.send() for _ in range(8)))
        most = self.data["most_served"] = await self.most_served()
        print(f"At most {most:.2f} requests/s", flush=True)
        await asyncio.sleep(2 * SCRAPE_INTERVAL)
        await self.history(most)
        for share in LADDER:
            await asyncio.to_thread(self.load_test, round(most * share, 3), self.random.randrange(2**31))
        scraper.cancel()


def save(path, data):
    history = {"phase": "history", "drained": data["history"]["end"], **data["history"]}
    scrapes = [(at, text) for at, text in data["scrapes"] if at <= history["end"] + SCRAPE_INTERVAL]
    rungs = [
        {"rate": rung["rate"], "failed": rung["failed"], "ttfts": [round(each, 3) for each in rung["ttfts"]]}
        for rung in data["load_test"]
    ]
    more = {"mix": data["mix"], "most_served": data["most_served"], "load_test": rungs}
    recordings.save(path, scrapes, [history], [" ".join(data["flags"])], data["vllm"], KEPT_BUCKETS, **more)


def main(mix, out):
    command = [tool("vllm/bin/python"), "-c", BENCH]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bench,
        vllm(*FLAGS) as engine,
    ):
        run = Run(MIXES[mix], engine, bench)
        asyncio.run(run.record())
    save(Path(out), run.data)


if __name__ == "__main__":
    main(*sys.argv[1:])
