# From a 2026 development version of the source, so nothing has a `since`. Series appear when they first have a value.
title: TensorRT-LLM
prefix: trtllm_
port: 8000
metrics_path: /prometheus/metrics
switch: "set `return_perf_metrics: true` and `enable_iter_perf_stats: true`, and scrape /prometheus/metrics"
has_model: true
version_routes: {/version: version}
images: tensorrt[-_]llm|trtllm

shared:
  finished: &finished {needs: a first finished request, lazy: true}
  recent: &recent {needs: a recent release and a first finished request}
  # The server collects these when a request ends. In multiprocess mode each gauge gets a `pid`.
  iteration: &iteration {repeats: [pid], needs: "a recent release with `enable_iter_perf_stats: true`"}
  success: &success {<<: *finished, metric: trtllm_request_success_total}
  # Older releases have five metrics and no prefix. Their `engine_type` label tells them from NIM's of the same names.
  bare: &bare {<<: *finished, matchers: {engine_type: .+}}
  bare_success: &bare_success {<<: *bare, metric: request_success_total}
  request_edges: &request_edges
    - [0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680]

sources:
  queue_time:
    - {<<: *finished, metric: trtllm_request_queue_time_seconds, buckets: *request_edges}
    - {<<: *bare, metric: request_queue_time_seconds, buckets: *request_edges}
  running: [{<<: *iteration, metric: trtllm_num_requests_running}]
  waiting: [{<<: *iteration, metric: trtllm_num_requests_waiting}]
  time_to_first_token:
    - <<: *finished
      metric: trtllm_time_to_first_token_seconds
      buckets: &first_token_edges
        - [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560]
    - {<<: *bare, metric: time_to_first_token_seconds, buckets: *first_token_edges}
  # Unlike vLLM's old metric of this name, it is observed once for each request.
  time_per_output_token:
    - metric: trtllm_time_per_output_token_seconds
      needs: a first request of several tokens
      buckets: &token_gap_edges
        - [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80]
    - metric: time_per_output_token_seconds
      matchers: {engine_type: .+}
      needs: a first request of several tokens
      buckets: *token_gap_edges
  prefill_time:
    - <<: *recent
      metric: trtllm_request_prefill_time_seconds
      buckets:
        - [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640, 2560]
  decode_time:
    - metric: trtllm_request_decode_time_seconds
      needs: a recent release and a first request of several tokens
      buckets: *request_edges
  e2e_latency:
    - {<<: *finished, metric: trtllm_e2e_request_latency_seconds, buckets: *request_edges}
    - {<<: *bare, metric: e2e_request_latency_seconds, buckets: *request_edges}
  prompt_tokens: [{<<: *recent, metric: trtllm_prompt_tokens_total}]
  generation_tokens: [{<<: *recent, metric: trtllm_generation_tokens_total}]
  kv_cache_usage: [{<<: *iteration, metric: trtllm_kv_cache_utilization}]
  prefix_cache_hits: [{metric: trtllm_prompt_cached_tokens_total, needs: a recent release and a first cache hit}]
  prefix_cache_queries: [{<<: *recent, metric: trtllm_prompt_tokens_total}]
  prefix_cache_hit_rate: [{<<: *iteration, metric: trtllm_kv_cache_hit_rate}]
  finish_reasons: [{<<: *success, breakdown: finished_reason}, {<<: *bare_success, breakdown: finished_reason}]
  completions: [*success, *bare_success]
  # No counter moves before a request ends, so only the probe tells a long generation from a hang.
  progress: [*success, *bare_success]
  responses: [*success, *bare_success]
  spec_accepted_tokens: [{metric: trtllm_spec_decode_num_accepted_tokens_total, needs: speculative decoding}]
  spec_draft_tokens: [{metric: trtllm_spec_decode_num_draft_tokens_total, needs: speculative decoding}]
  spec_accept_length: [{metric: trtllm_spec_decode_acceptance_length, repeats: [pid], needs: speculative decoding}]

# What `diagnose` and `capacity` suggest for each cause. The flags were checked against trtllm-serve.
advice:
  longer-prompts: --enable_chunked_prefill keeps them from holding up other requests.
  longer-outputs: --max_seq_len limits them on the server.
  kv-cache: Raise --kv_cache_free_gpu_memory_fraction, or lower --max_batch_size.
  token-budget: Raise --max_num_tokens.
  sequence-limit: Raise --max_batch_size.

lacks:
  corrupted: TensorRT-LLM does not count NaN output
  first_tokens: TensorRT-LLM has no counter of first tokens
  handover: TensorRT-LLM exports no queue for KV transfers
  decode_steps: TensorRT-LLM does not count its steps
  queue_time_average: TensorRT-LLM has the queue_time histogram instead
  iteration_tokens: TensorRT-LLM exports only the prompt tokens of a step
  inter_token_latency: TensorRT-LLM exports a mean for each request instead, as time_per_output_token
  request_prompt_tokens: &sizes TensorRT-LLM does not export request sizes or parameters
  request_generation_tokens: *sizes
  request_n: *sizes
  request_max_tokens: *sizes
  preemptions: TensorRT-LLM has a gauge of paused requests, and no count
  errors: TensorRT-LLM's request_error_total counts malformed requests, not server errors
  aborts: TensorRT-LLM has no count of client disconnects
  accepted: &http TensorRT-LLM has no HTTP metrics
  response_time: *http
  spec_acceptance_rate: TensorRT-LLM counts draft and accepted tokens instead
  kv_transfer_failures: TensorRT-LLM does not count failed transfers
  awake: TensorRT-LLM does not export a sleep state
  start_time: TensorRT-LLM's multiprocess registry has no process metrics

unused:
  any: [request_inference_time_seconds, prompt_cached_tokens_per_request, spec_decode_drafted_tokens_total,
    spec_decode_accepted_tokens_total, prefill_perplexity, generation_perplexity, request_error_total, ep_rank_active,
    ep_active_ranks, ep_failed_ranks, ep_health_generation, ep_health_available, kv_cache_host_utilization,
    kv_cache_iter_reuse_rate, kv_cache_reused_blocks_total, kv_cache_missed_blocks_total,
    kv_cache_iter_reused_blocks_total, kv_cache_iter_full_reused_blocks_total,
    kv_cache_iter_partial_reused_blocks_total, kv_cache_iter_missed_blocks_total, kv_cache_gen_alloc_blocks_total,
    kv_cache_onboard_bytes_total, kv_cache_offload_bytes_total, kv_cache_intra_device_copy_bytes_total,
    num_requests_completed_total, max_num_active_requests, iteration_latency_seconds, gpu_memory_usage_bytes,
    cpu_memory_usage_bytes, pinned_memory_usage_bytes, max_batch_size_static, max_batch_size_runtime,
    max_num_tokens_runtime, kv_cache_max_blocks, kv_cache_free_blocks, kv_cache_used_blocks, kv_cache_tokens_per_block,
    num_context_requests, num_generation_requests, num_paused_requests, num_scheduled_requests, total_context_tokens,
    avg_decoded_tokens_per_iter, spec_decode_draft_overhead, prefill_batch_occupancy, prefill_batch_tokens,
    model_config_info, parallel_config_info, speculative_config_info, kv_cache_config_info]
