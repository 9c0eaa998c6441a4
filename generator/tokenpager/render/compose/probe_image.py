"""What the probe's image is built from. No index has the package, so that is a checkout, or a copy in the bundle."""

import json
import posixpath
from collections.abc import Iterator
from importlib.metadata import version
from importlib.resources import files as package_files
from importlib.resources.abc import Traversable

from tokenpager.plan import Plan
from tokenpager.render.compose import images
from tokenpager.render.compose.syntax import host_path

FOLDER = "stack/probe"

# pyproject.toml's dependencies, at the versions that the tests ran with.
PINS = (
    "click==8.5.1",
    "docker==7.2.0",
    "grafanalib==0.7.1",
    "httpx==0.29.0",
    "Jinja2==3.1.6",
    "markdown-it-py==4.4.0",
    "MarkupSafe==3.0.4",
    "nvidia-ml-py==13.620.70",
    "plotly==7.3.0",
    "prometheus-client==0.27.0",
    "promql-parser==0.12.0",
    "psutil==7.2.2",
    "pydantic==2.14.4",
    "PyYAML==6.0.5",
    "rich==15.0.0",
)

_DOCKERFILE = """\
FROM {base}
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
RUN pip install \\
    {pins}
WORKDIR /src
{copies}
RUN pip install --no-deps .
USER {user}
WORKDIR /
EXPOSE 9477
ENTRYPOINT ["tokenpager"]
CMD ["probe", "--help"]
"""
_PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "tokenpager"
version = {version}
scripts = {{ tokenpager = "tokenpager.cli:main" }}
"""
# Not compressed, as the bytes would then depend on the machine's zlib.
_UNPACKER = """\
# The source of tokenpager, for the probe's image. Running this file unpacks it into the current folder.
from pathlib import Path

for name, text in %s.items():
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())
"""
_SOURCE_SUFFIXES = (".py", ".yaml", ".md", ".tmpl", ".html", ".css", ".js", ".txt")


def build(plan: Plan) -> dict[str, str]:
    """The service's `build` section."""
    if checkout := plan.spec.probe.source:
        return {"context": host_path(checkout), "dockerfile": f"{FOLDER}/Dockerfile"}
    return {"context": host_path(FOLDER)}


def files(plan: Plan) -> dict[str, str]:
    checkout = plan.spec.probe.source
    if checkout is None:
        sources = dict(_sources(package_files("tokenpager"), "tokenpager"))
        sources["pyproject.toml"] = _PROJECT.format(version=json.dumps(version("tokenpager")))
        return {
            f"{FOLDER}/Dockerfile": _dockerfile("COPY source.py ./\nRUN python source.py"),
            f"{FOLDER}/source.py": _UNPACKER % json.dumps(sources, indent=0, sort_keys=True, ensure_ascii=False),
        }
    if posixpath.normpath(checkout) == ".":
        return {f"{FOLDER}/Dockerfile": _dockerfile("COPY pyproject.toml README.md ./\nCOPY generator generator")}
    return {}  # the checkout has its Dockerfile


def _dockerfile(copies: str) -> str:
    return _DOCKERFILE.format(base=images.PYTHON, pins=" \\\n    ".join(PINS), copies=copies, user=images.NOBODY)


def _sources(folder: Traversable, path: str) -> Iterator[tuple[str, str]]:
    """By suffix, so that what an editor or Python leaves in a checkout does not change the bundle."""
    for child in folder.iterdir():
        if child.name.startswith("."):
            continue
        if child.is_dir():
            yield from _sources(child, f"{path}/{child.name}")
        elif child.name.endswith(_SOURCE_SUFFIXES):
            yield f"{path}/{child.name}", child.read_text(encoding="utf-8")
