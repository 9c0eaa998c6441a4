"""Every name that tokenpager emits. They are API: add to them, never rename."""

from enum import StrEnum
from importlib.resources import files
from importlib.resources.abc import Traversable

# Labels. The model, replica and grouping labels are the spec's to name.
TARGET = "target"
SLO = "slo"
SIGNAL = "signal"
WINDOW = "window"
QUANTILE = "quantile"
BOUND = "bound"
AT_MOST, AT_LEAST = "at most", "at least"
PART = "part"
GIVEN_UP, NO_REPLICA = "given_up", "no_replica"  # the parts of an SLO's rates that are estimated
PROGRAM = "program"
SEVERITY = "severity"
TENANT = "tenant"
OTHER_TENANTS, NO_TENANT, HIDDEN_TENANT = "(other)", "(none)", "(hidden)"
RESERVED_LABELS = frozenset({TARGET, SLO, SIGNAL, WINDOW, QUANTILE, BOUND, PART, SEVERITY, "le", "alertname"})

# One GPU, by dcgm-exporter's names. Other exporters' catalogue files say what they call these.
GPU_LABELS = ("Hostname", "gpu", "UUID", "modelName")

WATCHDOG = "Watchdog"
# Tells our Watchdog from kube-prometheus's.
WATCHDOG_LABEL = ("source", "tokenpager")

# Scrape jobs of the generated Prometheus configuration. An engine's job is its target's name.
PROBE_JOB = "tokenpager-probe"
GPU_JOB = "tokenpager-gpus"
PROMETHEUS_JOB = "tokenpager-prometheus"
ALERTMANAGER_JOB = "tokenpager-alertmanager"

# Dashboard uids.
BOARD_OVERVIEW = "tokenpager-overview"
BOARD_REQUESTS = "tokenpager-requests"
BOARD_SCHEDULER = "tokenpager-scheduler"
BOARD_REPLICAS = "tokenpager-replicas"
BOARD_GPUS = "tokenpager-gpus"
BOARD_MONITORING = "tokenpager-monitoring"
BOARD_SYNTHETIC = "tokenpager-synthetic"
BOARD_GATEWAYS = "tokenpager-gateways"
BOARD_TENANTS = "tokenpager-tenants"


def copy(stem: str) -> str:
    """A signal's series under one name. A stem is `running`, `errors_total` or `queue_time_bucket`."""
    return f"tokenpager:{stem}"


def per_replica(stem: str) -> str:
    """A gauge's value, or a counter's rate, for each replica."""
    return f"tokenpager:{stem}:by_replica"


def per_model(stem: str) -> str:
    return f"tokenpager:{stem}:by_model"


def per_tenant(stem: str) -> str:
    """A counter's rate for each of a gateway's largest tenants, and for all others together."""
    return f"tokenpager:{stem}:by_tenant"


def edge_shares(signal: str) -> str:
    return f"tokenpager:{signal}:edge_share"


def quantiles(signal: str) -> str:
    return f"tokenpager:{signal}:quantile"


