"""A constructed stand-in for `vllm serve` and `grafana server`, for tests of process handling.

Like vLLM it has a worker, here one that ignores SIGTERM. Its counters rise at known rates.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

STARTED = time.time()
PER_SECOND = {
    "request_params_n_count": 4,
    "generation_tokens_total": 80,
    "request_queue_time_seconds_count": 4,
    "request_queue_time_seconds_sum": 1,
    "iteration_tokens_total_count": 10,
    "iteration_tokens_total_sum": 120,
}


def argument(flag):
    return sys.argv[sys.argv.index(flag) + 1]


def metrics(_):
    age = time.time() - STARTED
    values = {name: rate * age for name, rate in PER_SECOND.items()}
    values |= {"num_requests_running": 3, "num_requests_waiting": 7}
    labels = f"model_name={json.dumps(argument('--served-model-name'))}"
    return "".join(f"vllm:{name}{{{labels}}} {value}\n" for name, value in values.items())


def anything_else(request):
    if request.method == "POST":
        Path("request.json").write_bytes(request.body)
    return ""


def install(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{__file__}" "$@"\n')
    path.chmod(0o755)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.fake_server import FakeServer

    Path(f"{sys.argv[1]}.json").write_text(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)}))
    if sys.argv[1] == "server":
        host, port = os.environ["GF_SERVER_HTTP_ADDR"], int(os.environ["GF_SERVER_HTTP_PORT"])
    else:
        subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"])
        host, port = argument("--host"), int(argument("--port"))
    if "--slow" in sys.argv:  # until the test has seen the stage
        print("INFO [gpu_model_runner.py:1] Starting to load model m...", flush=True)
        while not Path("loaded").exists():
            time.sleep(0.05)
    if "--fail" in sys.argv:
        print("ValueError: Free memory on device cuda:0 on startup is less than desired GPU memory utilization")
        time.sleep(0.2)
        sys.exit("\x1b[2Jout of [bold]memory")
    with FakeServer({"/metrics": metrics}, otherwise=anything_else, host=host, port=port):
        threading.Event().wait()
