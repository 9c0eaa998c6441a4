"""How long `view` takes to draw the overview of 50 replicas, beside its queries alone."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.fleet import METRICS, SECONDS, bar
from benchmarks.fleet_servers import INTERVAL, PLAN, history
from tests.support.browser import chromium
from tests.support.prometheus import running_prometheus
from tokenpager.live.view.queries import BoardQueries, panels_of
from tokenpager.render import grafana

MOST = 3
# Notes the moment, on the page's own clock, at which no panel in the window is still waiting.
STOPWATCH = """window.drawnAt = () => new Promise(resolve => {
  const check = () => {
    // Reading a position forces a layout, so that waits until every answer is in.
    if (!document.querySelector("#board[aria-busy=false]")) return;
    if ([...document.querySelectorAll(".loading")].some(p => p.getBoundingClientRect().top < innerHeight)) return;
    watcher.disconnect();
    requestAnimationFrame(() => resolve(performance.now()));
  };
  const watcher = new MutationObserver(check);
  watcher.observe(document, {subtree: true, attributeFilter: ["class", "aria-busy"]});
});
window.firstDrawn = drawnAt();"""
TIMED = "async () => {{ const began = performance.now(), at = drawnAt(); {}; return await at - began; }}"
REFRESH = TIMED.format("load()")
TO_OVERVIEW, TO_ANOTHER = (TIMED.format(f"boardTabs[{index}].click()") for index in (0, 1))


def queries_alone(board: BoardQueries) -> float:
    """Every variable, annotation and panel, six at a time as `view` sends them."""
    jobs = [
        *(partial(board.options, name) for name, variable in board.variables.items() if not variable["hide"]),
        *(partial(board.events, annotation) for annotation in board.dashboard["annotations"]["list"]),
        *(partial(board.results, panel) for panel in panels_of(board.dashboard)),
    ]
    began = time.perf_counter()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda job: job(), jobs))
    return time.perf_counter() - began


@contextmanager
def viewer(dashboards: dict[str, dict], prometheus: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, dashboard in dashboards.items():
            (Path(folder) / f"{name}.json").write_text(grafana.text_of(dashboard))
        options = ["--dashboards", folder, "--prometheus", prometheus, "--listen", "127.0.0.1:0"]
        with subprocess.Popen([sys.executable, "-m", "tokenpager", "view", *options], stdout=subprocess.PIPE) as child:
            try:
                yield child.stdout.readline().decode().split()[-1]
            finally:
                child.terminate()


def measure(board: BoardQueries, dashboards: dict[str, dict], turns: int) -> dict[str, float]:
    """In turns, so that a busy moment falls on all alike."""
    times = defaultdict(list)
    with viewer(dashboards, board.prometheus.base_url) as site, chromium() as browser:
        url = f"{site}/d/{board.dashboard['uid']}?from={board.start}000&to={board.end}000&refresh="
        for _ in range(turns):
            with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
                context.add_init_script(STOPWATCH)
                page = context.new_page()
                for visit in ("First visit", "Later visit"):
                    page.goto(url, timeout=300_000)
                    times[visit].append(page.evaluate("firstDrawn") / 1000)
                page.evaluate(TO_ANOTHER)
                times["From another board"].append(page.evaluate(TO_OVERVIEW) / 1000)
                times["Refresh"].append(page.evaluate(REFRESH) / 1000)
                # An empty or failed panel would be fast for the wrong reason. No alert is evaluated over the past.
                empty = page.locator(".panel:has(.notice) h3").all_inner_texts()
                assert empty == ["Firing alerts"] and page.locator(".js-line").count() > 3, empty
            times["Queries alone"].append(queries_alone(board))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=50)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    end = int(time.time()) // 60 * 60 - 60
    start, early, verdicts = end - SECONDS, end - SECONDS - 120, []
    with running_prometheus() as prometheus:
        prometheus.load(history(options.replicas, range(early, end + 1, INTERVAL), METRICS))
        prometheus.record(PLAN, early, end)
        for name, render in (("Recorded", grafana.recorded), ("Portable", grafana.portable)):
            dashboards = render(PLAN)
            times = measure(BoardQueries(dashboards["overview"], prometheus, start, end), dashboards, options.turns)
            alone = times.pop("Queries alone")
            print(f"{name} overview: its queries alone take {alone:.2f} s")
            for visit, seconds in times.items():
                verdicts.append(bar(f"{visit}: {seconds:.2f} s, {seconds / alone:.1f} times", seconds <= MOST * alone))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