# Other recorded series; scripts/reference/series.yaml describes each.
REPLICA_EXPORTING = "tokenpager:replica:exporting"
REPLICA_PROBE_STATE = "tokenpager:replica:probe_state"
REPLICA_REACHABLE = "tokenpager:replica:reachable"
REPLICA_UP = "tokenpager:replica:up"
REPLICA_STARTED = "tokenpager:replica:started"
REPLICA_LOAD = "tokenpager:replica:load"
REPLICA_SCRAPED_AT = "tokenpager:replica:scraped_at"
REPLICA_SILENT = "tokenpager:replica:silent_seconds"
REPLICA_MOVED_AT = "tokenpager:replica:moved_at"
REPLICA_STILL = "tokenpager:replica:still_seconds"
REPLICA_STREAMS = "tokenpager:replica:open_streams"
REPLICA_DECODING = "tokenpager:replica:decoding"
REPLICA_GIVEN_UP = "tokenpager:replica:recently_given_up"
REPLICA_HANDOVER = "tokenpager:replica:handover"
REPLICA_TOKEN_TIME = "tokenpager:replica:token_seconds"
REPLICA_NORMAL_TOKEN_TIME = "tokenpager:replica:normal_token_seconds"
REPLICA_TOKEN_RATE = "tokenpager:replica:token_rate"
REPLICA_SLOWDOWN = "tokenpager:replica:slowdown"
REPLICA_RESTARTED = "tokenpager:replica:restarted"
REPLICA_LOST = "tokenpager:replica:requests_lost"
REPLICA_CRASHES = "tokenpager:replica:recent_restarts"
RANK_QUIET = "tokenpager:rank:quiet"
REPLICA_ASLEEP = "tokenpager:replica:asleep"
REPLICA_QUIET = "tokenpager:replica:quiet"
REPLICA_SLOW_REPLIES = "tokenpager:replica:slow_replies_total"
REPLICA_STRUGGLING = "tokenpager:replica:struggling"
REPLICA_GIVEN_UP_RATE = "tokenpager:replica:given_up_rate"
REPLICA_PROBE_GIVEN_UP_RATE = "tokenpager:replica:probe_given_up_rate"
REPLICA_CORRUPTED_SHARE = "tokenpager:replica:corrupted_share"
REPLICA_COUNTERS_UNRELIABLE = "tokenpager:replica:counters_unreliable"
REPLICA_PROBE_REQUESTS = "tokenpager:replica:probe_requests_total"
REPLICA_PROBE_SLO_REQUESTS = "tokenpager:replica:probe_slo_requests_total"
REPLICA_DEMAND = "tokenpager:replica:demand"
MODEL_REPLICAS = "tokenpager:model:replicas"
MODEL_FIRST_SEEN = "tokenpager:model:first_seen"
MODEL_GONE = "tokenpager:model:gone"
MODEL_DOWN = "tokenpager:model:down"
MODEL_RENAMED = "tokenpager:model:renamed"
MODEL_ABANDONED = "tokenpager:model:abandoned_rate"
MODEL_STATUS = "tokenpager:model:status"
TARGET_INFO = "tokenpager:target:info"
TARGET_MODEL = "tokenpager:target:model"
TARGET_REPLICAS = "tokenpager:target:replicas"
TARGET_MIN_REPLICAS = "tokenpager:target:min_replicas"
TARGET_GRACE_UNTIL = "tokenpager:target:grace_until"
TARGET_MISSING = "tokenpager:target:missing_replicas"
TARGET_BLIND = "tokenpager:target:blind"
TARGET_PAGED = "tokenpager:target:recently_paged"
TARGET_USED = "tokenpager:target:used"
TARGET_SIGNALS = "tokenpager:target:signals"
GATEWAY_BACKENDS_PAGING = "tokenpager:gateway:backends_paging"
GATEWAY_HIDDEN_FAILURES = "tokenpager:gateway:hidden_failures"
TARGET_FAILURES_HIDDEN = "tokenpager:target:failures_hidden"
TENANT_KEPT = "tokenpager:tenant:kept"
TARGET_DEMAND = "tokenpager:target:demand"
GPU_ASSIGNED = "tokenpager:gpu:assigned"
GPU_COUNT = "tokenpager:gpu:count"
GPU_RECENT_XID = "tokenpager:gpu:recent_xid"
SLO_BAD_RATE = "tokenpager:slo:bad_rate"
SLO_EVENTS_RATE = "tokenpager:slo:events_rate"
SLO_USUAL_RATE = "tokenpager:slo:usual_rate"
SLO_MISSED_RATE = "tokenpager:slo:missed_rate"
SLO_RECOVERED = "tokenpager:slo:recovered"
SLO_BAD = "tokenpager:slo:bad"
SLO_EVENTS = "tokenpager:slo:events"
SLO_BAD_SHARE = "tokenpager:slo:bad_share"
SLO_BURNING = "tokenpager:slo:burning"
SLO_OBJECTIVE = "tokenpager:slo:objective"
SLO_BUDGET_LEFT = "tokenpager:slo:budget_left"
FAILURES_BAD_RATE = "tokenpager:failures:bad_rate"
FAILURES_EVENTS_RATE = "tokenpager:failures:events_rate"
FAILURES_LATEST_SHARE = "tokenpager:failures:latest_bad_share"
FAILURES_RECOVERED = "tokenpager:failures:recovered"

