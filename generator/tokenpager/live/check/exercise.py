"""Sending real requests, and seeing that the metrics count them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from tokenpager.clients.http import Http, Reply
from tokenpager.clients.openai import PATHS, OpenAI, Route, answer_of, user
from tokenpager.errors import UserError
from tokenpager.live.check.contract import some
from tokenpager.live.check.sources.server import Address
from tokenpager.live.scrape import Scrape, fetch_scrape, models_of, signal_value
from tokenpager.model import Engine, Finding, Signal
from tokenpager.units import number

HISTOGRAMS = ("e2e_latency", "request_prompt_tokens", "request_generation_tokens", "request_n", "request_max_tokens")
REQUEST_TIMEOUT = 120

_PROMPT = user("Count from one to twenty: one, two,")
_NO_SUCH_ROUTE = (400, 404, 405, 501)


@dataclass(frozen=True)
class Exercise:
    engine: Engine
    signals: Mapping[str, Signal]
    count: int
    model: str | None  # the label expected
    embeds: bool

    def run(self, address: Address) -> tuple[Scrape, list[Finding]]:
        """The scrape afterwards, and what it shows."""
        with Http(address.url, address.access, address.timeout) as http:
            served = [model.name for model in OpenAI(http).models()]
            name = self.model if self.model in served or not served else served[0]
            before = fetch_scrape(http, address.path or "", address.params)
            route = self._send(http, name)
            if isinstance(route, Finding):
                return before, [route]
            # Some engines publish a request's statistics a moment after its reply.
            deadline = time.monotonic() + address.timeout
            while True:
                after = fetch_scrape(http, address.path or "", address.params)
                findings = self._judge(before, after, name, embeds=route == "embeddings")
                if all(finding.severity == "info" for finding in findings) or time.monotonic() > deadline:
                    return after, findings
                time.sleep(min(0.5, address.timeout / 4))

    def _send(self, http: Http, model: str | None) -> Route | Finding:
        """The route that took the requests, or why none did."""

        def post(route: Route) -> Reply:
            fields = {} if route == "embeddings" else {"max_tokens": 4, "temperature": 0}
            reply = OpenAI(http).ask(route, _PROMPT, model, max(REQUEST_TIMEOUT, http.timeout), **fields)
            if reply.status in (401, 403):
                raise UserError(f"{reply.url}: HTTP {reply.status}; give the server's API key with --api-key-file")
            return reply

        routes: list[Route] = ["embeddings"] if self.embeds else list(PATHS)
        for route in routes:
            reply = post(route)
            if reply.status not in _NO_SUCH_ROUTE:
                break
        sent = 1
        while sent < self.count and answer_of(reply):
            reply, sent = post(route), sent + 1
        if answer_of(reply):
            return route
        evidence = f"request {sent} of {self.count} got HTTP {reply.status} and no result, so nothing was verified"
        return Finding("exercise-failed", "error", PATHS[route], evidence, "check --model, and the server's log")

    def _judge(self, before: Scrape, after: Scrape, served: str | None, embeds: bool) -> list[Finding]:
        labels = models_of(after, self.engine)
        label = self.model or (served if served in labels else None)

        def rise(signal: str, suffix: str, model: str | None) -> float | None:
            first, last = (
                signal_value(s, self.engine, self.signals[signal], suffix, model=model) for s in (before, after)
            )
            return None if last is None else last - (first or 0)

        # An embedding has no sampling parameters or output.
        had = [name for name in HISTOGRAMS[: 2 if embeds else None] if rise(name, "_count", None) is not None]
        if not had:
            return [self._without_histograms(rise("prompt_tokens" if embeds else "completions", "", None))]
        findings, proven = [], []
        for name in had:
            own = rise(name, "_count", label) or 0
            if own >= self.count:
                proven.append(f"{name} +{number(own)}")
            else:
                elsewhere = [other for other in labels if (rise(name, "_count", other) or 0) >= self.count]
                findings.append(self._uncounted(name, own, label, elsewhere))
        if proven:
            under = f' under {after.model_label}="{label}"' if label and labels else ""
            busy = any((rise(name, "_count", label) or 0) > self.count for name in had)
            evidence = f"{self.count} sent{under}: {', '.join(proven)}" + (
                "; the rest is other traffic" if busy else ""
            )
            findings.append(Finding("exercised", "info", "requests", evidence, ""))
        return findings

    def _uncounted(self, signal: str, rise: float, label: str | None, elsewhere: list[str]) -> Finding:
        evidence = f"after {self.count} requests its _count rose by {number(rise)}" + (f" for {label}" if label else "")
        if elsewhere:
            evidence += f"; they were counted for {some(elsewhere)}"
            fix = f"start the server with `--served-model-name {label}`, or expect the other name"
        elif rise < 0:
            fix = "the server restarted, or the URL is a load balancer; run this again on one replica"
        else:
            fix = "if the URL is a load balancer, use one replica's; otherwise the engine has stopped recording it"
        return Finding("not-counted", "error", signal, evidence, fix)

    def _without_histograms(self, rise: float | None) -> Finding:
        evidence = f"{self.count} sent; this server has none of the request histograms, and its counter rose by "
        if not {"completions", "prompt_tokens"} & self.engine.sources.keys():
            return Finding("exercised", "info", "requests", f"{self.count} answered; this server counts none", "")
        if rise and rise > 0:
            return Finding("exercised", "info", "requests", evidence + number(rise), "")
        fix = "if the URL is a load balancer, use one replica's. llama.cpp prints six digits, so there send more"
        return Finding("not-counted", "error", "completions", evidence + number(rise or 0), fix)
