# From runs of 1.108.22. It creates a series for each key, user and client address when that first has a value.
kind: gateway
title: LiteLLM
prefix: litellm_
port: 4000
metrics_path: /metrics/
switch: add prometheus to litellm_settings.callbacks
has_model: false
tenants: {team: team_alias, key_alias: api_key_alias}
images: litellm

shared:
  answered: &answered {needs: a first answered request, lazy: true}
  failed: &failed {needs: a first failed request}
  exceptions: &exceptions {<<: *failed, metric: litellm_proxy_failed_requests_metric_total}
  requests: &requests
    <<: *answered
    metric: litellm_proxy_total_requests_metric_total
    matchers: {route: ".*(completions|embeddings|responses|messages|rerank).*|None|"}
  seconds: &seconds [[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 420, 600]]

sources:
  # It counts the scrape too, and a request whose client has left.
  gateway_in_flight: [{metric: litellm_in_flight_requests}]
  responses: [*requests]
  errors:
    # 408 is LiteLLM's own timeout on a backend.
    - {<<: *requests, counted: {status_code: "5..|408"}}
    # The 429s that are not the client's own limit: every backend is cooling down, or one has shed the request.
    - {<<: *exceptions, source_only: true,
       matchers: {exception_class: "RouterRateLimitError.*|.+[.]RateLimitError", exception_status: "429|None"}}
  gateway_refused:
    - {<<: *exceptions, matchers: {exception_status: "400|40[1-79]|41.|42[0-8]"}, additive: true}
    - {<<: *exceptions, matchers: {exception_status: "429", exception_class: HTTPException|ProxyException|Budget.*}}
  gateway_no_backend: [{<<: *exceptions, matchers: {exception_class: RouterRateLimitError.*}, source_only: true}]
  gateway_failed_attempts:
    - {<<: *failed, metric: litellm_deployment_failure_responses_total, matchers: {exception_status: "5..|408", api_base: .+}}
  # The histograms see only requests that succeed.
  e2e_latency: [{<<: *answered, metric: litellm_request_total_latency_metric, buckets: *seconds}]
  # From the start of the call to the backend, so it leaves out LiteLLM's own time.
  time_to_first_token:
    - {metric: litellm_llm_api_time_to_first_token_metric, needs: a first streamed request, buckets: *seconds}
  gateway_overhead:
    - {metric: litellm_overhead_latency_metric, needs: a first request that is not streamed, buckets: *seconds}
  gateway_prompt_tokens: [{<<: *answered, metric: litellm_input_tokens_metric_total}]
  gateway_generation_tokens: [{<<: *answered, metric: litellm_output_tokens_metric_total}]
  start_time: [{metric: process_start_time_seconds, needs: a single worker process}]

lacks:
  gateway_backends_up: LiteLLM reports how a backend's last request ended, and not whether it is healthy now
  gateway_reply_time: LiteLLM times whole requests and first tokens instead

unused:
  any: [active_users, api_key_budget_remaining_hours_metric, api_key_max_budget_metric,
    api_key_rate_limit_allowed_metric, api_key_rate_limit_used_metric, cache_hits_metric_total,
    cache_misses_metric_total, cached_tokens_metric_total, callback_logging_failures_metric_total,
    check_batch_cost_errors_total, check_batch_cost_jobs_polled, check_batch_cost_jobs_processed_total,
    check_batch_cost_last_run_timestamp, customer_budget_remaining_hours_metric, customer_max_budget_metric,
    deployment_cooled_down_total, deployment_failed_fallbacks_total, deployment_latency_per_output_token,
    deployment_rpm_limit, deployment_state, deployment_success_responses_total, deployment_successful_fallbacks_total,
    deployment_total_requests_total, deployment_tpm_limit, guardrail_errors_total, guardrail_latency_seconds,
    guardrail_requests_total, images_generated_metric_total, input_audio_tokens_metric_total,
    input_cache_creation_tokens_metric_total, input_cached_tokens_metric_total, llm_api_failed_requests_metric_total,
    llm_api_latency_metric, managed_batch_created_total, managed_batch_duration_seconds, managed_file_created_total,
    managed_file_deleted_total, managed_file_size_bytes, mcp_tool_call_spend_metric_total, mcp_tool_calls_total,
    org_budget_remaining_hours_metric, org_max_budget_metric, output_audio_tokens_metric_total,
    output_reasoning_tokens_metric_total, overhead_with_guardrails_latency_metric,
    project_model_rate_limit_allowed_metric, project_model_rate_limit_used_metric,
    provider_cache_creation_input_tokens_metric_total, provider_cache_read_input_tokens_metric_total,
    provider_remaining_budget_metric, remaining_api_key_budget_metric, remaining_api_key_requests_for_model,
    remaining_api_key_tokens_for_model, remaining_customer_budget_metric, remaining_org_budget_metric,
    remaining_requests_metric, remaining_team_budget_metric, remaining_tokens_metric, remaining_user_budget_metric,
    request_queue_time_seconds, requests_metric_total, spend_capture_rate, spend_metric_total,
    team_budget_remaining_hours_metric, team_max_budget_metric, team_members_metric, team_rate_limit_allowed_metric,
    team_rate_limit_used_metric, teams_count, total_tokens_metric_total, total_users,
    user_budget_remaining_hours_metric, user_max_budget_metric, video_duration_seconds_metric_total,
    zero_cost_requests_total]