# What the probe exports. Each series has `target`, PROBE_REPLICA and the spec's grouping labels.
PROBE_REPLICA = "probed_replica"  # Thanos strips a label called `replica`
LOADED_MODEL, MEMORY = "loaded_model", "memory"
PROBE_LABELS = frozenset({PROBE_REPLICA, "state", "outcome", "result", "code", "subject", "level", "cause", "version"})
PROBE_STATE = "tokenpager_probe_state"  # {state}: 1 for the current ProbeState, 0 for the others
PROBE_REQUESTS = "tokenpager_probe_requests_total"  # {outcome}: ok, error, rejected, timeout, unreachable
PROBE_SLO_REQUESTS = "tokenpager_probe_slo_requests_total"  # {slo, result}: good, bad
PROBE_CORRUPT_OUTPUT = "tokenpager_probe_corrupt_output"  # 1 while the last answer had NaN logprobs
PROBE_DURATION = "tokenpager_probe_duration_seconds"
PROBE_ENGINE_INFO = "tokenpager_probe_engine_info"  # {version}
PROBE_FINDING = "tokenpager_contract_finding"  # {code, subject, level}: 1 while `check` would report it
CANARY_DRIFT = "tokenpager_canary_drift"  # {cause}: 1 while the answers differ from the baseline, else 0
CANARY_LAST_SUCCESS = "tokenpager_canary_last_success_timestamp_seconds"  # 0 until a comparison completes
# For a server with no metrics. These, and the histograms in its catalogue file, have the spec's replica label too.
SYNTHETIC_CHECKS = "tokenpager_synthetic_checks_total"  # {outcome}: those of PROBE_REQUESTS, and rate_limited
SYNTHETIC_UP = "tokenpager_synthetic_up"  # stands in for Prometheus's `up`
SYNTHETIC_FIRST_TOKEN = "tokenpager_synthetic_last_first_token_seconds"
SYNTHETIC_TOKEN_RATE = "tokenpager_synthetic_last_tokens_per_second"
SYNTHETIC_DAILY_REQUESTS = "tokenpager_synthetic_daily_requests"
SYNTHETIC_DAILY_CAP = "tokenpager_synthetic_daily_cap"
SYNTHETIC_LOADED_MODELS = "tokenpager_ollama_loaded_models"
SYNTHETIC_MODEL_BYTES = "tokenpager_ollama_model_bytes"  # {loaded_model, memory}: gpu, cpu
# These have `target` alone.
PROBE_RELOAD_OK = "tokenpager_probe_config_last_reload_successful"  # these two have no labels
PROBE_RELOAD_TIME = "tokenpager_probe_config_last_reload_success_timestamp_seconds"
PROBE_DISCOVERY_OK = "tokenpager_probe_discovery_ok"  # 1 while the probe can list the target's replicas


class ProbeState(StrEnum):
    SERVING = "serving"  # recent progress, or an answer to the probe
    SLEEPING = "sleeping"
    WAITING = "waiting"  # no progress, which may yet be a long prefill
    STALLED = "stalled"  # no progress, and no answer to the probe
    FAILING = "failing"  # no progress, and a request that used to work now gets server errors
    LOADING = "loading"
    UNREACHABLE = "unreachable"
    REJECTED = "rejected"  # the server refuses the probe's request, which says nothing about users' requests


def runbooks() -> dict[str, Traversable]:
    """By the name of each alert."""
    folder = files("tokenpager") / "monitors" / "alerts"
    return {file.name.removesuffix(".md"): file for file in folder.iterdir() if file.name.endswith(".md")}
