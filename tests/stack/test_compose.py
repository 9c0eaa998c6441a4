"""docker-compose.yml as real Compose reads it. No image is run: the shell entrypoints run here, under sh."""

import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path, PurePosixPath

import pytest
import yaml

from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.tools import PROMETHEUS_MAJORS, ROOT, monitoring_tool, tool
from tokenpager import bundle, output
from tokenpager.catalogue import load_catalogue
from tokenpager.plan import load_plan, make_plan, replica_name
from tokenpager.render import compose
from tokenpager.render.layout import CONTAINER_ROOT, PROBE_SPEC, PROMETHEUS_CONFIG
from tokenpager.spec import parse_spec
from tokenpager.spec.passthrough import files_in

STACK = {"prometheus", "alertmanager", "grafana", "probe"}
VARIANTS = {
    ".": ("vllm/vllm-openai:", STACK | {"chat", "dcgm-exporter"}),
    "variants/sglang": ("lmsysorg/sglang:", STACK | {"chat", "dcgm-exporter"}),
    "variants/cpu": ("vllm/vllm-openai-cpu:", STACK | {"chat"}),
    "variants/monitoring": (None, STACK),
}
# From etc/default-counters.csv of dcgm-exporter 4.8.2. It does not start with another name.
KNOWN_TO_THE_PINNED_EXPORTER = {
    "DCGM_EXP_XID_ERRORS_COUNT",
    *(f"DCGM_FI_DEV_{name}" for name in ("GPU_UTIL", "FB_USED", "FB_FREE", "POWER_USAGE", "GPU_TEMP", "SM_CLOCK")),
    *(f"DCGM_FI_DEV_{name}" for name in ("POWER_VIOLATION", "THERMAL_VIOLATION", "XID_ERRORS", "ECC_DBE_VOL_TOTAL")),
    "DCGM_FI_DEV_ROW_REMAP_FAILURE",
}
ODD_NAME = """a.b+c "$HOME" ${X:?} {{ y }} 'z'"""
EVERYTHING = {
    "labels": {"model": "model", "replica": "pod"},
    "prometheus": {"url": "localhost:9999", "authorization": {"credentials_file": "secrets/mimir"}},
    "targets": {
        "Chat.v2": {
            "engine": "vllm",
            "model": ODD_NAME,
            "api_key_file": "secrets/chat key",
            "serve": {"model": "s3://b/$m", "gpus": 2, "env": {"A": "$B"}, "pass_env": ["AWS_SECRET_ACCESS_KEY"]},
            "canary": {"baseline": "baselines/chat.json"},
        },
        "7b": {"engine": "sglang", "task": "embed", "serve": {"model": "org/embedder"}},
        "small": {"engine": "llamacpp", "serve": {"model": "models/smol.gguf", "gpus": 0}},
        "host": {"engine": "tgi", "urls": ["localhost:8081", "https://b/proxy"], "api_key_file": "./secrets/host"},
    },
    "receivers": {
        "page": {"pagerduty_configs": [{"routing_key_file": "keys/pagerduty"}]},
        "ticket": {"webhook_configs": [{"url": "http://127.0.0.1:5001/hook?from=localhost"}]},
    },
    "remote_write": [{"url": "https://mimir/push", "authorization": {"credentials_file": "secrets/mimir"}}],
}
SECRETS = ("secrets/mimir", "secrets/chat key", "secrets/host", "baselines/chat.json", "keys/pagerduty")


