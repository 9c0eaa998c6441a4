"""Real gateways in front of real engines. scripts/gateway-drills installs them."""

import json
import os
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import yaml

from tests.support.tools import free_port, tool, wait_until
from tokenpager.live.demo.engine import SERVED_NAME
from tokenpager.live.up.children import Child, stop

# The catalogue file of each program.
CATALOGUE_NAMES = {"litellm": "litellm", "smg": "smg", "sglang-router": "smg", "vllm-router": "vllm-router"}

# Virtual keys need a database, so this gives each key its team instead. The key is sk-TEAM.
_LITELLM_AUTH = """\
from litellm.proxy._types import UserAPIKeyAuth

async def auth(request, api_key):
    team = api_key.removeprefix("Bearer ").removeprefix("sk-")
    return UserAPIKeyAuth(
        api_key=api_key, key_alias=f"{team}-key", team_id=f"id-{team}", team_alias=team, user_id=f"{team}-user",
        user_email=f"{team}@example.org", rpm_limit=1 if team == "limited" else None,
    )
"""


@dataclass(frozen=True)
class RunningGateway:
    url: str
    metrics_url: str  # without the path
    child: Child

    def page(self):
        return httpx.get(f"{self.metrics_url}/metrics", follow_redirects=True, trust_env=False, timeout=30).text


@contextmanager
def gateway(name, backends, metrics_port=None):
    """`backends` are the engines' URLs. Retries, health checks and timeouts keep the program's defaults."""
    metrics_port = metrics_port or free_port()
    port = metrics_port if name == "litellm" else free_port()
    with tempfile.TemporaryDirectory() as folder:
        if name == "litellm":
            arguments = _litellm(Path(folder), backends)
        else:
            arguments = ["--worker-urls", *backends, "--policy", "round_robin"]
            arguments += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(metrics_port)]
        program = [str(tool(f"gateways/{name}/bin/{name}")), *(["launch"] if CATALOGUE_NAMES[name] == "smg" else [])]
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1", "NO_PROXY": "127.0.0.1"}
        command = [*program, *arguments, "--host", "127.0.0.1", "--port", str(port)]
        child = Child(command, Path(os.environ.get("TOKENPAGER_DRILLS", folder), f"{name}-{port}.log"), env)
        running = RunningGateway(f"http://127.0.0.1:{port}", f"http://127.0.0.1:{metrics_port}", child)
        try:
            wait_until(lambda: _is_ready(running, name), 300, f"{name} to start", pause=0.5)
            yield running
        finally:
            stop([child], grace=2)


def _litellm(folder, backends):
    deployments = [{"model": f"openai/{SERVED_NAME}", "api_base": f"{url}/v1", "api_key": "none"} for url in backends]
    config = {
        "model_list": [{"model_name": SERVED_NAME, "litellm_params": params} for params in deployments],
        "litellm_settings": {"callbacks": ["prometheus"], "require_auth_for_metrics_endpoint": False},
        "general_settings": {"custom_auth": "teams.auth", "master_key": "sk-" + os.urandom(16).hex()},
    }
    (folder / "teams.py").write_text(_LITELLM_AUTH)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return ["--config", str(folder / "config.yaml")]


def _is_ready(running, name):
    assert running.child.process.poll() is None, running.child.log_tail(40)
    try:
        return httpx.get(
            running.url + ("/health/liveliness" if name == "litellm" else "/readiness"), trust_env=False
        ).is_success
    except httpx.TransportError:
        return False


def ask(url, team="search", stream=False, timeout=90, **changes):
    """One short chat request, as its client saw it. The status is 0 if no whole answer came."""
    body = {"model": SERVED_NAME, "messages": [{"role": "user", "content": "Count to fifty."}], "max_tokens": 12}
    body |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    options = {"headers": {"Authorization": f"Bearer sk-{team}"}, "timeout": timeout, "trust_env": False}
    seen = {"team": team, "stream": stream, "status": 0, "prompt_tokens": 0, "completion_tokens": 0}
    began = time.monotonic()
    with suppress(httpx.TransportError):
        reply = httpx.post(f"{url}/v1/chat/completions", json=body | changes, **options)
        usages = [line.removeprefix("data: ") for line in reply.text.splitlines() if '"usage"' in line]
        if not reply.is_success:
            seen["status"] = reply.status_code
        elif usages:
            usage = json.loads(usages[-1])["usage"]
            seen |= {"status": 200} | {key: usage[key] for key in ("prompt_tokens", "completion_tokens")}
    return seen | {"seconds": round(time.monotonic() - began, 3)}
