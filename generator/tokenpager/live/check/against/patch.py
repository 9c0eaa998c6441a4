"""A patch that renames metrics in a user's file and changes no other byte."""

import difflib
import itertools
import os
import re
from collections.abc import Iterator, Mapping

from tokenpager.errors import UserError
from tokenpager.live.check.against.files import UserFile, UserQuery, parse_file
from tokenpager.live.check.against.selectors import names_in

Renames = Mapping[UserQuery, Mapping[str, str]]


def patch_of(file: UserFile, renames: Renames) -> str:
    """A unified diff for `git apply` or `patch -p1`. Raises UserError for a file that diff tools cannot read."""
    old_names = {name for query in file.queries for name in renames.get(query, ())}
    if not old_names:
        return ""
    try:
        before = file.path.read_bytes().decode()
    except (OSError, UnicodeDecodeError):
        before = ""
    # A name may also stand in a title, a comment or a query that must stay, and a query may lie inside a file inside
    # the file. So each occurrence gets a number, and reading the file again tells which query it belongs to.
    occurrence = re.compile(rf"(?:{'|'.join(map(re.escape, sorted(old_names)))})(?![\w:])")
    numbers = itertools.count()
    numbered = occurrence.sub(lambda match: f"{match[0]}__{next(numbers)}", before)
    again = parse_file(re.sub(r"\r\n?", "\n", numbered.removeprefix("\ufeff")), file.path).queries
    if len(again) != len(file.queries):
        raise UserError(f"{file.path}:1: only a regular UTF-8 file can be patched; save it as one, or rename by hand")
    new_names = {}
    for query, numbered_query in zip(file.queries, again, strict=True):
        for name, _, number in (name.rpartition("__") for name in names_in(numbered_query.text)):
            if name in renames.get(query, ()):
                new_names[int(number)] = renames[query][name]
    numbers = itertools.count()
    after = occurrence.sub(lambda match: new_names.get(next(numbers), match[0]), before)
    return "".join(_diff(before, after, os.path.relpath(file.path)))


def _diff(before: str, after: str, path: str) -> Iterator[str]:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    # The tab tells patch where a name with spaces ends.
    ending = "\t" * (" " in path)
    for line in difflib.unified_diff(old, new, f"a/{path}{ending}", f"b/{path}{ending}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
