"""Real Chromium from PATH, driven by Playwright, that can reach only this machine."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_OFFLINE = [
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--disable-gpu",
]


@contextmanager
def chromium():
    """Playwright allows one at a time in a thread, so a fixture that holds it must not outlive its module."""
    program = shutil.which("chromium") or pytest.fail("chromium is missing; scripts/test installs it")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def opened(browser, url, width=1400, height=900, **options):
    """A page. A script's error, a breach of the page's content policy or a request to another site fails the test."""
    faults, site = [], "/".join(url.split("/")[:3])
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith((site, "data:")) or faults.append(sent.url))
        page.goto(url)
        yield page
    assert not faults


def drawn(page, within="body"):
    """What Plotly holds for each chart, by title: its legend, its traces' (x, y) and the labels of its y axis."""
    return page.locator(within).evaluate(
        """root => Object.fromEntries([...root.querySelectorAll(".js-plotly-plot")].map(plot => [plot.ariaLabel, {
            legend: [...plot.parentNode.querySelectorAll(".legend button")].map(key => key.textContent),
            traces: plot.data.map(trace => trace.z ?? trace.x.map((x, index) => [x, trace.y[index]])),
            axis: [...plot.querySelectorAll(".ytick text")].map(tick => tick.textContent),
            marks: plot.querySelectorAll(".js-line, .js-fill, .point, .hm image").length,
        }]))"""
    )


def overflow(page):
    """Pixels by which the page is wider than its window."""
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")
