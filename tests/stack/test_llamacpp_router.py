"""Scrapes of llama.cpp's router must not load the model that they name."""

import httpx
import pytest

from tests.stack.programs import laid_out
from tests.support.engines import llama_router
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


@pytest.mark.engine
def test_a_real_router_loads_the_model_for_a_plain_scrape_and_not_for_ours(tmp_path):
    # The router drops the connection of a request that it has passed on.
    options = {"headers": {"Connection": "close"}, "trust_env": False, "timeout": 60}
    with llama_router() as router, httpx.Client(base_url=router.url, **options) as client:

        def status_after(params):
            client.get("/metrics", params=params)
            return next(model for model in client.get("/models").json()["data"] if model["id"] == "smol")["status"][
                "value"
            ]

        target = {"engine": "llamacpp", "urls": [router.url], "scrape": {"params": {"model": "smol"}}}
        plan = plan_of({"targets": {"chat": target}})
        (job, *_) = prometheus.config(plan, laid_out(plan, tmp_path))["scrape_configs"]
        assert status_after(job["params"]) == "unloaded"
        assert status_after({"model": "smol"}) != "unloaded"
