"""The reference pages that scripts/regenerate writes."""

import re

import pytest

from scripts.reference.__main__ import FOLDER, PAGES
from tokenpager import names


@pytest.mark.parametrize("name", PAGES)
def test_a_committed_page_is_current_and_explains_every_key_and_option(name):
    text = PAGES[name]()
    assert (FOLDER / name).read_text() == text, "run scripts/regenerate"
    assert [line for line in text.splitlines() if line.endswith("|  |")] == []


def test_the_releases_of_renamed_metrics_are_joined_and_a_gap_is_kept():
    rows = [line.strip("| ").split(" | ") for line in PAGES["engines.md"]().split("\n## ")[1].splitlines()]
    titles = next(row for row in rows if row[0] == "Signal")
    cells = {(row[0], title): cell for row in rows for title, cell in zip(titles, row, strict=False)}
    # vLLM had both names side by side for a while. SGLang dropped its count, and later brought one back.
    assert cells["`kv_cache_usage`", "vLLM"] == "yes"
    assert cells["`preemptions`", "SGLang"] == "0.4.10 to 0.5.2; 0.5.7+"
    assert cells["`queue_time`", "llama.cpp"] == "no"


def test_defaults_are_shown_as_one_writes_them():
    page = PAGES["spec.md"]()
    assert "| `startup_grace` | `15m` |" in page and "| `monitors.NAME.pods` |" in page


def test_every_recorded_series_with_a_fixed_name_is_described():
    fixed = {name for name in vars(names).values() if isinstance(name, str) and name.startswith("tokenpager:")}
    sections = re.findall(r"(?s)## `(tokenpager:\w+:)`(.*?)(?=\n## |$)", PAGES["series.md"]())
    assert {level + name for level, rows in sections for name in re.findall(r"(?m)^\| `(\w+)`", rows)} == fixed
