"""The causes of drift, and the tests that tell them apart: on the prompt's tokens, the weights and the sampling."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from math import sqrt
from statistics import fmean

from tokenpager.clients.openai import Answer, Model
from tokenpager.live.canary.distance import FLOOR, Pair, shared_positions
from tokenpager.live.canary.recording import TOP_LOGPROBS, Sampling
from tokenpager.model import Finding

_MOST_SPECIAL_TOKENS = 2
# 4-bit copies of a 135M model kept over half of its likeliest tokens; its base model kept a quarter.
_FOREIGN_OVERLAP = 0.4
_QUANTISATION_WORD = re.compile(
    r"awq|gptq|gguf|bnb|quantized|(int|nf|(nv|mx)?fp|bf|f)(4|8|16|32)|\dbits?|w\da\d+|i?q\d"
)
# About 7 in a million for an unchanged server.
_Z_LIMIT = 4.5
_STRATA = 5
_CLEAR_LEAD = 0.15
_ACCEPT = " If the change is intended, record a new baseline with --force."

# The codes are API: metric labels, JSON and anchors in the docs. Where several hold, the first is the cause.
_CAUSES = {
    "refused": (
        "The server refuses prompts that it answered, or the reverse",
        "See the server's log for a missing chat template, a shorter context or a closed route.",
    ),
    "unstable": (
        "The server no longer agrees with itself",
        "Compare each replica by its own address, then check the KV-cache type, speculative decoding and the GPU.",
    ),
    "different-model": (
        "A different model is answering",
        "Check the model's path and revision, and any adapter, behind the served name.",
    ),
    "quantisation": (
        "The same model with other numerics: most likely its quantisation changed",
        "Check the checkpoint's quantisation, --quantization, --dtype and the KV-cache type.",
    ),
    "weights": (
        "The weights or their quantisation changed",
        "Check the model's path, revision, adapter and quantisation, then the engine's kernels and the hardware.",
    ),
    "tokenizer": (
        "The same text is split into other tokens",
        "Check the tokenizer's files, revision and library version.",
    ),
    "special-tokens": (
        "A special token, such as BOS, is added or dropped",
        "See that BOS comes once, from the chat template or the tokenizer, as the model was trained.",
    ),
    "chat-template": (
        "The chat template changed",
        "Compare the templates, their default system prompts and special tokens, and --chat-template.",
    ),
    "sampling-defaults": (
        "The sampling defaults changed",
        "Check generation_config.json and the engine's sampling flags, or set the parameters in each request.",
    ),
}

CAUSES = tuple(_CAUSES)


def drift(cause: str, evidence: str) -> Finding:
    subject, fix = _CAUSES[cause]
    return Finding(cause, "error", subject, evidence, fix + _ACCEPT)


def retokenised(pairs: Sequence[Pair]) -> list[Pair]:
    """The prompts that reach the model as other tokens."""
    # A server that leaves cached tokens out of its count gives several counts for one prompt.
    steady = all(len(case.prompt_tokens) <= 1 for pair in pairs for case in (pair.before, pair.after))
    return [pair for pair in pairs if _ids_differ(pair) or (steady and _counts_differ(pair))]


def has_ids(pair: Pair) -> bool:
    return bool(pair.before.prompt_ids and pair.after.prompt_ids)


def is_special_tokens(pairs: Sequence[Pair]) -> bool:
    """Whether all these prompts, of one endpoint, gained or lost the same token or two at an edge."""
    shifts = {_shift(pair) for pair in pairs}
    if len(shifts) != 1:
        return False
    if known := [pair for pair in pairs if has_ids(pair)]:
        edits = {_edge_edit(pair) for pair in known}
        return len(edits) == 1 and None not in edits
    return abs(shifts.pop()) == 1


def is_other_vocabulary(pairs: Sequence[Pair]) -> bool:
    """Other splitting rules keep most ids; another vocabulary keeps hardly any, and needs other weights."""
    kept = [
        len(set(pair.before.prompt_ids) & set(pair.after.prompt_ids)) / len(set(pair.before.prompt_ids))
        for pair in pairs
        if pair.before.prompt_ids and pair.after.prompt_ids
    ]
    return bool(kept) and fmean(kept) < 0.3


def _shift(pair: Pair) -> int:
    before, after = (
        len(case.prompt_ids or ()) or max(case.prompt_tokens, default=0) for case in (pair.before, pair.after)
    )
    return after - before if before and after else 0


def describe_tokens(pair: Pair) -> str:
    count = f"{_shift(pair):+d} prompt tokens" if _shift(pair) else "the same number of prompt tokens"
    before, after = pair.before.prompt_ids, pair.after.prompt_ids
    if not before or not after:
        return f"{count} (no ids: the server does not tokenize)"
    if edit := _edge_edit(pair):
        verb, head, tail = edit
        return f"{count}, " + " and ".join(
            f"ids {list(ids)} {verb} at the {edge}" for ids, edge in ((head, "start"), (tail, "end")) if ids
        )
    edits = SequenceMatcher(None, before, after).get_opcodes()
    _, start, end, new_start, new_end = next(edit for edit in edits if edit[0] != "equal")
    old, new = list(before[start:end][:8]), list(after[new_start:new_end][:8])
    return f"{count}, first at token {start + 1}: ids {old} became {new}"


def _ids_differ(pair: Pair) -> bool:
    return has_ids(pair) and pair.before.prompt_ids != pair.after.prompt_ids


def _counts_differ(pair: Pair) -> bool:
    # The same logprobs with another count mean that only the counting changed.
    return bool(_shift(pair)) and not (pair.distances and min(pair.distances) <= FLOOR)


def _edge_edit(pair: Pair) -> tuple[str, tuple[int, ...], tuple[int, ...]] | None:
    """What the longer prompt has before and after the shorter one."""
    short, long = sorted((pair.before.prompt_ids or (), pair.after.prompt_ids or ()), key=len)
    extra = len(long) - len(short)
    if not 0 < extra <= _MOST_SPECIAL_TOKENS:
        return None
    # The end of a chat prompt is the template's generation prompt.
    for start in range(extra, extra - 1 if pair.before.endpoint == "chat" else -1, -1):
        if long[start : start + len(short)] == short:
            return "added" if _shift(pair) > 0 else "dropped", long[:start], long[start + len(short) :]
    return None


def is_other_size(before: Model, after: Model) -> bool:
    # One converter stores tied embeddings twice and another once, which is up to a quarter of a small model.
    return _ratio(before.parameters, after.parameters) > 1.3


def weights_cause(before: Model, after: Model, endpoints: Iterable[Sequence[Pair]]) -> tuple[str, str]:
    """Why the same tokens gave other logprobs: the cause, and the reason for it.

    Logprobs seldom tell: 4 bits move SmolLM2-135M as far as its 360M sibling does. So /v1/models is asked too.
    """
    if is_other_size(before, after):
        return "different-model", f"It had {before.parameters:,} parameters and has {after.parameters:,}."
    overlap = min(map(_overlap, endpoints))
    foreign = f"Only {overlap:.0%} of the likeliest tokens are the same." if overlap < _FOREIGN_OVERLAP else ""
    if requantised := _requantised(before, after):
        return ("weights", f"{requantised} {foreign}") if foreign else ("quantisation", requantised)
    if reason := _other_repository(before, after) or foreign:
        return "different-model", reason
    return "weights", _moved(before, after) or "The server does not tell which."


def _requantised(before: Model, after: Model) -> str:
    old, new = (
        8 * each.size_bytes / each.parameters if each.size_bytes and each.parameters else 0 for each in (before, after)
    )
    if _ratio(old, new) > 1.02:
        return f"It had {old:.1f} bits for each weight and has {new:.1f}."
    (old_name, old_marks), (new_name, new_marks) = _words(before), _words(after)
    return _moved(before, after) if old_marks != new_marks and (old_name <= new_name or new_name <= old_name) else ""


def _other_repository(before: Model, after: Model) -> str:
    """A folder can have any name, but a hub's `owner/name` names a model."""
    on_a_hub = all(re.fullmatch(r"\w[\w.-]*/[\w.-]+", each.source or "") for each in (before, after))
    (old_name, old_marks), (new_name, new_marks) = _words(before), _words(after)
    return _moved(before, after) if on_a_hub and old_marks == new_marks and old_name != new_name else ""


