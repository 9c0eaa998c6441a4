"""KEDA's ScaledObject for each target with an `autoscale` block."""

import hashlib

from tokenpager import names
from tokenpager.plan import Plan
from tokenpager.plan.autoscale import namespace_of, prometheus_url_of
from tokenpager.promql import by, equals, select
from tokenpager.render.kubernetes.cluster import Object, object_name
from tokenpager.render.layout import is_on_this_host
from tokenpager.render.yamltext import dump
from tokenpager.spec.autoscale import Autoscale
from tokenpager.units import number

# Kept out of the kustomization, which would move each object from its workload's namespace to its own.
FOLDER = "kubernetes/autoscale"
_LONGEST_NAME = 63 - len("keda-hpa-")  # KEDA puts its HPA's name in a label
_API_VERSIONS = {"LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1"}
_HOW = f"# Needs KEDA 2.17 or later. From the bundle's folder: kubectl apply -f {FOLDER}\n"


def files(plan: Plan) -> dict[str, str]:
    return {
        f"{FOLDER}/{name}.yaml": _HOW + dump(scaled_object(plan, name, target.autoscale))
        for name, target in plan.spec.targets.items()
        if target.autoscale
    }


def scaled_object(plan: Plan, name: str, block: Autoscale) -> Object:
    target, api_version = plan.spec.targets[name], _API_VERSIONS.get(block.kind, "apps/v1")
    behavior = {
        # A replica that is stopped too soon takes a whole load time to bring back. The HPA allows an hour at most.
        "scaleDown": {
            "stabilizationWindowSeconds": max(2 * block.load_time, 300),
            "policies": [{"type": "Percent", "value": 25, "periodSeconds": 60}],
        }
    }
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {
            "name": _short_name(name),
            "namespace": namespace_of(target, block),
            "labels": {"app.kubernetes.io/part-of": "tokenpager"},
        },
        "spec": {
            "scaleTargetRef": {"apiVersion": api_version, "kind": block.kind, "name": block.workload},
            "minReplicaCount": target.min_replicas,
            "maxReplicaCount": block.max_replicas,
            # With the default behaviour, `static`, a Prometheus outage would shrink the fleet to `replicas`.
            "fallback": {"failureThreshold": 3, "replicas": target.min_replicas, "behavior": "currentReplicasIfHigher"},
            "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
            "triggers": [_trigger(plan, name, block)],
        },
    }


def _trigger(plan: Plan, name: str, block: Autoscale) -> Object:
    url = prometheus_url_of(plan.spec, block) or ""
    if is_on_this_host(url):
        problem = f"in a cluster, {url} is KEDA's own pod; give Prometheus's address there as `prometheus_url`"
        raise plan.document.error(("targets", name, "autoscale"), f"autoscale: {problem}")
    group = (equals(label, value) for label, value in sorted(block.group.items()))
    # A pair of Prometheus servers gives one answer. Several clusters give several, which KEDA refuses.
    query = by("max", plan.labels.group_by, select(names.TARGET_DEMAND, equals(names.TARGET, name), *group))
    metadata = {
        "serverAddress": url,
        "query": str(query),
        "threshold": number(block.requests_per_replica),
        # Otherwise KEDA reads an empty answer as no demand.
        "ignoreNullValues": "false",
    }
    if (store := plan.spec.prometheus) and not block.prometheus_url:
        metadata |= {"unsafeSsl": "true"} if store.tls_config.insecure_skip_verify else {}
        metadata |= {"customHeaders": _headers(plan, store.headers)} if store.headers else {}
    # With AverageValue, the HPA divides the total by the threshold, so pods that are still loading count as ordered.
    trigger: Object = {"type": "prometheus", "metricType": "AverageValue", "metadata": metadata}
    if block.authentication:
        metadata["authModes"] = ",".join(block.authentication.modes)
        trigger["authenticationRef"] = {"name": block.authentication.name}
    return trigger


def _headers(plan: Plan, headers: dict[str, str]) -> str:
    for header, value in headers.items():
        if {",", "="} & set(value):
            remedy = "KEDA cannot send a value with , or =; give `autoscale.prometheus_url` and `authentication`"
            raise plan.document.error(("prometheus", "headers", header), f"{header}: {remedy}")
    return ",".join(f"{header}={value}" for header, value in sorted(headers.items()))


def _short_name(target: str) -> str:
    if len(name := object_name(target)) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 7]}-{hashlib.sha256(target.encode()).hexdigest()[:6]}"
