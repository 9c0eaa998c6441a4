"""The whole probe over HTTP, against constructed engines."""

import json
import ssl
import time

import pytest
import trustme

from tests.probe.fakes import COMPLETION, EMBEDDING, FakeVllm, probing
from tests.support.fake_server import FakeServer
from tests.support.tools import wait_until
from tokenpager.live.probe import verdict, watcher
from tokenpager.live.probe.scraper import Scraper
from tokenpager.names import PROBE_REPLICA

REQUESTS = "tokenpager_probe_requests_total"
SLO_REQUESTS = "tokenpager_probe_slo_requests_total"
FINDING = "tokenpager_contract_finding"


@pytest.fixture
def engine():
    with FakeVllm() as fake:
        yield fake


def looks(server, count, route="/metrics"):
    wanted = len(server.asked(route)) + count
    wait_until(lambda: len(server.asked(route)) >= wanted, 30, f"{count} more looks")


def test_an_idle_hang_a_thaw_and_a_crash_show_in_the_metrics_and_the_health_routes():
    engine = FakeVllm().__enter__()
    with probing({"urls": [engine.url], "probe": {"patience": "1s"}}) as probe:

        def statuses():
            paths = ("/health", "/health/chat", f"/health/chat/{engine.address}")
            return [probe.get(path).status_code for path in paths]

        probe.reaches("serving")
        sent = json.loads(engine.asked("/v1/completions")[0].body)
        assert sent == {"model": "smol", "prompt": "Hello", "max_tokens": 1, "temperature": 0, "logprobs": 1}
        assert probe.value("tokenpager_probe_engine_info", version="0.32.0") == 1
        engine.thawed.clear()
        probe.reaches("stalled")
        assert statuses() == [200, 503, 503]
        engine.thawed.set()
        wait_until(lambda: statuses() == [200, 200, 200], 30, "recovery")
        engine.__exit__()
        probe.reaches("unreachable")
        assert statuses() == [200, 503, 503]
        assert [probe.get(path).status_code for path in ("/", "/health/nope", "/health/chat/nope")] == [404] * 3


def test_a_busy_engine_gets_no_request_at_first_and_every_counter_starts_at_zero(engine):
    engine.is_busy = True
    target = {"urls": [engine.url], "labels": {"cluster": 'e"u'}, "probe": {"quiet": "3s"}}
    with probing(target, labels={"group_by": ["cluster"]}) as probe:
        probe.reaches("serving")
        identity = {"target": "chat", PROBE_REPLICA: engine.address, "cluster": 'e"u'}
        assert {s.labels["outcome"]: s.value for s in probe.samples(REQUESTS, **identity)} == dict.fromkeys(
            ("ok", "error", "rejected", "timeout", "unreachable"), 0
        )
        assert [sample.value for sample in probe.samples(SLO_REQUESTS, **identity)] == [0] * 4
        assert not engine.asked("/v1/completions")


@pytest.mark.parametrize(
    "reply",
    [
        (500, "boom"),
        (200, {"choices": [{"text": "", "finish_reason": "error"}]}),
        (200, {"error": {"message": "engine dead"}}),
        (200, "<html>"),
    ],
)
def test_an_error_is_a_rejection_until_the_request_has_worked_and_a_failure_after(engine, reply):
    engine.routes["/v1/completions"] = reply
    with probing({"urls": [engine.url]}) as probe:
        probe.reaches("rejected")
        assert probe.value(REQUESTS, outcome="error") > 0
        assert probe.get("/health/chat").status_code == 200
        engine.routes["/v1/completions"] = (200, COMPLETION)
        probe.reaches("serving")
        engine.routes["/v1/completions"] = reply
        probe.reaches("failing")


@pytest.mark.parametrize("page", [(500, "boom"), (200, "<html></html>"), (404, ""), (200, "python_info 1\n")])
def test_broken_metrics_on_a_serving_engine_are_no_stall(engine, page):
    engine.routes["/metrics"] = page
    with probing({"urls": [engine.url]}) as probe:
        probe.reaches("serving")
        assert probe.value(FINDING, code="metrics-off", level="error") == (page[0] != 500 and "<" not in page[1])


