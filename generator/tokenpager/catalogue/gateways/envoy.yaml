# From the source of Envoy AI Gateway 1.1.0's external processor. It has never been run with tokenpager.
kind: gateway
title: Envoy AI Gateway
prefix: gen_ai_
port: 1064
switch: scrape the admin port of the ai-gateway-extproc container, and send one request
has_model: false
images: ai-gateway-extproc

shared:
  answered: &answered {needs: a first answered request, lazy: true, source_only: true}
  usage: &usage {metric: gen_ai_client_token_usage_sum, needs: a reply with usage, source_only: true}

sources:
  responses: [{<<: *answered, metric: gen_ai_server_request_duration_seconds_count}]
  e2e_latency:
    - <<: *answered
      metric: gen_ai_server_request_duration_seconds
      matchers: {error_type: ""}
      buckets: [[0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92]]
  time_to_first_token:
    - metric: gen_ai_server_time_to_first_token_seconds
      needs: a first streamed request
      source_only: true
      buckets: [[0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 15, 20, 30, 45, 60]]
  gateway_prompt_tokens: [{<<: *usage, matchers: {gen_ai_token_type: input}}]
  gateway_generation_tokens: [{<<: *usage, matchers: {gen_ai_token_type: output}}]

lacks:
  errors: &status Envoy AI Gateway marks a failed request without its status, so a client's own 4xx would count too
  gateway_refused: *status
  gateway_failed_attempts: &proxy the Envoy proxy reports that on a port of its own
  gateway_backends_up: *proxy
  gateway_no_backend: *proxy
  gateway_in_flight: *proxy
  gateway_reply_time: &whole Envoy AI Gateway times whole requests and first tokens instead
  gateway_overhead: *whole
