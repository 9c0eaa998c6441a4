"""The HTML report, in real Chromium."""

import pytest

from tests.diagnose.constructed import PERIODS, exported, serve
from tests.diagnose.recordings import FAULTS, Recording
from tests.support.browser import chromium, drawn, opened, overflow
from tokenpager.live.history.diagnose import diagnose
from tokenpager.live.history.diagnose.report import as_html

NAME = """<img src=x onerror=alert(1)></title>"'&amp; {{x}} 模型"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def page_of(report, folder):
    (folder / "report.html").write_text(as_html(report), encoding="utf-8")
    return (folder / "report.html").as_uri()


def test_it_leads_with_the_cause_and_draws_what_the_engine_reported_on_a_phone(browser, prometheus, tmp_path):
    recording = Recording(FAULTS)
    prometheus.load(recording.series(job="page-real"))
    (case,) = (case for case in recording.cases() if case.name == "kv-cache")
    with opened(browser, page_of(diagnose(prometheus, case.periods, target="page-real"), tmp_path), 375) as page:
        page.wait_for_selector(".js-plotly-plot")
        text, charts, spill = page.inner_text("main"), drawn(page), overflow(page)
    assert text.index("1. KV cache exhausted") < text.index("--gpu-memory-utilization") < text.index("2. Restart")
    assert spill == 0
    times, *others = charts.values()
    assert times["legend"] == ["Queue", "Prefill", "Decode", "Outside the engine"]
    assert all(chart["marks"] for chart in others)

    (waiting,) = (s["values"] for s in recording.data["series"] if s["labels"]["__name__"].endswith("requests_waiting"))
    period = case.periods.period
    peak = max(n for at, n in zip(recording.times, waiting, strict=True) if period.start < at <= period.end and n)
    assert max(y or 0 for _, y in charts["Requests in the engine"]["traces"][1]) == pytest.approx(peak, rel=0.2)


def test_servers_text_stays_text(browser, prometheus, tmp_path):
    for replica, token_time in ((NAME, 0.06), ("b", 0.02)):
        requests = serve(token_time=token_time)
        prometheus.load(exported(requests, "page-names", model_name=NAME, instance=replica, cluster=NAME))
    prometheus.warnings.append(NAME)
    with opened(browser, page_of(diagnose(prometheus, PERIODS, target="page-names", model=NAME), tmp_path)) as page:
        page.wait_for_selector(".legend button")
        text, images = page.inner_text("main"), page.locator("img").count()
    assert f"{NAME} on page-names (vLLM, cluster={NAME})" in text
    assert f"{NAME} took" in text
    assert f"incomplete-data\n\n{NAME}" in text
    assert images == 0
