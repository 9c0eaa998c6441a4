"""What we write as YAML is read back as the same data."""

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tokenpager.render.yamltext import dump

PIECES = [
    "\n",
    " ",
    ": ",
    " #",
    "- ",
    ":",
    "word",
    "(a > b)",
    "false",
    "null",
    "1e3",
    "---",
    "'",
    '"',
    "\t",
    "\x85",
    "é",
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | st.text(max_size=8)
VALUES = st.recursive(
    TEXT | st.integers() | st.booleans() | st.none() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(VALUES)
@example([1, True, 1.0, "1", [[]], [["a\n\n\nb\n"]], {"a\nb": "  a\nb"}])
def test_any_data_is_read_back(value):
    data = {"key": value, "list": [value, value]}
    for loader in (yaml.SafeLoader, yaml.CSafeLoader):
        assert repr(yaml.load(dump(data), loader)) == repr(data)


def test_queries_are_blocks_and_what_go_would_read_as_a_number_is_quoted():
    data = {"rules": [{"expr": "sum(\n  up\n)", "labels": {"a": "1e3", "b": "y", "c": "plain text"}}]}
    assert dump(data) == (
        "rules:\n  - expr: |-\n      sum(\n        up\n      )\n"
        "    labels:\n      a: '1e3'\n      b: 'y'\n      c: plain text\n"
    )
