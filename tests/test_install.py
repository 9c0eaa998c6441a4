"""The package works where there is no checkout: installed from its wheel, and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.specs import plan_of
from tests.support.tools import ROOT
from tokenpager import bundle
from tokenpager.cli import VERBS

SPEC = "version: 1\ntargets:\n  chat: {engine: vllm, urls: ['http://vllm:8000']}\n"


def run(*command, cwd=None):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package as one commit, so that uncommitted work is tested and ignored files are not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "generator", folder / "generator", ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name not in (".git", ".env"):
            shutil.copy(file, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), ("commit", "--no-verify", "-m", "All")):
        run(*git, *arguments, cwd=folder)
    return folder


def wheel_of(repository, folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, repository)
    (wheel,) = folder.glob("tokenpager-*.whl")
    return wheel


def git_url_of(repository, _):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel_of, git_url_of])
def test_an_installed_copy_generates_the_same_bundle(repository, tmp_path, source):
    home, work = tmp_path / "venv", tmp_path / "work"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source(repository, tmp_path))
    # Lends the dependencies. Python does not read the .pth files there, one of which points to the checkout.
    (site,) = home.glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    work.mkdir()
    (work / "tokenpager.yaml").write_text(SPEC)

    assert run(python, "-c", "import tokenpager; print(tokenpager.__file__)", cwd=work).startswith(str(site))
    listed = run(home / "bin/tokenpager", "--help", cwd=work)
    assert all(f"\n  {verb} " in listed for verb in VERBS)
    run(python, "-c", "from tokenpager.cli import *; [main.get_command(None, verb).name for verb in VERBS]", cwd=work)
    run(home / "bin/tokenpager", "generate", cwd=work)
    expected = bundle.build(plan_of(SPEC))
    assert [path for path, text in expected.items() if (work / path).read_text() != text] == []
