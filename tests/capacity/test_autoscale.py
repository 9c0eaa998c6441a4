"""The `autoscale` block: its ScaledObject against KEDA's schema, and its query on the real rules in promtool."""

import lzma
import math
import random
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests.capacity import fleet_model
from tests.scenarios.series import INTERVAL, Counter, at, only, series, silent, switch, vllm
from tests.support.promtool import evaluate, groups_for
from tests.support.specs import plan_of
from tokenpager import bundle, names
from tokenpager.errors import UserError
from tokenpager.render.kubernetes import autoscale

SCHEMAS = sorted((Path(__file__).parent / "keda").glob("*.xz"))
THRESHOLD = 2
BLOCK = {"workload": "vllm-chat", "namespace": "llm", "requests_per_replica": THRESHOLD, "max_replicas": 20}


def spec_of(block=None, name="chat", spec=None, **target):
    target = {"engine": "vllm", "selector": {"job": "chat"}, "probe": False, **target}
    targets = {name: target | {"autoscale": BLOCK | (block or {})}}
    return {"prometheus": {"url": "http://prometheus.monitoring:9090"}, "targets": targets, **(spec or {})}


def scaled_object(spec):
    (text,) = autoscale.files(plan_of(spec)).values()
    return yaml.safe_load(text)


def closed(schema):
    """The API server drops a key that the schema lacks, so here it is an error."""
    if isinstance(schema, dict) and isinstance(schema.get("type"), str) and "properties" in schema:
        inner = {name: closed(part) for name, part in schema["properties"].items()}
        return schema | {"properties": inner, "additionalProperties": False}
    return schema | {"items": closed(schema["items"])} if "items" in schema else schema


def validate(made, path):
    (version,) = yaml.safe_load(lzma.decompress(path.read_bytes()))["spec"]["versions"]
    assert made["apiVersion"] == f"keda.sh/{version['name']}"
    jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"])).validate(made)


EVERYTHING = spec_of(
    {
        "kind": "LeaderWorkerSet",
        "load_time": "30m",
        "requests_per_replica": 0.125,
        "group": {"cluster": 'eu "1"'},
        "authentication": {"name": "login", "modes": ["bearer", "tls"]},
    },
    "a_target_with_the_longest_name_that_a_spec_takes",
    {"labels": {"group_by": ["cluster"]}},
    min_replicas=3,
)


@pytest.mark.parametrize("path", SCHEMAS, ids=lambda path: path.name)
def test_it_fits_kedas_published_schema(path):
    for made in map(scaled_object, (spec_of(), EVERYTHING)):
        validate(made, path)
        assert len(f"keda-hpa-{made['metadata']['name']}") <= 63
    made["spec"]["fallback"]["behaviour"] = made["spec"]["fallback"].pop("behavior")
    with pytest.raises(jsonschema.ValidationError):
        validate(made, path)


def test_the_hpa_that_keda_makes_of_it_is_valid():
    spec = scaled_object(EVERYTHING)["spec"]
    own = {"scaleTargetRef": spec["scaleTargetRef"], "maxReplicas": spec["maxReplicaCount"]}
    hpa = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "a"}}
    kubernetes_validate.validate(hpa | {"spec": own | spec["advanced"]["horizontalPodAutoscalerConfig"]}, "1.37", True)
    assert (
        spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]["scaleDown"]["stabilizationWindowSeconds"] == 3600
    )


def test_no_answer_keeps_the_fleet_as_it_is():
    spec = yaml.safe_load(bundle.build(plan_of(spec_of(min_replicas=2)))["kubernetes/autoscale/chat.yaml"])["spec"]
    (trigger,) = spec["triggers"]
    assert (trigger["metricType"], trigger["metadata"]["ignoreNullValues"]) == ("AverageValue", "false")
    assert spec["fallback"] == {"failureThreshold": 3, "replicas": 2, "behavior": "currentReplicasIfHigher"}


