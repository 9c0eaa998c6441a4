# From runs of 0.1.17. It has no counter of statuses, so requests are told apart by how they ended.
kind: gateway
title: vLLM Router
prefix: vllm_router_
port: 29000
switch: scrape its --prometheus-port
has_model: false
images: vllm[-_]router

shared:
  refused: &refused
    {metric: vllm_router_request_errors_total, matchers: {error_type: non_retryable_error}, needs: a first refused request}
  # Every attempt ended in a 5xx, 408 or 429.
  exhausted: &exhausted {metric: vllm_router_retries_exhausted_total, needs: a first failed request}

sources:
  gateway_backends_up: [{metric: vllm_router_worker_health}]
  responses:
    - {metric: vllm_router_requests_total, needs: a first successful request, lazy: true, additive: true}
    - *refused
    - *exhausted
  errors: [*exhausted]
  gateway_refused: [*refused]
  gateway_failed_attempts:
    - {metric: vllm_router_retries_total, needs: a first retry, additive: true}
    - *exhausted
  gateway_reply_time:
    - metric: vllm_router_generate_duration_seconds
      needs: a first successful request
      buckets: [[0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 30, 45, 60, 90, 120, 180, 240]]

lacks:
  e2e_latency: &stream the router's clock stops when a stream starts; use gateway_reply_time
  time_to_first_token: *stream
  gateway_overhead: the router does not time its own work
  gateway_prompt_tokens: &tokens the router passes HTTP replies on without counting their tokens
  gateway_generation_tokens: *tokens
  start_time: the router exports no process metrics
  gateway_in_flight: the router does not count the requests that it holds
  gateway_no_backend: the router counts attempts that found no worker, and not requests

unused:
  any: [active_workers, cb_outcomes_total, cb_state, cb_state_transitions_total, policy_decisions_total,
    processed_requests_total, retry_backoff_duration_seconds]
