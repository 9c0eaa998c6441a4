import pytest

from tests.support.engines import llama_server
from tokenpager.clients.openai import user
from tokenpager.live import canary
from tokenpager.live.canary.recording import Suite

SHORT = Suite((user("3**7=?"),), max_tokens=1)


@pytest.mark.engine
def test_real_llamacpp_is_steady_until_it_adds_a_bos():
    with llama_server("--threads", 1) as engine:
        baseline, again = (canary.record(engine.url, suite=SHORT, timeout=300) for _ in range(2))
    with llama_server("--threads", 1, "--override-kv", "tokenizer.ggml.add_bos_token=bool:true") as engine:
        with_bos = canary.record(engine.url, suite=SHORT, timeout=300)
    steady = canary.compare(baseline, again)
    assert (steady.drift, steady.findings) == (False, ())
    assert all(case.prompt_ids for case in baseline.cases)
    assert canary.compare(baseline, with_bos).cause == "special-tokens"
