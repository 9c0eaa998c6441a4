# From NVIDIA's manual and a public scrape of 2024. NIM's source is closed, and its names have no prefix.
# A NIM whose page has `vllm:` names is `engine: vllm`, with `scrape: {metrics_path: /v1/metrics}`.
title: NVIDIA NIM
port: 8000
metrics_path: /v1/metrics
switch: metrics are always on, at /v1/metrics of the API port
has_model: true
images: nvcr[.]io/nim/

shared:
  # Older TensorRT-LLM has some of the same names, with an `engine_type` label.
  own: &own {matchers: {engine_type: ""}}
  finished: &finished {<<: *own, lazy: true}
  size: &size
    lazy: true
    edges_vary: true
    buckets:
      - [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000, 50000, 100000]

sources:
  running: [{metric: num_requests_running}]
  waiting: [{metric: num_requests_waiting}]
  time_to_first_token:
    - <<: *finished
      metric: time_to_first_token_seconds
      buckets:
        - [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]
  # Observed for every token: the scrape had 169 for 174 tokens in 5 requests.
  inter_token_latency:
    - <<: *own
      metric: time_per_output_token_seconds
      needs: a first request of several tokens
      buckets:
        - [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5]
  e2e_latency: [{<<: *finished, metric: e2e_request_latency_seconds, buckets: [[1, 2.5, 5, 10, 15, 20, 30, 40, 50, 60]]}]
  prompt_tokens: [{metric: prompt_tokens_total, lazy: true}]
  generation_tokens: [{metric: generation_tokens_total, lazy: true}]
  request_prompt_tokens: [{<<: *size, metric: request_prompt_tokens}]
  request_generation_tokens: [{<<: *size, metric: request_generation_tokens}]
  kv_cache_usage: [{metric: gpu_cache_usage_perc}]
  finish_reasons: [{metric: request_finish_total, breakdown: finished_reason, lazy: true}]
  completions: [{metric: request_finish_total, lazy: true}]
  progress: [{metric: generation_tokens_total, lazy: true}]
  responses:
    - {<<: *finished, metric: request_success_total}
    - {metric: request_failure_total, lazy: true, additive: true}
  errors: [{metric: request_failure_total, lazy: true}]
  start_time: [{metric: process_start_time_seconds, has_model: false}]

lacks:
  queue_time: &queue NIM does not time its queue
  queue_time_average: *queue
  time_per_output_token: NIM's metric of this name is observed for every token, so it is inter_token_latency

unused:
  any: [num_request_max]
