"""What `up` would run, where running it needs GPUs or opens ports to the network."""

import pytest

from tests.support.specs import plan_of
from tests.support.stack import up_environment
from tests.up import stand_in
from tokenpager.catalogue import load_catalogue
from tokenpager.catalogue.launch import Launch
from tokenpager.errors import UserError
from tokenpager.live.up import programs, services

VLLM = load_catalogue().engines["vllm"].launch


@pytest.fixture
def planned(tmp_path, monkeypatch):
    stand_in.install(tmp_path / "bin/vllm")
    monkeypatch.setenv("PATH", up_environment(first_on_path=[tmp_path / "bin"])["PATH"])
    monkeypatch.setattr(services, "obstacle", lambda host, port: None)
    plan = plan_of("""
        targets:
          a: {engine: vllm, serve: {model: m, gpus: 2, port: 8001}}
          b: {engine: vllm, serve: {model: m, gpus: 1, port: 8002}}
    """)

    def by_name(public=()):
        layout = services.host_layout(plan, tmp_path, tmp_path / "bundle", public)
        return {service.name: service for service in services.services_of(plan, layout, tmp_path, None)}

    return by_name


def test_engines_share_out_the_gpus_that_the_job_was_given(planned, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    assert [planned()[name].env["CUDA_VISIBLE_DEVICES"] for name in "ab"] == ["4,6", "7"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    with pytest.raises(UserError, match="need 3 GPUs, and CUDA_VISIBLE_DEVICES lists 2"):
        planned()


def test_only_what_is_named_public_leaves_loopback(planned, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [name for name, service in planned(["b"]).items() if "0.0.0.0" in " ".join(service.command)] == ["b"]
    assert planned(["b"])["b"].url == "http://127.0.0.1:8002"


def test_the_private_cpu_build_never_serves_a_gpu_target(tmp_path, monkeypatch):
    stand_in.install(tmp_path / "vllm/bin/vllm")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TOKENPAGER_TOOLS", str(tmp_path))
    assert programs.engine_program(VLLM, on_cpu=True) == [str(tmp_path / "vllm/bin/vllm"), "serve"]
    with pytest.raises(UserError, match="vllm is not installed"):
        programs.engine_program(VLLM, on_cpu=False)


def test_a_missing_python_engine_is_named():
    with pytest.raises(UserError, match=r"no_such_engine is not installed for .*; get it"):
        programs.engine_program(
            Launch(program=["python3", "-m", "no_such_engine.server"], install="get it"), on_cpu=False
        )
