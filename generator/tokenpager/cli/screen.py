"""What `up` and `demo` show while the stack runs: a live view on a terminal, plain lines elsewhere."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from tokenpager.cli.reporting import printable
from tokenpager.live.up.reload import SpecWatcher
from tokenpager.live.up.stack import Stack
from tokenpager.live.up.summary import ModelSummary, Summary, read_summary
from tokenpager.live.up.supervisor import Supervised

TICK_SECONDS = 0.25
SUMMARY_SECONDS = 2
LINE_SECONDS = 20  # between plain lines that bring no news

_COLUMNS = ("requests/s", "tokens/s", "running", "waiting", "mean queue", "tokens/iteration")
_STATE_STYLES = {"starting": "yellow", "ready": "green", "restarting": "red", "exited": "red"}


class Stopped(Exception):
    """A signal asked us to end."""


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """Collects them, so that none, however often repeated, interrupts the starting or stopping of a child."""
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Screen:
    def __init__(self, stack: Stack, signals: list[int]) -> None:
        self.stack = stack
        self.summary = Summary(unknown="Prometheus is starting")
        self._signals, self._spec = signals, SpecWatcher(stack)
        self._console = Console()
        self._is_live = self._console.is_interactive
        self._read_at = self._printed_at = time.monotonic()

    def say(self, text: str, style: str = "") -> None:
        with suppress(OSError):  # a closed terminal or a full disk is no reason to stop the engines
            self._console.print(Text(printable(text), style), soft_wrap=True)

    def start(self) -> None:
        """Shows progress until every service is ready."""
        for note in self.stack.setup.notes:
            self.say(f"Note: {note}", "yellow")
        for member in self.stack.members:
            self.say(f"Starting {member.service.name}: {member.service.command[0]}", "dim")
        self.watch(lambda: self.stack.is_ready)
        ready = [member.service for member in self.stack.members if member.state == "ready"]
        width = max(len(service.name) for service in ready)
        self.say("\n" + "".join(f"  {service.name:<{width}}  {service.url}\n" for service in ready))
        self.say(f"Running. Data and logs are in {self.stack.host.folder}. Ctrl-C stops everything.", "bold")

    def watch(
        self, until: Callable[[], object] = lambda: False, seconds: float = float("inf"), status: str = ""
    ) -> bool:
        """Supervises and shows the stack. False if the time ran out; raises Stopped on a signal."""
        began = time.monotonic()
        with (
            Live(console=self._console, auto_refresh=False, transient=True) if self._is_live else nullcontext() as live
        ):
            while not until():
                if self._signals:
                    raise Stopped
                if (elapsed := time.monotonic() - began) > seconds:
                    return False
                self._step()
                if live:
                    live.update(self._view(status and f"{status} ({elapsed:.0f} s)"), refresh=True)
                time.sleep(TICK_SECONDS)
        return True

    def _step(self) -> None:
        for news in (*self.stack.poll(), *self._spec.poll()):
            self.say(news)
        now, before = time.monotonic(), self.summary
        if now - self._read_at >= SUMMARY_SECONDS:
            self.summary, self._read_at = read_summary(self.stack.prometheus, self.stack.plan), now
        if not self._is_live and (self.summary.alerts != before.alerts or now - self._printed_at >= LINE_SECONDS):
            self._printed_at = now
            for line in self._lines():
                self.say(f"{time.strftime('%H:%M:%S')} {line}")

    def _lines(self) -> Iterator[str]:
        for member in self.stack.members:
            if member.state != "ready":
                yield f"{member.service.name}: {', '.join(filter(None, (_state(member), _progress(member))))}"
        for model in self.summary.models:
            figures = ", ".join(f"{name} {value}" for name, value in zip(_COLUMNS, _figures(model), strict=True))
            yield f"{model.target} ({model.model}): {figures}"
        yield _alerts(self.summary)

    def _view(self, status: str) -> RenderableType:
        services = Table.grid(
            Column(no_wrap=True),
            Column(no_wrap=True),
            Column(no_wrap=True),
            Column(no_wrap=True, ratio=1),
            padding=(0, 2),
            expand=True,
        )
        for member in self.stack.members:
            state, progress = (
                Text(_state(member), _STATE_STYLES[member.state]),
                Text(printable(_progress(member)), "dim"),
            )
            services.add_row(member.service.name, member.service.url, state, progress)
        colour = "bold red" if self.summary.alerts else "yellow" if self.summary.unknown else "green"
        alerts = Text(printable(_alerts(self.summary)), colour)
        return Group("", services, self._models() if self.summary.models else "", alerts, Text(status, "cyan"))

    def _models(self) -> Table:
        columns = (Column(name.replace("/i", "/\ni"), justify="right") for name in _COLUMNS)
        caption = f"Rates and means are over the last {self.stack.plan.timing.rate_window}."
        table = Table(
            Column("model", overflow="fold"),
            *columns,
            box=box.SIMPLE_HEAD,
            collapse_padding=True,
            caption=caption,
            caption_justify="left",
        )
        for model in self.summary.models:
            table.add_row(Text(printable(f"{model.target} ({model.model})")), *_figures(model))
        return table


def _state(member: Supervised) -> str:
    return f"starting for {member.seconds_in_state:.0f} s" if member.state == "starting" else member.state


def _progress(member: Supervised) -> str:
    return member.stage if member.state == "starting" else ""


def _figures(model: ModelSummary) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else form.format(value)

    queue = model.queue_seconds
    return [
        shown(model.requests_per_second, "{:.2f}"),
        shown(model.tokens_per_second, "{:.1f}"),
        shown(model.running, "{:.0f}"),
        shown(model.waiting, "{:.0f}"),
        f"{queue * 1000:.1f} ms" if queue is not None and queue < 1 else shown(queue, "{:.1f} s"),
        shown(model.tokens_per_iteration, "{:.1f}"),
    ]


def _alerts(summary: Summary) -> str:
    listed = [f"{alert.name}{alert.target and ' on '}{alert.target} ({alert.severity})" for alert in summary.alerts]
    if summary.unknown:
        listed.append(f"unknown, as {summary.unknown}")
    return f"Alerts: {', '.join(listed) or 'none firing'}"
