"""Getting the demo's model with Hugging Face's real client, from a stand-in for the hub."""

import pytest
from click.testing import CliRunner

from tests.support.fake_server import FakeServer
from tests.support.tools import tool
from tokenpager.cli import main
from tokenpager.live.demo.model import SETTING, chat_args, model_folder

COMMIT = "0" * 40


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The hub answers 404 to everything, so only what is in this cache can be had."""
    with FakeServer() as hub:
        monkeypatch.setenv("PATH", str(tool("vllm/bin")), prepend=":")
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.delenv(SETTING, raising=False)
        yield tmp_path


def test_the_second_model_stands_in_for_the_first_and_the_user_is_told(cache):
    (snapshot := cache / "models--distilbert--distilgpt2/snapshots" / COMMIT).mkdir(parents=True)
    (snapshot / "model.safetensors").touch()
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(COMMIT)
    said = []
    assert model_folder(said.append) == snapshot
    assert "SmolLM2-135M-Instruct could not be downloaded" in said[1]
    assert "distilgpt2" in said[2]


def test_a_chosen_model_is_never_replaced_and_its_failure_is_explained(cache, monkeypatch):
    monkeypatch.setenv(SETTING, "org/missing")
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 2
    assert "org/missing could not be downloaded" in result.output
    assert f"set {SETTING}" in result.output
    assert "distilgpt2" not in result.output


def test_a_folder_is_served_as_it_is_and_gets_a_chat_template_only_if_it_has_none(tmp_path):
    assert model_folder(print, str(tmp_path)) == tmp_path
    assert chat_args(tmp_path)[0].startswith("--chat-template=")
    (tmp_path / "tokenizer_config.json").write_text('{"chat_template": "{{ messages }}"}')
    assert chat_args(tmp_path) == []
