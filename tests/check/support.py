"""Running `check` as a user would, and servers for it to talk to."""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass

from click.testing import CliRunner

from tests.support.fake_server import FakeServer
from tests.support.tools import ROOT
from tokenpager.cli import main

SCRAPES = ROOT / "tests/scrapes"
SERVED = (SCRAPES / "vllm-0.32.0-served.txt").read_text()
FRESH = (SCRAPES / "vllm-0.32.0-fresh.txt").read_text()


@dataclass
class Report:
    code: int
    data: dict

    @property
    def faults(self):
        return [(found["code"], found["subject"]) for found in self.data["findings"] if found["severity"] != "info"]

    def findings(self, code):
        return [found for found in self.data["findings"] if found["code"] == code]

    def finding(self, code):
        (found,) = self.findings(code)
        return found

    def states(self, kind, server=0):
        return {item["name"]: item["state"] for item in self.data["servers"][server][kind]}


def run(*words, **options):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **options)


def check(*words, **options):
    result = run("check", "--json", *words, **options)
    assert result.exit_code in (0, 1), result.output
    return Report(result.exit_code, json.loads(result.stdout))


def refusal(*words, **options):
    result = run(*words, **options)
    assert result.exit_code == 2, result.output
    return result.stderr


def without(text, pattern):
    return "".join(line for line in text.splitlines(keepends=True) if not re.search(pattern, line))


@contextmanager
def serving(routes):
    with FakeServer(routes) as server:
        yield server.url
