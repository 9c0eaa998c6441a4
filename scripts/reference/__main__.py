from pathlib import Path

from scripts.reference import commands, dashboards, engines, keys, rules

FOLDER = Path(__file__).parents[2] / "docs/reference"
PAGES = {
    "cli.md": commands.page,
    "spec.md": keys.spec_page,
    "catalogue.md": keys.catalogue_page,
    "engines.md": engines.page,
    "dashboards.md": dashboards.page,
    "alerts.md": rules.alerts_page,
    "series.md": rules.series_page,
}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (FOLDER / name).write_text(page(), encoding="utf-8")
