"""The rules of a comparison, on constructed recordings whose distances are known by hand."""

import random
from dataclasses import replace

import pytest

from tests.canary.constructed import TOP, answer, case, recording, shifted, uniform
from tokenpager.clients.openai import Answer, Model, Position
from tokenpager.errors import UserError
from tokenpager.live.canary import compare
from tokenpager.live.canary.causes import z_score
from tokenpager.live.canary.distance import distance
from tokenpager.live.canary.recording import Sampling

VLLM_0_4_2 = {"The": -1.3429, "Yes": -1.6554, "No": -2.4054, "3": -2.5304, "S": -3.4054}
VLLM_0_4_3 = {"3": -0.8362, "Yes": -2.2112, "1": -2.6487, "No": -2.8362, "7": -3.2112}
QUIET = uniform(answer(TOP))


def codes(verdict):
    return [finding.code for finding in verdict.findings]


def tinyllama(top, chat_tokens):
    """The chat logprobs are the published ones; the counts and the completions answer are constructed."""
    return recording(case("chat", "3**7=?", answer(top, count=chat_tokens)), case("completions", "3**7=?", answer(TOP)))


@pytest.mark.parametrize(("counts", "cause"), [((22, 21), "special-tokens"), ((None, None), "chat-template")])
def test_tinyllama_from_vllm_0_4_2_to_0_4_3(counts, cause):
    verdict = compare(tinyllama(VLLM_0_4_2, counts[0]), tinyllama(VLLM_0_4_3, counts[1]))
    assert (verdict.drift, codes(verdict)) == (True, [cause])
    assert "'The' -1.34" in verdict.findings[0].evidence
    assert "'3' -0.84" in verdict.findings[0].evidence


def test_the_distance_between_the_tinyllama_figures():
    shared = 0.5558 + 0.4308 + 1.6942
    past_the_other_lists_end = 1.8683 + 0 + 0.7567 + 0.1942
    assert distance(answer(VLLM_0_4_2), answer(VLLM_0_4_3)) == pytest.approx((shared + past_the_other_lists_end) / 7)


def test_a_near_tie_is_no_change_and_what_follows_it_is_not_compared():
    before = uniform(answer({"a": -1.0, "b": -1.004}, {"x": -0.1, "y": -5}))
    after = uniform(answer({"a": -1.004, "b": -1.0}, {"x": -7, "y": -0.1}))
    verdict = compare(before, after)
    assert (verdict.drift, verdict.answers_changed, verdict.near_ties) == (False, 0, 16)
    assert verdict.distance == pytest.approx(0.004)


def test_a_tie_for_the_last_place_in_the_top_list_is_no_change():
    assert distance(answer({"a": -1, "b": -3}), answer({"a": -1, "c": -3})) == 0


def test_a_token_that_one_server_cannot_spell_is_no_change():
    assert distance(answer({"<|end|>": -0.1, "b": -3}), answer({"": -0.1, "b": -3})) == 0


@pytest.mark.parametrize(("noise", "resolution"), [(0, 0.02), (0.09, 0.02 + 3 * 0.06)])
def test_the_stated_resolution_is_where_drift_begins(noise, resolution):
    def server(shift):
        return uniform(answer(shifted(shift)), answer(shifted(shift)), answer(shifted(shift + noise)), prompts=4)

    under, over = (compare(server(0), server(resolution * factor)) for factor in (0.98, 1.02))
    assert under.resolution == pytest.approx(resolution)
    assert (under.drift, over.drift) == (False, True)


def test_a_tolerance_accepts_a_small_change_only():
    assert not compare(QUIET, uniform(answer(shifted(0.1))), tolerance=0.2).drift
    assert compare(QUIET, uniform(answer(shifted(0.3))), tolerance=0.2).drift


def test_one_changed_prompt_is_not_lost_among_many():
    before = uniform(answer(TOP), prompts=100)
    after = replace(before, cases=(*before.cases[:-1], case("completions", "p99", answer(shifted(0.5)))))
    verdict = compare(before, after)
    assert verdict.distance < verdict.resolution
    assert verdict.drift
    assert "'p99'" in verdict.findings[0].evidence


def test_a_server_gone_random_cannot_hide_in_its_own_noise():
    wild = uniform(answer(TOP), answer(shifted(1)), answer(shifted(2)))
    assert compare(QUIET, wild).cause == "unstable"
    assert codes(compare(wild, QUIET)) == ["noisy"]


def test_a_small_change_seen_on_one_endpoint_is_not_blamed_on_the_template():
    assert compare(QUIET, uniform(answer(shifted(0.018)), chat=[answer(shifted(0.025))])).cause != "chat-template"
    assert compare(QUIET, uniform(answer(TOP), chat=[answer(shifted(0.025))])).cause == "chat-template"