def _moved(before: Model, after: Model) -> str:
    known = before.source and after.source and before.source != after.source
    return f"It was loaded from {before.source!r} and now from {after.source!r}." if known else ""


def _words(model: Model) -> tuple[set[str], set[str]]:
    """The words of the source's last part: those that name the model, and those that name a quantisation."""
    words = set(re.findall(r"[a-z0-9]+", (model.source or "").lower().rstrip("/").rpartition("/")[2]))
    marks = set(filter(_QUANTISATION_WORD.fullmatch, words))
    return words - marks, marks


def _overlap(pairs: Sequence[Pair]) -> float:
    shares = [
        len(old.top.keys() & new.top.keys()) / min(len(old.top), len(new.top))
        for pair in pairs
        for answers in pair.answers
        for old, new in shared_positions(*answers)
        if min(len(old.top), len(new.top)) >= TOP_LOGPROBS
    ]
    return fmean(shares) if shares else 1


def _ratio(one: float | None, other: float | None) -> float:
    return max(one, other) / min(one, other) if one and other else 1


def sampling_changes(before: Sampling, after: Sampling, pairs: Sequence[Pair]) -> Iterator[str]:
    """Evidence that the server picks tokens in another way from the same probabilities."""
    for key, value in before.declared.items():
        if after.declared.get(key, value) != value:
            yield f"The default {key} went from {value:g} to {after.declared[key]:g}."
    if abs(z_score(before, after)) > _Z_LIMIT:
        old, new = (f"{sum(likeliest for _, likeliest in each.draws)} of {len(each.draws)}" for each in (before, after))
        yield f"With no sampling parameter set, it picked the likeliest token {old} times, and now {new}."
    yield from _penalties([pair for pair in pairs if pair.distances])