def test_a_changed_label_is_a_finding_and_the_request_names_what_the_api_serves(engine):
    engine.label = "s3://bucket/a.b+c"
    engine.routes["/v1/models"] = (200, {"data": [{"id": "adapter", "parent": "base"}, {"id": "base"}]})
    with probing({"urls": [engine.url], "model": "smol", "task": "embed"}) as probe:
        probe.reaches("serving")
        assert json.loads(engine.asked("/v1/embeddings")[0].body) == {"model": "base", "input": "Hello"}
        assert probe.value(FINDING, code="model-name", subject="smol", level="error") == 1
        assert not probe.samples(FINDING, level="info")


@pytest.mark.parametrize("told_by", ["metric", "route"])
def test_a_sleeping_vllm_gets_no_request(engine, told_by):
    engine.awake = int(told_by != "metric")
    engine.routes["/is_sleeping"] = (200, {"is_sleeping": told_by == "route"})
    with probing({"urls": [engine.url]}) as probe:
        probe.reaches("sleeping")
        looks(engine, 4)
        assert not engine.asked("/v1/completions")
        assert probe.get("/health/chat").status_code == 503
        engine.awake, engine.routes["/is_sleeping"] = 1, (200, {"is_sleeping": False})
        probe.reaches("serving")


def test_a_llamacpp_router_is_never_made_to_load_the_model():
    routes = {"/props": (400, {"error": {"message": "model is not loaded"}})}
    target = {"engine": "llamacpp", "scrape": {"params": {"model": ["smol"]}}}
    with FakeServer(routes) as router, probing({"urls": [router.url], **target}) as probe:
        probe.reaches("sleeping")
        looks(router, 3, "/props")
    assert all((r.route, r.params) == ("/props", {"model": "smol", "autoload": "false"}) for r in router.received)


def test_tls_the_scrape_settings_and_a_rotated_key_are_honoured_and_no_secret_shows(tmp_path, caplog):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfold-s3cret\r\n")
    (tmp_path / "password").write_text("pw\n")
    scrape = {
        "tls_config": {"ca_file": "ca.pem"},
        "basic_auth": {"username": "me", "password_file": "password"},
        "metrics_path": "/stats",
        "params": {"format": ["text"]},
    }

    def complete(request):
        key = request.headers["Authorization"]
        return (200, COMPLETION) if key == "Bearer new-s3cret" else (401, {"error": f"{key} is wrong"})

    with FakeVllm(tls=context) as engine:
        engine.routes |= {"/stats": engine.routes.pop("/metrics"), "/v1/completions": complete}
        with probing({"urls": [engine.url], "api_key_file": "key", "scrape": scrape}, tmp_path) as probe:
            probe.reaches("rejected")
            wait_until(lambda: "HTTP 401; check api_key_file" in caplog.text, 30, "the log line")
            (tmp_path / "key").write_text("new-s3cret")
            probe.reaches("serving")
            assert "s3cret" not in caplog.text + probe.get("/metrics").text + probe.get("/health/chat").text
    assert engine.asked("/v1/completions")[0].headers["Authorization"] == "Bearer old-s3cret"
    assert {(r.query, r.headers["Authorization"]) for r in engine.asked("/stats")} == {
        ("format=text", "Basic bWU6cHc=")
    }


@pytest.mark.parametrize("key", ["url", "port"])
def test_requests_can_go_elsewhere_than_metrics_without_the_scrape_credentials(engine, key, tmp_path):
    (tmp_path / "token").write_text("for-metrics")
    scrape = {"authorization": {"credentials_file": "token"}}
    with (
        FakeVllm() as api,
        probing({"urls": [engine.url], "scrape": scrape, "probe": {key: getattr(api, key)}}, tmp_path) as probe,
    ):
        probe.reaches("serving")
        assert list(probe.states()) == [engine.address]
        assert not engine.asked("/v1/completions")
        assert "Authorization" not in api.asked("/v1/completions")[0].headers


