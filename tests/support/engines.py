"""Real inference servers on the CPU, with a small real model and capped memory. Run one at a time."""

import subprocess
import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.tools import TOOLS, free_port, tool, wait_until
from tokenpager.live.demo.engine import CPU_ARGS, CPU_ENV, SERVED_NAME
from tokenpager.live.demo.model import DEFAULTS, chat_args, model_folder
from tokenpager.live.up.children import Child, stop

START_TIMEOUT = 400


@dataclass(frozen=True)
class RunningEngine:
    url: str
    child: Child
    model: str = SERVED_NAME

    @property
    def process(self):
        return self.child.process

    def main_process(self):
        return psutil.Process(self.process.pid)

    def worker(self):
        """A psutil process: suspend() freezes it and resume() thaws it."""
        (process,) = self.child.descendants("VLLM::Worker")
        return process

    def engine_core(self):
        (process,) = self.child.descendants("VLLM::EngineCore")
        return process

    def kill(self):
        self.child.kill()


@cache
def small_model():
    """Its folder. The run's summary says so when it is not the usual one."""
    said = []
    try:
        return model_folder(said.append)
    finally:
        if len(said) > 1 or DEFAULTS[0] not in said[0]:
            warnings.warn("\n".join(said), stacklevel=1)


@contextmanager
def vllm(*args, model=None, port=None, env=None, program=None):
    """Served as `smol`. `args` follow the defaults, so they override them."""
    port = port or free_port()
    chat = [] if model else chat_args(model := small_model())
    command = [program or tool("vllm/bin/vllm"), "serve", model, "--served-model-name", SERVED_NAME, *CPU_ARGS]
    with _running([*command, *chat, *args], port, {**CPU_ENV, **(env or {})}) as engine:
        yield engine


@contextmanager
def llama_server(*args, model=None, port=None, env=None, metrics=True):
    """Served as `smol`, from a GGUF file. `args` follow the defaults, so they override them."""
    command = [tool("conda/bin/llama-server"), "-m", model or tool("models/smol.gguf"), "--alias", SERVED_NAME]
    command += ["-np", 4, "-c", 4096, *(["--metrics"] if metrics else [])]
    with _running([*command, *args], port or free_port(), env) as engine:
        yield engine


def sglang(*args):
    """Served as `smol`, once scripts/sglang-drill has installed it. `args` override the defaults."""
    if not (python := TOOLS / "sglang/bin/python").exists():
        pytest.skip("scripts/sglang-drill installs SGLang")
    command = [python, "-m", "sglang.launch_server", "--model-path", small_model(), "--served-model-name", SERVED_NAME]
    command += ["--enable-metrics", "--device", "cpu", "--dtype", "float32", "--disable-overlap-schedule"]
    command += ["--attention-backend", "torch_native", "--sampling-backend", "pytorch"]
    command += ["--max-total-tokens", 2048, "--context-length", 1024, "--max-running-requests", 4]
    env = {"SGLANG_USE_CPU_ENGINE": "1", "OMP_NUM_THREADS": "1", "TORCHDYNAMO_DISABLE": "1"}
    return _running([*command, *args], free_port(), env)


@contextmanager
def ollama():
    """It has the model `smol`, and has not loaded it."""
    program, port = tool("ollama/bin/ollama"), free_port()
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        with _serving([program, "serve"], port, env, "/api/version") as engine:
            Path(home, "Modelfile").write_text(f"FROM {tool('models/smol.gguf')}\nPARAMETER num_thread 1\n")
            subprocess.run([program, "create", SERVED_NAME], cwd=home, env=env, check=True, capture_output=True)
            yield engine


def llama_router():
    """llama.cpp's router, which offers `smol` and has not loaded it."""
    folder = tool("models/smol.gguf").parent
    return _running([tool("conda/bin/llama-server"), "--models-dir", folder, "--metrics", "-c", 512], free_port(), None)


def _running(command, port, env):
    return _serving([*command, "--host", "127.0.0.1", "--port", port], port, env, "/health")


@contextmanager
def _serving(command, port, env, health_path):
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        child = Child(list(map(str, command)), Path(folder, "log"), env)
        try:
            wait_until(lambda: _healthy(url + health_path, child), START_TIMEOUT, f"{command[0]} to start", pause=0.25)
            yield RunningEngine(url, child)
        finally:
            stop([child], grace=2)


def _healthy(url, child):
    if child.process.poll() is not None:
        pytest.fail(f"{child.process.args[0]} exited with {child.process.returncode}:\n{child.log_tail(60)}")
    try:
        return httpx.get(url, verify=False, trust_env=False).status_code == 200
    except httpx.TransportError:
        return False
