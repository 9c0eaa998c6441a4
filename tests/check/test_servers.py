"""`check` and `init` over HTTP and through Docker's API, on mock servers."""

import json
import re
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.check.support import FRESH, SERVED, check, refusal, run, serving, without
from tests.scrapes import constructed
from tests.support.fake_server import FakeServer
from tests.support.tools import free_port
from tokenpager.live.scrape import MAX_SCRAPE_BYTES
from tokenpager.plan import load_plan

SGLANG = constructed.scrape("sglang", "0.5.4", "sglang")
MODELS = {"data": [{"id": "smol", "owned_by": "vllm"}]}


def needing_a_key(text):
    return lambda request: text if request.headers["Authorization"] == "Bearer hunter2" else (401, "{}")


def test_a_url_however_it_is_typed():
    with serving({"/metrics": SERVED, "/version": {"version": "0.32.0"}, "/saved/page": SERVED}) as url:
        for typed in (url, f"{url}/v1/", f"{url.removeprefix('http://')}/metrics"):
            report = check(typed)
            assert (report.code, report.data["servers"][0]["version"]) == (0, "0.32.0")
        assert check(f"{url}/saved/page").data["engine"] == "vllm"


def test_the_stated_version_exposes_what_the_names_alone_would_not():
    text = constructed.scrape("vllm", "0.4.2", "V0")
    with serving({"/metrics": text, "/version": {"version": "0.6.6"}}) as url:
        assert ("signal-missing", "queue_time") in check(url).faults


@pytest.mark.parametrize(
    "routes",
    [
        {"/metrics": "[]", "/prometheus/metrics": constructed.trtllm()},
        {"/metrics": (307, "", {"Location": "/metrics/"}), "/metrics/": SERVED},
    ],
    ids=["TensorRT-LLM", "vLLM 0.4.0"],
)
def test_other_routes(routes):
    with serving(routes) as url:
        assert check(url).code == 0


def test_a_query_goes_with_the_scrape():
    with serving({"/metrics": lambda request: SERVED if "model=a" in request.path else (400, "")}) as url:
        assert "?model=" in refusal("check", url)
        assert check(f"{url}/metrics?model=a").code == 0


def test_a_content_type_that_prometheus_3_refuses():
    with serving({"/metrics": (200, SERVED, {"Content-Type": "text/html"})}) as url:
        assert "text/html" in check(url).finding("content-type")["evidence"]


def test_sglang_without_its_switch():
    with serving({"/v1/models": {"data": [{"id": "m", "owned_by": "sglang"}]}}) as url:
        report = check(url)
    assert (report.code, report.finding("metrics-off")["fix"]) == (1, "SGLang: add --enable-metrics")


def test_names_that_depend_on_the_scraper(saved):
    def page(request):
        accept = request.headers["Accept"]
        folded = "version=1.0.0" in accept and "allow-utf-8" not in accept
        return SGLANG.replace("sglang:", "sglang_") if folded else SGLANG

    board = saved(json.dumps({"panels": [{"targets": [{"expr": "sglang:num_running_reqs"}]}]}), "board.json")
    with serving({"/metrics": page}) as url:
        report = check(url, "--against", board)
    assert (report.code, report.finding("scraper-differs")["subject"]) == (0, "Prometheus 2")
    assert "Prometheus 2 gets sglang_" in report.finding("scraper-differs")["evidence"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, "{}"), "HTTP 401; give the server's API key"),
        ((503, "{}"), "still loading"),
        ((302, "", {"Location": "/login"}), "login page"),
        ("<!doctype html><title>Chat</title>", "HTML page"),
        (json.dumps("llamacpp:requests_processing 0\n"), "one JSON string"),
        (SERVED[:-300], "cut off"),
        (lambda _: time.sleep(1) or "", "no complete answer within 0.5 s"),
    ],
    ids=["401", "503", "redirect", "html", "json", "cut", "timeout"],
)
def test_bad_answers(answer, message):
    with serving({"/metrics": answer}) as url:
        assert message in refusal("check", url, *(["--timeout", 0.5] if callable(answer) else []))


def test_too_large_an_answer_and_none():
    with serving({"/metrics": "#" * (MAX_SCRAPE_BYTES + 1)}) as url:
        assert "larger than 32 MiB" in refusal("check", url, "--timeout", 60)
    assert "that the server is running" in refusal("check", f"127.0.0.1:{free_port()}")


