"""Other people's dashboards and rules. The verdicts on single queries are also tested on Prometheus itself."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.check.support import FRESH, SERVED, check, refusal, run, serving
from tests.scrapes import constructed

RULES = """\
kind: Namespace
---
kind: PrometheusRule
spec:
  groups:
    - name: mine
      rules:
        - record: vllm:kv:max
          expr: max(vllm:gpu_cache_usage_perc)
        - alert: CacheFull
          expr: |
            vllm:kv:max > 0.9
        - alert: Queue
          expr: vllm:num_requests_waiting > 5
        - {alert: Load, expr: node_load1 > 5}
"""


def dashboard(*queries):
    panels = [{"title": f"P{index}", "targets": [{"expr": query}]} for index, query in enumerate(queries)]
    return json.dumps({"dashboard": {"title": "D", "panels": [{"type": "row", "panels": panels}]}}, indent="\t")


def fixes(report):
    return {found["subject"].partition(" ")[2]: found["fix"] for found in report.findings("dead-query")}


def test_dead_queries_and_their_replacements(saved):
    expected = {
        'vllm:gpu_cache_usage_perc{model_name="$model"}': 'write vllm:kv_cache_usage_perc{model_name="$model"}',
        # Not request_time_per_output_token_seconds, which has the nearer name and counts requests.
        "sum by (le, $by) (rate(vllm:time_per_output_token_seconds_bucket[$__rate_interval]))": (
            "write sum by (le, $by) (rate(vllm:inter_token_latency_seconds_bucket[$__rate_interval]))"
        ),
        "vllm_gpu_cache_usage_perc or vector(0)": "write vllm_kv_cache_usage_perc or vector(0)",
        "rate(vllm:prompt_tokens[${window}])": "write rate(vllm:prompt_tokens_total[${window}])",
        "vllm:gpu_cache_usage_perc{$filters}": "write vllm:kv_cache_usage_perc{$filters}",
        "up unless vllm:gpu_cache_usage_perc": "write up unless vllm:kv_cache_usage_perc",
        "sglang:num_queue_reqs": "if it is meant for this server, the nearest metric is vllm:num_requests_waiting",
        "vllm:avg_prompt_throughput_toks_per_s": "use rate(vllm:prompt_tokens_total[5m])",
        'vllm:request_queue_time_seconds_bucket{le="1"}': 'use le="1.0"',
        'vllm:num_requests_running{model_name="big"}': "its values are smol",
        "vllm:e2e_request_latency_seconds": "add _bucket, _sum or _count to its name",
        "vllm:num_request_running": "did you mean vllm:num_requests_running?",
    }
    report = check(saved(SERVED), "--against", saved(dashboard(*expected), "board.json"))
    assert report.code == 1
    assert list(fixes(report).values()) == list(expected.values())
    lines = dashboard(*expected).splitlines()
    for found, query in zip(report.findings("dead-query"), expected, strict=True):
        assert json.dumps(query) in lines[int(found["subject"].split()[0].removeprefix("board.json:")) - 1]


def test_live_queries_are_left_alone(saved):
    board = dashboard(
        "vllm:gpu_cache_usage_perc or vllm:kv_cache_usage_perc",
        '{__name__=~"vllm[:_]num_requests_running", job="mine"}',
        'histogram_quantile($q, rate(vllm:iteration_tokens_total_bucket{model_name=~"[[model]]"}[5m] offset $o))',
        'label_replace(vllm:num_requests_running, "a", "vllm:not_a_metric", "", "")',
        "rate(vllm:spec_decode_num_draft_tokens_total[5m])",
        '{app="vllm"} |= "error"',
        "DCGM_FI_DEV_GPU_UTIL",
    )
    report = check(saved(FRESH), "--against", saved(board.replace("\n", "\r\n").encode("utf-16"), "board.json"))
    assert report.code == 0
    assert "speculative decoding" in report.finding("query-waiting")["evidence"]
    assert report.finding("queries-checked")["evidence"].startswith("0 dead of 5 queries on engine metrics; 2 others")


def test_rules_variables_and_config_maps_in_one_run(saved):
    variables = {
        "templating": {"list": [{"name": "model", "query": "label_values(vllm:num_requests_swapped, model_name)"}]}
    }
    config_map = json.dumps({"kind": "ConfigMap", "data": {"inner.json": dashboard("vllm:cpu_cache_usage_perc")}})
    files = saved(RULES, "rules.yml"), saved(json.dumps(variables), "board.json"), saved(config_map, "map.json")
    report = check(saved(SERVED), "--against", *files, "--model", "smol")
    assert [subject for _, subject in report.faults] == [
        "rules.yml:9 vllm:kv:max",
        "rules.yml:11 CacheFull",
        "board.json:1 variable model",
        "map.json:1:inner.json:12 P0",
    ]
    assert fixes(report)["CacheFull"] == "mend rules.yml:9"


def test_sglang_s_retired_queue_gauge(saved):
    scrape = saved(constructed.scrape("sglang", "1.0.1", "sglang"))
    report = check(scrape, "--against", saved(dashboard("sglang:avg_request_queue_latency"), "board.json"))
    assert "queue_time_seconds_sum" in fixes(report)["P0"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"panels": [,]}', "file:2: not valid JSON"),
        ("a: [\n---\nb: 1", "not valid YAML"),
        ('{"panels": []}', "file:1: no `expr`"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=["json", "yaml", "no queries", "deep"],
)
def test_bad_files(text, message, saved):
    assert message in refusal("check", saved(SERVED), "--against", saved(text, "file"))


def test_a_deeply_nested_query(saved):
    queries = (
        "(" * 4000 + "vllm:gpu_cache_usage_perc" + ")" * 4000,
        "vllm:gpu_cache_usage_perc" + "+1" * 4000,
        "-" * 9000 + "vllm:gpu_cache_usage_perc",
    )
    assert len(check(saved(SERVED), "--against", saved(dashboard(*queries), "board.json")).faults) == 3


def verdicts(saved, scrape, queries):
    """For each query, its findings' codes and text."""
    report = check(saved(scrape), "--against", saved(dashboard(*queries), "board.json"))
    about = [(found["subject"].partition(" ")[2], found) for found in report.data["findings"]]
    return {
        query: " ".join(f"{f['code']} {f['evidence']} {f['fix']}" for title, f in about if title == f"P{index}")
        for index, query in enumerate(queries)
    }


