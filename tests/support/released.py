"""The released tokenpager, taken from this repository's history, for comparing with today's."""

import os
import subprocess
import sys

import pytest

from tests.support.tools import ROOT

COMMIT = "debf3dc"
COMMAND = (sys.executable, "-m", "tokenpager")


def released_environment(folder):
    """Unpacks its source into the folder. `COMMAND` then runs it in the environment that this returns."""
    archive = subprocess.run(["git", "archive", COMMIT, "generator"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {COMMIT}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return os.environ | {"PYTHONPATH": f"{folder}/generator"}
