"""Remake the picture in docs/diagnose.md from the real recording: python -m benchmarks.diagnose_example"""

import tempfile
from pathlib import Path

from tests.diagnose.recordings import FAULTS, Recording
from tests.support.browser import chromium, opened
from tests.support.prometheus import running_prometheus
from tests.support.tools import ROOT
from tokenpager.live.history.diagnose import diagnose
from tokenpager.live.history.diagnose.periods import Periods
from tokenpager.live.history.diagnose.report import as_html


def main():
    recording = Recording(FAULTS)
    periods = Periods(recording.phases["kv-cache"], recording.phases["healthy"])
    with running_prometheus() as prometheus, tempfile.TemporaryDirectory() as folder, chromium() as browser:
        prometheus.load(recording.series(job="chat"))
        report = Path(folder, "report.html")
        report.write_text(as_html(diagnose(prometheus, periods)), encoding="utf-8")
        with opened(browser, report.as_uri(), 1200, 1075) as page:
            page.wait_for_selector(".js-plotly-plot")
            page.screenshot(path=ROOT / "docs/diagnose-example.png")


if __name__ == "__main__":
    main()
