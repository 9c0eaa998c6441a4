import re
from collections.abc import Iterable, Sequence


def document(title: str, *blocks: str) -> str:
    notice = "<!-- Written by scripts/regenerate. Edits here are lost. -->"
    return "\n\n".join([f"{notice}\n# {title}", *filter(None, blocks)]) + "\n"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, if there is no row."""
    lines = [_line(map(_cell, row)) for row in rows]
    return "\n".join([_line(headings), "|---" * len(headings) + "|", *lines]) if lines else ""


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(text: str) -> str:
    # Outside code, * and < would be read as markup.
    parts = re.split("(`[^`]*`)", " ".join(text.split()))
    escaped = (part if index % 2 else re.sub("[*<]", r"\\\g<0>", part) for index, part in enumerate(parts))
    return "".join(escaped).replace("|", r"\|")
