"""PrometheusRules, and the inhibitions that make one outage one page."""

from collections.abc import Sequence

from tokenpager.model import RuleGroup
from tokenpager.plan import Plan
from tokenpager.render import alertmanager
from tokenpager.render.kubernetes.cluster import Cluster, Object
from tokenpager.render.kubernetes.routes import matcher
from tokenpager.render.rules import group_data
from tokenpager.spec.kubernetes import KubernetesSpec

NAMESPACE = "namespace"


def alert_namespace(plan: Plan, spec: KubernetesSpec, target: str | None = None) -> str | None:
    """The `namespace` label of the target's alerts, or None when each has that of its servers."""
    return None if NAMESPACE in plan.labels.group_by else plan.policy(target).labels.get(NAMESPACE, spec.namespace)


def prometheus_rule(cluster: Cluster, stem: str, groups: Sequence[RuleGroup]) -> Object:
    data = [group_data(group, cluster.plan) for group in groups if group.rules]
    # kube-prometheus-stack groups by it, and an AlertmanagerConfig sees no alert without it.
    if namespace := alert_namespace(cluster.plan, cluster.spec):
        for rule in (rule for group in data for rule in group["rules"] if "alert" in rule):
            rule["labels"].setdefault(NAMESPACE, namespace)
    return cluster.object("PrometheusRule", stem, spec={"groups": data})


def inhibitions(cluster: Cluster) -> Object:
    """It has no route, so it changes nothing about who is told."""
    rules = [
        {
            "sourceMatch": [matcher(text) for text in rule["source_matchers"]],
            "targetMatch": [matcher(text) for text in rule["target_matchers"]],
            "equal": rule["equal"],
        }
        for rule in alertmanager.inhibit_rules(cluster.plan)
    ]
    return cluster.object("AlertmanagerConfig", "inhibitions", spec={"inhibitRules": rules})
