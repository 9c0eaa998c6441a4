"""The real servers that benchmarks.canary records: unchanged ones, and each with one known change."""

import json
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.engines import llama_server, vllm
from tests.support.tools import ROOT, tool
from tokenpager.live.demo.model import download

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {"smol": INSTRUCT, "base": "HuggingFaceTB/SmolLM2-135M", "360m": "HuggingFaceTB/SmolLM2-360M-Instruct"}


@dataclass(frozen=True)
class Start:
    """One start of a server, recorded once for each entry of `loads`: the number of other clients meanwhile."""

    server: str
    model: str = "smol"
    template: str | None = None
    args: tuple = ()
    threads: int = 1
    loads: tuple = (0,)


ADD_BOS = ("--override-kv", "tokenizer.ggml.add_bos_token=bool:true")
BFLOAT16 = ("--dtype", "bfloat16")
STARTS = (
    Start("llama-q4", "smol.Q4_0", loads=(0, 0, 1, 2)),
    Start("llama-q4+bos", "smol.Q4_0", template="bos"),
    Start("llama-q4+bos-everywhere", "smol.Q4_0", args=ADD_BOS),
    Start("llama-q4+template", "smol.Q4_0", template="edited"),
    Start("llama-q4+base-model", "base.Q4_0", template="original"),
    Start("llama-q4+360m-model", "360m.Q4_0"),
    Start("llama-q4+tokenizer", "smol.Q4_0", args=("--override-kv", "tokenizer.ggml.pre=str:llama-bpe")),
    Start("llama-q4+temperature", "smol.Q4_0", args=("--temp", 0.1)),
    Start("llama-q4+penalty", "smol.Q4_0", args=("--repeat-penalty", 1.3)),
    Start("llama-q4", "smol.Q4_0", threads=2, loads=(0, 1, 0)),
    Start("llama-f16", loads=(0, 1)),
    Start("llama-f16+q4-k-m", "smol.Q4_K_M"),
    Start("llama-q8", "smol.Q8_0", loads=(0, 1, 2)),
    Start("llama-q4", "smol.Q4_0", loads=(1, 0, 0, 3)),
    Start("llama-q8", "smol.Q8_0", threads=2),
    Start("llama-f16", threads=2),
    Start("llama-q4", "smol.Q4_0", threads=2, loads=(0, 0, 0)),
    Start("vllm", loads=(0, 1)),
    Start("vllm+bos", template="bos"),
    Start("vllm+template", template="edited"),
    Start("vllm+gptq", "gptq", args=BFLOAT16),
    Start("vllm+base-model", "base", template="original"),
    Start("vllm", threads=2),
    Start("vllm", loads=(2, 0, 3)),
    Start("vllm", threads=2, loads=(1, 0, 2)),
    Start("vllm-bf16", args=BFLOAT16, loads=(0, 1, 2, 0, 3)),
    Start("vllm-bf16", args=BFLOAT16, threads=2, loads=(1, 0, 2, 0)),
    Start("vllm-gptq", "gptq", args=BFLOAT16, loads=(0, 1, 2, 0)),
    Start("vllm-gptq", "gptq", args=BFLOAT16, threads=2, loads=(1, 0, 3, 0)),
)


@contextmanager
def running(start, work, llama_kernels=None):
    """The server's URL. `work` keeps converted models between runs."""
    args = start.args
    if start.server.startswith("vllm"):
        args += ("--chat-template", _template(start.template, work)) if start.template else ()
        model = _gptq(work) if start.model == "gptq" else MODELS[start.model]
        with vllm(*args, model=model, env={"OMP_NUM_THREADS": str(start.threads)}) as engine:
            yield engine.url
        return
    args += ("--chat-template-file", _template(start.template, work)) if start.template else ()
    model = _gguf(start.model, work)
    # Repacked Q4_0 kernels give the same logprobs in any batch, which would leave no noise to be fooled by.
    args += ("--threads", start.threads, "--no-repack")
    env = {"LD_PRELOAD": f"{tool('conda/lib/libggml-base.so.0')} {llama_kernels}"} if llama_kernels else {}
    with llama_server(*args, model=model, env=env) as engine:
        yield engine.url


@contextmanager
def other_clients(url, count):
    done = threading.Event()

    def client(seed):
        rng = random.Random(seed)
        with httpx.Client(trust_env=False, timeout=120) as http:
            while not done.is_set():
                body = {
                    "model": "smol",
                    "prompt": f"Count on from {rng.getrandbits(24)}:",
                    "max_tokens": rng.randint(8, 32),
                }
                http.post(f"{url}/v1/completions", json=body).raise_for_status()

    with ThreadPoolExecutor(count or 1) as pool:
        clients = [pool.submit(client, f"{url} {count} {index}") for index in range(count)]
        try:
            yield
        finally:
            done.set()
    for each in clients:
        each.result()


def _python(*args):
    return subprocess.run([tool("vllm/bin/python"), *args], check=True, stdout=subprocess.PIPE, text=True).stdout


def _template(kind, work):
    path = work / f"{kind}.jinja"
    if not path.exists():
        download = f"import huggingface_hub as hub; print(hub.hf_hub_download('{INSTRUCT}', 'tokenizer_config.json'))"
        config = json.loads(Path(_python("-c", download).strip()).read_text())
        original = config["chat_template"]
        # The edit keeps the token count, which is the hard case.
        edits = {
            "original": original,
            "bos": config["bos_token"] + original,
            "edited": original.replace("helpful", "friendly"),
        }
        path.write_text(edits[kind])
    return path


def _gguf(name, work):
    if name == "smol":
        return tool("models/smol.gguf")
    path = work / f"{name}.gguf"
    source, _, quantisation = name.partition(".")
    if path.exists():
        return path
    if quantisation:
        command = [tool("conda/bin/llama-quantize"), _gguf(source, work), path, quantisation]
        subprocess.run(command, check=True, capture_output=True)
    else:
        _python(ROOT / "scripts/make_gguf.py", path, download(MODELS[source]))
    return path


def _gptq(work):
    folder = work / "SmolLM2-135M-Instruct-GPTQ"
    if not (folder / "model.safetensors").exists():
        _python(ROOT / "benchmarks/canary_4bit.py", INSTRUCT, folder)
    return folder
