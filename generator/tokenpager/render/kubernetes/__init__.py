"""The bundle as objects for a cluster that runs the Prometheus Operator, with a kustomization."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from tokenpager.monitors import each_rule_file
from tokenpager.plan import Plan
from tokenpager.render import alertmanager, grafana
from tokenpager.render.kubernetes import alerting, monitors, probe, routes
from tokenpager.render.kubernetes.cluster import (
    BASELINES,
    BASELINES_MOUNT,
    DEFAULT_LABELS,
    SECRETS_MOUNT,
    Cluster,
    Object,
)
from tokenpager.render.services import probe_catalogue
from tokenpager.render.yamltext import dump
from tokenpager.units import duration

FOLDER = "kubernetes"
# The operator skips a larger PrometheusRule, and says so only in its log and an event.
MAX_RULE_BYTES = 2**19
MAX_OBJECT_BYTES = 2**20
# Plain `kubectl apply` copies each object into an annotation, which may be no larger.
MAX_CLIENT_SIDE_BYTES = 2**18


def files(plan: Plan) -> dict[str, str]:
    if plan.spec.kubernetes is None:
        return {}
    cluster = Cluster(plan, plan.spec.kubernetes)
    jobs = monitors.jobs(cluster)
    probe_spec = probe.spec_data(cluster) if any(target.probed for target in plan.targets) else None
    manifests, largest = {}, 0
    for path, made in _objects(cluster, jobs, probe_spec):
        manifests[path] = dump(made)
        largest = max(largest, _checked_size(cluster, made, manifests[path]))
    kustomization: Object = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "namespace": cluster.spec.namespace,
        "resources": sorted(manifests),
    }
    if probe_spec:
        # A generated name changes with the content, which restarts the probe when its spec does.
        held = {probe.SPEC_FILE: probe_spec, **probe_catalogue(plan)}
        texts = {f"probe/{name}": dump(data) for name, data in held.items()}
        labels = cluster.object("ConfigMap", "probe")["metadata"]["labels"]
        kustomization["configMapGenerator"] = [
            {"name": probe.CONFIG_MAP, "files": list(texts), "options": {"labels": labels}}
        ]
        manifests |= texts
        largest = max(largest, len(json.dumps(texts)))
    receivers = [cluster.layout.adapted(own.given) for own in alertmanager.own_receivers(plan.spec)]
    steps = _steps(cluster, [jobs, probe_spec, receivers], server_side=largest > 0.9 * MAX_CLIENT_SIDE_BYTES)
    manifests["kustomization.yaml"] = "".join(f"# {line}\n" for line in steps) + dump(kustomization)
    return {f"{FOLDER}/{path}": text for path, text in manifests.items()}


def notes(plan: Plan) -> list[str]:
    """What would leave the objects without effect, and that nothing in the cluster would report."""
    spec = plan.spec.kubernetes
    if spec is None:
        return []
    said = []
    if spec.labels is None:
        said.append(
            f"the Kubernetes objects are labelled release: {DEFAULT_LABELS['release']}; if your Helm release has "
            "another name, Prometheus ignores them, so set kubernetes.labels"
        )
    unmonitored = [name for name, entry in plan.spec.targets.items() if entry.selector and name not in spec.monitors]
    if unmonitored:
        said.append(
            f"no entry in kubernetes.monitors for {', '.join(sorted(unmonitored))}: "
            f"your own monitor must scrape there every {duration(plan.timing.interval)}"
        )
    routed = sorted({own.target for own in alertmanager.own_receivers(plan.spec)})
    elsewhere = [n for n in (None, *plan.spec.targets) if alerting.alert_namespace(plan, spec, n) != spec.namespace]
    if elsewhere:
        unrouted = ", ".join(name for name in routed if name in elsewhere)
        harm = f"the receivers of {unrouted} get nothing" if unrouted else "one outage may page several times"
        said.append(
            f"the operator applies our routes and inhibitions only to alerts with namespace={spec.namespace}; "
            f"set alertmanagerConfigMatcherStrategy to None, or {harm}"
        )
    if routed:
        said.append(
            f"alerts of {', '.join(routed)} go to their own receivers and then on through your cluster's routes; "
            "unless both should be told, add a first route there that sends them to a null receiver"
        )
    return said


def _objects(cluster: Cluster, jobs: Any, probe_spec: Any) -> Iterator[tuple[str, Object]]:
    for monitor in monitors.objects(cluster, jobs):
        yield f"monitors/{monitor['metadata']['name'].removeprefix('tokenpager-')}.yaml", monitor
    for made in probe.objects(cluster, probe_spec) if probe_spec else ():
        yield f"probe/{made['kind'].lower()}.yaml", made
    for stem, groups in each_rule_file(cluster.plan):
        if any(group.rules for group in groups):
            yield f"rules/{stem}.yaml", alerting.prometheus_rule(cluster, stem, groups)
    yield "inhibitions.yaml", alerting.inhibitions(cluster)
    for name, made in routes.objects(cluster):
        yield f"routes/{name}.yaml", made
    for name, board in grafana.recorded(cluster.plan).items() if cluster.spec.dashboards.enabled else ():
        yield f"dashboards/{name}.yaml", _dashboard(cluster, name, board)


def _dashboard(cluster: Cluster, name: str, board: Object) -> Object:
    """The sidecar writes every ConfigMap's keys into one folder, so the key is the uid."""
    sidecar = cluster.spec.dashboards
    data = {f"{board['uid']}.json": grafana.text_of(board)}
    made = cluster.object("ConfigMap", f"dashboard-{name}", sidecar.labels, data=data)
    if sidecar.annotations:
        made["metadata"]["annotations"] = dict(sorted(sidecar.annotations.items()))
    return made


def _checked_size(cluster: Cluster, made: Object, text: str) -> int:
    """Its size as JSON, which is what kubectl sends."""
    limit = MAX_RULE_BYTES if made["kind"] == "PrometheusRule" else MAX_OBJECT_BYTES
    if (size := len(text.encode())) > limit:
        problem = f"{made['kind']} {made['metadata']['name']} would take {size // 1024} KiB of {limit // 1024} allowed"
        raise cluster.error(("kubernetes",), f"{problem}; use fewer SLOs, signals or urls in one target")
    return len(json.dumps(made))


def _steps(cluster: Cluster, used_by: Any, *, server_side: bool) -> Iterator[str]:
    yield "From the bundle's folder:"
    literals = [f"--from-literal={key}={name}" for key, name in sorted(cluster.usernames.items())]
    for mount, holder, more in (
        (SECRETS_MOUNT, ("secret", "generic", cluster.spec.secret), literals),
        (BASELINES_MOUNT, ("configmap", BASELINES), []),
    ):
        if sources := [f"--from-file={key}={path}" for key, path in cluster.files_under(mount, used_by).items()]:
            yield "  " + shlex.join(["kubectl", "-n", cluster.spec.namespace, "create", *holder, *sources, *more])
    yield f"  kubectl apply {'--server-side ' if server_side else ''}-k {FOLDER}"
