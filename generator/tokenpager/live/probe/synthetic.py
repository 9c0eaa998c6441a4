"""Watching a server that has no metrics. What its requests measure is exported in their place."""

import threading
import time
from collections.abc import Iterator

from tokenpager import names
from tokenpager.clients.ollama import LoadedModel, NotLoaded, Ollama, same_model
from tokenpager.clients.openai import encodable
from tokenpager.errors import UserError
from tokenpager.live.check import ask_version
from tokenpager.live.probe.measurements import Measurements
from tokenpager.live.probe.requests import StreamingClient, failure_of
from tokenpager.live.probe.schedule import QUICK_RETRIES, KeepAlive, Schedule
from tokenpager.live.probe.target import ProbeTarget, Replica, Sample
from tokenpager.live.probe.verdict import POLL_SECONDS, Outcome, Result
from tokenpager.live.probe.watcher import FINE, STALE_SECONDS, Watcher
from tokenpager.names import ProbeState

# Ollama moves a model's expiry just after it has answered.
_SETTLE_SECONDS = 1
# A canary leaves this much of the day's spare requests, for its own that are in flight and for retries.
_KEPT_FROM_CANARY = 4 * QUICK_RETRIES


class SyntheticWatcher(Watcher):
    def __init__(self, probed: ProbeTarget, replica: Replica, canary_turns: threading.Semaphore) -> None:
        self._client = StreamingClient(probed, replica)
        super().__init__(probed, replica, self._client, canary_turns)
        self._schedule = Schedule(probed.settings.every, probed.settings.daily_cap)
        self._measured = Measurements(probed.target.engine)

    def samples(self) -> Iterator[Sample]:
        """They carry the spec's replica label, so that the rules read them as if the server had been scraped."""
        is_up = self.state() not in (ProbeState.UNREACHABLE, None)
        with self._lock:
            found = [
                *self._measured.samples(),
                (names.SYNTHETIC_UP, {}, is_up),
                (names.SYNTHETIC_DAILY_REQUESTS, {}, self._schedule.sent_today(time.monotonic())),
                (names.SYNTHETIC_DAILY_CAP, {}, self.probed.settings.daily_cap),
            ]
        own = {self.probed.plan.labels.replica: self.replica.name}
        return ((name, own | labels, value) for name, labels, value in found)

    def _state(self) -> ProbeState | None:
        return self._schedule.state

    def _longest_step(self) -> float:
        # A body that trickles in is cut off by the first read that ends after the deadline.
        return 2 * (self.probed.settings.patience + STALE_SECONDS)

    def _step(self) -> float:
        self._use_turn()
        return min(1, self.probed.settings.every / 4)

    def _use_turn(self) -> bool:
        """Sends a request and starts the canary, each if it is due. Returns whether it sent the request."""
        # Our request would queue behind the canary's, and measure that.
        if self.canary and self.canary.is_running:
            return False
        with self._lock:
            is_wanted = self._schedule.wants_request(time.monotonic())
        if is_wanted:
            self._ask()
        if self.canary and self._schedule.state == ProbeState.SERVING and not self._schedule.is_retrying:
            with self._lock:
                spare = self._schedule.spare(time.monotonic())
            self.canary.start_if_due(allowed=spare - _KEPT_FROM_CANARY)
        return is_wanted

    def _ask(self) -> None:
        with self._lock:
            is_check = self._schedule.take_check(started := time.monotonic())
            self._schedule.spend(started, is_check=is_check)
        try:
            self._note(self._client.ask(self.probed.settings.patience), is_check)
        except NotLoaded:
            self._schedule.slept()

    def _note(self, result: Result, is_check: bool) -> None:
        with self._lock:
            self.last_result = result
            self._schedule.answered(result, time.monotonic())
            self._measured.note(result, is_check)

    def _canary_sent(self) -> bool:
        with self._lock:
            self._schedule.spend(now := time.monotonic())
            has_spare = self._schedule.spare(now) > _KEPT_FROM_CANARY / 2
        return has_spare and not self._stopped.is_set()


class OllamaWatcher(SyntheticWatcher):
    """Reads /api/ps often, and sends a request only while clients keep the model loaded anyway."""

    def __init__(self, probed: ProbeTarget, replica: Replica, canary_turns: threading.Semaphore) -> None:
        super().__init__(probed, replica, canary_turns)
        self._keep_alive = KeepAlive()
        self._loaded: list[LoadedModel] | None = None  # None while the server does not say
        self._version: str | None = None
        self._settled_at = time.monotonic()

    def samples(self) -> Iterator[Sample]:
        yield from super().samples()
        if version := self._version:
            yield names.PROBE_ENGINE_INFO, {"version": encodable(version)}, 1
        if (loaded := self._loaded) is not None:
            yield names.SYNTHETIC_LOADED_MODELS, {}, len(loaded)
        for model in {model.name: model for model in loaded or ()}.values():
            for memory, size in (("gpu", model.gpu_bytes), ("cpu", max(model.size_bytes - model.gpu_bytes, 0))):
                yield names.SYNTHETIC_MODEL_BYTES, {names.LOADED_MODEL: model.name, names.MEMORY: memory}, size

    def _step(self) -> float:
        poll = min(POLL_SECONDS, self.probed.settings.every / 2)
        # The canary's requests move the expiry as a client's do.
        is_ours = bool(self.canary and self.canary.is_running)
        try:
            model, is_loading = self._look()
        except UserError as error:
            self._loaded = self._version = None
            self._keep_alive.saw(None)
            self._client.forget()
            self._note(failure_of(error, 0), self._schedule.take_check(time.monotonic()))
            return poll
        self._keep_alive.saw(None if is_ours else model)
        if not model:
            self._rest()
        # Without its retries, one failure would stand until the next client came.
        if model and not is_loading and (self._keep_alive.is_in_use or self._schedule.is_retry_due(time.monotonic())):
            has_asked = self._use_turn()
            if self.canary and self.canary.is_running:
                self._keep_alive.saw(None)
            elif has_asked:
                self._keep_alive.we_asked()
                return min(_SETTLE_SECONDS, poll)
        elif not is_ours and self._schedule.skip_check(time.monotonic()) and self._schedule.state in FINE:
            # Otherwise only an idle server's failures would count towards its availability.
            self._measured.count(Outcome.OK)
            self._rest()
        return poll

    def _rest(self) -> None:
        self._schedule.slept()
        self._measured.forget_latest()

    def _look(self) -> tuple[LoadedModel | None, bool]:
        """The target's model if it is loaded, and whether it is still loading."""
        ollama = Ollama(self._client.openai.http)
        loaded, wanted = ollama.loaded_models(), self._client.model()
        model = next((each for each in loaded if same_model(each.name, wanted)), None)
        if not model and not any(same_model(each.name, wanted) for each in ollama.models(or_fail=True)):
            raise UserError(f"{ollama.http.base_url}: has no model {wanted}; pull it, or correct the target's model")
        # Until its first request has ended, a model's expiry is an estimate that moves with the clock.
        again = ollama.loaded(wanted) if model else None
        now = time.monotonic()
        if not (model and again) or model.expires_at == again.expires_at:
            self._settled_at = now
        if self._loaded is None:
            self._version = ask_version(ollama.http, self.probed.target.engine)
            self._schedule.slept()
        self._loaded = loaded
        return again, 0 < now - self._settled_at < self.probed.target.startup_grace
