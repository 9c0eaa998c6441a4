"""What the real recordings should show. benchmarks/canary_servers.py says how each server was started."""

from collections import defaultdict
from dataclasses import replace

from tests.canary.constructed import with_answers
from tokenpager.clients.openai import Model
from tokenpager.live.canary import load
from tokenpager.live.canary.recording import Sampling

CHANGES = (
    ("vllm", "vllm+bos", "special-tokens"),
    ("vllm", "vllm+template", "chat-template"),
    ("vllm", "vllm+gptq", "quantisation"),
    ("vllm-bf16", "vllm-gptq", "quantisation"),
    ("vllm", "vllm+base-model", "different-model"),
    ("llama-q4", "llama-q4+bos", "special-tokens"),
    ("llama-q4", "llama-q4+bos-everywhere", "special-tokens"),
    ("llama-q4", "llama-q4+template", "chat-template"),
    ("llama-f16", "llama-q4", "quantisation"),
    ("llama-q8", "llama-q4", "quantisation"),
    ("llama-f16", "llama-f16+q4-k-m", "quantisation"),
    ("llama-q4", "llama-q4+base-model", "different-model"),
    ("llama-q4", "llama-q4+360m-model", "different-model"),
    ("llama-q4", "llama-q4+tokenizer", "tokenizer"),
    ("llama-q4", "llama-q4+temperature", "sampling-defaults"),
    ("llama-q4", "llama-q4+penalty", "sampling-defaults"),
)


def behind_a_gateway(recording):
    """Without what only the engines' own routes and fields tell: ids, declared defaults and the model's size."""
    return replace(
        recording,
        model=Model(recording.model.name),
        cases=tuple(replace(case, prompt_ids=None) for case in recording.cases),
        sampling=Sampling(draws=recording.sampling.draws),
    )


def text_only(recording):
    stripped = with_answers(behind_a_gateway(recording), lambda answer: replace(answer, positions=()))
    return replace(stripped, sampling=Sampling())


VIEWS = {"direct": lambda recording: recording, "gateway": behind_a_gateway, "text only": text_only}


def by_server(folder):
    servers = defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        servers[path.name.partition(".")[0]].append(load(path))
    return dict(servers)
