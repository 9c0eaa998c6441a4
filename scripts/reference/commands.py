"""Every command and option, from click's help."""

import inspect
from collections.abc import Iterator

import click

from scripts.reference.markdown import document, table
from tokenpager.cli import main


def page() -> str:
    opening = "A command exits 0 if all is well, 1 if it found faults, and 2 on bad input or an unreachable server."
    return document("Reference: commands", opening, *_blocks(click.Context(main, info_name="tokenpager")))


def _blocks(context: click.Context) -> Iterator[str]:
    command = context.command
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _blocks(click.Context(command.get_command(context, name), context, info_name=name))
        return
    yield f"## {context.command_path.removeprefix('tokenpager ')}"
    yield f"`{' '.join([context.command_path, *command.collect_usage_pieces(context)])}`"
    yield inspect.cleandoc(command.help or "").replace("\b\n", "")
    records = (option.get_help_record(context) for option in command.params if isinstance(option, click.Option))
    yield table(("Option", "Meaning"), ((f"`{flags}`", meaning) for flags, meaning in filter(None, records)))