def with_logprob(value):
    logprobs = {"tokens": ["!"], "token_logprobs": [value], "top_logprobs": [{"!": value}]}
    return {"choices": [{"text": "!", "logprobs": logprobs}]}


@pytest.mark.parametrize(
    ("task", "route", "good", "bad"),
    [
        ("generate", "/v1/completions", with_logprob(-0.3), with_logprob(float("nan"))),
        ("embed", "/v1/embeddings", EMBEDDING, {"data": [{"embedding": [None, None]}]}),
    ],
)
def test_nan_from_a_busy_engine_is_exported_and_fails_its_health_route(engine, monkeypatch, task, route, good, bad):
    monkeypatch.setattr(verdict, "BUSY_SECONDS", 0)
    engine.is_busy, engine.routes[route] = True, good
    with probing({"urls": [engine.url], "task": task}) as probe:
        for reply, corrupt, health in ((good, 0, 200), (bad, 1, 503), (good, 0, 200)):
            engine.routes[route] = reply
            looks(engine, 2, route)
            assert [sample.value for sample in probe.samples("tokenpager_probe_corrupt_output")] == [corrupt]
            assert probe.get("/health/chat").status_code == health
        probe.reaches("serving")


def test_a_server_that_refuses_logprobs_is_asked_without_them(engine):
    engine.routes["/v1/completions"] = lambda request: (400, "no") if "logprobs" in request.json else COMPLETION
    with probing({"urls": [engine.url]}) as probe:
        probe.reaches("serving")
        looks(engine, 2, "/v1/completions")
        assert probe.value(REQUESTS, outcome="rejected") == 1


OWN_ENGINE = """
has_model: false
sources: {running: [{metric: busy}], generation_tokens: [{metric: made_total}]}
"""


def test_a_users_engine_with_two_signals_and_no_api_section_is_probed(tmp_path):
    (tmp_path / "mine.yaml").write_text(OWN_ENGINE)
    with FakeServer({"/metrics": "busy 0\nmade_total 7\n", "/v1/completions": COMPLETION}) as engine:
        with probing({"engine": "mine", "urls": [engine.url]}, catalogue=[str(tmp_path / "mine.yaml")]) as probe:
            probe.reaches("serving")
            assert not probe.samples(FINDING)
            engine.routes["/v1/completions"] = (500, "")
            probe.reaches("failing")
        assert {request.route for request in engine.received} == {"/metrics", "/v1/models", "/v1/completions"}


def test_a_users_engine_says_in_its_file_how_it_sleeps(tmp_path):
    (tmp_path / "mine.yaml").write_text(OWN_ENGINE + "api: {sleep: {path: /state, key: model.parked, wakes: true}}")
    with FakeServer({"/state": {"model": {"parked": True}}}) as engine:
        with probing({"engine": "mine", "urls": [engine.url]}, catalogue=[str(tmp_path / "mine.yaml")]) as probe:
            probe.reaches("sleeping")
            assert probe.get("/health/chat").status_code == 200
        assert {request.route for request in engine.received} == {"/state"}


def test_a_router_gets_no_request_and_no_verdict():
    page = 'vllm:num_requests_running{server="http://a:8000"} 0\n'
    with FakeServer({"/metrics": (200, page)}) as router, probing({"urls": [router.url]}) as probe:
        looks(router, 4)
        assert probe.states() == {}
        assert not router.asked("/v1/completions")


def test_a_fault_in_the_probe_withdraws_the_verdict_and_does_not_end_the_thread(engine, monkeypatch):
    with probing({"urls": [engine.url]}) as probe:
        probe.reaches("serving")
        with monkeypatch.context() as broken:
            broken.setattr(watcher, "STALE_SECONDS", 0.5)
            broken.setattr(Scraper, "scrape", lambda _: 1 / 0)
            time.sleep(0.5)
            probe.reaches()
            wait_until(lambda: probe.get("/health").status_code == 503, 30, "the probe to call itself unhealthy")
        engine.thawed.clear()
        looks(engine, 1)
        wait_until(lambda: probe.get("/health").status_code == 200, 30, "the probe to recover")
