# From runs of smg 1.13.0, and of sglang-router 0.3.2, which is its earlier name.
kind: gateway
title: SGLang Model Gateway
prefix: smg_
port: 29000
switch: scrape its --prometheus-port
has_model: false
images: \bsmg\b|sgl-model-gateway|sglang[-_]router

shared:
  answered: &answered {needs: a first answered request, lazy: true}
  # sglang-router has no `path` label, so there a failed readiness check counts as an error.
  replies: &replies
    metric: smg_http_responses_total
    needs: a first request
    matchers: {path: "/generate|.*(completions|embeddings|responses|messages|rerank|classify)|"}

sources:
  # A worker that was removed reads -1.
  gateway_backends_up: [{metric: smg_worker_health, valid: [0, 1]}]
  responses:
    - {<<: *answered, metric: smg_http_responses_total,
       matchers: {path: "/generate|.*(completions|embeddings|responses|messages|rerank|classify)"}}
    # For sglang-router, whose responses include health checks. This counts a request when it arrives.
    - {<<: *answered, metric: smg_router_requests_total}
  errors: [{<<: *replies, counted: {status_code: 5..}}]
  # 499 is a client that left.
  gateway_refused: [{<<: *replies, counted: {status_code: "4[0-8]."}}]
  gateway_no_backend: [{<<: *replies, counted: {error_code: no_available_workers}}]
  gateway_failed_attempts:
    - {metric: smg_router_upstream_responses_total, counted: {status_code: 5..}, needs: a first request}
  gateway_in_flight: [{metric: smg_admission_inflight, needs: "smg, as sglang-router's count of connections only grows"}]
  gateway_reply_time:
    - metric: smg_router_request_duration_seconds
      needs: a first successful request
      buckets:
        - [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 30, 45, 60, 90, 120, 180, 240, 300, 480, 900,
           1200, 1800, 2700, 3600, 5400, 7200]
        - [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 30, 45, 60, 90, 120, 180, 240]

lacks:
  e2e_latency: &stream the router's clock stops when a stream starts; use gateway_reply_time
  time_to_first_token: *stream
  gateway_overhead: the router does not time its own work
  gateway_prompt_tokens: &tokens the router passes HTTP replies on without counting their tokens
  gateway_generation_tokens: *tokens
  start_time: the router exports no process metrics

unused:
  any: [worker_retry_backoff_seconds_count, worker_retry_backoff_seconds_sum,
    allocator_active_bytes, allocator_allocated_bytes, allocator_metadata_bytes, allocator_resident_bytes,
    detokenize_prefix_mismatch_total, engine_load_polls_total, history_memory_records, http_connections_active,
    http_inflight_request_age_count, http_rate_limit_total, http_request_duration_seconds, http_requests_total,
    log_dropped_lines, router_request_body_path_total, router_request_errors_total,
    router_upstream_send_retries_total, tokenizer_cache_evictions_total, tokenizer_cache_lookups_total,
    tokenizer_cache_reused_bytes_total, tokenizer_encode_fallbacks_total, tokenizer_encode_path_loads_total,
    tokio_alive_tasks, tokio_event_loop_delay_seconds, tokio_event_loop_stalls_total, tokio_global_queue_depth,
    tokio_worker_busy_ratio, tokio_worker_parks_total, tokio_workers, worker_cb_consecutive_failures,
    worker_cb_consecutive_successes, worker_cb_health_readmissions_total, worker_cb_outcomes_total, worker_cb_state,
    worker_cb_transitions_total, worker_errors_total, worker_health_checks_total, worker_http2,
    worker_liveness_fallback_total, worker_overload_fallback_total, worker_overload_shed_total, worker_pool_size,
    worker_requests_active, worker_requests_total, worker_retries_exhausted_total, worker_retries_total,
    worker_retry_backoff_seconds, worker_selection_total]
