"""The runbooks: their Markdown files, and one web page that holds them all."""

import re
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader
from markdown_it import MarkdownIt
from markupsafe import Markup

from tokenpager import names
from tokenpager.monitors.links import RUNBOOKS_PAGE
from tokenpager.render.layout import RUNBOOKS

_MARKDOWN = MarkdownIt("js-default")


@dataclass(frozen=True)
class Runbook:
    name: str
    markdown: str

    @property
    def html(self) -> Markup:
        return Markup(_MARKDOWN.render(self.markdown))

    @property
    def opening(self) -> str:
        """Its first sentence."""
        paragraph = self.html.partition(Markup("<p>"))[2].partition(Markup("</p>"))[0]
        return re.split(r"(?<=\.)\s", paragraph.striptags())[0]


@cache
def runbooks() -> dict[str, Runbook]:
    return {name: Runbook(name, file.read_text(encoding="utf-8")) for name, file in sorted(names.runbooks().items())}


def files() -> dict[str, str]:
    sources = {f"{RUNBOOKS}/{name}.md": runbook.markdown for name, runbook in runbooks().items()}
    return sources | {f"{RUNBOOKS}/{RUNBOOKS_PAGE}": _page()}


@cache
def _page() -> str:
    """Prometheus serves it, so a page's link opens a readable runbook wherever the stack runs."""
    sections = {
        name: Markup(re.sub(r'href="(\w+)\.md"', r'href="#\1"', runbook.html)) for name, runbook in runbooks().items()
    }
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, keep_trailing_newline=True)
    return environment.get_template("runbooks.html").render(sections=sections)
