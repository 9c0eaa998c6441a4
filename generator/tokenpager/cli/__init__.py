"""The command line: one module for each verb, each with a click command named `command`."""

import gc
import importlib
from typing import Any

import click

from tokenpager.errors import UserError

# In the order of `--help`, which shows these lines so that it need not import the verbs.
VERBS = {
    "init": "Write a first spec.",
    "generate": "Write dashboards, rules, routing and the compose stack.",
    "up": "Run the stack without Docker.",
    "demo": "Run real vLLM with a small model, traffic and the stack.",
    "view": "Show the dashboards in a browser, without Grafana.",
    "check": "Tell which signals, panels and alerts work, and why not.",
    "probe": "Find hung replicas, even with no traffic.",
    "canary": "Notice when a model's answers change.",
    "diagnose": "Explain why a period was slow.",
    "backtest": "Show which alerts would have fired in the past.",
    "suggest": "Propose SLOs from what the past achieved.",
    "report": "Summarise a week or a month for a manager.",
    "capacity": "Find the load that breaks the SLOs, and the replicas needed.",
    "push": "Install the dashboards in your Grafana.",
    "test-page": "Send a test alert, and report whether it was delivered.",
}


class _Verbs(click.Group):
    """Imports a verb only when it runs, so `generate` does not pay for HTTP or Docker clients."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(VERBS.items()))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        gc.freeze()  # or the collector goes through every module again, at exit too
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # Imports and rules make many objects and few cycles. Looking for those took a sixth of `generate`.
        gc.set_threshold(100_000)
        try:
            return super().invoke(ctx)
        except UserError as error:
            from tokenpager.cli.reporting import printable

            click.echo(printable(str(error)), err=True)
            ctx.exit(2)


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tokenpager")
def main() -> None:
    """Dashboards, alerts and paging for LLM inference servers, from one spec.

    Exit codes: 0 fine, 1 faults found, 2 bad input or unreachable.
    """
