"""The small model of the demo and the tests. Run as a module, this downloads it and prints its folder."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tokenpager.catalogue import load_catalogue
from tokenpager.errors import UserError
from tokenpager.live.up.programs import engine_program

SETTING = "TOKENPAGER_MODEL"
DEFAULTS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")

_DOWNLOAD = """
import sys, huggingface_hub as hub
try:
    print(hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "*.jinja", "*.safetensors"]))
except Exception as error:
    sys.exit(f"{type(error).__name__}: {error}".splitlines()[0])
"""
_PLAIN_CHAT = "{% for message in messages %}{{ message.role }}: {{ message.content }} {% endfor %}assistant:"


def model_folder(say: Callable[[str], object], chosen: str | None = None) -> Path:
    """The chosen model, or else the first of the defaults that can be downloaded."""
    chosen = chosen or os.environ.get(SETTING)
    for name in [chosen] if chosen else DEFAULTS:
        say(f"Getting the model {name}")
        try:
            return Path(name).absolute() if Path(name).is_dir() else download(name)
        except UserError as error:
            say(f"{error}. Trying a second model instead." if name == DEFAULTS[0] and not chosen else str(error))
    raise UserError(f"There is no model to serve. Check the network, or set {SETTING} to another name or to a folder.")


def download(name: str) -> Path:
    """With the Python beside vLLM, which has Hugging Face's client."""
    beside = Path(engine_program(load_catalogue().engines["vllm"].launch, on_cpu=True)[0]).resolve().parent
    python = shutil.which("python3", path=beside) or "python3"
    quiet = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    done = subprocess.run([python, "-c", _DOWNLOAD, name], capture_output=True, text=True, env=quiet, check=False)
    if done.returncode:
        raise UserError(f"{name} could not be downloaded ({done.stderr.strip().rpartition(os.linesep)[2]})")
    if not any((folder := Path(done.stdout.strip())).glob("*.safetensors")):
        raise UserError(f"{name} has no *.safetensors weights, or their download did not finish")
    return folder


def chat_args(folder: Path) -> list[str]:
    """vLLM refuses chat requests to a model without a chat template, such as distilgpt2."""
    has_own = any(folder.glob("chat_template.*")) or any(
        b'"chat_template"' in config.read_bytes() for config in folder.glob("tokenizer_config.json")
    )
    return [] if has_own else [f"--chat-template={_PLAIN_CHAT}"]


if __name__ == "__main__":
    try:
        print(model_folder(lambda text: print(f"==> {text}", file=sys.stderr)))
    except UserError as failure:
        print(failure, file=sys.stderr)
        sys.exit(2)