def services_in(folder, **env):
    command = [tool("conda/bin/docker-compose"), "-f", folder / "docker-compose.yml", "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(folder), **env})
    assert (done.returncode, done.stderr) == (0, "")
    # Its output is a compose file too, so a literal $ is doubled again.
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def option(service, flag):
    words = [part for word in service["command"] for part in (word.split("=", 1) if word[0] == "-" else [word])]
    return words[words.index(flag) + 1]


def on_host(service, path):
    """The file that a container sees at this path."""
    for mount in service["volumes"]:
        if mount["type"] == "bind" and PurePosixPath(path).is_relative_to(mount["target"]):
            return Path(mount["source"], PurePosixPath(path).relative_to(mount["target"]))
    raise AssertionError(f"nothing is mounted at {path}")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The repository's bundles, freshly generated."""
    folder = tmp_path_factory.mktemp("clone")
    for variant in VARIANTS:
        output.write(bundle.build(load_plan(ROOT / variant / "stack/tokenpager.yaml")), folder / variant)
    return folder


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everything")
    output.write(compose.files(plan_of(EVERYTHING)), folder)
    for path in SECRETS:
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_bytes(f"content of {path}\r\n".encode())
        (folder / path).chmod(0o600)
    return folder


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_is_pinned_private_and_complete(clone, variant):
    engine_image, expected = VARIANTS[variant]
    services = services_in(clone / variant)
    assert set(services) == expected
    for name, service in services.items():
        assert name == "probe" or re.search(r":v?\d+\.\d+\.\d+", service["image"])
        assert service["restart"] == "unless-stopped"
        assert service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(mount["source"]).is_dir() for mount in service["volumes"] if mount["type"] == "bind")
        assert "depends_on" not in service
    build = services["probe"]["build"]
    assert Path(build["context"]) == clone
    assert (clone / build["dockerfile"]).is_file()
    assert not (clone / variant / "stack/probe/source.py").exists()
    if engine_image:
        assert services["chat"]["image"].startswith(engine_image)
        assert services["chat"]["healthcheck"]["start_period"] == "15m0s"
        assert ("deploy" in services["chat"]) == ("dcgm-exporter" in services)
    rules = "".join(path.read_text() for path in (clone / variant / "alerts").glob("*.yml"))
    assert ("alert: GpuMetricsMissing" in rules) == ("dcgm-exporter" in services)
    assert ("sglang" in rules) == ("sglang" in variant)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_path_that_a_service_is_given_is_mounted(clone, variant):
    services = services_in(clone / variant)
    for service in services.values():
        words = [*(service.get("command") or ()), *service.get("environment", {}).values(), service.get("working_dir")]
        for path in re.findall(f'{CONTAINER_ROOT}/[^"]*', json.dumps(words)):
            assert on_host(service, path).exists()
    grafana = services["grafana"]
    home = on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert json.loads(home.read_text())["uid"] == "tokenpager-overview"
    [provider] = on_host(grafana, grafana["environment"]["GF_PATHS_PROVISIONING"]).glob("dashboards/*.yml")
    assert on_host(grafana, yaml.safe_load(provider.read_text())["providers"][0]["options"]["path"]) == home.parent


