"""Scrapes of llama.cpp's router must not load the model that they name."""

import pytest

from tests.stack.programs import laid_out
from tests.support.specs import plan_of
from tokenpager.render import prometheus


@pytest.mark.parametrize(
    ("engine", "given", "sent"),
    [
        ("llamacpp", {"model": "a"}, {"model": ["a"], "autoload": ["false"]}),
        ("llamacpp", {"model": "a", "autoload": "1"}, {"model": ["a"], "autoload": ["1"]}),
        ("llamacpp", {"other": "a"}, {"other": ["a"]}),
        ("vllm", {"model": "a"}, {"model": ["a"]}),
    ],
)
def test_autoload_is_off_unless_the_spec_sets_it(tmp_path, engine, given, sent):
    plan = plan_of({"targets": {"chat": {"engine": engine, "urls": ["a:1"], "scrape": {"params": given}}}})
    assert prometheus.config(plan, laid_out(plan, tmp_path))["scrape_configs"][0]["params"] == sent
