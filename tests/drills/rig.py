"""Two real stacks, one with the probe and one without, that watch the same port while faults are staged on it."""

import json
import os
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from tests.support.engines import vllm
from tests.support.stack import running_up
from tests.support.tools import ROOT, free_port, wait_until
from tokenpager.clients.http import Http
from tokenpager.errors import UserError
from tokenpager.live.demo.engine import SERVED_NAME
from tokenpager.live.demo.traffic import traffic
from tokenpager.live.scrape import parse_scrape
from tokenpager.monitors.alerts import ALERTS

PROBED, UNPROBED = STACKS = ("with the probe", "rules alone")
RESULTS = Path(os.environ.get("TOKENPAGER_DRILLS") or ROOT / ".tokenpager/drills")
RECORD_SECONDS = 5
# Alertmanager's wait before a first notification, or between two of one group, and some slack.
DELIVERY_SECONDS = 35


def page_of(url):
    with suppress(UserError), Http(url) as http:
        reply = http.request("GET", "/metrics")
        return reply.body.decode() if reply.status == 200 else None
    return None


class Rig:
    """A miss goes into `faults` instead of raising, so that the drills after it still run."""

    def __init__(self, name, port, stacks):
        self.port, self.url, self.stacks = port, f"http://127.0.0.1:{port}", stacks
        self.faults, self.over = [], threading.Event()
        self._journal, self._lock = RESULTS / f"{name}.jsonl", threading.Lock()
        self._journal.write_text("")
        self._accounted = []

    def note(self, **entry):
        now = round(time.time(), 1)
        with self._lock, self._journal.open("a") as file:
            file.write(json.dumps({"time": now, **entry}) + "\n")
        if "engine" not in entry:
            print(entry, flush=True)
        return now

    def keep_recording(self):
        while not self.over.wait(RECORD_SECONDS - time.time() % RECORD_SECONDS):
            self.note(engine=page_of(self.url), probe=page_of(self.stacks[PROBED].url("probe")))

    def save_scrape(self, name):
        path = RESULTS / f"{name}.txt"
        path.write_text(page_of(self.url))
        return path

    @contextmanager
    def vllm(self, *args, **options):
        with vllm(*args, port=self.port, **options) as engine:
            self.note(started=[Path(engine.process.args[0]).name, *engine.process.args[1:]])
            yield engine

    def users(self, users=None):
        return traffic(self.url, SERVED_NAME, users)

    def await_decoding(self):
        def tokens():
            return sum(
                sample.value for sample in parse_scrape(page_of(self.url)).series["vllm:generation_tokens_total"]
            )

        before = tokens()
        wait_until(lambda: tokens() > before + 10, 60, "the engine to decode", pause=0.25)

    def expect(self, drill, since, receiver, alerts, within, stacks=STACKS):
        """Each stack must notify of one of `alerts`, which must have fired at most `within` seconds after `since`.

        Returns those seconds, by stack.
        """
        delays = {}
        for stack, found in self._await(since, within + DELIVERY_SECONDS, receiver, "firing", alerts, stacks).items():
            if not found:
                self.fault(f"{drill}, {stack}: no {receiver} for {alerts}")
                continue
            self._accounted.append(found)
            alert = next(alert for alert in found.subjects if alert["labels"]["alertname"] in alerts)
            fired = delays[stack] = datetime.fromisoformat(alert["startsAt"]).timestamp() - since
            times = {"fired": round(fired), "delivered": round(found.at - since)}
            self.note(drill=drill, stack=stack, receiver=receiver, alerts=found.names, **times, alert=alert)
            if fired > within:
                self.fault(f"{drill}, {stack}: fired after {fired:.0f} s, not within {within} s")
        return delays

    def expect_resolved(self, drill, since, within=120):
        """Under any name: the alert that ends last may be one that the first had held back."""
        for stack, found in self._await(since, within + DELIVERY_SECONDS, "page", "resolved", ALERTS, STACKS).items():
            if not found:
                self.fault(f"{drill}, {stack}: the page did not resolve")
                continue
            cleared = max(datetime.fromisoformat(alert["endsAt"]).timestamp() for alert in found.alerts) - since
            self.note(drill=drill, stack=stack, cleared=round(cleared), delivered=round(found.at - since))
            if cleared > within:
                self.fault(f"{drill}, {stack}: cleared after {cleared:.0f} s, not within {within} s")

    def excuse(self, alerts, since):
        """One page that is right, but comes only on some runs."""
        for up in self.stacks.values():
            self._accounted += [found for found in up.inbox.of("page") if found.at > since and found.names == alerts][
                :1
            ]

    def check_nothing_else_was_sent(self):
        """An update to a page that is still open is noted, but it is no second page."""
        for stack, up in self.stacks.items():
            self.note(stack=stack, notified=up.notified())
            is_open = {}
            for found in up.inbox.received:
                is_update = found.receiver == "page" and is_open.get(found.group_key)
                is_open[found.group_key] = found.status == "firing" and found.receiver != "watchdog"
                if is_open[found.group_key] and not is_update and found not in self._accounted:
                    self.fault(f"{stack}: an unexpected {found.receiver} at {found.at:.0f}: {found.names}")

    def fault(self, text):
        self.faults.append(text)
        self.note(fault=text)

    def _await(self, since, seconds, receiver, status, alerts, stacks):
        def first(stack):
            sent = self.stacks[stack].inbox.of(receiver, status)
            return next((found for found in sent if found.at > since and set(found.names) & set(alerts)), None)

        while not all(map(first, stacks)) and time.time() < since + seconds:
            time.sleep(0.5)
        return {stack: first(stack) for stack in stacks}


@contextmanager
def running_rig(name, folder, engine="vllm"):
    """The stacks start before the engine, so a page during model loading would fail the drill too."""
    port = free_port()
    RESULTS.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        stacks = {}
        for stack, major in zip(STACKS, (3, 2), strict=True):
            (home := folder / f"prometheus{major}").mkdir()
            target = {"engine": engine, "urls": [f"127.0.0.1:{port}"], "model": SERVED_NAME, "probe": stack == PROBED}
            spec = {"scrape_interval": "15s", "targets": {"chat": target}}
            stacks[stack] = cleanup.enter_context(running_up(home, spec, major=major))
        rig = Rig(name, port, stacks)
        rig.note(replica=f"127.0.0.1:{port}")
        threading.Thread(target=rig.keep_recording, daemon=True).start()
        cleanup.callback(rig.over.set)
        yield rig
        rig.check_nothing_else_was_sent()
    assert rig.faults == []
