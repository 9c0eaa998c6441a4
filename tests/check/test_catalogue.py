"""The catalogue against what the engines' wheels define, and the script that reads them."""

import re
import subprocess
import sys
import zipfile

import pytest

from tests.check.support import SCRAPES, SERVED
from tests.scrapes import constructed
from tests.support.tools import ROOT
from tokenpager.catalogue import load_catalogue
from tokenpager.live.check import check_contract
from tokenpager.live.scrape import parse_scrape, read_scrape

SPELLINGS = {
    "as defined": lambda text: text,
    "underscores": lambda text: re.sub(r"(?m)^(vllm|sglang):", r"\1_", text),
    "Ray": lambda text: re.sub(r"(?m)^(vllm|sglang):(\w+?)(_total)?\{", r"ray_\1_\2{", text),
}


def worth_noting(contract):
    return [found for found in contract.findings if found.code not in ("no-requests", "slo-without-signal")]


@pytest.mark.parametrize(("engine", "release", "variant"), list(constructed.servers()))
def test_every_sampled_release_is_healthy(engine, release, variant):
    served, fresh = (constructed.scrape(engine, release, variant, requests) for requests in (3, 0))
    cases = [(spell(served), None) for spell in SPELLINGS.values()] + [(served, release)]
    for text, stated in cases + ([(fresh, None), (fresh, release)] if fresh else []):
        contract = check_contract(parse_scrape(text), version=stated)
        assert contract.engine.name == engine
        assert worth_noting(contract) == []
        assert all(found.severity == "info" for found in contract.findings)
    working = {name for name, found in check_contract(parse_scrape(served)).signals.items() if found.state == "ok"}
    assert working >= {"running", "waiting", "progress", "completions", "time_to_first_token", "kv_cache_usage"}


@pytest.mark.parametrize("path", sorted(SCRAPES.glob("*.txt")), ids=lambda path: path.name)
def test_real_scrapes_are_healthy(path):
    contract = check_contract(read_scrape(path))
    assert contract.engine.name == path.name.partition("-")[0]
    assert worth_noting(contract) == []


def test_the_constructed_scrape_of_a_release_has_the_real_one_s_metrics_and_edges():
    real, built = (parse_scrape(text) for text in (SERVED, constructed.scrape("vllm", "0.32.0", "V1")))
    only_real = {name for name in real.families() if name.startswith("vllm:")} - set(built.families())
    assert set(built.families()) <= set(real.families())
    assert all(re.match("vllm:(cache_config_info|estimated_)", name) for name in only_real)
    real_edges, built_edges = check_contract(real).layouts, check_contract(built).layouts
    # Request sizes go up to the context length.
    assert {name for name in real_edges if real_edges[name] != built_edges[name]} == {
        "request_prompt_tokens",
        "request_generation_tokens",
        "request_max_tokens",
    }


@pytest.mark.parametrize(
    ("engine", "text"),
    [("tgi", constructed.tgi()), ("trtllm", constructed.trtllm()), ("trtllm", constructed.trtllm(False))],
    ids=["tgi", "trtllm", "trtllm without iteration statistics"],
)
def test_the_other_engines_are_healthy(engine, text):
    contract = check_contract(parse_scrape(text))
    assert (contract.engine.name, contract.findings) == (engine, ())
    assert contract.signals["queue_time"].state == "ok"


@pytest.mark.parametrize("name", ["vllm", "sglang", "llamacpp", "tgi", "trtllm"])
def test_every_gap_of_the_main_engines_has_a_reason_of_its_own(name):
    engine = load_catalogue().engines[name]
    assert sorted([*engine.sources, *engine.lacks]) == sorted(load_catalogue().signals_of(engine))


def test_the_audit_reports_a_future_release_without_running_it(tmp_path):
    sources = {
        "sglang/buckets.py": "WAITS = {'queue': (1, 7)}\ndef edges(kind): return list(WAITS[kind])",
        "sglang/metrics.py": """
from sglang.buckets import edges
open("it-ran", "w")
class SchedulerMetricsCollector:
    def __init__(self, labels):
        self.prefix = "sglang:"
        Histogram(name=self.prefix + "queue_time_seconds", labelnames=labels.keys(), buckets=edges("queue"))
        Counter("sglang:shiny", "", ["colour"])
        Counter(name="sglang:token_usage", labelnames=["model"])
        for name in ["sglang:from_a_table"]:
            Gauge(name)
def start():
    labels = {"model_name": 1, "tp_rank": 0}
    labels["cp_rank"] = 0
    SchedulerMetricsCollector(labels)
""",
    }
    wheel = tmp_path / "sglang-9.0.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in sources.items():
            archive.writestr(name, text)
    command = [sys.executable, "-m", "scripts.catalogue_audit", wheel]
    done = subprocess.run(command, capture_output=True, text=True, env={"PYTHONPATH": str(ROOT)})
    assert done.returncode == 1
    for gap in (
        "new metric sglang:shiny_total (counter; labels colour;",
        "new metric sglang:from_a_table",
        "sglang:queue_time_seconds has new buckets: [1, 7]",
        "sglang:queue_time_seconds has the rank label cp_rank",
        "sglang:token_usage is a counter",
        "sglang:token_usage has no label model_name",
        "sglang:num_running_reqs is gone",
    ):
        assert gap in done.stdout
    assert "tp_rank" not in done.stdout
    assert "avg_request_queue_latency" not in done.stdout
    assert not (tmp_path / "it-ran").exists()


def test_every_finding_is_explained_in_the_manual():
    code = "".join(path.read_text() for path in (ROOT / "generator/tokenpager/live/check").rglob("*.py"))
    rows = re.findall(r"(?m)^\| `(.*?)`", (ROOT / "docs/reference/check.md").read_text().partition("## Findings")[2])
    assert set(re.findall(r'Finding\(\s*"([a-z-]+)"', code)) == set(rows)
