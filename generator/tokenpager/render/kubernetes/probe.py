"""The probe's Deployment, with a Service for its health routes and a monitor for its metrics."""

from typing import Any

from tokenpager import names
from tokenpager.render import services
from tokenpager.render.kubernetes.cluster import BASELINES, BASELINES_MOUNT, SECRETS_MOUNT, Cluster, Object
from tokenpager.render.kubernetes.monitors import constant
from tokenpager.render.layout import CONTAINER_ROOT, is_on_this_host
from tokenpager.units import duration

CONFIG_MAP = "tokenpager-probe"
SPEC_FILE = "spec.yaml"
PORT = 9477

_NOBODY = 65534
_SPEC_MOUNT = f"{CONTAINER_ROOT}/probe"
_LABELS = {"app.kubernetes.io/name": names.PROBE_JOB}


def spec_data(cluster: Cluster) -> Any:
    plan = cluster.plan
    data = services.probe_spec(plan, cluster.layout)
    if "prometheus" in data and cluster.spec.prometheus_url:
        data["prometheus"]["url"] = cluster.spec.prometheus_url
    for entry in (*data["targets"].values(), *data.get("gateways", {}).values()):
        if "urls" in entry and cluster.spec.target_labels:
            entry["labels"] = dict(sorted((cluster.spec.target_labels | entry.get("labels", {})).items()))
    discovers = any(target.probed and plan.spec.targets[target.name].selector for target in plan.targets)
    if discovers and is_on_this_host(data["prometheus"]["url"]):
        remedy = "give its address within the cluster as kubernetes.prometheus_url"
        raise cluster.error(("prometheus", "url"), f"in a cluster, this is the probe's own pod; {remedy}")
    return data


def objects(cluster: Cluster, data: Any) -> list[Object]:
    deployment = {
        "replicas": 1,
        # Two probes at once would each send requests, and only one's would be taken out of the SLOs.
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": _LABELS},
        "template": {"metadata": {"labels": _LABELS}, "spec": _pod(cluster, data)},
    }
    endpoint = {
        "port": "http",
        "interval": duration(cluster.plan.timing.interval),
        # Its series carry the labels, such as namespace, of the replica that they are about.
        "honorLabels": True,
        "relabelings": [constant("job", names.PROBE_JOB)],
    }
    service = {"selector": _LABELS, "ports": [{"name": "http", "port": PORT, "targetPort": "http"}]}
    monitor = {"selector": {"matchLabels": _LABELS}, "podMetricsEndpoints": [endpoint]}
    kinds = {"Deployment": deployment, "Service": service, "PodMonitor": monitor}
    return [cluster.object(kind, "probe", _LABELS, spec=spec) for kind, spec in kinds.items()]


def _pod(cluster: Cluster, data: Any) -> Object:
    volumes: dict[str, Object] = {_SPEC_MOUNT: {"name": "spec", "configMap": {"name": CONFIG_MAP}}}
    # Listing the keys keeps other secrets out of the pod, and stops it from starting without one of its own.
    if items := _items(cluster, SECRETS_MOUNT, data):
        volumes[SECRETS_MOUNT] = {"name": "secrets", "secret": {"secretName": cluster.spec.secret, "items": items}}
    if items := _items(cluster, BASELINES_MOUNT, data):
        volumes[BASELINES_MOUNT] = {"name": "baselines", "configMap": {"name": BASELINES, "items": items}}
    mounts = [{"name": volume["name"], "mountPath": path, "readOnly": True} for path, volume in volumes.items()]
    pull_secrets = [{"name": name} for name in cluster.spec.image_pull_secrets]
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **({"imagePullSecrets": pull_secrets} if pull_secrets else {}),
        "containers": [_container(cluster) | {"volumeMounts": mounts}],
        "volumes": list(volumes.values()),
    }


def _items(cluster: Cluster, mount: str, data: Any) -> list[Object]:
    return [{"key": key, "path": key} for key in cluster.files_under(mount, data)]


def _container(cluster: Cluster) -> Object:
    image = cluster.plan.spec.probe.image
    if not image:
        remedy = "add `probe: {image: REGISTRY/tokenpager:TAG}`, or set `probe: false` on every target"
        raise cluster.error(("kubernetes",), f"the probe's Deployment needs an image; {remedy}")
    health = {"httpGet": {"path": "/health", "port": "http"}, "timeoutSeconds": 5}
    return {
        "name": "probe",
        "image": image,
        "command": ["tokenpager", "probe", "--spec", f"{_SPEC_MOUNT}/{SPEC_FILE}", "--listen", f"0.0.0.0:{PORT}"],
        "ports": [{"name": "http", "containerPort": PORT}],
        "readinessProbe": health,
        "livenessProbe": health | {"failureThreshold": 6},
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
