"""The probe's Dockerfile, with its steps run in a virtual environment for want of a Docker engine."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.tools import ROOT, free_port, wait_until
from tokenpager import bundle, output
from tokenpager.live.up.children import Child, stop
from tokenpager.plan import load_plan
from tokenpager.render import compose
from tokenpager.render.compose.probe_image import PINS
from tokenpager.render.layout import PROBE_SPEC

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def write_stack(folder, plan):
    output.write({path: bundle.with_header(path, text) for path, text in compose.files(plan).items()}, folder)


@pytest.fixture
def targets():
    # The stack would replace 127.0.0.1 with Docker's name for the host.
    with FakeServer(otherwise=lambda _: (503, "loading"), host="127.0.0.2") as engine:
        yield {"chat": {"engine": "vllm", "urls": [engine.url]}}


def steps(dockerfile):
    lines = dockerfile.read_text().replace("\\\n", "").splitlines()
    return [line.split(" ", 1) for line in lines if not line.startswith("#")]


def assert_probe_runs(command, spec, folder, env=None):
    address = f"127.0.0.1:{free_port()}"
    child = Child([*command, "probe", "--spec", str(spec), "--listen", address], folder / "log", env, cwd=folder)

    def reports():
        assert child.process.poll() is None, child.log_tail()
        try:
            return "tokenpager_probe_state{" in httpx.get(f"http://{address}/metrics", trust_env=False).text
        except httpx.TransportError:
            return False

    try:
        wait_until(reports, 60, "the probe")
        assert httpx.get(f"http://{address}/health", trust_env=False).status_code == 200
    finally:
        stop([child])


def test_the_pins_are_the_projects_dependencies():
    pins = dict(pin.split("==") for pin in PINS)
    needed = [Requirement(text) for text in PROJECT["dependencies"]]
    assert set(pins) == {requirement.name for requirement in needed}
    assert all(pins[requirement.name] in requirement.specifier for requirement in needed)


def test_the_lock_file_has_every_dependency_at_the_probes_versions():
    lines = (ROOT / "requirements-dev.txt").read_text().splitlines()
    locked = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dev"]]):
        assert locked[canonicalize_name(requirement.name)] in requirement.specifier
    assert {pin.lower() for pin in PINS} <= {f"{name}=={version}" for name, version in locked.items()}


def test_a_bundle_carries_a_whole_package_that_runs(tmp_path, targets):
    write_stack(tmp_path, plan_of({"targets": targets}))
    context, package = tmp_path / "unpacked", ROOT / "generator/tokenpager"
    context.mkdir()
    subprocess.run([sys.executable, tmp_path / "stack/probe/source.py"], cwd=context, check=True)
    listed = subprocess.check_output(["git", "ls-files"], cwd=package, text=True) if (ROOT / ".git").exists() else ""
    for path in set(listed.split()) - {"py.typed"}:
        if (package / path).exists():
            assert (context / "tokenpager" / path).read_bytes() == (package / path).read_bytes()
    env = {"PYTHONPATH": str(context)}
    where = [sys.executable, "-c", "import tokenpager; print(tokenpager.__file__)"]
    assert Path(subprocess.check_output(where, env=env, text=True).strip()).is_relative_to(context)
    assert_probe_runs([sys.executable, "-m", "tokenpager"], tmp_path / PROBE_SPEC, tmp_path, env)


def test_a_named_image_can_still_be_built(targets):
    files = compose.files(plan_of({"targets": targets, "probe": {"image": "example.com/probe:1"}}))
    probe = yaml.safe_load(files["docker-compose.yml"])["services"]["probe"]
    assert (probe["image"], probe["build"]) == ("example.com/probe:1", {"context": "./stack/probe"})
    assert "stack/probe/Dockerfile" in files


def test_the_checkouts_build_copies_what_the_project_needs():
    dockerfile = compose.files(load_plan(ROOT / "stack/tokenpager.yaml"))["stack/probe/Dockerfile"]
    copied = {path for line in dockerfile.splitlines() if line.startswith("COPY") for path in line.split()[1:-1]}
    assert copied == {"pyproject.toml", "generator", PROJECT["readme"], *PROJECT.get("license-files", ())}
    assert copied == {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}


def build(dockerfile, context, folder):
    """Runs the steps, and returns the entrypoint."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    (source := folder / "src").mkdir()
    env = {**os.environ, "PATH": f"{folder}/venv/bin:{os.environ['PATH']}"}
    for verb, rest in steps(dockerfile):
        if verb == "RUN":
            subprocess.run(rest, shell=True, check=True, cwd=source, env=env)
        elif verb == "COPY":
            *paths, target = shlex.split(rest)
            for path in paths:
                (shutil.copytree if (context / path).is_dir() else shutil.copy)(context / path, source / target)
        elif verb == "ENTRYPOINT":
            entrypoint = [str(folder / "venv/bin" / word) for word in json.loads(rest)]
    shutil.rmtree(source)
    return entrypoint


@pytest.mark.long
def test_both_dockerfiles_build_and_a_wheel_generates_the_checkouts_bytes(tmp_path, targets):
    for name in ("checkout", "carried"):
        (tmp_path / name).mkdir()
    write_stack(tmp_path / "own", load_plan(ROOT / "stack/tokenpager.yaml"))
    installed = build(tmp_path / "own/stack/probe/Dockerfile", ROOT, tmp_path / "checkout")

    (spec := tmp_path / "user/tokenpager.yaml").parent.mkdir()
    spec.write_text(yaml.safe_dump({"version": 1, "targets": targets}))
    subprocess.run([*installed, "generate", "--spec", spec], check=True, cwd=tmp_path)
    assert not output.compare(bundle.build(load_plan(spec)), spec.parent)

    context = spec.parent / "stack/probe"
    for entrypoint in (installed, build(context / "Dockerfile", context, tmp_path / "carried")):
        assert_probe_runs(entrypoint, spec.parent / PROBE_SPEC, tmp_path)
