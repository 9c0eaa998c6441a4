"""Finding the programs that the stack runs, or saying how to get them."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tokenpager.catalogue.launch import Launch
from tokenpager.errors import UserError

_GET_MONITORING = (
    "put it on PATH, from https://prometheus.io/download. On Debian or Ubuntu: sudo apt install prometheus "
    "prometheus-alertmanager. In a checkout of tokenpager, `scripts/setup demo` unpacks both without starting a service"
)


def tools_folder() -> Path:
    """Where scripts/setup installs programs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TOKENPAGER_TOOLS") or cache / "tokenpager")


def _find(names: Sequence[str], folders: Sequence[str], fix: str) -> str:
    """PATH first, then these folders of the tools folder."""
    for path in (None, *(tools_folder() / folder for folder in folders)):
        for name in names:
            if found := shutil.which(name, path=path):
                return str(Path(found).absolute())
    raise UserError(f"{names[0]} is not installed, or not on PATH; {fix}")


def monitoring_program(name: str) -> str:
    """Debian calls Alertmanager prometheus-alertmanager."""
    return _find((name, f"prometheus-{name}"), ("prometheus3/usr/bin", "prometheus2/usr/bin"), _GET_MONITORING)


def engine_program(launch: Launch, *, on_cpu: bool) -> list[str]:
    program, *words = launch.program
    # What scripts/setup installs are CPU builds, which would leave a GPU idle without a word.
    path = _find([program], ("vllm/bin", "conda/bin") if on_cpu else (), launch.install)
    if len(words) > 1 and words[0] == "-m":
        package = words[1].partition(".")[0]
        lookup = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
        if subprocess.run([path, "-c", lookup, package], capture_output=True, check=False).returncode:
            raise UserError(f"{package} is not installed for {path}; {launch.install}")
    return [path, *words]


def prometheus_ui_flags(program: str) -> list[str]:
    """Debian's build looks for its web pages in /usr, even when it is unpacked elsewhere."""
    prefix = Path(program).resolve().parent.parent
    pages = prefix / "share/prometheus/web"
    is_unpacked_deb = prefix != Path("/usr") and (prefix / "share/doc/prometheus/changelog.Debian.gz").exists()
    return [f"--web.local-assets={pages}"] if is_unpacked_deb and pages.is_dir() else []


def grafana_command() -> list[str] | None:
    """Grafana 10 or later, from its archive, its packages or Homebrew."""
    homes = [Path(home) for home in (os.environ.get("GF_PATHS_HOME"),) if home]
    if on_path := shutil.which("grafana") or shutil.which("grafana-server"):
        prefix = Path(on_path).resolve().parent.parent
        homes += [prefix, prefix / "share/grafana"]
    for home in (*homes, Path("/usr/share/grafana")):
        # The packages' /usr/sbin/grafana is a wrapper that adds the system service's own configuration.
        program = shutil.which("grafana", path=home / "bin") or shutil.which("grafana")
        if program and (home / "conf/defaults.ini").is_file():
            return [str(Path(program).absolute()), "server", f"--homepath={home.absolute()}"]
    return None
