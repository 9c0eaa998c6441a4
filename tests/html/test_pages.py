import math
from dataclasses import asdict

import pytest

from tests.support.browser import chromium, drawn, opened, overflow
from tokenpager.errors import UserError
from tokenpager.live.html import Chart, Line, Span, Threshold, quantity, render, save
from tokenpager.live.html.formats import unit_of

MARKUP = """</script><b id="x">'a' & "b"</b>"""
T = 1_800_000_000  # 2027-01-15 08:00:00 UTC
WRITTEN = [
    (0.25, "s", "250 ms"),
    (0, "s", "0 s"),
    (90, "s", "1.5 min"),
    (1500, "ms", "1.5 s"),
    (0.5, "percentunit", "50%"),
    (0.9996, "percentunit", "99.96%"),
    (-2.5, "percentunit", "-250%"),
    (1234, "short", "1.23 K"),
    (100, "short", "100"),
    (3 * 2**30, "bytes", "3 GiB"),
    (1.41e9, "hertz", "1.41 GHz"),
    (0.00042, "currencyUSD", "$0.00042"),
    (12345.6, "suffix:tok/s", "12,346 tok/s"),
]
CHARTS = [
    Chart(
        "Lines",
        [
            Line(MARKUP, [(T, 0.1), (T + 60, 0.4), (T + 300, 0.2)]),
            Line("b", [(T, math.nan), (T + 60, 0.3), (T + 120, 0.1)], "dashed"),
        ],
        "s",
        step=60,
        spans=[Span(T + 30, T + 90, "Trouble"), Span(T + 200, T + 200, "Restart", "grey")],
        thresholds=[Threshold(0.5, MARKUP)],
    ),
    Chart("Areas", [Line("a", [(T, 1), (T + 60, 2)]), Line("b", [(T, 10), (T + 60, 20)])], kind="stacked"),
    Chart("Bars", [Line(name, [(T, 1), (T + 60, 2)], "bars") for name in "ab"], kind="stacked"),
    Chart("Load", [Line("", [(1, 5), (1, 6), (3, 9)], "points")], x_unit="reqps", x_title="Requests a second"),
    Chart("Nothing", []),
]


def report():
    return render("tests.html.example", "report.html", name=MARKUP, advice="Raise --max-num-seqs <i>", charts=CHARTS)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("html") / "report.html"
    save(report(), path)
    with chromium() as browser, opened(browser, path.as_uri(), width=390, timezone_id="Asia/Tokyo") as page:
        yield page


def test_a_report_draws_its_values_with_gaps_on_a_phone(page):
    charts = drawn(page)
    assert charts["Lines"]["traces"][:2] == [
        [[T, 0.1], [T + 60, 0.4], [T + 120, None], [T + 300, 0.2]],
        [[T + 300, 0.2]],  # a lone point needs a marker to show
    ]
    assert charts["Lines"]["axis"][:2] == ["0", "100 ms"]
    assert charts["Areas"]["traces"][1][:4] == [[T, 11], [T + 60, 22], [T + 60, 2], [T, 1]]
    assert [charts[title]["marks"] for title in ("Bars", "Load", "Nothing")] == [4, 3, 0]
    assert overflow(page) == 0


def test_text_stays_text(page):
    assert page.title() == MARKUP
    assert drawn(page)["Lines"]["legend"] == [MARKUP, "b"]
    assert page.locator(".shape-label-text").text_content() == MARKUP
    assert page.locator("#x").count() == 0
    assert page.locator(".lead").inner_html() == "Raise <code>--max-num-seqs</code> &lt;i&gt;"


def test_the_tooltip_gives_the_values_in_utc(page):
    area = page.locator(".nsewdrag").first
    area.scroll_into_view_if_needed()
    area.hover(position={"x": area.bounding_box()["width"] / 5, "y": 20})
    rows = ["2027-01-15 08:01:00 UTC", MARKUP, "400 ms", "b", "300 ms", "Trouble"]
    assert page.locator(".tooltip").inner_text().split("\n") == rows


@pytest.mark.parametrize(("value", "unit", "text"), WRITTEN)
def test_python_and_the_browser_write_a_quantity_alike(page, value, unit, text):
    assert quantity(value, unit) == text
    assert page.evaluate("([value, unit]) => quantity(value, unit)", [value, asdict(unit_of(unit))]) == text


def test_only_a_page_of_ours_is_written_over(tmp_path):
    ours, theirs = tmp_path / "ours.html", tmp_path / "theirs.html"
    save(report(), ours)
    save(report(), ours)
    theirs.write_text("<!doctype html>notes")
    with pytest.raises(UserError, match="choose another --snapshot"):
        save(report(), theirs, "--snapshot")
    assert theirs.read_text() == "<!doctype html>notes"
    assert sorted(tmp_path.iterdir()) == [ours, theirs]
