"""No edit of a spec removes protection without a word."""

import pytest

from tests.support.specs import plan_of

CHAT, CODE = ({"engine": "vllm", "urls": [host]} for host in ("chat:8000", "code:8000"))
FAST = {"signal": "time_to_first_token", "under": "1s", "objective": "95%", "targets": ["code"]}
PUBLIC = {"alerting": {"grafana_url": "https://grafana.example", "runbook_url": "https://wiki.example/runbooks"}}
PAGER = {"receivers": {"page": {"webhook_configs": [{"url_file": "secrets/hook"}]}}}
PROMETHEUS = {"prometheus": {"url": "http://prometheus:9090"}}
PRICE = {"gpus": {"price_per_hour": 2}}


def selecting(*selectors, **keys):
    entries = ({"engine": "vllm", "selector": selector, "probe": False, **keys} for selector in selectors)
    return {"targets": dict(zip("abc", entries, strict=False)), **PUBLIC}


def slos(plan):
    return {target.name: {slo.name: slo.description for slo in target.slos} for target in plan.targets}


def test_a_target_left_without_an_slo_is_named():
    plan = plan_of({"targets": {"chat": CHAT, "code": CODE, "docs": CODE | {"urls": ["d"]}}, "slos": {"fast": FAST}})
    assert slos(plan) == {"chat": {}, "code": {"fast": "95% of time to first token under 1s"}, "docs": {}}
    assert [note.partition(",")[0] for note in plan.notes] == ["target chat has no SLO", "target docs has no SLO"]
    assert all("default_slos: true" in note for note in plan.notes)


def test_one_line_keeps_the_defaults_and_an_slo_of_the_same_name_replaces_one_for_its_targets():
    plan = plan_of({"targets": {"chat": CHAT, "code": CODE}, "slos": {"first_token": FAST}, "default_slos": True})
    queue = {"queue": "99% of queue time under 2s"}
    assert slos(plan) == {
        "chat": queue | {"first_token": "99% of time to first token under 10s"},
        "code": queue | {"first_token": "95% of time to first token under 1s"},
    }
    assert plan.notes == ()


def test_the_defaults_can_be_switched_off():
    plan = plan_of({"targets": {"chat": CHAT}, "default_slos": False})
    assert slos(plan) == {"chat": {}} and "chat has no SLO" in plan.notes[0]


def test_an_engine_that_can_have_no_slo_is_not_told_to_add_one():
    for more in ({}, {"slos": {"fast": FAST}}):
        notes = plan_of({"targets": {"cpp": {"engine": "llamacpp", "urls": ["a"]}, "code": CODE}, **more}).notes
        (note,) = [note for note in notes if "cpp has no SLO" in note]
        assert "default_slos" not in note


NOTED = {
    "equal selectors": (selecting({"job": "x"}, {"job": "x"}), "a and b overlap"),
    "a narrower selector": (selecting({"job": "x"}, {"job": "y"}, {"job": ["x", "z"], "pod": "p"}), "a and c overlap"),
    **{
        f"the pattern {value}": (selecting({"job": value}), "targets.a.selector: job:")
        for value in ("vllm-.*", "vllm-.+", "chat|code", "vllm*", "^vllm", "~vllm", "vllm-[0-9]", r"vllm-\d")
    },
    "a pattern for GPUs": (selecting({"job": "x"}, gpus={"Hostname": "gpu.*"}), "targets.a.gpus: Hostname:"),
    "a price alone": ({"targets": {"chat": CHAT}, **PRICE}, "no GPU metrics"),
    "a price for one of two": (
        {"targets": {"chat": CHAT, "code": CODE | {"gpus_per_replica": 2}}, **PRICE},
        "for chat:",
    ),
    "a probe that nothing runs": (selecting({"job": "x"}, probe=None) | PROMETHEUS, "ProbeDown will fire"),
    "default links": ({"targets": {"chat": CHAT}, **PAGER}, "`alerting.grafana_url` and `alerting.runbook_url`"),
    "one local link": (
        selecting({"job": "x"}) | {"alerting": PUBLIC["alerting"] | {"grafana_url": "http://127.0.0.1:3000"}},
        "set `alerting.grafana_url`",
    ),
}
QUIET = {
    "the smallest spec": {"targets": {"chat": CHAT}},
    "selectors that differ in one label": selecting({"job": "x", "namespace": "a"}, {"job": "x", "namespace": "b"}),
    "ordinary names": selecting({"instance": ["10.0.0.7:8000", "[::1]:8000"], "model_name": "org/Llama-3.1+lora"}),
    "a price and a GPU count": {"targets": {"chat": CHAT | {"gpus_per_replica": 0.5}}, **PRICE},
    "a price and an exporter": {"targets": {"chat": CHAT}, "gpus": PRICE["gpus"] | {"urls": ["gpu:9400"]}},
    "a probe in the manifests": selecting({"job": "x"}, probe=None) | PROMETHEUS | {"kubernetes": {}},
    "public links": {"targets": {"chat": CHAT}, **PAGER, **PUBLIC},
}


@pytest.mark.parametrize(("spec", "words"), NOTED.values(), ids=NOTED)
def test_a_likely_mistake_gets_one_note(spec, words):
    (note,) = plan_of(spec).notes
    assert words in note


@pytest.mark.parametrize("spec", QUIET.values(), ids=QUIET)
def test_its_look_alike_gets_none(spec):
    assert plan_of(spec).notes == ()