def z_score(before: Sampling, after: Sampling) -> float:
    """The Mantel-Haenszel test of how often the likeliest token was picked, among tokens about equally certain."""
    excess = variance = 0.0
    for stratum in range(_STRATA):
        old, new = (
            [picked for probability, picked in each.draws if min(int(probability * _STRATA), _STRATA - 1) == stratum]
            for each in (before, after)
        )
        total, picks = len(old) + len(new), sum(old) + sum(new)
        if total > 1:
            excess += sum(new) - len(new) * picks / total
            variance += len(old) * len(new) * picks * (total - picks) / (total**2 * (total - 1))
    return excess / sqrt(variance) if variance else 0


def _penalties(pairs: Sequence[Pair]) -> Iterator[str]:
    """Penalties act at temperature 0 too, but after the logprobs are taken."""
    old = sum(_passes_over(answer) for pair in pairs for answer in pair.before.answers.values())
    new = sum(_passes_over(answer) for pair in pairs for answer in pair.after.answers.values())
    if min(old, new) == 0 and max(old, new) > 3:
        yield f"At temperature 0, {old} answers passed over a clearly likelier token, and now {new} do."
    elif old and new:
        rerouted = sum(
            fmean(pair.distances) <= FLOOR and pair.text_changed and not pair.parts_at_a_tie(_CLEAR_LEAD)
            for pair in pairs
            if pair.distances
        )
        if rerouted > 1:
            yield f"At temperature 0, {rerouted} prompts get other answers from the same logprobs."


def _passes_over(answer: Answer) -> bool:
    return any(
        max(position.top.values()) - position.top[position.token] > _CLEAR_LEAD
        for position in answer.positions
        if position.token in position.top
    )
