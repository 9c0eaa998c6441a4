"""`generate` and `--help` beside the released commit, and as the fleet grows. Run `python -m benchmarks.generation`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.released import COMMAND, COMMIT, released_environment

LEAST_TIMES_FASTER = 3
MOST_TIMES_SLOWER = 10
MOST_MEGABYTES = 200


class Cost(NamedTuple):
    seconds: float  # of CPU time
    elapsed: float
    megabytes: float


def fleet(targets: int, urls: int = 1) -> str:
    entries = {f"t{t}": {"engine": "vllm", "urls": [f"host-{t}-{u}:8000" for u in range(urls)]} for t in range(targets)}
    return json.dumps({"version": 1, "targets": entries})


def measure(env: dict[str, str], verb: str, spec: str = "", status: int = 0) -> Cost:
    """One whole command, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenpager.yaml").write_text(spec)
        began = time.monotonic()
        quiet = subprocess.DEVNULL
        command = subprocess.Popen([*COMMAND, verb], cwd=folder, env=env, stdout=quiet, stderr=quiet)
        _, ending, usage = os.wait4(command.pid, 0)
        elapsed = time.monotonic() - began
    assert os.waitstatus_to_exitcode(ending) == status
    return Cost(usage.ru_utime + usage.ru_stime, elapsed, usage.ru_maxrss * 1024 / 1e6)


def beside_release(then: dict[str, str], now: dict[str, str]) -> bool:
    print(f"| Command | {COMMIT} | Now | Times faster |\n|---|---|---|---|")
    passed = True
    for name, verb, spec, runs in (
        ("`--help`", "--help", "", 9),
        ("`generate`, 100 targets", "generate", fleet(100), 3),
    ):
        pairs = [[measure(env, verb, spec).seconds for env in (then, now)] for _ in range(runs)]
        before, after = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {name} | {before:.2f} s | {after:.2f} s | {before / after:.1f} |")
        passed &= before / after >= LEAST_TIMES_FASTER
    return passed


def growth(now: dict[str, str]) -> bool:
    print("\n| Spec | CPU time | A tenth of it | Ratio | Peak memory |\n|---|---|---|---|---|")
    passed = True
    for name, *specs in (("1,000 URLs", fleet(1, 1000), fleet(1, 100)), ("100 targets", fleet(100), fleet(10))):
        whole, tenth = (measure(now, "generate", spec) for spec in specs)
        ratio = whole.seconds / tenth.seconds
        print(f"| {name} | {whole.seconds:.1f} s | {tenth.seconds:.1f} s | {ratio:.1f} | {whole.megabytes:.0f} MB |")
        passed &= ratio <= MOST_TIMES_SLOWER and whole.megabytes < MOST_MEGABYTES
    return passed


def limits(now: dict[str, str]) -> bool:
    print("\n| Spec | Elapsed | Bar | Peak memory |\n|---|---|---|---|")
    passed = True
    flat = "version: 1\ntargets: [" + "1," * 450_000 + "]\n"
    for name, spec, status, bar in (("1,000 targets", fleet(1000), 0, 60), ("450,000 values, refused", flat, 2, 2)):
        cost = measure(now, "generate", spec, status)
        print(f"| {name} | {cost.elapsed:.1f} s | {bar} s | {cost.megabytes:.0f} MB |")
        passed &= cost.elapsed <= bar
    return passed


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Both run from cached bytecode, as an installed package does.
        cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
        then, now = released_environment(folder) | cached, os.environ | cached
        for env in (then, now):
            measure(env, "--help")
            measure(env, "generate", fleet(1))
        sys.exit(not all([beside_release(then, now), growth(now), limits(now)]))


if __name__ == "__main__":
    main()
