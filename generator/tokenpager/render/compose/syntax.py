"""The pieces that compose's services are written in."""

import posixpath
from typing import Any

from tokenpager.render.layout import CONTAINER_ROOT

Service = dict[str, Any]


class Interpolated(str):
    """Text whose ${VARIABLE} compose is meant to fill in. All other text stays as it is."""


def escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: escaped(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(child) for child in value]
    return value.replace("$", "$$") if isinstance(value, str) and not isinstance(value, Interpolated) else value


def host_path(path: str) -> str:
    path = posixpath.normpath(path)
    return path if path.startswith(("/", "../")) or path in (".", "..") else f"./{path}"


def bind(source: str, target: str) -> dict[str, Any]:
    """Fails when the source is missing, where the short syntax would mount a new, empty folder."""
    options = {"read_only": True, "bind": {"create_host_path": False}}
    return {"type": "bind", "source": host_path(source), "target": target, **options}


def from_bundle(path: str) -> dict[str, Any]:
    """Mounts the file's folder: a mounted file would stay the old one after `generate` replaces it."""
    folder = posixpath.dirname(path) if posixpath.splitext(path)[1] else path
    return bind(folder, f"{CONTAINER_ROOT}/{folder}")


def volume(name: str, target: str) -> dict[str, Any]:
    return {"type": "volume", "source": name, "target": target}


def published(variable: str, host_port: int, port: int) -> list[str]:
    return [Interpolated(f"${{{variable}:-127.0.0.1}}:{host_port}:{port}")]


def healthcheck(command: list[str], start_period: str = "1m", timeout: str = "10s") -> dict[str, Any]:
    return {
        "test": ["CMD", *command],
        "interval": "30s",
        "timeout": timeout,
        "retries": 3,
        "start_period": start_period,
    }


def python_get(port: int, path: str = "/health") -> list[str]:
    """For an image that may have no curl. An error status raises."""
    opener = "build_opener(ProxyHandler({}))"
    return ["python3", "-c", f"from urllib.request import *; {opener}.open('http://127.0.0.1:{port}{path}')"]


def shell(script: str, *arguments: str) -> list[str]:
    """An entrypoint that runs `script` with `arguments` as $1 and on, so that none of them is read as code."""
    return ["/bin/sh", "-ec", script, "sh", *arguments]


def nvidia(**which: Any) -> dict[str, Any]:
    return {"resources": {"reservations": {"devices": [{"driver": "nvidia", **which, "capabilities": ["gpu"]}]}}}