def assert_verdicts(saved, scrape, expected):
    found = verdicts(saved, scrape, expected)
    assert {query: text for query, text in found.items() if not re.fullmatch(expected[query], text, re.DOTALL)} == {}


def test_a_spelling_is_no_fault_without_a_prometheus_to_ask(saved):
    with_colons = constructed.scrape("sglang", "1.0.1", "sglang")
    folded = re.sub("(?m)^sglang:", "sglang_", with_colons)
    for scrape, query in ((with_colons, "sglang_num_queue_reqs > 5"), (folded, "sglang:num_queue_reqs > 5")):
        report = check(saved(scrape), "--against", saved(dashboard(query), "board.json"), "--fix")
        assert (report.code, report.data["patch"]) == (0, "")
        assert report.finding("query-waiting")["fix"].startswith("change nothing")


def test_thresholds_outside_a_metric_s_range(saved):
    usage, never = "vllm:kv_cache_usage_perc", "impossible-threshold .* is never true .*"
    quantile = "histogram_quantile(0.9, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket[5m])))"
    hit_rate = "sum(rate(vllm:prefix_cache_hits_total[5m])) / sum(rate(vllm:prefix_cache_queries_total[5m]))"
    expected = {
        "vllm:gpu_cache_usage_perc > 90": f"dead-query (?!.*write ).*is now {usage}.*from 0 to 1.*90% is 0.9",
        f"{usage} > 90": never,
        f"{usage} > 1": never,
        f"90 <= max by (pod) (avg_over_time({usage}[$__interval]))": never,
        f"up == 1 or ({usage}{{$filters}} * 100) > bool 150": never,
        f"1 - {usage} < 0": never,
        f"{usage} < 10": "impossible-threshold .* is always true .*",
        "vllm:num_requests_waiting < 0": never,
        f"{quantile} > 5000": "impossible-threshold .*below 2560",
        f"{hit_rate} < 50": "impossible-threshold .* is always true .*",
        "DCGM_FI_DEV_GPU_UTIL > 100": never,
        f"{usage} >= 1": "",
        f"{usage} * 100 > 90": "",
        f"sum({usage}) > 4": "",
        f"{usage} > $limit": "",
        f"{usage} >= 0": "",
        f"{usage} / 0 > 5": "",
        f"{usage} * vllm:num_requests_running > 5": "",
        f"count({usage} > 0.9) > 2": "",
        f"deriv({usage}[5m]) < 0": "",
        f"predict_linear({usage}[5m], 600) > 1": "",
        f"{quantile} * 1000 > 5000": "",
        "DCGM_FI_DEV_GPU_UTIL > 90": "",
    }
    assert_verdicts(saved, SERVED, expected)


