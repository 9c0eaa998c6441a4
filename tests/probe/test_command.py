import subprocess
import sys

import httpx
import pytest
from click.testing import CliRunner

from tests.probe.fakes import FakeVllm, ProbeClient
from tests.support.fake_server import FakeServer
from tests.support.tools import PROMETHEUS_MAJORS, free_port, monitoring_tool, wait_until
from tokenpager.cli import main


def write_spec(folder, target, rest=""):
    (folder / "tokenpager.yaml").write_text(f"version: 1\ntargets:\n  chat: {{engine: vllm, {target}}}\n{rest}")
    return str(folder / "tokenpager.yaml")


def test_it_listens_on_the_specs_port_exports_what_promtool_accepts_and_ends_cleanly(tmp_path):
    port = free_port()
    probe = ProbeClient(f"http://127.0.0.1:{port}")

    def is_listening():
        try:
            return probe.get("/health").is_success
        except httpx.TransportError:
            return False

    with FakeVllm() as engine:
        write_spec(tmp_path, f"serve: {{model: smol, port: {engine.port}}}", f"stack: {{ports: {{probe: {port}}}}}")
        command = [sys.executable, "-m", "tokenpager", "probe"]
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                wait_until(is_listening, 60, "the probe to listen")
                probe.reaches("serving")
                page = probe.get("/metrics").content
            finally:
                process.terminate()
            assert f"listening on 127.0.0.1 port {port}" in process.stderr.read()
    assert process.returncode == 0
    for major in PROMETHEUS_MAJORS:
        subprocess.run([monitoring_tool("promtool", major), "check", "metrics"], input=page, check=True)


@pytest.mark.parametrize(
    ("target", "listen", "message"),
    [
        ("", "localhost", "--listen: localhost is not an address; write HOST:PORT"),
        ("", "127.0.0.1:70000", "is not an address"),
        ("", "busy", "choose another address with --listen"),
        ("api_key_file: secrets/key", "busy", "secrets/key"),
        ("scrape: {tls_config: {ca_file: ca.pem}}", "busy", "ca.pem"),
        ("probe: {url: host, port: 80}", "busy", "tokenpager.yaml:3: port: give url or port, not both"),
        ("probe: {patience: 30}", "busy", "tokenpager.yaml:3: patience: 30 is not a duration"),
    ],
)
def test_bad_input_is_exit_2_with_the_remedy(tmp_path, target, listen, message):
    with FakeServer() as busy:
        spec = write_spec(tmp_path, f"urls: ['{busy.url}'], {target}")
        result = CliRunner().invoke(main, ["probe", "--spec", spec, "--listen", listen.replace("busy", busy.address)])
    assert result.exit_code == 2
    assert message in result.stderr
