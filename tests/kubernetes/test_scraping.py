"""Real Prometheus scrapes through our monitors' relabelling, and our rules must find what it scraped."""

from types import SimpleNamespace

import yaml

from tests.kubernetes.operated import pod, scrape_job
from tests.stores import fleet, live
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tests.support.tools import wait_until
from tokenpager import names
from tokenpager.render import kubernetes

SPEC = """
scrape_interval: 3s
prometheus: {url: "http://prometheus:9090"}
labels: {model: served, replica: worker, group_by: [cluster, namespace]}
targets:
  pods: {engine: vllm, selector: {job: "$1 (x)", namespace: [one, two], cluster: [eu, us]}}
  services: {engine: vllm, selector: {service: b-service, tier: gold}, probe: false}
probe: {image: tokenpager}
kubernetes:
  target_labels: {cluster: eu}
  dashboards: {enabled: false}
  monitors:
    pods: {pods: {app: a}}
    services: {services: {app: b}, port: http}
"""
VERDICT = (
    f'{names.PROBE_STATE}{{target="pods",cluster="eu",namespace="one",{names.PROBE_REPLICA}="a-1",state="serving"}} 1\n'
)


def test_the_rules_find_each_targets_pods_and_the_probes_verdict(tmp_path):
    objects = [yaml.safe_load(text) for text in kubernetes.files(plan_of(SPEC)).values()]
    groups = [group for made in objects if made.get("kind") == "PrometheusRule" for group in made["spec"]["groups"]]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [g for g in groups if "-target-" in g["name"]]}))
    with live.World(fleet.Timeline(3600, 3600, 3600), ["healthy"]) as world:
        world.replicas["probe"] = SimpleNamespace(scrape=lambda _: VERDICT)
        pods = [
            pod(world.address, "/healthy-0", "a-1", "one", "a"),
            pod(world.address, "/healthy-0", "a-2", "two", "a"),
            pod(world.address, "/healthy-0", "a-other-port", "two", "a", port=9000),
            pod(world.address, "/healthy-0", "a-elsewhere", "three", "a"),
            pod(world.address, "/healthy-0", "b-1", "three", "b"),
            pod(world.address, "/probe", "probe-1", "monitoring", "tokenpager-probe"),
        ]
        jobs = [scrape_job(made, pods) for made in objects if made.get("kind", "").endswith("Monitor")]
        config = yaml.safe_dump({"rule_files": [str(tmp_path / "rules.yml")], "scrape_configs": jobs})
        with running_prometheus(3, config) as prometheus:

            def found(series, *labels):
                return {tuple(map(one.labels.get, labels)) for one in prometheus.query(series)}

            wait_until(lambda: len(found(names.REPLICA_EXPORTING, "worker")) >= 3, 180, "the replicas", pause=0.5)
            verdicts = wait_until(lambda: found(names.REPLICA_PROBE_STATE, "namespace", "worker"), 180, "the verdict")
            assert verdicts == {("one", "a-1")}
            assert found(names.REPLICA_EXPORTING, "target", "cluster", "namespace", "worker", "served") == {
                ("pods", "eu", "one", "a-1", "org/chat+v1.5"),
                ("pods", "eu", "two", "a-2", "org/chat+v1.5"),
                ("services", "eu", "three", "b-1", "org/chat+v1.5"),
            }
            assert found("up", "job", "pod") == {
                ("$1 (x)", "a-1"),
                ("$1 (x)", "a-2"),
                ("b-service", "b-1"),
                (names.PROBE_JOB, "probe-1"),
            }
