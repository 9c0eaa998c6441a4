"""Every link in the docs leads to a file, and to a heading in it, as GitHub resolves them."""

import re
import subprocess
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from tests.support.tools import ROOT

MARKDOWN = MarkdownIt("commonmark").enable("table")


def pages():
    """The runbooks are checked where they are written, and not again in each bundle."""
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", "*.md"], cwd=ROOT, text=True)
    return [ROOT / name for name in listed.splitlines() if "alerts/runbooks/" not in name]


@cache
def tokens(page):
    return MARKDOWN.parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [link for token in inline if (link := token.attrGet("href") or token.attrGet("src"))]


def anchors(page):
    found, seen = set(re.findall(r'<a (?:id|name)="([^"]+)"', page.read_text())), Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children if child.type in ("text", "code_inline"))
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def destination(page, link):
    return (page.parent / unquote(urlsplit(link).path)).resolve() if urlsplit(link).path else page


def broken(page):
    for link in (link for link in links(page) if not urlsplit(link).scheme):
        file, anchor = destination(page, link), unquote(urlsplit(link).fragment)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file)):
            yield link


def test_every_link_and_anchor_resolves():
    assert [f"{page.relative_to(ROOT)}: {link}" for page in pages() for link in broken(page)] == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "a.md"
    good = "[a](#the-up-command) [b](a.md#the-up-command-1) [c](#own) [d](https://example.org/x) `[e](code.md)`"
    bad = "| x |\n|---|\n| [f](b.md) [g](a.md#up) ![h](c.png) |"
    page.write_text(f'# The `up` command!\n\n## The up command\n\n<a id="own"></a>{good}\n\n{bad}\n')
    assert list(broken(page)) == ["b.md", "a.md#up", "c.png"]


def test_pages_that_code_and_messages_name_exist():
    command = ["git", "grep", "-ohE", r"\bdocs/[a-z/-]+\.md(#[a-z-]+[a-z])?", "--", "generator", "scripts", "examples"]
    named = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    for name in named:
        file, _, anchor = name.partition("#")
        assert (ROOT / file).exists() and (not anchor or anchor in anchors(ROOT / file)), name


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    listed = {destination(readme, link) for link in links(readme)}
    assert [page.name for page in sorted(ROOT.glob("docs/**/*.md")) if not {page, page.parent} & listed] == []