@pytest.mark.parametrize("major", PROMETHEUS_MAJORS)
def test_promtool_and_amtool_accept_every_stack(clone, everything, major):
    for folder in (*(clone / variant for variant in VARIANTS), everything):
        for name, *arguments in (
            ("promtool", "check", "config", PROMETHEUS_CONFIG),
            ("amtool", "check-config", "stack/alertmanager/alertmanager.yml"),
        ):
            done = subprocess.run(
                [monitoring_tool(name, major), *arguments], cwd=folder, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
            assert folder == everything or name == "amtool" or "rules found" in done.stdout


def test_a_variable_replaces_an_engines_image_but_never_anothers(clone, everything):
    assert services_in(clone, ENGINE_IMAGE="a/b:1-cu129")["chat"]["image"] == "a/b:1-cu129"
    mixed = services_in(everything, ENGINE_IMAGE="a/b:1", ENGINE_IMAGE_CHAT_V2="c/d:2", AWS_SECRET_ACCESS_KEY="")
    assert [name for name, service in mixed.items() if service.get("image") in ("a/b:1", "c/d:2")] == ["chat-v2"]


def test_the_quick_start_leaves_memory_for_a_desktop_and_grafana_keeps_its_plugins(clone):
    services = services_in(clone)
    share, gib = float(option(services["chat"], "--gpu-memory-utilization")), 2**30
    # Qwen3-0.6B in 16 bits: 28 layers of 8 key and 8 value heads of 128, and 2 GiB for activations and graphs.
    needed = 0.6e9 * 2 + int(option(services["chat"], "--max-model-len")) * 28 * 16 * 128 * 2 + 2 * gib
    assert needed < share * 8 * gib < (8 - 2.5) * gib
    assert services["grafana"]["environment"]["GF_PLUGINS_PREINSTALL_AUTO_UPDATE"] == "false"


def test_one_variable_opens_one_port(clone):
    services = services_in(clone, GRAFANA_BIND="0.0.0.0")
    exposed = [name for name, s in services.items() for port in s.get("ports", ()) if port["host_ip"] != "127.0.0.1"]
    assert exposed == ["grafana"]


@pytest.mark.parametrize(("password", "no_admin"), [(None, "true"), ("", "true"), ("s3cret word", "false")])
def test_grafana_has_no_admin_until_it_has_a_password(clone, password, no_admin):
    grafana = services_in(clone, **({} if password is None else {"GRAFANA_ADMIN_PASSWORD": password}))["grafana"]
    *wrapper, program = grafana["entrypoint"]
    seen = subprocess.check_output([*wrapper, shutil.which("env")], env=grafana["environment"], text=True).splitlines()
    assert program == "/run.sh"
    assert f"GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION={no_admin}" in seen
    assert f"GF_SECURITY_ADMIN_PASSWORD={password or ''}" in seen
    assert "GF_AUTH_ANONYMOUS_ORG_ROLE=Viewer" in seen


def test_alertmanager_says_at_start_that_nobody_is_paged(clone, everything):
    service = services_in(clone)["alertmanager"]
    announce = service["entrypoint"][: service["entrypoint"].index("/bin/sh", 1)]
    done = subprocess.run([*announce, "echo", *service["command"]], capture_output=True, text=True)
    assert "no receiver is configured" in done.stderr
    assert done.stdout.split() == service["command"]
    assert "tokenpager: no receiver" not in str(services_in(everything)["alertmanager"]["entrypoint"])


@pytest.mark.parametrize(("status", "healthy"), [(200, True), (503, False)])
def test_an_engine_is_unhealthy_while_it_loads(clone, status, healthy):
    _, *command = services_in(clone)["chat"]["healthcheck"]["test"]
    with FakeServer(otherwise=lambda _: (status, "")) as http:
        command = [word.replace("127.0.0.1:8000", http.address) for word in command]
        assert (subprocess.run(command, capture_output=True).returncode == 0) == healthy
        assert http.asked("/health")


def test_the_counters_file_has_what_the_rules_read(clone):
    lines = (clone / "stack/dcgm/counters.csv").read_text().splitlines()
    rows = list(csv.reader((line for line in lines if not line.startswith("#")), strict=True))
    assert {len(row) for row in rows} == {3}
    assert {row[1].strip() for row in rows} == {"counter", "gauge"}
    assert {row[0] for row in rows} == KNOWN_TO_THE_PINNED_EXPORTER
    catalogue = load_catalogue()
    sources = catalogue.gpu_exporters["dcgm"].sources
    assert all({source.metric for source in sources[name]} & KNOWN_TO_THE_PINNED_EXPORTER for name in sources)


def test_engines_get_their_flags_gpus_and_unchanged_text(everything):
    services = services_in(everything, AWS_SECRET_ACCESS_KEY="from the shell", B="expanded")
    chat, embedder, small = services["chat-v2"], services["engine-7b"], services["small"]
    assert (chat["command"][0], option(chat, "--served-model-name")) == ("s3://b/$m", ODD_NAME)
    assert (chat["environment"]["A"], chat["environment"]["AWS_SECRET_ACCESS_KEY"]) == ("$B", "from the shell")
    assert option(chat, "--tensor-parallel-size") == "2"
    assert {"--enable-metrics", "--is-embedding"} <= set(embedder["command"])
    gpus = [service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] for service in (embedder, chat)]
    assert gpus == [["0"], ["1", "2"]]
    assert on_host(small, option(small, "--model")) == everything / "models/smol.gguf"
    assert "--metrics" in small["command"]


