"""The demo's spec: vLLM on the CPU, and every notification sent to an inbox of our own."""

from pathlib import Path
from typing import Any

from tokenpager.live.demo.engine import CPU_ARGS, CPU_ENV, SERVED_NAME
from tokenpager.live.demo.inbox import Inbox
from tokenpager.live.demo.model import chat_args
from tokenpager.live.up.ports import free_port
from tokenpager.spec.stack import Ports

TARGET = "chat"


def vllm_target(port: int, model: Path) -> dict[str, Any]:
    serve = {"model": str(model), "gpus": 0, "port": port, "args": [*CPU_ARGS, *chat_args(model)], "env": CPU_ENV}
    return {"engine": "vllm", "model": SERVED_NAME, "serve": serve}


def demo_spec(inbox: Inbox, model: Path) -> dict[str, Any]:
    """On the usual ports where they are free."""
    return {
        "version": 1,
        "scrape_interval": "5s",
        "targets": {TARGET: vllm_target(free_port(8000), model)},
        "receivers": inbox.receivers,
        "stack": {"ports": {name: free_port(port) for name, port in Ports()}},
    }
