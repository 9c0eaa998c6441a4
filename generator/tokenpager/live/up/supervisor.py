"""One service's life: starting, ready, and what follows a crash."""

import os
import re
import shutil
import time
from pathlib import Path
from typing import Literal

from tokenpager.clients.http import Http
from tokenpager.errors import Unreachable, UserError
from tokenpager.live.up.children import Child
from tokenpager.live.up.services import Service

MAX_LOG_BYTES = 50 * 2**20
LONGEST_PAUSE = 60


class Supervised:
    def __init__(self, service: Service, logs: Path, cwd: Path, *, is_vital: bool) -> None:
        """If a vital one never gets ready, the whole stack stops."""
        self.service = service
        self._log = logs / f"{'engine-' if service.role == 'engine' else ''}{service.name.replace(' ', '-')}.log"
        self._cwd, self._is_vital = cwd, is_vital
        self.stage, self._hint, self._bytes_read = "", service.hint, 0
        self._has_been_ready = False
        self._pause = 1
        if self._log.exists():
            self._log.replace(f"{self._log}.1")
        self._start()

    def _start(self) -> None:
        self.child = Child(self.service.command, self._log, self.service.env, self._cwd)
        self._enter("starting")

    def _enter(self, state: Literal["starting", "ready", "restarting", "exited"]) -> None:
        self.state, self._since = state, time.monotonic()

    @property
    def seconds_in_state(self) -> float:
        return time.monotonic() - self._since

    def poll(self) -> str | None:
        """Takes the next step, and says what happened, if anything. Raises UserError if it could never start."""
        if self.state in ("starting", "ready") and self.child.process.poll() is not None:
            return self._after_exit()
        if self.state == "starting" and self._answers():
            news = f"{self.service.name} is ready, after {self.seconds_in_state:.0f} s"
            self._has_been_ready = True
            self._enter("ready")
            return news
        if self.state == "restarting" and self.seconds_in_state >= self._pause:
            self._restart()
        self._trim_log()
        return self._next_stage() if self.state == "starting" else None

    def _next_stage(self) -> str | None:
        """Reads on in its log, for the lines that its catalogue file knows."""
        try:
            with self._log.open("rb") as file:
                file.seek(self._bytes_read)
                text = file.read().rpartition(b"\n")[0]
        except OSError:
            return None
        self._bytes_read += len(text)
        launch, logged = self.service.launch, text.decode(errors="replace")
        self._hint = next((hint for line, hint in launch.hints.items() if re.search(line, logged)), self._hint)
        stages = list(launch.stages)
        ahead = stages[stages.index(self.stage) + 1 :] if self.stage else stages
        if not (reached := [stage for stage in ahead if re.search(launch.stages[stage], logged)]):
            return None
        self.stage = reached[-1]
        return f"{self.service.name} is {self.stage}, after {self.seconds_in_state:.0f} s"

    def _answers(self) -> bool:
        # SGLang's /health generates a token, and takes over a second.
        with Http(self.service.url, timeout=3) as http:
            try:
                return http.request("GET", self.service.ready_path).status == 200
            except Unreachable:
                return False

    def _after_exit(self) -> str:
        self.child.kill()  # its workers would keep the GPU's memory
        code = self.child.process.returncode
        ending = f"{self.service.name} " + (f"was killed by signal {-code}" if code < 0 else f"exited with code {code}")
        evidence = f"The end of {self._log}:\n{self.child.log_tail()}"
        if not self._has_been_ready and self._is_vital:
            self._next_stage()
            raise UserError(f"{ending} before it was ready. {evidence}\n\n{self._hint or ''}".rstrip())
        if self.service.role == "engine" or not self._has_been_ready:
            self._enter("exited")
            return f"{ending}. Monitoring goes on; run `tokenpager up` again to start it. {evidence}"
        if self.seconds_in_state > LONGEST_PAUSE:
            self._pause = 1
        self._enter("restarting")
        return f"{ending}; restarting it in {self._pause} s. {evidence}"

    def _restart(self) -> None:
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        try:
            self._start()
        except UserError:  # the program is being upgraded, or the disk is full: no reason to stop the engines
            self._enter("restarting")

    def _trim_log(self) -> None:
        try:
            if self._log.stat().st_size > MAX_LOG_BYTES:
                shutil.copyfile(self._log, f"{self._log}.1")
                os.truncate(self._log, 0)
        except OSError:
            return
