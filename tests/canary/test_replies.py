import json
from pathlib import Path

import pytest

from tokenpager.clients.http import Reply
from tokenpager.clients.openai import Position, is_corrupt, read_answer
from tokenpager.errors import Unreachable
from tokenpager.live.canary.distance import distance

REAL = json.loads((Path(__file__).parent / "replies.json").read_text())
# From vLLM 0.32.0 and llama.cpp 9222, serving SmolLM2-135M-Instruct with one weight of its final norm set to NaN.
REAL_NAN = json.loads((Path(__file__).parent / "nan-replies.json").read_text())


def read(body):
    return read_answer(Reply("http://server/v1", 200, {}, json.dumps(body).encode()))


def positions(logprobs):
    return read({"choices": [{"text": "", "logprobs": logprobs}]}).positions


def test_a_real_chat_reply():
    answer = read(REAL["vllm-chat"]["reply"])
    assert (answer.text, answer.prompt_tokens) == ("The number 3 is equal", 35)
    assert answer.positions[0] == Position(
        "The", {"The": -2.2364, "To": -2.3457, "3": -2.3599, "I": -2.974, "1": -3.1029}
    )


@pytest.mark.parametrize("kind", ["chat", "completions"])
def test_two_real_engines_agree_across_formats(kind):
    assert distance(read(REAL[f"vllm-{kind}"]["reply"]), read(REAL[f"llamacpp-{kind}"]["reply"])) < 0.01


def test_real_engines_split_a_character_differently_so_it_is_not_compared():
    ours, theirs = read(REAL["vllm-bytes"]["reply"]), read(REAL["llamacpp-bytes"]["reply"])
    assert [position.token for position in ours.positions[:3]] == ["", "", "語"]
    assert theirs.positions[0].token == "語"
    assert distance(ours, theirs) is None


def test_both_formats_read_alike_in_any_order():
    legacy = {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": [{"c": -3, "a": -1, "b": -2}]}
    top = [{"token": "b", "logprob": -2}, {"token": "c", "logprob": -3}, {"token": "a", "logprob": -1}]
    for logprobs in (legacy, {"content": [{"token": "a", "logprob": -1, "top_logprobs": top}]}):
        (position,) = positions(logprobs)
        assert (position.token, list(position.top.items())) == ("a", [("a", -1), ("b", -2), ("c", -3)])


@pytest.mark.parametrize("missing", [None, -9999, -9999.0, -3.4e38, float("-inf"), float("nan")])
def test_a_missing_logprob_is_not_a_number(missing):
    top = [{"token": "a", "logprob": missing}, {"token": "b", "logprob": -1}]
    assert positions({"content": [{"token": "a", "logprob": missing, "top_logprobs": top}]})[0].top == {"b": -1}
    assert positions({"tokens": ["a"], "token_logprobs": [missing], "top_logprobs": [None]})[0].top == {}


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        ({"token": "\ufffd", "bytes": [0xE2]}, r"\xe2"),
        ({"token": "<0xE2>", "bytes": None}, r"\xe2"),
        ({"token": r"bytes:\xe2"}, r"\xe2"),
        ({"token": r"bytes: \xe2"}, r" \xe2"),
        ({"token": "<0x0A>"}, "\n"),
        ({"token": "▁The"}, " The"),
        ({"token": "ĠThe"}, " The"),
        ({"token": "bytes:"}, "bytes:"),
        ({"token": "\ud83d"}, "\ufffd"),
    ],
)
def test_a_token_has_one_spelling(entry, name):
    assert positions({"content": [{**entry, "logprob": -1}]})[0].token == name


@pytest.mark.parametrize("name", [*sorted(REAL.keys() - {"source"}), *(f"{name} with NaN" for name in REAL_NAN)])
def test_real_replies_are_corrupt_only_from_a_model_with_a_nan_weight(name):
    real = REAL.get(name) or REAL_NAN[name.split()[0]]
    reply = Reply("http://server/v1", real.get("status", 200), {}, json.dumps(real["reply"]).encode())
    assert is_corrupt(reply) == name.endswith("NaN")


def test_reasoning_counts_as_text():
    assert read({"choices": [{"message": {"content": None, "reasoning_content": "Hm"}}]}).text == "Hm"


@pytest.mark.parametrize(
    "body",
    [
        [],
        {"error": "boom"},
        {"choices": []},
        {"choices": [{"text": None}]},
        {"choices": [{"text": "", "finish_reason": "error"}]},
        {"choices": [{"text": "", "finish_reason": "abort"}]},
        {"choices": [{"text": "", "logprobs": {"content": [{"token": 3}]}}]},
        {"choices": [{"text": "", "logprobs": {"content": [{"token": "a", "logprob": "low"}]}}]},
    ],
)
def test_anything_else_is_no_answer(body):
    with pytest.raises(Unreachable):
        read(body)
