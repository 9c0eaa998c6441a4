"""Finding inference servers among Docker's running containers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tokenpager.errors import Unreachable, UserError, suggest
from tokenpager.model import Engine


@dataclass(frozen=True)
class Container:
    name: str
    engine: Engine | None  # as its image or command suggests
    url: str | None  # None when it has no address that we can reach


def find_containers(engines: Sequence[Engine], name: str | None, timeout: float) -> list[Container]:
    """The one with this name or id, or else all that look like an engine."""
    listed, host = _running(timeout)
    containers = {str(entry.get("Id")): _container(entry, engines, host) for entry in listed}
    if name is None:
        found = [container for container in containers.values() if container.engine]
        if not found:
            raise UserError(
                f"none of the {len(listed)} running containers has an engine's image or command; "
                "name one with docker:NAME, or give a URL"
            )
        return sorted(found, key=lambda container: container.name)
    named = [container for container in containers.values() if container.name == name]
    if found := named or [container for key, container in containers.items() if key.startswith(name)]:
        return found[:1]
    known = [container.name for container in containers.values()]
    raise UserError(f"docker:{name}: no such running container; {suggest(name, known) if known else 'start it'}")


def _running(timeout: float) -> tuple[list[dict[str, Any]], str]:
    """The containers, and the host that their published ports are on."""
    import docker  # slow to import, and only this source needs it

    try:
        client = docker.from_env(timeout=max(1, round(timeout)))
        try:
            # docker-py calls every local socket http+docker://localhost.
            daemon = urlsplit(client.api.base_url)
            host = daemon.hostname if daemon.scheme in ("http", "https") else None
            return list(client.api.containers()), host or "127.0.0.1"
        finally:
            client.close()
    except (docker.errors.DockerException, OSError) as error:
        reason = "permission denied" if "Permission" in str(error) else "no usable answer"
        raise Unreachable(
            f"Docker: {reason}; check that `docker ps` works and DOCKER_HOST is right, or give a URL or a saved scrape"
        ) from None


def _container(entry: Mapping[str, Any], engines: Sequence[Engine], host: str) -> Container:
    command = entry.get("Command") or ""
    description = f"{entry.get('Image', '')} {command}".lower()
    engine = next((engine for engine in engines if engine.images and re.search(engine.images, description)), None)
    name = (entry.get("Names") or [str(entry.get("Id"))[:12]])[0].lstrip("/")
    return Container(name, engine, _url(entry, _port(entry, command, engine), host))


def _port(entry: Mapping[str, Any], command: str, engine: Engine | None) -> int | None:
    if given := re.findall(r"--port[= ]([0-9]{1,5})\b", command):
        return int(given[-1])
    ports = sorted({port["PrivatePort"] for port in _tcp_ports(entry)})
    if engine and (engine.port in ports or not ports):
        return engine.port
    return int(ports[0]) if ports else None


def _url(entry: Mapping[str, Any], port: int | None, host: str) -> str | None:
    published = [found for found in _tcp_ports(entry) if found["PrivatePort"] == port and found.get("PublicPort")]
    networks = ((entry.get("NetworkSettings") or {}).get("Networks") or {}).values()
    if published:
        bound = min((found.get("IP") or "" for found in published), key=lambda address: ":" in address)
        host, port = host if bound in ("", "0.0.0.0", "::") else bound, published[0]["PublicPort"]
    elif (entry.get("HostConfig") or {}).get("NetworkMode") != "host":
        host = next((network["IPAddress"] for network in networks if network.get("IPAddress")), "")
    return f"http://{f'[{host}]' if ':' in host else host}:{port}" if host and port else None


def _tcp_ports(entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [port for port in entry.get("Ports") or () if port.get("Type", "tcp") == "tcp"]
