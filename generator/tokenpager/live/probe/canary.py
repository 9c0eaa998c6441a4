"""Comparing each replica's answers with the target's baseline, now and then."""

import logging
import threading
import time
from collections.abc import Callable
from math import inf

from tokenpager.errors import Unreachable, UserError
from tokenpager.live import canary
from tokenpager.live.probe.requests import ReplicaClient, modified, outcome_of
from tokenpager.live.probe.target import ProbeTarget
from tokenpager.live.probe.verdict import Outcome, Result

RETRY_SECONDS = 600
_TIMEOUT = 60

log = logging.getLogger(__name__)


class CanarySchedule:
    """`turns` limits how many of a target's replicas are asked at once. `is_fit` is asked after every request."""

    def __init__(
        self,
        probed: ProbeTarget,
        name: str,
        client: ReplicaClient,
        turns: threading.Semaphore,
        is_fit: Callable[[], bool],
    ) -> None:
        assert probed.entry.canary
        self._probed, self._settings, self._name = probed, probed.entry.canary, name
        self._client, self._counts, self._turns, self._is_fit = client, client.counts, turns, is_fit
        self._path = probed.root / self._settings.baseline
        self._due = 0.0
        self._compared_with: int | None = None
        self.is_running = False
        self.cause: str | None = None
        self.last_success = 0.0

    def expect_change(self) -> None:
        """A restart is when answers change, so it should not wait for the next turn."""
        self._due = 0

    def start_if_due(self, allowed: float = inf) -> None:
        """`allowed` is how many requests it may send."""
        is_due = time.monotonic() >= self._due or modified(self._path) != self._compared_with
        if is_due and not self.is_running and self._turns.acquire(blocking=False):
            self.is_running, self._compared_with = True, modified(self._path)
            self._due = time.monotonic() + self._settings.every
            threading.Thread(target=self._run, args=(allowed,), daemon=True).start()

    def _run(self, allowed: float) -> None:
        try:
            self._compare(allowed)
        except Exception as error:
            self._due = min(self._due, time.monotonic() + RETRY_SECONDS)
            log.warning("%s: no canary result: %s", self._name, error, exc_info=not isinstance(error, UserError))
        finally:
            self.is_running = False
            self._turns.release()

    def _compare(self, allowed: float) -> None:
        baseline = canary.load(self._path)
        if baseline.requests > allowed:
            raise UserError(
                f"it takes about {baseline.requests} requests, which the daily cap does not leave; raise it"
            )
        if self._client.is_asleep():
            raise Unreachable("the engine is asleep")
        now = canary.record(
            self._client.openai.http.base_url,
            self._probed.api_access(),
            suite=baseline.suite,
            model=self._client.model(),
            timeout=_TIMEOUT,
            on_request=self._sent,
            catalogue=self._probed.plan.catalogue,
            client_of=self._client.client_of,
            must_be_listed=not self._probed.target.is_synthetic,
        )
        verdict = canary.compare(baseline, now)
        self.cause, self.last_success = verdict.cause if verdict.drift else None, time.time()
        for finding in verdict.findings if verdict.drift else ():
            log.warning("%s: [%s] %s", self._name, finding.code, finding.evidence)

    def _sent(self, request: canary.Request) -> None:
        if request.generates:
            no_answer = Outcome.TIMEOUT if request.seconds >= _TIMEOUT else Outcome.UNREACHABLE
            outcome = no_answer if request.status is None else outcome_of(request.status)
            self._counts.count(Result(outcome, request.seconds, request.status), one_token=False)
        if not self._is_fit():
            raise Unreachable("the replica stopped serving, or its daily cap is nearly used up")
