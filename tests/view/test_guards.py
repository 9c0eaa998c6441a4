"""What the viewer refuses, against a stand-in for Prometheus that has no data."""

import json
import socket

import httpx
import pytest
from click.testing import CliRunner

from tests.boards.specs import SIMPLE
from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.view.support import serving
from tokenpager.cli import main
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError
from tokenpager.live.view import shipped
from tokenpager.live.view.timerange import time_range
from tokenpager.render import grafana

NOW = 1_769_828_645  # 2026-01-31 03:04:05 UTC
MIDNIGHT = 1_769_817_600


@pytest.fixture(scope="module")
def prometheus():
    def nothing(request):
        data = {"resultType": "vector", "result": []} if "/query" in request.route else []
        return json.dumps({"status": "success", "data": data})

    with FakeServer(otherwise=nothing) as server:
        yield server


@pytest.fixture(scope="module")
def site(prometheus):
    boards = shipped.of_plan(plan_of(SIMPLE), "recorded")
    with (
        serving(boards, lambda: Prometheus(prometheus.url), ["Boards.Example.com"]) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("headers", "path", "status"),
    [
        ({"Host": "localhost:3000"}, "/runbooks", 200),
        ({"Host": "[::1]:3000"}, "/runbooks", 200),
        ({"Host": "boards.example.com"}, "/runbooks", 200),
        ({"Host": "other.example.com:3000"}, "/runbooks", 403),
        ({"Host": "127.0.0.1.example.com"}, "/runbooks", 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, "/d/tokenpager-overview", 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, "/", 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "empty"}, "/api/d/tokenpager-overview", 403),
        ({}, "/api/v1/query?query=up", 404),
        ({}, "/d/unknown", 404),
        ({}, "/static/..%2Fserver.py", 404),
        ({}, "/runbooks/..%2Fdefinition.py", 404),
    ],
)
def test_only_its_own_names_and_pages_are_served(site, prometheus, headers, path, status):
    before = len(prometheus.received)
    assert site.get(path, headers=headers).status_code == status
    assert len(prometheus.received) == before


def test_it_is_read_only(site):
    assert site.post("/api/d/tokenpager-overview").status_code == 501


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"var-gpu_price": "1 or vector(7)"}, "is not a number; write one such as 2.5"),
        ({"from": "yesterday"}, "from: yesterday is not a time"),
        ({"from": "now", "to": "now-1h"}, "is not before"),
        ({"from": "now-20y"}, "longer than 400 days"),
    ],
)
def test_a_bad_address_is_explained_and_reaches_no_query(site, prometheus, parameters, complaint):
    failure = site.get("/api/d/tokenpager-gpus", params=parameters).json()
    assert failure["type"] == "failure" and complaint in failure["text"]
    assert not any("vector(7)" in request.params.get("query", "") for request in prometheus.received)


def test_no_data_never_reads_as_healthy(site):
    page = site.get("/").text
    assert "Cannot tell" in page and "nobody would be paged" in page


@pytest.mark.parametrize(
    ("start", "end", "offset", "expected"),
    [
        ("now-90m", "now", 0, (NOW - 5400, NOW)),
        (f"{MIDNIGHT}000", str(NOW), 0, (MIDNIGHT, NOW)),
        ("2026-01-31T00:00:00.000Z", "2026-01-31T04:04:05+01:00", 0, (MIDNIGHT, NOW)),
        ("now-1d/d", "now-1d/d", 3600, (MIDNIGHT - 3600 - 86400, MIDNIGHT - 3600 - 1)),
    ],
)
def test_times_are_read_as_grafana_writes_them(start, end, offset, expected):
    assert time_range(start, end, NOW, offset) == expected


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--spec spec.yaml --from 3h", "add --snapshot FILE"),
        ("--spec spec.yaml --listen nowhere", "write HOST:PORT"),
        ("--spec spec.yaml --listen {busy}", "cannot listen on 127.0.0.1:"),
        ("--spec spec.yaml --snapshot spec.yaml", "is not a report of tokenpager's"),
        ("--spec spec.yaml --snapshot s.html --var modle=a", "did you mean model?"),
        ("--spec spec.yaml --snapshot s.html --from 1h --to 2h", "is not before --to"),
        ("--spec spec.yaml --snapshot s.html", "no panel has data from"),
        ("--dashboards missing", "no dashboards here"),
        ("--dashboards recorded", "give --spec"),
        ("", "has no metrics of an inference engine"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(prometheus, tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.yaml").write_text("version: 1\ntargets: {a: {engine: llamacpp, urls: [a:1], probe: false}}")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        words = arguments.format(busy=busy.getsockname()[1]).split()
        done = CliRunner().invoke(main, ["view", "--prometheus", prometheus.url, *words])
    assert (done.exit_code, complaint in done.stderr) == (2, True), done.output
    assert [path.name for path in tmp_path.iterdir()] == ["spec.yaml"]


def test_a_regenerated_folder_shows_at_once_and_a_dropped_board_is_explained(prometheus, tmp_path):
    boards = grafana.recorded(plan_of(SIMPLE))
    for name in ("overview", "gpus"):
        (tmp_path / f"{name}.json").write_text(grafana.text_of(boards[name]))
    with serving(shipped.of_folder(tmp_path), lambda: Prometheus(prometheus.url)) as url:
        (tmp_path / "gpus.json").unlink()
        (tmp_path / "overview.json").write_text(grafana.text_of(boards["overview"] | {"title": "Renamed"}))
        page, failure = (
            httpx.get(url + path, trust_env=False) for path in ("/d/tokenpager-overview", "/api/d/tokenpager-gpus")
        )
    assert "<title>Renamed - tokenpager</title>" in page.text
    assert "no dashboard tokenpager-gpus any more" in failure.json()["text"]


def test_a_damaged_dashboard_is_named_with_its_line(tmp_path):
    (tmp_path / "overview.json").write_text('{\n"uid": }')
    with pytest.raises(UserError, match=r"overview\.json:2: .*tokenpager generate"):
        shipped.of_folder(tmp_path)
