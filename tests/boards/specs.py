"""Specs that between them reach every kind of panel, and all the dashboards that they give."""

import json
from functools import cache

from tests.support.specs import plan_of
from tokenpager.render import grafana

ODD_TEXT = "$model [[target]] <b>*x*</b>"
SIMPLE = {"targets": {"chat": {"engine": "vllm", "urls": ["a:8000"]}}, "dashboards": {"every_engine": True}}
NO_METRICS = {"targets": {"hosted": {"engine": "openai", "urls": ["h:1"], "model": "m"}}}
EVERYTHING = {
    "labels": {"model": "llm", "replica": "pod", "group_by": ["cluster", "region"]},
    "prometheus": {"url": "http://prometheus:9090"},
    "gpus": {"selector": {"job": "dcgm"}, "price_per_hour": 2, "currency": "€ $model"},
    "targets": {
        "chat": {"engine": "vllm", "selector": {"job": "a"}, "gpus": {"gpu": "0"}, "canary": {"baseline": "b.json"}},
        "prefill": {"engine": "sglang", "urls": ["p:1"], "role": "prefill", "gpus": {"gpu": "1"}},
        "decode": {"engine": "sglang", "urls": ["d:1"], "role": "decode"},
        "small": {"engine": "llamacpp", "urls": ["s:1"]},
        "local": {"engine": "ollama", "urls": ["o:1"], "model": "m", "canary": {"baseline": "b.json"}},
    },
    "gateways": {
        "edge": {"gateway": "litellm", "urls": ["g:1"], "targets": ["chat"]},
        "router": {"gateway": "smg", "urls": ["r:1"], "targets": ["prefill", "decode"]},
    },
    "signals": {
        "lookups": {
            "type": "counter",
            "unit": "bytes",
            "title": ODD_TEXT,
            "sources": {"vllm": [{"metric": "x_total"}]},
        },
        "misses": {"type": "counter", "share_of": "lookups", "sources": {"vllm": [{"metric": "y_total"}]}},
        "pool": {"type": "gauge", "unit": "joules", "description": ODD_TEXT, "sources": {"sglang": [{"metric": "z"}]}},
        "lag": {"type": "histogram", "unit": "milliseconds", "sources": {"vllm": [{"metric": "lag_ms"}]}},
    },
}


@cache
def every_dashboard():
    """By spec and path."""
    return {
        f"{name}/{path}": json.loads(text)
        for name, spec in (("simple", SIMPLE), ("everything", EVERYTHING), ("no-metrics", NO_METRICS))
        for path, text in grafana.files(plan_of(spec)).items()
    }
