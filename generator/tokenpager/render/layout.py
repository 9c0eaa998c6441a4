"""Where the stack's programs and files are: in compose's containers, or on one host under `tokenpager up`."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from tokenpager.catalogue import load_catalogue
from tokenpager.document import Key
from tokenpager.plan import Plan
from tokenpager.spec.passthrough import is_free, rewritten, with_files

# Within a bundle. Every program's folder is two deep, so the same relative paths work from each.
PROMETHEUS_CONFIG = "stack/prometheus/prometheus.yml"
ALERTMANAGER_CONFIG = "stack/alertmanager/alertmanager.yml"
PROBE_SPEC = "stack/probe/spec.yaml"
GRAFANA_PROVISIONING = "stack/grafana"
RUNBOOKS = "alerts/runbooks"
BOARDS = "dashboards/recorded"
HOME_BOARD = f"{BOARDS}/overview.json"
TO_BUNDLE = "../.."

CONTAINER_ROOT = "/etc/tokenpager"
DOCKER_HOST = "host.docker.internal"
GPU_EXPORTER = "dcgm-exporter"

_THIS_HOST = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


@dataclass(frozen=True)
class Layout:
    """Addresses are host:port, as the programs reach each other."""

    bundle: str  # the bundle's folder, absolute
    prometheus: str
    alertmanager: str
    probe: str
    engines: Mapping[str, str]  # by the name of each `serve` target
    user_files: PurePath | None  # what the spec's relative paths start from; None in containers
    gpu_exporter: str | None = None  # one that the stack itself runs

    @property
    def contained(self) -> bool:
        return self.user_files is None

    def path(self, within_bundle: str) -> str:
        return f"{self.bundle}/{within_bundle}"

    def listen(self, address: str) -> str:
        """What the program at this address binds to."""
        return f"0.0.0.0:{port_of(address)}" if self.contained else address

    def file(self, path: str) -> str:
        """A file that the spec names, as a program's configuration refers to it."""
        return f"{TO_BUNDLE}/{copied_to(path)}" if self.user_files is None else str(self.user_files / path)

    def adapted(self, section: Any) -> Any:
        """A section in Prometheus's or Alertmanager's schema, with its files and addresses as they are from here."""
        return rewritten(with_files(section, self.file), self._address)

    def _address(self, key: Key, value: Any) -> Any:
        if not isinstance(value, str) or is_free(key):
            return value
        if key[-1] == "smarthost":
            return self.url(f"smtp://{value}").removeprefix("smtp://")
        # The others, such as a Slack button's, are links for people.
        dialled = key[-1] in ("url", "api_url", "proxy_url", "token_url") and "actions" not in key
        return self.url(value) if dialled else value

    def url(self, url: str) -> str:
        """A URL that the spec gives. In a container, localhost would be the container."""
        if not (self.contained and is_on_this_host(url)):
            return url
        return re.sub(r"(?<=://)(\[[^]]*\]|[^:/?#]+)", DOCKER_HOST, url, count=1)

    def replica_urls(self, plan: Plan, name: str) -> list[str]:
        """Where a target's servers are; nowhere for a selector."""
        if name in self.engines:
            return [f"http://{self.engines[name]}"]
        return [self.url(url) for url in plan.spec.targets[name].urls or ()]


def compose_layout(plan: Plan) -> Layout:
    served = [target for target in plan.targets if plan.spec.targets[target.name].serve]
    return Layout(
        bundle=CONTAINER_ROOT,
        prometheus="prometheus:9090",
        alertmanager="alertmanager:9093",
        probe="probe:9477",
        engines={target.name: f"{service_name(target.name)}:{target.engine.port}" for target in served},
        user_files=None,
        gpu_exporter=f"{GPU_EXPORTER}:{load_catalogue().gpu_exporter.port}" if _needs_gpu_exporter(plan) else None,
    )


def service_name(target: str) -> str:
    """A host name too: a dot would be looked up as a domain, and digits alone read as an address."""
    name = re.sub(r"[._]", "-", target.lower())
    return f"engine-{name}" if name[0].isdigit() else name


def published_port(plan: Plan, name: str) -> int:
    """Where the host reaches a `serve` target."""
    entry = plan.spec.targets[name]
    return (entry.serve and entry.serve.port) or plan.catalogue.engines[entry.engine].port


def port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


def is_on_this_host(url: str) -> bool:
    try:
        return urlsplit(url).hostname in _THIS_HOST
    except ValueError:
        return False


def copied_to(path: str) -> str:
    """Where containers find a copy of a user's file: in secrets/, under its own name if it came from there."""
    path = posixpath.normpath(path)
    if path.startswith("secrets/"):
        return path
    return "secrets/.elsewhere/" + re.sub(r"[^A-Za-z0-9.-]", lambda match: f"_{ord(match[0]):x}_", path)


def _needs_gpu_exporter(plan: Plan) -> bool:
    gpus = plan.spec.gpus
    has_own = gpus.selector or any(map(is_on_this_host, gpus.urls or ()))
    return not has_own and any(target.serve and target.serve.gpus for target in plan.spec.targets.values())