def test_a_threshold_on_a_recorded_series(saved):
    rules = RULES.replace("gpu_cache", "kv_cache").replace("> 0.9", "> 90")
    report = check(saved(SERVED), "--against", saved(rules, "rules.yml"))
    assert report.faults == [("impossible-threshold", "rules.yml:11 CacheFull")]


def test_optional_features_and_routers_are_information(saved):
    queries = (
        "rate(vllm:spec_decode_num_accepted_tokens_per_pos_total[5m])",
        "vllm:spec_decode_draft_acceptance_rate",
        "vllm:lora_requests_info",
        "rate(vllm:nixl_xfer_time_seconds_bucket[5m])",
        "rate(vllm:nixl_num_failed_transfers_total[5m]) > 0",
        "vllm:healthy_pods_total",
        "vllm:current_qps",
        "rate(vllm:output_tokens_total[5m])",
        "avg by (server) (vllm:gpu_prefix_cache_hit_rate)",
        'vllm:num_requests_running{server="http://a:8000"}',
    )
    assert_verdicts(saved, SERVED, dict.fromkeys(queries, "query-waiting (?!.*(write|is now) ).*"))


def test_labels_and_values_that_no_series_has(saved):
    finished = "vllm:request_success_total"
    expected = {
        'vllm:num_requests_waiting{model="x"}': "dead-query .*no label model .*use the label model_name .*",
        'vllm:num_requests_waiting{model=~"$model"}': "dead-query .*use the label model_name .*",
        'vllm:gpu_cache_usage_perc{model="x"}': "dead-query (?!.*write ).*is now .*use the label model_name .*",
        'vllm:num_requests_waiting{finished_reason="stop"}': "dead-query .*its labels are engine, model_name",
        f'{finished}{{finished_reason="aborted"}}': "dead-query .*its values are stop, length, abort.*",
        f'{finished}{{finished_reason="STOP"}}': 'dead-query .*use finished_reason="stop"',
        'http_requests_total{status="500"}': "dead-query .*its values are 2xx.*",
        'http_requests_total{status=~"5.."}': "query-waiting .*first event.*",
        'vllm:num_requests_waiting{team="a"}': "query-waiting .*Prometheus may add it.*",
        'vllm:num_requests_waiting{namespace="a", job=~"b.*", region="$region", role="", engine!="1"}': "",
        f'{finished}{{finished_reason=~"abort|other"}}': "",
    }
    assert_verdicts(saved, SERVED, expected)


def test_a_query_may_read_two_servers(saved):
    with serving({"/metrics": SERVED}) as one, serving({"/metrics": SERVED.replace('"smol"', '"big"')}) as two:
        targets = {name: {"engine": "vllm", "urls": [url]} for name, url in (("a", one), ("b", two))}
        saved(json.dumps({"version": 1, "targets": targets}), "tokenpager.yaml")
        query = 'sum(vllm:num_requests_running{model_name="smol"}) / sum(vllm:num_requests_running{model_name="big"})'
        assert check("--against", saved(dashboard(query), "board.json")).faults == []


PERSES = """\
kind: Dashboard
spec:
  variables:
    - kind: ListVariable
      spec:
        name: model
        plugin:
          kind: PrometheusLabelValuesVariable
          spec: {labelName: model, matchers: ["vllm:num_requests_running"]}
  panels:
    cache:
      kind: Panel
      spec:
        display: {name: Cache}
        queries:
          - kind: TimeSeriesQuery
            spec:
              plugin:
                kind: PrometheusTimeSeriesQuery
                spec:
                  query: vllm:gpu_cache_usage_perc{model_name="$model"}
"""
KEDA = """\
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: chat}
spec:
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus:9090
        query: avg(vllm:kv_cache_usage_perc)
        threshold: "80"
    - type: prometheus
      metadata: {serverAddress: "http://prometheus:9090", query: sum(vllm:num_requests_waiting), threshold: "80"}
"""


def test_perses_and_keda(saved):
    report = check(saved(SERVED), "--against", saved(PERSES, "perses.yaml"), saved(KEDA, "keda.yaml"))
    assert report.faults == [
        ("dead-query", "perses.yaml:9 variable model"),
        ("dead-query", "perses.yaml:21 Cache"),
        ("impossible-threshold", "keda.yaml:9 chat"),
    ]