def test_the_probes_spec_stays_valid_without_the_kubernetes_section():
    own = {"prometheus": None, "kubernetes": {"prometheus_url": "http://prometheus:9090"}, "probe": {"image": "a/b:1"}}
    spec = spec_of(spec=own)
    spec["targets"]["other"] = {"engine": "vllm", "urls": ["http://a:8000"]}
    text = bundle.build(plan_of(spec))["kubernetes/probe/spec.yaml"]
    assert set(plan_of(text).spec.targets) == {"chat", "other"}


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (spec_of(min_replicas=0), "set min_replicas to 1"),
        (spec_of(min_replicas=30), "below min_replicas"),
        (spec_of({"namespace": None}), "add `namespace`"),
        (spec_of({"requests_per_replica": 0.0001}), "thousandths"),
        (spec_of({"workload": "Chat"}), "Kubernetes name"),
        (spec_of({"group": {"cluster": "eu"}}), "not in labels.group_by"),
        (spec_of({"prometheus_url": "http://localhost:9090"}), "KEDA's own pod"),
        (spec_of(spec={"prometheus": None}), "add `prometheus_url`"),
        (spec_of(selector=None, urls=["http://a:8000"]), "would not be scraped"),
        (spec_of(engine="llamacpp"), "demand needs e2e_latency"),
        (spec_of() | {"targets": spec_of()["targets"] | spec_of(name="code")["targets"]}, "scales it already"),
    ],
)
def test_a_block_that_could_not_work_is_refused_with_its_line(spec, said):
    with pytest.raises(UserError, match=rf":\d+.*{said}"):
        scaled_object(spec)


def replica(name, requests=60, up=1, **more):
    """`requests` finish each minute."""

    def alive(now):
        return at(up, now) and at(more.get("exporting", 1), now)

    labels = {"job": "chat", "instance": name, "model_name": "m"}
    finished = series("vllm:e2e_request_latency_seconds_count", Counter(requests), alive, **labels)
    return [*vllm(name, requests=requests, up=up, **more), *finished]


def asked(inputs, minutes, major=3, **target):
    """What KEDA's query gives at each of these minutes; None for no answer."""
    spec = spec_of(**target)
    query = scaled_object(spec)["spec"]["triggers"][0]["metadata"]["query"]
    groups = groups_for(plan_of(spec), lambda rule: rule.name == names.TARGET_DEMAND)
    answers, _ = evaluate(groups, inputs, INTERVAL, [(query, round(minute * 60)) for minute in minutes], major)
    assert all(len(answer) <= 1 for answer in answers)
    return [answer[0][1] if answer else None for answer in answers]


def demand(replicas, *minutes, **options):
    times = [step * INTERVAL / 60 for step in range(round(max(minutes) * 60 / INTERVAL) + 1)]
    return asked([sample(times) for samples in replicas for sample in samples], minutes, **options)


@pytest.mark.parametrize("major", [2, 3])
def test_demand_is_the_requests_a_second_with_those_that_clients_dropped(major):
    fleet = [replica("a", 90), replica("b", 30, abandoned=60), replica("c", 0, running=0)]
    assert demand(fleet, 5, major=major) == pytest.approx([3])


@pytest.mark.parametrize("finished", [90, 70, 60], ids=["all", "some", "none"])
def test_an_abort_counts_once_whether_or_not_sglang_calls_it_finished(finished):
    """Of 90 requests a minute, clients abort 30. SGLang 1.0.1 counts all of those as finished too."""
    own = {"job": "chat", "instance": "a"}
    counts = {"e2e_request_latency_seconds_count": finished, "num_aborted_requests_total": 30}
    values = {name: Counter(count) for name, count in (counts | {"realtime_tokens_total": 600}).items()}
    values |= {"num_running_reqs": 2, "num_queue_reqs": 0}
    samples = series("up", 1, **own)
    samples += series("sglang:http_responses_total", Counter(90), endpoint="/generate", status_code="200", **own)
    for name, value in values.items():
        samples += series(f"sglang:{name}", value, model_name="m", **own)
    assert demand([samples], 5, engine="sglang") == pytest.approx([1.5])


