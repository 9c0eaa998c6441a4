"""Faults on real vLLM, each of which must end in the right notification and no other. scripts/drills runs them."""

import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import inf
from statistics import median

import httpx
import pytest

from tests.drills.rig import PROBED, UNPROBED, running_rig
from tests.probe.fakes import ProbeClient
from tests.support.engines import llama_server, small_model
from tests.support.tools import tool
from tokenpager import names
from tokenpager.live.demo.traffic import Users

pytestmark = [pytest.mark.engine, pytest.mark.long]

HEALTHY_SECONDS = 45
FREEZES = 3
ALLOWANCE = 120
OLD_RELEASE = "0.10.1.1"
STALLED, MISSING = ["EngineStalled"], ["ReplicasBelowMinimum"]


def test_hangs_while_decoding(tmp_path):
    with running_rig("decoding", tmp_path) as rig, rig.vllm() as engine, rig.users(Users(patience=600)):
        time.sleep(HEALTHY_SECONDS)
        delays = []
        for turn in range(FREEZES):
            # Each freeze falls at another point between two scrapes.
            time.sleep((15 * turn / FREEZES - time.time()) % 15)
            with rig.users(Users(count=2, pause=0, patience=600, max_tokens=200)):
                rig.await_decoding()
                engine.worker().suspend()
            delays.append(rig.expect("freeze busy", rig.note(staged="freeze busy"), "page", STALLED, within=120))
            engine.worker().resume()
            rig.expect_resolved("freeze busy", rig.note(recovered="freeze busy"))
        if (usual := median(delay.get(PROBED, inf) for delay in delays)) > 60:
            rig.fault(f"freeze busy, {PROBED}: a median of {usual:.0f} s, not within 60 s")


def test_idle_hang(tmp_path):
    with running_rig("idle", tmp_path) as rig, rig.vllm() as engine:
        with rig.users():
            time.sleep(HEALTHY_SECONDS)
        time.sleep(20)
        engine.engine_core().suspend()
        rig.expect("freeze idle", rig.note(staged="freeze idle"), "page", STALLED, ALLOWANCE + 45, stacks=[PROBED])
        # Rules alone have nothing to see until clients come, and their first trace is the first of them giving up.
        with rig.users(Users(count=8, pause=8, patience=20)):
            clients_came = rig.note(staged="freeze idle, then clients")
            rig.expect("freeze idle, then clients", clients_came + 20, "page", STALLED, within=120, stacks=[UNPROBED])
        engine.engine_core().resume()
        rig.expect_resolved("freeze idle", rig.note(recovered="freeze idle"))


@contextmanager
def throttled(process, times):
    """It runs for only one part in `times`, in spells much shorter than a scrape."""
    over = threading.Event()

    def pace():
        while not over.wait(0.02):
            process.suspend()
            time.sleep(0.02 * (times - 1))
            process.resume()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(pace)
        try:
            yield
        finally:
            over.set()


def test_slow_decoding(tmp_path):
    """The one user never queues, and is too few for an SLO's page."""
    with running_rig("slow", tmp_path) as rig, rig.vllm() as engine, rig.users(Users(1, 0, 600, max_tokens=100)):
        time.sleep(180)
        with throttled(engine.worker(), 20):
            rig.expect("slow decoding", rig.note(staged="slow decoding"), "page", ["DecodingSlow"], within=180)
        rig.expect_resolved("slow decoding", rig.note(recovered="slow decoding"))


def with_nan_weights(folder):
    """A copy of the small model, in whose last layer norm every weight is NaN."""
    shutil.copytree(small_model(), folder)
    with (folder / "model.safetensors").open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        first, end = json.loads(file.read(length))["model.norm.weight"]["data_offsets"]
        file.seek(8 + length + first)
        file.write(b"\xff" * (end - first))
    return folder


def test_garbage(tmp_path):
    model, counting = with_nan_weights(tmp_path / "model"), {"VLLM_COMPUTE_NANS_IN_LOGITS": "1"}
    with running_rig("garbage", tmp_path) as rig, rig.vllm(model=model, env=counting), rig.users():
        rig.expect("garbage", rig.note(staged="garbage"), "page", ["OutputCorrupted"], within=180)


def test_crash_loop(tmp_path):
    """On llama.cpp, which starts in seconds, so that each gap is too short for ReplicasBelowMinimum."""
    with running_rig("crashes", tmp_path, "llamacpp") as rig, rig.users():
        for seconds in (HEALTHY_SECONDS, 40, 40):
            with llama_server(port=rig.port) as engine:
                time.sleep(seconds)
                engine.kill()
            time.sleep(25)
        with llama_server(port=rig.port):
            rig.expect("third restart", rig.note(staged="third restart"), "page", ["CrashLooping"], within=35)