@pytest.mark.parametrize(
    "template",
    [
        "{{- if .Values.rules.enabled }}\n" + RULES + "{{- end }}\n",
        RULES.replace("name: mine", 'name: {{ include "chart.name" . }}'),
        RULES.replace("> 5\n", "> {{ .Values.queue }}\n"),
        "kind: ConfigMap\ndata:\n  a.json: '{{ .Files.Get \"a.json\" }}'\n",
    ],
    ids=["conditional", "not YAML", "in a query", "in a value"],
)
def test_a_helm_template_must_be_rendered(template, saved):
    assert "run `helm template" in refusal("check", saved(SERVED), "--against", saved(template, "rules.yaml"))


def test_an_alert_s_own_templates_are_not_helm_s(saved):
    rules = RULES + "        - {alert: A, expr: up, annotations: {a: '{{- if $value }}{{ .Values.B }}{{ end }}'}}\n"
    assert len(check(saved(SERVED), "--against", saved(rules, "rules.yaml")).faults) == 2


def test_an_unreadable_file_does_not_cancel_the_others(saved):
    inner = {"bad.json": '{"expr": ', "good.json": dashboard("vllm:cpu_cache_usage_perc"), "run.sh": "expr: ["}
    files = saved("{", "bad.json"), "gone.yml", saved(json.dumps({"data": inner}), "map.json"), saved("a: 1", "a.yml")
    result = run("check", saved(SERVED), "--json", "--against", *files)
    assert result.exit_code == 2
    assert [(found["code"], found["subject"]) for found in json.loads(result.stdout)["findings"]][:5] == [
        ("file-not-read", "bad.json"),
        ("file-not-read", "gone.yml"),
        ("file-not-read", "map.json"),
        ("dead-query", "map.json:1:good.json:12 P0"),
        ("no-queries", "a.yml"),
    ]


# OLD must be renamed; KEPT is the same name where it must stay.
TO_PATCH = {
    "my rules.yml": """\
\ufeff# KEPT is full\r
groups:\r
- name:   'KEPT'\r
  rules:\r
  - {alert: A, expr: "OLD>0.9", annotations: {summary: KEPT é}}\r
  - alert: WouldFireForEver\r
    expr: KEPT < 90\r
  - alert: Works\r
    expr: KEPT or vllm:kv_cache_usage_perc\r
  - alert: Typo\r
    expr: vllm:num_request_running + vllm:num_requests_swapped + sglang:num_queue_reqs\r
  - record: b\r
    expr: |  # KEPT\r
      label_replace(OLD, "a", "KEPT", "", "")  # KEPT\r
        +   OLD""",
    "board.json": '{"panels":[{"title":"KEPT","targets":[{"expr":"1 -\\nOLD{a!=\\"KEPT\\"}"}]}]}\n',
    "map.yml": 'kind: ConfigMap\ndata:\n  a.json: |\n    {"title": "KEPT",\n     "expr": "max(OLD)"}\n',
}


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "--binary", "-p1"]], ids=["git", "patch"])
def test_the_patch_changes_only_the_certain_names(tool, saved):
    if not shutil.which(tool[0]):
        pytest.skip(f"{tool[0]} is not installed")
    old, new = "vllm:gpu_cache_usage_perc", "vllm:kv_cache_usage_perc"
    before = {name: re.sub("OLD|KEPT", old, text).encode() for name, text in TO_PATCH.items()}
    result = run("check", saved(SERVED), "--fix", "--against", *(saved(text, name) for name, text in before.items()))
    assert (result.exit_code, "it mends 4 " in result.stderr) == (1, True)
    assert {name: Path(name).read_bytes() for name in before} == before
    subprocess.run(tool, input=result.stdout_bytes, check=True)
    for name, text in TO_PATCH.items():
        assert Path(name).read_bytes() == text.replace("OLD", new).replace("KEPT", old).encode()


def test_renames_that_are_not_patched(saved):
    newer = saved(dashboard("vllm:kv_cache_usage_perc"), "newer.json")
    report = check(saved(constructed.scrape("vllm", "0.6.6", "V0")), "--fix", "--against", newer)
    assert (report.data["patch"], "from 0.9.2" in report.finding("dead-query")["fix"]) == ("", True)
    report = check(saved(SERVED), "--fix", "--against", saved(RULES.encode("utf-16"), "wide.yml"))
    assert (report.data["patch"], ("patch", "wide.yml") in report.faults) == ("", True)
