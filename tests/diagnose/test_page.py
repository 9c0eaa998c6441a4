"""The HTML report, in real Chromium."""

import pytest

from tests.diagnose.browser import as_rendered
from tests.diagnose.constructed import PERIODS, exported, serve
from tests.diagnose.recordings import FAULTS, Recording
from tokenpager.live.history.diagnose import diagnose, page

NAME = """<img src=x onerror=alert(1)></title>"'&amp; {{x}} 模型"""


@pytest.fixture(scope="module")
def rendered(shared_prometheus, tmp_path_factory):
    folder, recording = tmp_path_factory.mktemp("reports"), Recording(FAULTS)
    shared_prometheus.warnings.clear()
    shared_prometheus.load(recording.series(job="page-real"))
    (case,) = (case for case in recording.cases() if case.name == "kv-cache")
    page.save(diagnose(shared_prometheus, case.periods, target="page-real"), folder / "real.html")

    for replica, token_time in ((NAME, 0.06), ("b", 0.02)):
        requests = serve(token_time=token_time)
        shared_prometheus.load(exported(requests, "page-names", model_name=NAME, instance=replica, cluster=NAME))
    shared_prometheus.warnings.append(NAME)
    page.save(diagnose(shared_prometheus, PERIODS, target="page-names", model=NAME), folder / "names.html")

    pages = [(folder / "real.html", 1200), (folder / "real.html", 375), (folder / "names.html", 1200)]
    return dict(zip(("desk", "phone", "names"), as_rendered(folder, pages), strict=True))


def test_it_leads_with_the_cause_and_its_fix(rendered):
    text = rendered["desk"]["text"]
    assert text.index("1. KV cache exhausted") < text.index("--gpu-memory-utilization") < text.index("2. Restart")


@pytest.mark.parametrize("view", ["desk", "phone", "names"])
def test_it_loads_nothing_fits_the_window_and_paints_every_plot(rendered, view):
    seen = rendered[view]
    assert seen["loaded"] == []
    assert not {"script", "img", "link", "iframe", "a"} & set(seen["tags"])
    assert seen["overflow"] == 0
    assert len(seen["plots"]) >= 9
    for plot in seen["plots"]:
        assert plot["width"] > 250
        assert sum(mark["width"] for mark in plot["marks"]) > plot["width"] / 2, plot["title"]
        assert not {"none", "rgb(0, 0, 0)"} & {mark["paint"] for mark in plot["marks"]}, plot["title"]


def test_bars_are_as_tall_as_the_times_that_they_stand_for(rendered):
    bars = [mark for mark in rendered["desk"]["plots"][0]["marks"] if " s from" in mark["tip"]]
    scales = [bar["height"] / float(bar["tip"].split(": ")[1].split()[0]) for bar in bars]
    assert len(scales) > 20
    assert max(scales) == pytest.approx(min(scales), rel=0.05)
    tallest = max(bars, key=lambda bar: bar["height"])
    assert tallest["tip"].startswith("Queue")
    assert tallest["x"] > 800


def test_servers_text_stays_text(rendered):
    text = rendered["names"]["text"]
    assert f"{NAME} on page-names (vLLM, cluster={NAME})" in text
    assert f"{NAME} took" in text
    assert f"incomplete-data\n\n{NAME}" in text
