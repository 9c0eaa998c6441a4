"""`tokenpager up` serves real llama.cpp, on the oldest Prometheus that we support."""

import time

import pytest

from tests.support.stack import EMPTY_WITHOUT_A_GPU, running_up, surveys
from tests.support.tools import free_port, tool
from tokenpager.live.demo.traffic import Users, traffic

pytestmark = pytest.mark.engine
# A usual speed takes over two minutes to learn. The drill on vLLM waits for this panel.
SLOW_TO_FILL = {"replicas: Time per token, against the usual"}


def test_every_panel_that_llamacpp_can_fill_has_data(tmp_path):
    serve = {"model": str(tool("models/smol.gguf")), "gpus": 0, "port": free_port(), "args": ["-c", "2048", "-t", "1"]}
    spec = {"targets": {"chat": {"engine": "llamacpp", "model": "smol", "serve": serve}}}
    with running_up(tmp_path, spec, major=2) as up, traffic(up.url("chat"), "smol", Users(1, max_tokens=4)) as outcomes:
        began = time.time()
        up.wait_until(lambda: outcomes.count("answered") >= 2, 120, "answers")
        found = surveys(up, began, patience=90, excused={*EMPTY_WITHOUT_A_GPU, *SLOW_TO_FILL})
        assert up.notified() == []
    for survey in found.values():
        assert len(survey.filled) >= 25
        # Panels that llama.cpp has no signal for are not generated.
        assert set(survey.empty) - SLOW_TO_FILL == set(EMPTY_WITHOUT_A_GPU)