def test_kill_then_label_change_then_metrics_off(tmp_path):
    with running_rig("restarts", tmp_path) as rig, rig.users():
        with rig.vllm() as engine:
            time.sleep(HEALTHY_SECONDS)
            engine.kill()
            rig.expect("kill", rig.note(staged="kill"), "page", MISSING, within=120)

        # The first name is the label; clients keep using the second.
        with rig.vllm("--served-model-name", "s3://bucket/smol.v2+c", "smol"):
            renamed = rig.note(staged="label change", recovered="kill")
            rig.expect_resolved("kill", renamed)
            rig.expect("label change", renamed, "ticket", ["ModelNameChanged"], within=120)
            rig.save_scrape("label-changed")
            stopped = time.time()

        with rig.vllm("--disable-log-stats"):
            rig.expect("metrics off", rig.note(staged="metrics off"), "ticket", ["MetricsMissing"], within=180)
            rig.save_scrape("metrics-off")
            rig.excuse(MISSING, stopped)  # the only replica was down, for about as long as that page's hold


def test_upgrade(tmp_path):
    with running_rig("upgrade", tmp_path) as rig:
        old = serve_old_release(rig)
        stopped = rig.note(staged="upgrade")
        with rig.vllm(), rig.users():
            time.sleep(HEALTHY_SECONDS + 15)
            check_upgrade(rig, old, rig.save_scrape("after-upgrade"), stopped)
            rig.excuse(MISSING, stopped)


def test_overloads_then_sleep(tmp_path):
    with running_rig("overloads", tmp_path) as rig, rig.vllm(env={"VLLM_SERVER_DEV_MODE": "1"}), rig.users():
        time.sleep(HEALTHY_SECONDS)
        overload(rig, "patient", Users(count=24, pause=1, patience=600, max_tokens=12), "SloBurnSevere", 120)
        began = time.time()
        overload(rig, "impatient", Users(count=24, pause=3, patience=10, max_tokens=200), "ClientsGivingUp", 180)
        rig.excuse(["SloBurnSevere"], began)  # the few that finish have queued too long, and may open the incident
        sleep_and_wake(rig)


def serve_old_release(rig):
    folder = tool(f"vllm-{OLD_RELEASE}")
    env = {"LD_LIBRARY_PATH": str(folder / "runtime"), "VLLM_CPU_OMP_THREADS_BIND": "all"}
    with rig.vllm(program=folder / "bin/vllm", env=env), rig.users():
        time.sleep(HEALTHY_SECONDS)
        return rig.save_scrape("before-upgrade")


def check_upgrade(rig, old, new, stopped):
    preview = subprocess.run([sys.executable, "-m", "tokenpager", "check", old, new], capture_output=True, text=True)
    rig.note(check=preview.stdout + preview.stderr, exit=preview.returncode)
    if preview.returncode:
        rig.fault("upgrade: `check OLD NEW` found a fault")
    # The two releases have different names for this histogram.
    gaps = f"sum(irate({names.copy('inter_token_latency_count')}[1m])) > 0"
    for stack, up in rig.stacks.items():
        if not (up.prometheus.query(gaps, stopped) and up.prometheus.query(gaps)):
            rig.fault(f"upgrade, {stack}: inter-token latency is not recorded on both sides")


def overload(rig, clients, users, alert, within):
    drill = f"overload, {clients} clients"
    with rig.users(users):
        rig.expect(drill, rig.note(staged=drill), "page", [alert], within)
        rig.save_scrape(f"overload-{clients}")
    rig.expect_resolved(drill, rig.note(recovered=drill))


def sleep_and_wake(rig):
    """Level 0 only pauses the scheduler, which is all that the CPU build can do. Users' requests wait meanwhile."""
    probe = ProbeClient(rig.stacks[PROBED].url("probe"))
    httpx.post(f"{rig.url}/sleep?level=0", trust_env=False, timeout=30).raise_for_status()
    rig.note(staged="sleep")
    probe.reaches("sleeping")
    sent = probe.value(names.PROBE_REQUESTS)
    time.sleep(50)
    if list(probe.states().values()) != ["sleeping"] or probe.value(names.PROBE_REQUESTS) != sent:
        rig.fault("sleep: the probe did not leave the engine alone")
    httpx.post(f"{rig.url}/wake_up", trust_env=False, timeout=30).raise_for_status()
    rig.note(recovered="sleep")
    probe.reaches("serving")
