"""How far apart two answers are, and how far is more than noise. docs/reference/canary.md has the reasoning.

A distance is the mean change of the top logprobs, in nats, over positions whose prefixes are identical.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from math import comb, inf, sqrt
from statistics import fmean

from tokenpager.clients.openai import Answer, Position
from tokenpager.live.canary.recording import TOP_LOGPROBS, Case

# Repeats can agree exactly on a server whose arithmetic still differs a little after a restart. In nats.
FLOOR = 0.02
# Noise that the baseline lacked excuses a change only up to here, or a server gone random would always pass.
_NEW_NOISE_LIMIT = 0.15
_WILD = 2 * _NEW_NOISE_LIMIT
_ONE_PROMPT_FACTOR = 4
_TEXT_FALSE_ALARMS = 0.002


@dataclass(frozen=True)
class Pair:
    """The same prompt and endpoint in both recordings, answered in both."""

    before: Case
    after: Case

    @property
    def answers(self) -> Iterator[tuple[Answer, Answer]]:
        """Each earlier repeat with each later one."""
        return product(self.before.answers.values(), self.after.answers.values())

    @cached_property
    def distances(self) -> list[float]:
        """Empty where either recording has no logprobs."""
        return _distances(self.answers)

    @property
    def text_changed(self) -> bool:
        return not _texts(self.before) & _texts(self.after)

    def parts_at_a_tie(self, margin: float) -> bool:
        """Whether two answers part ways between tokens that both hold about equally likely."""
        return any(
            all(abs(top.get(a.token, -inf) - top.get(b.token, -inf)) <= margin for top in (a.top, b.top))
            for answers in self.answers
            for a, b in shared_positions(*answers)
            if a.token != b.token
        )


def _distances(answers: Iterable[tuple[Answer, Answer]]) -> list[float]:
    return [found for one, other in answers if (found := distance(one, other)) is not None]


def noise(case: Case) -> float | None:
    """The distance among one recording's own repeats."""
    found = _distances(combinations(case.answers.values(), 2))
    return fmean(found) if found else None


def distance(one: Answer, other: Answer) -> float | None:
    changes = [change for a, b in shared_positions(one, other) for change in _changes(a.top, b.top)]
    return fmean(changes) if changes else None


def shared_positions(one: Answer, other: Answer) -> Iterator[tuple[Position, Position]]:
    """Up to and including the first position where the two chose differently."""
    for a, b in zip(one.positions, other.positions, strict=False):
        # llama.cpp reports a character that takes several tokens once, with the top list of its last token only.
        if a.token != b.token and any(not each.token.isascii() and len(each.top) > TOP_LOGPROBS for each in (a, b)):
            return
        yield a, b
        if a.token != b.token or _is_nameless(a.token):
            return


def _changes(one: Mapping[str, float], other: Mapping[str, float]) -> Iterator[float]:
    if not one or not other:
        return
    for token in one.keys() & other.keys():
        if not _is_nameless(token):
            yield abs(one[token] - other[token])
    for here, there in ((one, other), (other, one)):
        for token in here.keys() - there.keys():
            if not _is_unclear(token):
                yield _least_change(here[token], there)


def _least_change(logprob: float, top: Mapping[str, float]) -> float:
    """A token missing from `top` fell below its last entry, or is one that this server cannot spell."""
    fell = max(0, logprob - min(top.values()))
    return min([fell, *(abs(logprob - value) for token, value in top.items() if _is_unclear(token))])


def _is_nameless(token: str) -> bool:
    """Servers print special tokens and parts of a character as nothing or U+FFFD: equal text proves nothing."""
    return not token or "\ufffd" in token


def _is_unclear(token: str) -> bool:
    return _is_nameless(token) or "\\x" in token


def noise_level(cases: Iterable[Case]) -> float | None:
    """The mean of the noisier half. A prompt's repeats may by chance all meet the same kernel and look exact."""
    levels = sorted(level for case in cases if (level := noise(case)) is not None)
    return fmean(levels[len(levels) // 2 :]) if levels else None


def tolerance(level: float, prompts: int) -> float:
    """The mean distance that `prompts` prompts must exceed at this level of noise."""
    return FLOOR + (2 + 2 / sqrt(prompts)) * level


def mean_distance(pairs: Iterable[Pair]) -> float | None:
    distances = [fmean(pair.distances) for pair in pairs if pair.distances]
    return fmean(distances) if distances else None


class Thresholds:
    """What counts as a change, given the noise in both recordings. `least` is a distance to accept anyway."""

    def __init__(self, pairs: Sequence[Pair], least: float = 0) -> None:
        self.noise_before = noise_level(pair.before for pair in pairs)
        self.noise_after = noise_level(pair.after for pair in pairs)
        self._least = least
        self._text_only = not any(pair.distances for pair in pairs)
        self._level = max(self.noise_before or 0, min(self.noise_after or 0, _NEW_NOISE_LIMIT))
        self._worst_noise = max((noise(c) or 0 for p in pairs if p.distances for c in (p.before, p.after)), default=0)
        self._wavering = max(
            fmean(len(_texts(pair.before)) > 1 for pair in pairs),
            min(fmean(len(_texts(pair.after)) > 1 for pair in pairs), 0.5),
        )

    def tolerance(self, pairs: Sequence[Pair]) -> float | None:
        measured = sum(bool(pair.distances) for pair in pairs)
        return max(self._least, tolerance(self._level, measured)) if measured else None

    def moved(self, pairs: Sequence[Pair]) -> bool:
        """Whether the answers to these prompts changed: on average, or far for any one of them."""
        unmeasured = [pair for pair in pairs if not pair.distances]
        if unmeasured and sum(pair.text_changed for pair in unmeasured) >= self.texts_needed(len(unmeasured)):
            return True
        distance, bar = mean_distance(pairs), self.tolerance(pairs)
        if distance is None or bar is None:
            return False
        alone = _ONE_PROMPT_FACTOR * max(bar, self._worst_noise)
        return distance > bar or any(min(pair.distances) > alone for pair in pairs if pair.distances)

    def is_unstable(self, pairs: Sequence[Pair]) -> bool:
        """Whether the new server differs from itself far more than the baseline did, as when replicas are mixed."""
        level = self.noise_after or 0
        if self.noise_before is not None and level > max(_WILD, self._least, tolerance(self.noise_before, len(pairs))):
            return True
        excused = (mean_distance(pairs) or 0) <= tolerance(level, len(pairs))
        return level > self._level and excused and self.moved(pairs)

    def texts_needed(self, prompts: int) -> int:
        """Without logprobs a near-tie cannot be seen, so allow as many changed answers as near-ties might give."""
        chance, tail = 0.02 + self._wavering / 4, 0.0
        for count in range(prompts, 0, -1):
            tail += comb(prompts, count) * chance**count * (1 - chance) ** (prompts - count)
            if tail > _TEXT_FALSE_ALARMS:
                # With few prompts and nothing else to go by, a change of all of them has to count.
                return min(count + 1, prompts) if self._text_only else count + 1
        return 1


def _texts(case: Case) -> set[str]:
    return {answer.text.strip() for answer in case.answers.values()}
