import promql_parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.specs import plan_of
from tokenpager.catalogue import load_catalogue
from tokenpager.monitors import rule_files
from tokenpager.promql import by, call, equals, select

EVERY_ENGINE = plan_of(
    {"targets": {name: {"engine": name, "urls": [f"{name}:1"]} for name in load_catalogue().engines}}
)
RULES = [rule for groups in rule_files(EVERY_ENGINE).values() for group in groups for rule in group.rules]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.sampled_from("\"'\\$[]{}%`\n\t a.é😀")))
def test_any_text_is_one_string_that_no_tool_expands(text):
    query = str(select("m", equals("label", text)))
    assert [matcher.value for matcher in promql_parser.parse(query).matchers.matchers] == [text]
    assert not any(mark in query for mark in ("$", "[[", "%{"))


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        ((select("a") - select("b")) * 2, "(a - b) * 2"),
        (select("a") - (select("b") - select("c")), "a - (b - c)"),
        (select("a").or_(select("b").and_(select("c"))), "a or (b and c)"),
        (select("a").or_(select("b")).unless(select("c")).on("x"), "(a or b) unless on (x) c"),
        (by("sum", ["x"], call("rate", select("a").over("5m").offset("1h"))), "sum by (x) (rate(a[5m] offset 1h))"),
    ],
)
def test_brackets_keep_the_order_of_operations(expr, text):
    assert str(expr) == text


def test_wrapping_a_rule_does_not_change_it():
    for rule in RULES:
        assert "".join(rule.expr.pretty().split()) == "".join(str(rule.expr).split())


def test_queries_stay_short():
    # A tenant's rule cannot be split: a step in between would record every tenant.
    lengths = {rule.name: len(str(rule.expr)) for rule in RULES if "tenant" not in rule.name}
    # Under vmalert each recorded step delays a page by an interval, so these work out more for themselves.
    inlined = {"EngineStalled": 1900, "ErrorRateSevere": 1100, "tokenpager:replica:decoding": 1000}
    inlined |= {"RequestsFailing": 800, "SloBurnSevere": 650}
    longest = inlined | {"tokenpager:model:down": 650, "ConfigReloadFailed": 650}
    assert {name: length for name, length in lengths.items() if length > longest.get(name, 600)} == {}


def test_every_recorded_series_that_a_rule_reads_is_recorded():
    read = {name for rule in RULES for name in rule.expr.metrics() if name.startswith("tokenpager:")}
    assert read - {rule.name for rule in RULES} == set()