def test_the_spec_s_own_servers_with_their_key(saved):
    saved("hunter2\n", "key")
    down = f"http://127.0.0.1:{free_port()}"
    with serving({"/metrics": needing_a_key(SERVED)}) as url, serving({"/metrics": needing_a_key(SERVED)}) as stranger:
        target = {"engine": "vllm", "urls": [url, down], "api_key_file": "key"}
        spec = saved(yaml.safe_dump({"version": 1, "targets": {"chat": target}}), "tokenpager.yaml")
        report = check()
        assert "401" in refusal("check", stranger, "--spec", spec)
        assert check(stranger, "--api-key-file", "key").code == 0
    assert report.faults == [("unreachable", down)]
    assert report.data["servers"][0]["sources"] == [url]
    assert "hunter2" not in json.dumps(report.data)


@contextmanager
def counting(step=1, stuck="nothing", label="smol", route="/v1/completions", reply=None):
    """A vLLM whose histograms count `step` for each request, except the stuck one."""
    requests = []

    def complete(request):
        requests.append(json.loads(request.body))
        return reply or {"choices": [{"text": "three"}]}

    def page(_):
        counted = rf"(?m)^(vllm:(?!{stuck})\w+_count\{{.*) 0.0$"
        return re.sub(counted, rf"\1 {step * len(requests)}", FRESH).replace('"smol"', f'"{label}"')

    with serving({"/metrics": page, "/v1/models": MODELS, route: complete}) as url:
        yield url, requests


def test_exercise_allows_for_other_traffic():
    with counting(step=2, route="/v1/chat/completions") as (url, requests):
        report = check(url, "--exercise", 3)
    assert [request["model"] for request in requests] == ["smol"] * 3
    assert report.code == 0
    assert report.finding("exercised")["evidence"].count("+6") == 5
    assert "other traffic" in report.finding("exercised")["evidence"]


def test_exercise_finds_a_histogram_that_does_not_count():
    with counting(stuck="request_params_n") as (url, _):
        assert check(url, "--exercise", 2, "--timeout", 1).faults == [("not-counted", "request_n")]


def test_exercise_finds_counts_under_another_label():
    with counting(label="/models/x") as (url, _):
        report = check(url, "--exercise", 2, "--timeout", 1, "--model", "smol")
    assert len(report.findings("not-counted")) == 5
    assert "counted for /models/x" in report.findings("not-counted")[0]["evidence"]


@pytest.mark.parametrize("reply", [(500, "{}"), {"error": "out of memory"}])
def test_exercise_stops_at_a_failed_request(reply):
    with counting(reply=reply) as (url, requests):
        assert check(url, "--exercise", 5).faults == [("exercise-failed", "/v1/completions")]
    assert len(requests) == 1


def container(name, image, command, private, url=None, **more):
    published = {"IP": "0.0.0.0", "PublicPort": int(url.rpartition(":")[2])} if url else {}
    ports = [{"PrivatePort": private, "Type": "tcp", **published}] if private else []
    return {"Id": f"{name}-id", "Names": [f"/{name}"], "Image": image, "Command": command, "Ports": ports, **more}


@pytest.fixture
def docker(monkeypatch):
    """The list of containers that a mock of Docker's API reports."""
    listed = []
    routes = {"/version": {"ApiVersion": "1.45"}, "/v1.45/containers/json": listed}
    with tempfile.TemporaryDirectory() as folder, FakeServer(routes, unix_socket=f"{folder}/s") as daemon:
        monkeypatch.setenv("DOCKER_HOST", daemon.url)
        yield listed


def test_running_containers(docker):
    with serving({"/metrics": SERVED}) as chat, serving({}) as code:
        launch = f"python3 -m sglang.launch_server --api-key hunter2 --port {code.rpartition(':')[2]}"
        docker += [
            container("chat", "vllm/vllm-openai:v0.32.0", "vllm serve smol", 8000, chat),
            container("code", "sha256:0a1b", launch, None, HostConfig={"NetworkMode": "host"}),
            container("db", "postgres:17", "postgres", 5432),
            container("own", "me/wrapper", "./run", 7000, chat),
        ]
        report, named = check(), check("docker:own")
    assert [server["sources"] for server in report.data["servers"]] == [["docker:chat"]]
    assert report.finding("metrics-off")["evidence"].startswith("on docker:code:")
    assert report.finding("metrics-off")["fix"] == "SGLang: add --enable-metrics"
    assert "hunter2" not in json.dumps(report.data)
    assert (named.code, named.data["engine"]) == (0, "vllm")
    assert "did you mean chat?" in refusal("check", "docker:chta")
    assert "publish the engine's port" in refusal("check", "docker:db")


