"""The catalogue against its fixtures. Expected values are worked out from the files' text, in the signals' units."""

import pytest

from tests.check.support import SCRAPES, check
from tests.gateways.capture import load_captures
from tests.scrapes import constructed
from tests.scrapes.capture_sglang import load_phases
from tokenpager.catalogue import load_catalogue
from tokenpager.live.scrape import detect_engines, parse_scrape, read_scrape, signal_value
from tokenpager.live.scrape.readings import readings_of

CATALOGUE = load_catalogue()
EXPORTERS = {**CATALOGUE.engines, **CATALOGUE.gpu_exporters}
SIGNALS = {**CATALOGUE.signals, **CATALOGUE.gpu_signals}
WRITTEN = sorted((SCRAPES / "written").glob("*.txt"))

LOAD = {"running": 2, "waiting": 5, "kv_cache_usage": 0.25}
TOKENS = {"prompt_tokens": 200, "generation_tokens": 63}
# A histogram's entry is its sum.
LATENCY = {"time_to_first_token": 0.85, "e2e_latency": 6.9}
TRITON = {"completions": 3, "responses": 6, "errors": 1, "aborts": 2}
GPU = {
    "gpu_utilisation": 0.75,
    "gpu_memory_used": 60 * 2**30,
    "gpu_memory_free": 20 * 2**30,
    "gpu_power": 450,
    "gpu_temperature": 64,
    "gpu_clock": 1.98e9,
}
NVIDIA = GPU | {"gpu_power_throttled": 12.5, "gpu_thermal_throttled": 2, "gpu_remap_failure": 0}
EXPECTED = {
    "nim.llm": LOAD | TOKENS | LATENCY | {"inter_token_latency": 6, "completions": 3, "responses": 4, "errors": 1},
    "triton.vllm": TRITON | TOKENS | LATENCY | {"waiting": 1, "progress": 63, "running": None},
    "triton.trtllm": TRITON | LOAD | {"progress": 70, "generation_tokens": None},
    "tei.1.9.3": {"waiting": 5, "prompt_tokens": 200, "queue_time": 0.007, "responses": 6, "errors": 1, "aborts": 0},
    "trtllm.2026": LOAD | TOKENS | LATENCY | {"prefix_cache_hits": 32, "spec_accepted_tokens": 36, "decode_time": 6.05},
    "trtllm.unprefixed": LATENCY | {"queue_time": 0.43, "time_per_output_token": 0.285, "progress": 3, "running": None},
    "vllm.kserve": {"running": 0, "completions": 4, "accepted": 4, "errors": 0},
    "dcgm.4.8.2": NVIDIA,
    "dcgm.4.9.0": NVIDIA,
    "nvidia-smi.1.14": NVIDIA,
    "amd.mi200": GPU,
    "amd.mi300": GPU,
}


def exporter_of(path):
    return EXPORTERS[path.name.partition(".")[0]]


@pytest.mark.parametrize("path", WRITTEN, ids=lambda path: path.stem)
def test_a_fixture_is_taken_for_its_exporter_and_gives_its_values(path):
    scrape, exporter = read_scrape(path), exporter_of(path)
    assert detect_engines(scrape, EXPORTERS.values())[0] == exporter
    values = {
        name: signal_value(scrape, exporter, SIGNALS[name], "_sum" if SIGNALS[name].type == "histogram" else "")
        for name in EXPECTED[path.stem]
    }
    assert values == pytest.approx(EXPECTED[path.stem])


@pytest.mark.parametrize("path", WRITTEN, ids=lambda path: path.stem)
def test_check_names_the_exporter_of_a_fixture_and_finds_no_fault(path):
    report = check(path)
    assert (report.data["servers"][0]["engine"], report.faults) == (exporter_of(path).name, [])


def test_every_metric_is_in_a_fixture_or_marked_source_only():
    texts = [constructed.scrape(*server) for server in constructed.servers()] + [constructed.tgi()]
    texts += [phase["page"] for phase in load_phases().values()]
    texts += [captured["page"] for phases in load_captures().values() for captured in phases.values()]
    unseen = {
        (exporter.name, signal, source.metric)
        for exporter in EXPORTERS.values()
        for signal, sources in exporter.sources.items()
        for source in sources
        if not source.source_only
    }
    for scrape in (*map(parse_scrape, set(texts)), *map(read_scrape, SCRAPES.rglob("*.txt"))):
        for exporter in detect_engines(scrape, EXPORTERS.values()):
            for signal in {signal for name, signal, _ in unseen if name == exporter.name}:
                found = readings_of(scrape, exporter, signal, SIGNALS[signal].suffixes[-1])
                unseen -= {(exporter.name, signal, reading.source.metric) for reading in found}
    assert not unseen, f"add to a file in tests/scrapes, or mark with `source_only: true`: {sorted(unseen)}"
