"""The real `tokenpager up` on free ports, with every notification delivered to an inbox."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.engines import START_TIMEOUT
from tests.support.panels import SETS, survey
from tests.support.tools import TOOLS, free_port, monitoring_tool, wait_until
from tokenpager.clients.prometheus import Prometheus
from tokenpager.live.demo.inbox import Inbox, open_inbox
from tokenpager.plan import load_plan
from tokenpager.spec.stack import Ports

ENGINE_FOLDERS = ("vllm/bin", "conda/bin")
EMPTY_WITHOUT_A_GPU = {
    f"gpus: {title}": "there is no GPU, and so no DCGM exporter"
    for title in (
        "Cost per million tokens in this time range",
        "Cost per million tokens",
        "Tokens per joule",
        "GPU utilisation",
        "GPU memory in use",
        "GPU power",
        "GPU clock",
        "GPUs that each exporter reports",
        "Time throttled",
        "GPU temperature",
        "XID errors",
        "Uncorrectable memory errors",
    )
}


def write_spec(folder, spec):
    """`spec` is plain data. It gets a version, free ports and 5 s scrapes unless it has its own."""
    defaults = {"version": 1, "scrape_interval": "5s", "stack": {"ports": {name: free_port() for name, _ in Ports()}}}
    path = Path(folder, "tokenpager.yaml")
    path.write_text(yaml.safe_dump(defaults | spec))
    return path


def up_command(spec_path, *args):
    return [sys.executable, "-m", "tokenpager", "up", "--spec", str(spec_path), *args]


def up_environment(major=3, first_on_path=()):
    """With the installed programs ahead of any that the machine has."""
    folders = [*first_on_path, monitoring_tool("prometheus", major).parent, *(TOOLS / name for name in ENGINE_FOLDERS)]
    return {**os.environ, "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])}


@dataclass
class RunningUp:
    spec_path: Path
    process: subprocess.Popen
    inbox: Inbox

    def __post_init__(self):
        self.plan = load_plan(self.spec_path)
        self.prometheus = Prometheus(self.url("prometheus"))

    @property
    def output(self):
        return self.spec_path.with_name("up.log").read_text()

    def url(self, name):
        """Of a serve target, or of prometheus, alertmanager, probe or grafana."""
        spec = self.plan.spec
        port = spec.targets[name].serve.port if name in spec.targets else getattr(spec.stack.ports, name)
        return f"http://127.0.0.1:{port}"

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def descendant(self, words):
        """The one process below `up` with this text in its command line, such as VLLM::Worker."""
        found = []
        for process in self.descendants():
            with suppress(psutil.Error):
                if words in " ".join(process.cmdline()):
                    found.append(process)
        assert len(found) == 1, found
        return found[0]

    def wait_until(self, condition, timeout, what):
        def checked():
            assert self.process.poll() is None, f"up exited with {self.process.returncode}:\n{self.output}"
            return condition()

        try:
            return wait_until(checked, timeout, what, pause=0.25)
        except pytest.fail.Exception as failure:
            pytest.fail(f"{failure}\n{self.output[-4000:]}\nNotifications: {self.notified()}")

    def wait_for_output(self, text, timeout=60):
        self.wait_until(lambda: text in self.output, timeout, f"up to print {text!r}")

    def wait_for(self, receiver, name, status="firing", timeout=180):
        """The first notification to this receiver, page or ticket, that holds this alert."""

        def first():
            return next((found for found in self.inbox.of(receiver, status) if name in found.names), None)

        return self.wait_until(first, timeout, f"a {status} {receiver} for {name}")

    def notified(self):
        """[(receiver, status, alert names)], without the Watchdog."""
        return [(n.receiver, n.status, n.names) for n in self.inbox.received if n.receiver != "watchdog"]


@contextmanager
def running_up(folder, spec, *args, major=3, env=None, wait=True, nohup=False):
    """Yields once every service is ready. The spec's receivers are the inbox unless it has its own."""
    # Never inherited, as the tests themselves may be running under nohup.
    hangups = ["env", f"--{'ignore' if nohup else 'default'}-signal=HUP"]
    with open_inbox() as inbox, Path(folder, "up.log").open("w") as log:
        path = write_spec(folder, {"receivers": inbox.receivers, **spec})
        command = [*hangups, *up_command(path, *(args or ["--no-grafana"]))]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env or up_environment(major))
        try:
            up = RunningUp(path, process, inbox)
            with up.prometheus:
                if wait:
                    up.wait_for_output("Running.", START_TIMEOUT)
                yield up
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


def surveys(up, since, patience, excused):
    """Both sets of boards, once all but the `excused` panels have data, or else after `patience` seconds."""
    deadline = time.time() + patience
    while True:
        now = time.time()
        found = {which: survey(up.plan, which, up.prometheus, since, now) for which in SETS}
        if now > deadline or all(set(each.empty) <= set(excused) for each in found.values()):
            for which, each in found.items():
                print(f"{which}: {len(each.filled)} panels have data; empty: {each.empty}")
            return found
        time.sleep(5)