def test_a_container_without_a_published_port(docker):
    with serving({"/metrics": SERVED}) as url:
        network = {"Networks": {"bridge": {"IPAddress": "127.0.0.1"}}}
        docker.append(
            container("a", "x", f"vllm serve m --port={url.rpartition(':')[2]}", None, NetworkSettings=network)
        )
        assert check("docker").code == 0


def test_no_engine_among_the_containers(docker):
    assert "none of the 0 running containers" in refusal("check", "docker")


def test_the_key_in_the_environment(saved, monkeypatch):
    monkeypatch.setenv("TOKENPAGER_API_KEY", "hunter2\n")
    empty = {"status": "success", "data": {"resultType": "vector", "result": []}}
    with serving({"/metrics": needing_a_key(SERVED)}) as url, FakeServer(otherwise=empty) as prometheus:
        assert check(url).code == 0
        assert "HTTP 401" in refusal("check", url, "--api-key-file", saved("other", "key"))
        written = run("init", url)
        assert (written.exit_code, "api_key_file" in written.stderr) == (0, True)
        assert "hunter2" not in written.output + Path("tokenpager.yaml").read_text()
        assert check().code == 0
        saved(Path("tokenpager.yaml").read_text() + f"prometheus: {{url: '{prometheus.url}'}}", "tokenpager.yaml")
        check(), check(prometheus.url, "--spec", "tokenpager.yaml")
    assert {request.headers["Authorization"] for request in prometheus.received} == {None}


def test_no_docker():
    assert "`docker ps`" in refusal("check")


def generated_targets():
    assert run("generate", "--out", "bundle").exit_code == 0
    return yaml.safe_load(Path("tokenpager.yaml").read_text())["targets"]


def test_init_writes_a_spec_that_generates_and_never_overwrites(saved):
    assert run("init").exit_code == 0
    text = Path("tokenpager.yaml").read_text()
    assert list(generated_targets()) == ["chat"]
    assert "already exists" in refusal("init")
    assert Path("tokenpager.yaml").read_text() == text
    uncommented = saved(re.sub(r"(?m)^# (?=slos:|receivers:|  )", "", text), "uncommented.yaml")
    assert list(load_plan(Path(uncommented)).spec.slos) == ["queue"]


def test_init_does_not_hide_the_stack_s_spec():
    assert run("init", "--spec", "stack/tokenpager.yaml").exit_code == 0
    assert "stack/tokenpager.yaml: already exists" in refusal("init")


def test_init_learns_engines_models_and_buckets(saved):
    model = 's3://b/{{$x}} \\"#: é'
    odd = without(SERVED, r'first_token_seconds_bucket.*le="(?!1\.0|5\.0|\+)').replace('"smol"', f'"{model}"')
    pages = (SERVED, FRESH, odd, constructed.tgi())
    with (
        serving({"/metrics": needing_a_key(pages[0])}) as one,
        serving({"/metrics": pages[1]}) as two,
        serving({"/metrics": pages[2]}) as three,
        serving({"/metrics": pages[3]}) as four,
    ):
        assert run("init", f"{one}/v1", two, three, four, one, "--api-key-file", saved("hunter2", "key")).exit_code == 0
        assert check().code == 0
    key = {"api_key_file": "key"}
    assert generated_targets() == {
        "smol": {"engine": "vllm", "urls": [one, two], "model": "smol", "min_replicas": 1, **key},
        "x": {
            "engine": "vllm",
            "urls": [three],
            "model": 's3://b/{{$x}} "#: é',
            "buckets": {"time_to_first_token": [1, 5]},
            **key,
        },
        "tgi": {"engine": "tgi", "urls": [four], **key},
    }


def test_init_writes_nothing_when_a_server_is_no_engine():
    with serving({"/metrics": SERVED}) as good, serving({"/metrics": "gateway_up 1\n"}) as bad:
        assert "wrapper" in refusal("init", good, bad)
    assert list(Path().iterdir()) == []
