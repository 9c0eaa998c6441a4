# Ollama exports nothing either. The probe asks through its native API, and only for a model that is in use.
kind: synthetic
title: Ollama
prefix: tokenpager_synthetic_
switch: run tokenpager probe, which exports them in the server's place
port: 11434
has_model: false
version_routes: {/api/version: version}
api: {dialect: ollama}

sources:
  # While the model is idle, an answer from /api/ps is the check.
  responses: [&checks {metric: tokenpager_synthetic_checks_total, matchers: {outcome: ok|error|timeout|unreachable}}]
  errors: [{<<: *checks, counted: {outcome: error|timeout|unreachable}}]
  time_to_first_token:
    - metric: tokenpager_synthetic_time_to_first_token_seconds
      buckets: &waits [[0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20, 30]]
  time_per_output_token:
    - metric: tokenpager_synthetic_time_per_output_token_seconds
      buckets: [[0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]]
  e2e_latency: [{metric: tokenpager_synthetic_e2e_latency_seconds, buckets: *waits}]

unused:
  any: [up, last_first_token_seconds, last_tokens_per_second, daily_requests, daily_cap]