def test_an_idle_fleet_says_zero_so_that_it_can_shrink():
    assert demand([replica("a", 0, running=0)], 5) == [0]


@pytest.mark.parametrize(
    "blind",
    [
        lambda name: replica(name, up=switch(1, 5, 0)),
        lambda name: replica(name, exporting=switch(1, 5, 0)),
        lambda name: silent(replica(name), 5),
    ],
    ids=["scrapes fail", "metrics vanish", "no samples"],
)
def test_missing_metrics_never_read_as_less_demand(blind):
    minutes = [4 + half / 2 for half in range(24)]
    both, some = demand([blind("a"), blind("b")], *minutes), demand([blind("a"), blind("b"), replica("c")], *minutes)
    # It takes a minute to know that samples have stopped. The HPA goes by the highest value of five minutes or more.
    assert sum(value is not None and value < 1.9 for value in both) <= 2
    assert sum(value < 2.85 for value in some) <= 2
    assert (both[-1], some[-1]) == (None, pytest.approx(3))


@pytest.mark.long
def test_a_replica_whose_scrapes_fail_keeps_its_demand_for_as_long_as_that_lasts():
    fleet = [replica("a", up=switch(1, 5, 0, 80)), replica("b", switch(60, 10, 6))]
    assert demand(fleet, 75, 85) == pytest.approx([2, 1.1])


def test_a_replica_that_was_scaled_away_stops_counting():
    assert demand([replica("a", up=only(1, 0, 5)), replica("b")], 8) == pytest.approx([1])


def test_loading_pods_ask_for_no_more():
    loading = [replica(name, up=only(0, 5)) for name in "bcd"]
    assert demand([replica("a", 240), *loading], 15) == pytest.approx([4])


def test_a_hung_replicas_backlog_asks_for_one_replica_however_long_it_grows():
    hung = replica("a", switch(60, 5, 0), waiting=lambda now: max(0, now - 5) * 5000, abandoned=switch(0, 6, 3000))
    early, *later = demand([hung, replica("b")], 5.5, 7, 30)
    assert early <= 2 + THRESHOLD
    assert later == pytest.approx([1 + THRESHOLD] * 2)


def test_retries_against_a_hang_that_leaves_the_gauges_at_zero_ask_for_no_more():
    hung = replica("a", switch(60, 5, 0), running=switch(2, 5, 0), abandoned=switch(0, 6, 3000))
    assert demand([hung, replica("b")], 9) == pytest.approx([1 + THRESHOLD])


def test_an_overloaded_replica_asks_for_more_than_it_finishes():
    # A queue that grows by one a second and holds 300, which is one more a second over the load time.
    (value,) = demand([replica("a", 120, waiting=lambda now: now * 60)], 5)
    assert value == pytest.approx(2 + 1 + 1)


def test_the_simulation_uses_the_same_demand_as_the_rule():
    chance, requests, now = random.Random(1), [], 0
    while now < 900:
        requests.append((now := now + chance.expovariate(2.5 + 2 * math.sin(now / 100)), 1000, 200))
    (model,) = fleet_model.simulate(requests, 900, fleet_model.Autoscaler(fleet_model.waiting, 5, 1, 1), 300, 1)
    assert max(scrape[3] for scrape in model.scrapes) > 50
    inputs = [(labels, [None, *(value for _, value in points)]) for labels, points in model.exported("a")]
    minutes, scrapes, expected = range(3, 15), model.scrapes, []
    for minute in minutes:
        model.scrapes = scrapes[: minute * 4]
        expected.append(fleet_model.demand([model], THRESHOLD, 300))
    assert asked(inputs, minutes) == pytest.approx(expected, rel=0.01)
