"""Servers with no metrics: recognising one, and asking it as the probe does."""

from contextlib import suppress
from dataclasses import dataclass

from tokenpager.clients.dialects import DIALECTS
from tokenpager.clients.http import Http
from tokenpager.clients.ollama import NotLoaded, Ollama, same_model
from tokenpager.clients.openai import OpenAI
from tokenpager.clients.synthetic import SyntheticCheck, Timed
from tokenpager.errors import Unreachable, UserError
from tokenpager.live.check.contract import some
from tokenpager.model import Finding, Target
from tokenpager.spec.targets import TargetSpec

CODES = ("synthetic", "model-not-listed")


def is_ollama(http: Http) -> bool:
    with suppress(UserError):
        Ollama(http).loaded_models()
        return True
    return False


def ollama_found(url: str) -> Finding:
    fix = f"`tokenpager init {url}` writes a target with `engine: ollama`"
    return Finding("synthetic", "info", "Ollama", "it has no metrics, so only synthetic requests can watch it", fix)


@dataclass(frozen=True)
class SyntheticServer:
    http: Http
    target: Target
    entry: TargetSpec

    @property
    def _api(self) -> OpenAI:
        return DIALECTS[self.target.engine.api.dialect](self.http, self.entry.probe_settings.api_path)

    def look(self) -> Finding:
        """Sends nothing that may be billed. Raises Unreachable if the server is down, or refuses the key."""
        model, name = self.target.model or "", self.target.name
        listed = [each.name for each in self._api.models(or_fail=True)]
        if any(same_model(model, each) for each in listed):
            evidence = f"the server answers and lists {model}; it has no metrics, so synthetic requests watch it"
            return Finding("synthetic", "info", name, evidence, "")
        evidence = f"the server does not list {model}" + (f", only {some(listed)}" if listed else " or any other model")
        if self.target.engine.api.dialect == "ollama":
            return Finding("model-not-listed", "error", name, evidence, "pull it, or correct the target's model")
        # Some providers list their models under other names, or not at all.
        fix = "check the URL, `model` and `probe.api_path`; --exercise 1 shows whether it answers"
        return Finding("model-not-listed", "info", name, evidence, fix)

    def exercise(self, count: int) -> Finding:
        check = SyntheticCheck(self.target.model or "", embeds=self.entry.task == "embed")
        try:
            timed = self._first_accepted(check)
            for _ in range(count - 1):
                timed = check.send(self._api, self.http.timeout) if timed.is_complete else timed
        except NotLoaded as error:
            return Finding("synthetic", "info", self.target.name, f"none was sent: {error}", "")
        except Unreachable as error:
            return Finding("exercise-failed", "error", self.target.name, str(error), "")
        if not timed.is_complete:
            return Finding("exercise-failed", "error", self.target.name, timed.problem, "")
        first = f"; the last had its first token after {timed.first_token:.2f} s" if timed.first_token else ""
        return Finding("exercised", "info", self.target.name, f"{count} answered{first}", "")

    def _first_accepted(self, check: SyntheticCheck) -> Timed:
        for _ in check.wordings:
            if not (timed := check.send(self._api, self.http.timeout)).refuses_wording:
                break
        return timed