def test_the_probe_and_prometheus_name_replicas_and_models_alike(everything):
    jobs = yaml.safe_load((everything / PROMETHEUS_CONFIG).read_text())["scrape_configs"]
    scraped = {job["job_name"]: {s.get("labels", {}).get("pod") for s in job["static_configs"]} for job in jobs}
    probed = load_plan(everything / PROBE_SPEC)
    assert scraped["host"] == {"host.docker.internal:8081", "b/proxy"}
    assert scraped["Chat.v2"] == {"chat-v2:8000"}
    for name, entry in probed.spec.targets.items():
        assert set(map(replica_name, entry.urls)) == scraped[name]
    assert [target.model for target in probed.targets] == ["org/embedder", ODD_NAME, None, "models/smol.gguf"]
    assert probed.spec.prometheus.url == "http://host.docker.internal:9999"
    receivers = (everything / "stack/alertmanager/alertmanager.yml").read_text()
    assert "http://host.docker.internal:5001/hook?from=localhost" in receivers


def test_each_service_can_read_its_own_secrets_and_no_others(everything, tmp_path):
    services = services_in(everything)
    copier = services["copy-secrets"]
    for mount in copier["volumes"]:
        target = tmp_path / mount["target"].lstrip("/")
        (target.parent if mount["type"] == "bind" else target).mkdir(parents=True, exist_ok=True)
        if mount["type"] == "bind":
            shutil.copy2(mount["source"], target)
    (tmp_path / "to/probe/left-over").touch()
    *wrapper, source, target = copier["entrypoint"]
    owner = 65534 if os.geteuid() == 0 else os.geteuid()
    if owner != 65534:
        wrapper = [word.replace("65534:65534", str(owner)) for word in wrapper]
    subprocess.run([*wrapper, f"{tmp_path}{source}", f"{tmp_path}{target}"], check=True)

    def held(name):
        [mount] = [m for m in services[name]["volumes"] if m["target"] == f"{CONTAINER_ROOT}/secrets"]
        [filled] = [m for m in copier["volumes"] if m["source"] == mount["source"]]
        assert services[name]["depends_on"]["copy-secrets"]["condition"] == "service_completed_successfully"
        folder = tmp_path / filled["target"].lstrip("/")
        assert {(path.stat().st_uid, path.stat().st_mode & 0o477) for path in folder.rglob("*")} == {(owner, 0o400)}
        return {f"../../secrets/{path.relative_to(folder)}": path for path in folder.rglob("*") if path.is_file()}

    for name, config, expected in (
        ("prometheus", PROMETHEUS_CONFIG, SECRETS[:3]),
        ("alertmanager", "stack/alertmanager/alertmanager.yml", SECRETS[4:]),
        ("probe", PROBE_SPEC, SECRETS[:4]),
    ):
        data = yaml.safe_load((everything / config).read_text())
        named = {*files_in(data), *re.findall(r"baseline: (.*)", (everything / config).read_text())}
        assert named == set(held(name))
        assert {path.read_text().strip() for path in held(name).values()} == {f"content of {p}" for p in expected}

    [key] = held("chat-v2").values()
    *wrapper, path, _, _ = services["chat-v2"]["entrypoint"]
    assert path == f"{CONTAINER_ROOT}/secrets/chat key"
    assert subprocess.check_output([*wrapper, key, "printenv", "VLLM_API_KEY"]) == b"content of secrets/chat key\n"
    assert not any("content of" in text for text in compose.files(plan_of(EVERYTHING)).values())


@pytest.mark.parametrize(("period", "kept"), [("7d", "9d"), ("90d", "92d")])
def test_retention_covers_the_slo_period(period, kept):
    slo = {"signal": "queue_time", "under": "2s", "objective": "99%", "period": period}
    plan = plan_of({"targets": {"a": {"engine": "vllm", "urls": ["a:1"], "probe": False}}, "slos": {"queue": slo}})
    services = yaml.safe_load(compose.files(plan)["docker-compose.yml"])["services"]
    assert option(services["prometheus"], "--storage.tsdb.retention.time") == kept
    assert "probe" not in services


def test_the_order_of_keys_in_the_spec_changes_nothing():
    def reversed_keys(value):
        if isinstance(value, dict):
            return {key: reversed_keys(value[key]) for key in reversed(value)}
        return [reversed_keys(child) for child in value] if isinstance(value, list) else value

    spec = {"version": 1, **EVERYTHING}
    first, second = (
        compose.files(make_plan(parse_spec(yaml.safe_dump(data, sort_keys=False))))
        for data in (spec, reversed_keys(spec))
    )
    assert first == second
