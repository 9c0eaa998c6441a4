"""What the manual tells people to type."""

import re
import shlex
import signal
import socket
import subprocess
from contextlib import contextmanager

import click
import httpx
import pytest

from tests.docs.test_links import tokens
from tests.support.browser import chromium, opened
from tests.support.tools import ROOT, wait_until
from tests.view.support import panel, settled
from tokenpager.cli import main
from tokenpager.spec import parse_spec

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def parse(words):
    """Raises click's error for a verb or an option that does not exist."""
    context = click.Context(main)
    while isinstance(context.command, click.Group):
        name, command, words = context.command.resolve_command(context, words)
        context = click.Context(command, context, info_name=name)
    context.command.make_parser(context).parse_args(words)


def test_every_command_has_the_options_that_the_manual_gives_it():
    lines = [line for page in MANUAL for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    typed = (part for line in lines for part in re.split(" && | [|>] ", line) if part.startswith("tokenpager "))
    commands = [shlex.split(command, comments=True)[1:] for command in typed]
    for words in commands:
        parse(words)
    assert len(commands) > 20
    with pytest.raises(click.NoSuchOption):
        parse(["canary", "record", "--output", "a"])


def test_every_whole_spec_is_valid():
    specs = [block for page in MANUAL for block in blocks(page, "yaml") if re.search(r"(?m)^version: ", block)]
    assert len([parse_spec(text) for text in specs if "catalogue:" not in text]) >= 4


@contextmanager
def first_terminal(command, log):
    with log.open("w") as output:
        demo = subprocess.Popen(shlex.split(command), cwd=ROOT, stdout=output, stderr=output)

    def shown(text, seconds):
        wait_until(lambda: text in log.read_text() or demo.poll() is not None, seconds, text, pause=1)
        assert text in log.read_text(), log.read_text()
        return log.read_text().partition(text)[2]

    try:
        yield shown
    finally:
        demo.send_signal(signal.SIGINT)
        code = demo.wait(60)
    assert code == 0, log.read_text()


@pytest.mark.engine
@pytest.mark.long
def test_the_tutorial(tmp_path):
    for port in (3000, 8000, 9090):
        socket.create_server(("127.0.0.1", port)).close()  # the tutorial's commands must reach only the demo
    demo, *typed = blocks(TUTORIAL, "sh")
    with first_terminal(demo, tmp_path / "demo.log") as shown, chromium() as browser:
        shown("Two users are chatting", 1200)
        links = dict(re.findall(r"(Runbook|Dashboard) +(\S+)", shown("PAGE, firing: EngineStalled", 1)))
        assert "EngineStalled" in httpx.get(links["Runbook"], trust_env=False).text
        with opened(browser, links["Dashboard"]) as page:
            history = panel(settled(page), "Status over time")
            assert "No progress" in history.locator(".legend").inner_text()
        shown("PAGE, resolved: EngineStalled", 120)

        # `timeout` ends the overload, and `diagnose` finds faults. Any other failure is printed.
        script = f"trap 'echo \"Exit $?: $BASH_COMMAND\" >>{tmp_path}/exits' ERR\nexport TMPDIR={tmp_path}\n"
        done = subprocess.run(["bash", "-c", script + "".join(typed)], cwd=ROOT, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        assert re.findall(r"Exit (\d+): (\w+ \w+)", (tmp_path / "exits").read_text()) == [
            ("124", "timeout 150"),
            ("1", "tokenpager diagnose"),
        ]
        shown("PAGE, firing: SloBurnSevere", 30)
        # The second column is the slow time. Twenty clients on four places wait for seconds.
        assert re.search(r"\n +Queue +[0-9.]+ \w+ +[0-9.]+ (s|min) ", done.stdout)

        (snapshot,) = tmp_path.glob("*/incident.html")
        with opened(browser, snapshot.as_uri()) as page:
            words = panel(page, "Status over time").locator(".legend").inner_text()
            assert all(word in words for word in ("Serving", "No progress", "Missing its SLO", "Paging"))
        assert {"alerts", "dashboards", "docker-compose.yml"} <= {path.name for path in snapshot.parent.iterdir()}
