"""`tokenpager demo`."""

import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import click

from tokenpager.cli.screen import Screen, Stopped, stop_signals
from tokenpager.clients.http import Http
from tokenpager.errors import Unreachable
from tokenpager.live.demo.engine import SERVED_NAME
from tokenpager.live.demo.inbox import Inbox, Notification, open_inbox
from tokenpager.live.demo.model import DEFAULTS, SETTING, model_folder
from tokenpager.live.demo.spec import demo_spec
from tokenpager.live.demo.traffic import traffic
from tokenpager.live.up.stack import running_stack
from tokenpager.live.up.supervisor import Supervised
from tokenpager.monitors.links import board_since
from tokenpager.plan import load_plan
from tokenpager.render.yamltext import dump

PATIENCE_SECONDS = 240
WARM_UP_REQUESTS = 8


@click.command()
@click.option("--hang", is_flag=True, help="Freeze vLLM's worker, show the page that follows, and exit.")
@click.option("--stay", is_flag=True, help="With --hang: keep running after the page, so that its links can be opened.")
@click.option("--model", help=f"A Hugging Face name or a folder. Default: ${SETTING}, or {', or '.join(DEFAULTS)}.")
def command(hang: bool, stay: bool, model: str | None) -> None:
    """Run real vLLM with a small model, light traffic and the stack, in a temporary folder."""
    weights = model_folder(click.echo, model)
    with stop_signals() as signals, open_inbox() as inbox, tempfile.TemporaryDirectory(prefix="tokenpager-") as name:
        spec_path = Path(name, "tokenpager.yaml")
        spec_path.write_text(dump(demo_spec(inbox, weights)), encoding="utf-8")
        with running_stack(load_plan(spec_path), Path(name), Path(name)) as stack:
            screen = Screen(stack, signals)
            screen.say("vLLM takes a minute or two to start.")
            try:
                screen.start()
                _run(screen, inbox, spec_path, hang=hang, stay=stay)
            except Stopped:
                screen.say("Stopping.")
                if hang and not stay:
                    raise SystemExit(1) from None


def _run(screen: Screen, inbox: Inbox, spec_path: Path, *, hang: bool, stay: bool) -> None:
    engine = next(member for member in screen.stack.members if member.service.role == "engine")
    with traffic(engine.service.url, SERVED_NAME) as outcomes:
        if hang:
            _stage_hang(screen, engine, inbox, outcomes)
            if not stay:
                screen.say("The demo ends here, and its links with it. Add --stay to open them.")
                return
            screen.say("The worker runs again, so the page will resolve.")
            inbox.received.clear()
        check = shlex.join([sys.executable, "-m", "tokenpager", "check", "--spec", str(spec_path)])
        screen.say(f"Two users are chatting. Pages and tickets will show here. In another terminal, try:\n  {check}")
        _show_notifications(screen, inbox)


def _show_notifications(screen: Screen, inbox: Inbox) -> None:
    while True:
        screen.watch(lambda: inbox.received)
        if (notification := inbox.received.pop(0)).receiver != "watchdog":
            _show(screen, notification)


def _stage_hang(screen: Screen, engine: Supervised, inbox: Inbox, outcomes: list[str]) -> None:
    def wait_for(condition: Callable[[], object], what: str) -> None:
        if not screen.watch(condition, PATIENCE_SECONDS, f"Waiting for {what}"):
            raise click.ClickException(f"waited {PATIENCE_SECONDS} s for {what}")

    def is_serving() -> bool:
        measured = any(model.requests_per_second for model in screen.summary.models)
        return measured and outcomes.count("answered") >= WARM_UP_REQUESTS

    wait_for(is_serving, "two users' requests to show in Prometheus")
    # On one GPU there is no worker, and the engine's core runs the model itself.
    found = engine.child.descendants("VLLM::Worker") or engine.child.descendants("VLLM::EngineCore")
    if not found:
        raise click.ClickException("this vLLM has no VLLM::Worker or VLLM::EngineCore to freeze; use a newer one")
    found[0].suspend()
    frozen_at, earlier = time.time(), len(inbox.of("page"))
    screen.say(f"\nFroze {found[0].name()} (pid {found[0].pid}), as a deadlock would.", "bold")
    wait_for(lambda: inbox.of("page")[earlier:], "the page, due within two minutes")
    page = inbox.of("page")[earlier]
    screen.say(f"\nAlertmanager delivered this to the webhook {page.at - frozen_at:.0f} s after the freeze:", "bold")
    _show(screen, page)
    screen.say(f"Meanwhile {outcomes.count('gave up')} requests timed out, and vLLM's /health {_health(engine)}.")
    found[0].resume()


def _health(engine: Supervised) -> str:
    with Http(engine.service.url, timeout=5) as http:
        try:
            return f"answers {http.request('GET', '/health').status}"
        except Unreachable:
            return "does not answer"


def _show(screen: Screen, notification: Notification) -> None:
    for alert in notification.alerts:
        labels, annotations = alert["labels"], alert["annotations"]
        style = "bold red" if alert["status"] == "firing" else "bold green"
        screen.say(f"\n  {notification.receiver.upper()}, {alert['status']}: {labels['alertname']}", style)
        began = datetime.fromisoformat(alert["startsAt"]).timestamp()
        facts = {
            "Model": labels.get(screen.stack.plan.labels.model),
            "What": annotations.get("summary"),
            "Value": annotations.get("value") if alert["status"] == "firing" else None,
            "Runbook": annotations.get("runbook_url"),
            "Dashboard": board_since(annotations["dashboard_url"], began),
        }
        screen.say("".join(f"  {name:<10} {fact}\n" for name, fact in facts.items() if fact))
