"""`check --deployed` on real Prometheus 2 and 3, Alertmanager and vmalert. The engine and the probe are stand-ins."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.check.support import SERVED, check, refusal, run
from tests.scrapes import constructed
from tests.stores import victoria
from tests.support.fake_server import FakeServer
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tests.support.tools import PROMETHEUS_MAJORS, free_port, monitoring_tool, wait_until
from tokenpager.live.up.children import Child, stop
from tokenpager.render import rules

CHAT = {"engine": "vllm", "selector": {"job": "chat"}, "probe": False}
SPEC = {"version": 1, "scrape_interval": "5s", "targets": {"chat": CHAT}}
OF_DEPLOYMENT = ("rules-", "no-alertmanager", "alertmanager-", "probe-")


def write_rules(folder, url):
    for path, text in rules.files(plan_of({**SPEC, "prometheus": {"url": url}})).items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)


def deployed(url, *words, **changes):
    Path("tokenpager.yaml").write_text(json.dumps({**SPEC, "prometheus": {"url": url}, **changes}))
    return check("--deployed", *words)


def faults(report):
    return [code for code, _ in report.faults if code.startswith(OF_DEPLOYMENT)]


def eventually(url, expected, *words, **changes):
    def reached():
        report = deployed(url, *words, **changes)
        return faults(report) == expected and report

    return wait_until(reached, 120, f"the faults {expected}", pause=2)


@dataclass
class Site:
    prometheus: object
    folder: Path
    jobs: list

    @property
    def url(self):
        return self.prometheus.base_url

    def reload(self, alertmanager=None, rule_files=("alerts/*.yml",)):
        config = {
            "rule_files": [str(self.folder / pattern) for pattern in rule_files],
            "scrape_configs": self.jobs,
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}] if alertmanager else []},
        }
        flag = next(word for word in self.prometheus.process.cmdline() if word.startswith("--config.file="))
        Path(flag.partition("=")[2]).write_text(yaml.safe_dump(config))
        assert self.prometheus.request("POST", "/-/reload").status == 200


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("alertmanager"), f"127.0.0.1:{free_port()}"
    (folder / "alertmanager.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]")
    flags = ["--config.file=alertmanager.yml", "--storage.path=data", "--cluster.listen-address="]
    command = [str(monitoring_tool("prometheus-alertmanager")), *flags, f"--web.listen-address={address}"]
    child = Child(command, folder / "log", cwd=folder)
    yield address
    stop([child], grace=0)


@pytest.mark.parametrize("major", PROMETHEUS_MAJORS)
def test_from_nothing_deployed_to_running_and_back(major, alertmanager, tmp_path):
    pages = {"/chat": SERVED, "/other": constructed.tgi(), "/probe": ""}
    flags = ["--web.enable-lifecycle", "--rules.alert.resend-delay=1s"]
    with FakeServer(pages) as servers, running_prometheus(major, flags=flags) as prometheus:
        job = {"scrape_interval": "5s", "honor_labels": True, "static_configs": [{"targets": [servers.address]}]}
        site = Site(prometheus, tmp_path, [{**job, "job_name": path[1:], "metrics_path": path} for path in pages])
        url = site.url
        report = deployed(url)
        assert (report.code, faults(report)) == (1, ["rules-missing", "no-alertmanager"])

        write_rules(tmp_path, url)
        site.reload(alertmanager)
        # The rules may be running before Prometheus first scrapes a job.
        wait_until(lambda: prometheus.query('up{job="other"} == 1'), 120, "a scrape of the other engine", pause=0.5)
        report = wait_until(lambda: (found := deployed(url)).code == 0 and found, 120, "a deployment", pause=3)
        assert report.data["deployment"]["alertmanagers"] == [f"http://{alertmanager}"]
        assert report.finding("not-covered")["evidence"].startswith(f"no target selects other/{servers.address} (TGI),")

        # The spec moves on, and the deployment does not.
        for change, name in (
            ({"alerts": {"KvCacheFull": {"threshold": "50%"}}}, "(KvCacheFull)"),
            ({"alerts": {"ReplicaDown": {"for": "1h"}}}, "(ReplicaDown)"),
            ({"alerts": {"ReplicaDown": {"severity": "page"}}}, "(ReplicaDown)"),
        ):
            report = deployed(url, **change)
            assert (faults(report), name in report.finding("rules-outdated")["evidence"]) == (["rules-outdated"], True)
        renamed = deployed(url, targets={"talk": CHAT})
        assert {("rules-missing", "rules"), ("rules-left-over", "tokenpager-target-chat")} <= set(renamed.faults)

        probed = {"chat": {**CHAT, "probe": True}}
        assert "probe-down" in faults(deployed(url, targets=probed))
        servers.routes["/probe"] = 'tokenpager_probe_discovery_ok{target="chat"} 1\n'
        wait_until(lambda: prometheus.query("tokenpager_probe_discovery_ok"), 60, "the probe's series")
        assert faults(deployed(url, targets=probed)) == ["rules-outdated"]

        clash = {"record": "a", "expr": 'label_replace(up, "job", "", "", "")'}
        (tmp_path / "old.yml").write_text(
            json.dumps({"groups": [{"name": "tokenpager-gpus", "interval": "1s", "rules": [clash]}]})
        )
        with FakeServer(otherwise=(503, "")) as broken:
            site.reload(broken.address, ["alerts/*.yml", "old.yml"])
            eventually(url, ["rules-outdated", "rules-left-over", "rules-failing", "alertmanager-failing"])

        # Without the flag, these are shown and are no fault.
        site.reload(rule_files=())
        result = run("check")
        assert result.exit_code == 0
        assert "would work" in result.stdout
        assert "the alerts are NOT running" in result.stdout


def test_vmalert(alertmanager, tmp_path):
    with ExitStack() as running:
        store = running.enter_context(victoria.victoria_metrics(tmp_path, ["-search.latencyOffset=1s"]))
        url = store.base_url
        write_rules(tmp_path, url)
        flags = ["-rule=alerts/*.yml", f"-datasource.url={url}", f"-notifier.url=http://{alertmanager}"]
        with victoria.running("vmalert", tmp_path, [*flags, f"-remoteWrite.url={url}", "-rule.evalDelay=1s"]) as ruler:
            report = eventually(url, [], "--ruler", ruler)
            assert report.data["deployment"]["alertmanagers"] == [f"http://{alertmanager}"]
            assert faults(deployed(url)) == ["rules-elsewhere"]
            assert faults(deployed(url, "--ruler", ruler, alerts={"ReplicaDown": {"for": "1h"}})) == ["rules-outdated"]
        assert ruler in refusal("check", "--deployed", "--ruler", ruler)


def test_rules_that_have_stopped_running():
    now = 1_800_000_000  # 2027-01-15T08:00:00Z

    def query(request):
        found = {"vector(time())": [({}, now)], "tokenpager:target:info": [({"target": "chat"}, 1)]}
        result = [{"metric": labels, "value": [now, value]} for labels, value in found.get(request.params["query"], [])]
        return {"status": "success", "data": {"resultType": "vector", "result": result}}

    for last, is_late in (("2027-01-15T07:59:50Z", False), ("2027-01-15T07:50:00Z", True)):
        rule = {"name": "a", "query": "up"}
        group = {"name": "tokenpager-target-chat", "interval": 5, "lastEvaluation": last, "rules": [rule]}
        routes = {"/api/v1/query": query, "/api/v1/rules": {"status": "success", "data": {"groups": [group]}}}
        with FakeServer(routes) as server:
            assert ("rules-not-evaluating" in faults(deployed(server.url))) == is_late


def test_it_needs_a_spec_and_a_prometheus(saved):
    with FakeServer({"/metrics": SERVED}) as engine:
        assert "no tokenpager.yaml" in refusal("check", "--deployed", engine.url)
        saved(json.dumps(SPEC), "tokenpager.yaml")
        assert "no Prometheus answers there" in refusal("check", "--deployed", engine.url)
        assert "`tokenpager check --deployed` does" in run("check", engine.url).stdout


def test_targets_without_an_slo_are_named(saved):
    slo = {"wait": {"signal": "queue_time", "under": "1s", "objective": "99%", "targets": ["code"]}}
    spec = {**SPEC, "targets": {"chat": CHAT, "code": {**CHAT, "selector": {"job": "code"}}}, "slos": slo}
    result = run("check", saved(SERVED), "--target", "code", "--spec", saved(json.dumps(spec), "spec.yaml"))
    assert [
        line for line in result.stdout.splitlines() if line.startswith("Note:") and "chat" in line and "SLO" in line
    ]