@pytest.mark.parametrize(
    ("endpoint", "ids", "cause"),
    [
        ("completions", (1, 5, 6, 7, 8), "special-tokens"),
        ("completions", (5, 6, 7, 8, 2), "special-tokens"),
        ("completions", (5, 6, 9), "tokenizer"),
        ("completions", (5, 6, 9, 7, 8), "tokenizer"),
        ("completions", (50, 60, 70, 80), "different-model"),
        ("chat", (6, 7, 8), "special-tokens"),
        ("chat", (5, 6, 7, 8, 9), "chat-template"),
        ("chat", (5, 9, 7, 8), "chat-template"),
    ],
)
def test_prompt_ids_name_the_cause(endpoint, ids, cause):
    before = recording(case(endpoint, "p", answer(TOP, count=4), ids=(5, 6, 7, 8)))
    after = recording(case(endpoint, "p", answer(shifted(1), count=len(ids)), ids=ids))
    assert codes(compare(before, after)) == [cause]


def test_a_change_of_counting_alone_is_no_drift():
    assert not compare(QUIET, uniform(answer(TOP, count=11))).drift


def test_a_new_name_or_path_alone_is_no_drift():
    assert not compare(QUIET, replace(QUIET, model=Model("other", source="s3://bucket/other"))).drift


def test_a_penalty_shows_as_another_choice_from_the_same_logprobs():
    def picks(token):
        return uniform(Answer(token, (Position(token, TOP),), 10))

    assert codes(compare(QUIET, picks("b"))) == ["sampling-defaults"]
    assert codes(compare(picks("b"), picks("c"))) == ["sampling-defaults"]
    assert not compare(picks("b"), picks("b")).drift


def test_the_sampling_statistic_by_hand():
    # One stratum, 30 of 40 against 10 of 40: 10 fewer than the 20 expected, with variance 40**4 / (80**2 * 79).
    before, after = (Sampling(draws=((0.5, True),) * hits + ((0.5, False),) * (40 - hits)) for hits in (30, 10))
    assert z_score(before, after) == pytest.approx(-10 / (400 / 79) ** 0.5)


def test_sampling_luck_is_no_drift_but_going_greedy_is():
    rng = random.Random(1)

    def sampled(greedy=False):
        chances = [rng.uniform(0.05, 1) for _ in range(96)]
        return Sampling(draws=tuple((chance, greedy or rng.random() < chance) for chance in chances))

    small = uniform(answer(TOP), prompts=1)
    assert not any(
        compare(replace(small, sampling=sampled()), replace(small, sampling=sampled())).drift for _ in range(300)
    )
    assert (
        compare(replace(small, sampling=sampled()), replace(small, sampling=sampled(True))).cause == "sampling-defaults"
    )


def test_text_alone_forgives_one_changed_answer_but_not_all():
    before = uniform(Answer("yes"))
    one = replace(before, cases=(case("chat", "p0", Answer("no")), *before.cases[1:]))
    assert codes(compare(before, one)) == ["no-logprobs"]
    assert codes(compare(before, uniform(Answer("no")))) == ["weights", "no-logprobs"]
    assert compare(before, uniform(Answer("yes"), chat=[Answer("no")])).cause == "chat-template"
    assert compare(before, one).resolution is None


def test_a_model_that_now_says_nothing_has_drifted():
    assert compare(QUIET, uniform(Answer("", prompt_tokens=10))).drift


def test_only_shared_prompts_are_compared_and_the_rest_is_reported():
    verdict = compare(QUIET, uniform(answer(TOP), prompts=2))
    assert (verdict.answers_compared, codes(verdict)) == (4, ["not-compared"])
    with pytest.raises(UserError, match="no prompt in common"):
        compare(QUIET, recording(case("chat", "other", answer(TOP))))


F16 = Model("m", "llamacpp", 1000, 2000)
FOREIGN = {"v": -0.5, "w": -1.5, "x": -2.5, "y": -3.5, "a": -4.5}


def hub(source):
    return Model("m", "vllm", source=source)


@pytest.mark.parametrize(
    ("old", "new", "top", "cause"),
    [
        (F16, replace(F16, size_bytes=560), shifted(0.6), "quantisation"),
        (F16, replace(F16, size_bytes=560), FOREIGN, "weights"),
        (F16, replace(F16, parameters=3000, size_bytes=2000), shifted(0.6), "different-model"),
        (F16, F16, shifted(0.6), "weights"),
        (F16, F16, FOREIGN, "different-model"),
        (hub("a/Big-8B"), hub("b/Acme-Big-8B-quantized.w4a16"), shifted(0.6), "quantisation"),
        (hub("a/Big-8B"), hub("a/Big-70B"), shifted(0.6), "different-model"),
        (hub("a/Big-8B"), hub("a/Big-70B-AWQ"), shifted(0.6), "weights"),
        (hub("/models/blue"), hub("/models/green"), shifted(0.6), "weights"),
    ],
)
def test_other_weights_are_named_only_as_closely_as_the_evidence_allows(old, new, top, cause):
    assert codes(compare(replace(QUIET, model=old), replace(uniform(answer(top)), model=new))) == [cause]
