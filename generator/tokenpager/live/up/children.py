"""Child processes that cannot outlive us, nor can anything that they start."""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tokenpager.errors import UserError

GRACE_SECONDS = 10

# Leads each child's process group, and ends the group when its input closes, which even our SIGKILL causes.
_GUARD = f"""
trap '' HUP INT TERM
read -r child; read -r _
kill -TERM 0; kill -CONT 0
waited=0
while [ $waited -lt {GRACE_SECONDS} ] && kill -0 "$child"; do sleep 1; waited=$((waited + 1)); done
kill -KILL 0
"""


class Child:
    """A program in a process group of its own, appending its output to `log`."""

    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        self.log = log
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "tokenpager-guard"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            process_group=0,
        )
        try:
            with log.open("ab") as output:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env={**os.environ, **(env or {})},
                    cwd=cwd,
                    process_group=self._guard.pid,
                )
        except OSError as error:
            self._guard.kill()
            self._guard.communicate()
            raise UserError(f"{error.filename or command[0]}: {error.strerror}; check that it can be run") from None
        assert self._guard.stdin
        try:
            self._guard.stdin.write(b"%d\n" % self.process.pid)
        except BrokenPipeError:
            self.kill()
            raise UserError("/bin/sh ended at once; check LD_PRELOAD and the limit on processes") from None

    def descendants(self, title: str = "") -> list[psutil.Process]:
        """The processes below it whose command line starts with `title`."""
        found = []
        if self.process.poll() is None:
            with suppress(psutil.Error):
                for process in psutil.Process(self.process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        if " ".join(process.cmdline()).startswith(title):
                            found.append(process)
        return found

    def log_tail(self, lines: int = 15, since: int = 0) -> str:
        with self.log.open("rb") as file:
            file.seek(max(since, self.log.stat().st_size - 16384))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])

    def signal_group(self, number: int) -> None:
        # Until the guard is reaped, its number cannot be another group's.
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, number)

    def kill(self) -> None:
        self.signal_group(signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        if self._guard.returncode is None:
            self._guard.communicate()


def stop(children: Iterable[Child], grace: float = GRACE_SECONDS) -> None:
    """Ask them all to end, frozen ones too, and kill what is left after `grace` seconds."""
    children = list(children)
    descendants = [process for child in children for process in child.descendants()]
    for child in children:
        child.signal_group(signal.SIGTERM)
        child.signal_group(signal.SIGCONT)
    deadline = time.monotonic() + grace
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(max(0, deadline - time.monotonic()))
        child.kill()
    # Some may have left the group.
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
