"""Comparing two recordings: did the answers change, why, and what shows it?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from tokenpager.clients.openai import Position
from tokenpager.errors import UserError
from tokenpager.live.canary import causes
from tokenpager.live.canary.causes import CAUSES, drift
from tokenpager.live.canary.distance import FLOOR, Pair, Thresholds, mean_distance, shared_positions
from tokenpager.live.canary.recording import ENDPOINTS, Case, Endpoint, Recording
from tokenpager.model import Finding

# The gap between two tokens wavers more than the mean logprob does.
_TIE_FACTOR = 3
# A resolution as coarse as this could hide a 4-bit requantisation. In nats.
_COARSE = 0.5


@dataclass(frozen=True)
class Verdict:
    """Distances are mean changes of a top logprob, in nats; None where there were no logprobs to compare."""

    drift: bool
    cause: str | None
    distance: float | None
    resolution: float | None
    noise_before: float | None
    noise_after: float | None
    answers_compared: int
    answers_changed: int
    near_ties: int
    findings: tuple[Finding, ...]


def compare(before: Recording, after: Recording, *, tolerance: float = 0) -> Verdict:
    """`tolerance` is a distance to accept even where the noise is smaller."""
    shared = _shared_cases(before, after)
    pairs = [Pair(old, new) for old, new in shared if old.answers and new.answers]
    faults = list(_refusals(shared))
    if not pairs:
        if not faults:
            raise UserError("both recordings were refused every prompt that they share; record with other prompts")
        return Verdict(True, "refused", None, None, None, None, 0, 0, 0, tuple(faults))
    comparison = _Comparison(before, after, pairs, Thresholds(pairs, tolerance))
    faults += comparison.faults()
    faults.sort(key=lambda finding: CAUSES.index(finding.code))
    thresholds, resolution = comparison.thresholds, comparison.resolution()
    changed = [pair for pair in pairs if pair.text_changed]
    ties = sum(pair.parts_at_a_tie(_TIE_FACTOR * (resolution or FLOOR)) for pair in changed if not comparison.far(pair))
    return Verdict(
        drift=bool(faults),
        cause=faults[0].code if faults else None,
        distance=comparison.distance(),
        resolution=resolution,
        noise_before=thresholds.noise_before,
        noise_after=thresholds.noise_after,
        answers_compared=len(pairs),
        answers_changed=len(changed) - ties,
        near_ties=ties,
        findings=(*faults, *comparison.limits()),
    )


def _shared_cases(before: Recording, after: Recording) -> list[tuple[Case, Case]]:
    remedy = "compare the baseline with a URL, or record both with the same options"
    if before.suite.max_tokens != after.suite.max_tokens:
        raise UserError(f"the recordings differ in --max-tokens; {remedy}")
    later = {(case.endpoint, case.prompt): case for case in after.cases}
    shared = [(case, later[key]) for case in before.cases if (key := (case.endpoint, case.prompt)) in later]
    if not shared:
        raise UserError(f"the recordings have no prompt in common on one endpoint; {remedy}")
    return shared


def _refusals(shared: Sequence[tuple[Case, Case]]) -> Iterator[Finding]:
    if flipped := [(old, new) for old, new in shared if bool(old.refused) != bool(new.refused)]:
        old, new = flipped[0]
        yield drift(
            "refused",
            f"{len(flipped)} of {len(shared)} requests; {_quoted(old)} got HTTP {old.refused or 200} "
            f"and now gets {new.refused or 200}.",
        )


class _Comparison:
    def __init__(self, before: Recording, after: Recording, pairs: Sequence[Pair], thresholds: Thresholds) -> None:
        self.before, self.after, self.pairs, self.thresholds = before, after, pairs, thresholds
        self.asked = {each: [pair for pair in pairs if pair.before.endpoint == each] for each in ENDPOINTS}
        self.retokenised = {each: causes.retokenised(self.asked[each]) for each in ENDPOINTS}
        # Logprobs are comparable only after identical prefixes, and the prompt is part of the prefix.
        self.alike = {
            each: [pair for pair in self.asked[each] if pair not in self.retokenised[each]] for each in ENDPOINTS
        }

    def distance(self) -> float | None:
        return max(
            (found for group in self.alike.values() if (found := mean_distance(group)) is not None), default=None
        )

    def resolution(self) -> float | None:
        groups = [self.alike[each] or self.asked[each] for each in ENDPOINTS]
        return max(filter(None, map(self.thresholds.tolerance, groups)), default=None)

    def far(self, pair: Pair) -> bool:
        """A pair that moved beyond the noise did not just meet a tie."""
        return pair in self.retokenised[pair.before.endpoint] or self.thresholds.moved([pair])

    def faults(self) -> Iterator[Finding]:
        found = {finding.code: finding for finding in (*self._answer_faults(), *self._input_faults())}
        yield from found.values()
        if reasons := list(causes.sampling_changes(self.before.sampling, self.after.sampling, self.pairs)):
            yield drift("sampling-defaults", " ".join(reasons))

    def _input_faults(self) -> Iterator[Finding]:
        for endpoint in ("completions", "chat"):
            if not (changed := self.retokenised[endpoint]):
                continue
            asked = self.asked[endpoint]
            evidence = (
                f"{len(changed)} of {len(asked)} {endpoint} prompts reach the model changed; "
                f"{_quoted(changed[0].before)} has {causes.describe_tokens(changed[0])}.{_example(changed[0])}"
            )
            if causes.is_other_vocabulary(asked) or causes.is_other_size(self.before.model, self.after.model):
                yield drift("different-model", f"The vocabulary or the parameter count is another. {evidence}")
                return
            if causes.is_special_tokens(asked):
                yield drift("special-tokens", evidence)
            elif endpoint == "completions":
                # This explains the chat prompts too.
                yield drift("tokenizer", evidence)
                return
            else:
                yield drift("chat-template", evidence)

    def _answer_faults(self) -> Iterator[Finding]:
        chat, completions = self._trusted("chat"), self._trusted("completions")
        both = [*chat, *completions]
        unstable = bool(both) and self.thresholds.is_unstable(both)
        # Texts alone say so little that both endpoints' are counted together too.
        if not unstable and not any(
            map(self.thresholds.moved, (chat, completions, [p for p in both if not p.distances]))
        ):
            return
        evidence = _movement({"chat": chat, "completions": completions}, self.thresholds)
        if unstable:
            was, now = self.thresholds.noise_before or 0, self.thresholds.noise_after
            yield drift("unstable", f"Its repeats differ by {now:.3f} nats, the baseline's by {was:.3f}. {evidence}")
        elif self._only_chat_moved(chat, completions):
            yield drift("chat-template", f"Only the chat endpoint moved: its template or special tokens. {evidence}")
        else:
            cause, reason = causes.weights_cause(self.before.model, self.after.model, (chat, completions))
            yield drift(cause, f"{reason} {evidence}")

    def _trusted(self, endpoint: Endpoint) -> list[Pair]:
        """Where other prompts changed, an equal count of tokens is no proof that this one did not."""
        suspect = self.retokenised[endpoint] or self.retokenised["completions"]
        return [pair for pair in self.alike[endpoint] if causes.has_ids(pair) or not suspect]

    def _only_chat_moved(self, chat: Sequence[Pair], completions: Sequence[Pair]) -> bool:
        if not completions or self.thresholds.moved(completions):
            return False
        # A small change of weights can put one endpoint just over the bar and the other just under.
        distance = mean_distance(completions)
        if distance is None:
            return (
                self.thresholds.moved(chat) and sum(pair.text_changed for pair in completions) <= len(completions) / 8
            )
        return (mean_distance(chat) or 0) > 2 * distance

    def limits(self) -> Iterator[Finding]:
        """What this comparison could not see."""
        if blind := [pair for group in self.asked.values() if mean_distance(group) is None for pair in group]:
            yield Finding(
                "no-logprobs",
                "info",
                "A weaker comparison, of text only",
                f"{len(blind)} of {len(self.pairs)} answers came without logprobs in one recording or both. "
                f"Drift shows only once about {self.thresholds.texts_needed(len(blind))} of them change.",
                "Allow logprobs on the server and any gateway, or record with a larger --max-tokens.",
            )
        if (resolution := self.resolution() or 0) > _COARSE:
            yield Finding(
                "noisy",
                "info",
                "Too noisy or too tolerant to see much",
                f"A change under {resolution:.2f} nats passes, and a 4-bit requantisation can be smaller.",
                "Record one replica by its own address, with more prompts.",
            )
        if skipped := len({(c.endpoint, c.prompt) for c in (*self.before.cases, *self.after.cases)}) - len(self.pairs):
            yield Finding(
                "not-compared",
                "info",
                f"{skipped} of {skipped + len(self.pairs)} answers cannot be compared",
                "Their prompts were refused, or are in one recording only.",
                "",
            )


def _quoted(case: Case) -> str:
    return f"{case.endpoint} {_short(case.prompt[-1].content)}"


def _movement(groups: Mapping[str, Sequence[Pair]], thresholds: Thresholds) -> str:
    parts = []
    for endpoint, pairs in groups.items():
        if (distance := mean_distance(pairs)) is not None:
            parts.append(f"{endpoint} logprobs moved {distance:.3f} nats (tolerance {thresholds.tolerance(pairs):.3f})")
        elif pairs:
            parts.append(f"{sum(pair.text_changed for pair in pairs)} of {len(pairs)} {endpoint} answers changed")
    worst = max(chain(*groups.values()), key=lambda pair: min(pair.distances) if pair.distances else pair.text_changed)
    by = f", by {fmean(worst.distances):.3f}" if worst.distances else ""
    return f"The {'; '.join(parts)}. The answer to {_quoted(worst.before)} moved most{by}:{_example(worst)}"


def _example(pair: Pair) -> str:
    """Two more lines: each recording's answer, and its top list where the two part ways."""
    old, new = (next(iter(case.answers.values())) for case in (pair.before, pair.after))
    shared = list(shared_positions(old, new))
    lines = [f"was {_short(old.text)}", f"now {_short(new.text)}"]
    if shared:
        width = max(map(len, lines))
        lines = [f"{line:{width}}  token {len(shared)}: {_top(at)}" for line, at in zip(lines, shared[-1], strict=True)]
    return "".join(f"\n    {line}" for line in lines)


def _top(position: Position) -> str:
    return ", ".join(f"{_short(token)} {logprob:.2f}" for token, logprob in position.top.items())


def _short(text: str) -> str:
    return repr(text if len(text) <= 50 else text[:47] + "...")
