# From the source of llm-d's endpoint picker as of May 2026. It has never been run with tokenpager.
kind: gateway
title: llm-d endpoint picker
prefix: inference_
port: 9090
switch: give the scrape a service account's token that may get /metrics
has_model: false
images: llm-d-inference-scheduler|endpoint-picker|/epp

shared:
  answered: &answered {needs: a first answered request, lazy: true, source_only: true}
  failed: &failed {metric: inference_objective_request_error_total, needs: a first failed request, source_only: true}
  # ModelServerError is any reply but 200, a client's own 4xx included, so the engines' own alerts judge those.
  unserved: &unserved {<<: *failed, matchers: {error_code: "Internal|ServiceUnavailable|.*ResourceExhausted"}}

sources:
  gateway_backends_up: [{metric: inference_pool_ready_pods, source_only: true}]
  # A request is counted only once a pod has been picked for it.
  responses: [{<<: *answered, metric: inference_objective_request_total, additive: true}, *unserved]
  errors: [*unserved]
  gateway_no_backend: [{<<: *failed, matchers: {error_code: ServiceUnavailable}}]
  e2e_latency:
    - <<: *answered
      metric: inference_objective_request_duration_seconds
      buckets:
        - [0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45, 60, 120, 180,
           240, 300, 360, 480, 600, 900, 1200, 1800, 2700, 3600]
  gateway_prompt_tokens: [{metric: inference_objective_input_tokens_sum, needs: a reply with usage, source_only: true}]
  gateway_generation_tokens: [{metric: inference_objective_output_tokens_sum, needs: a reply with usage, source_only: true}]

lacks:
  gateway_in_flight: the endpoint picker counts a request as running only after it has picked a pod
  gateway_refused: &status the endpoint picker does not tell a pod's 4xx from its 5xx
  gateway_failed_attempts: *status
  time_to_first_token: &whole the endpoint picker times whole requests
  gateway_reply_time: *whole
  gateway_overhead: *whole
