# `since` and `until` are the first and last sampled releases that have a metric; tests/scrapes/constructed has the samples.
# The V0 engine, last seen in 0.10.2, creates a series when it first has a value: hence `lazy`.
title: vLLM
prefix: "vllm:"
outer_prefixes: [ray_, kserve_]
port: 8000
switch: remove --disable-log-stats
has_model: true
router_label: server
rank_label: engine
version_routes: {/version: version}
images: "(^|/)vllm([: ]|-openai)|vllm serve|vllm[.]entrypoints"

api:
  # The route exists only in development mode, which is also the only way to put vLLM to sleep.
  sleep: {path: /is_sleeping, key: is_sleeping}
  cache_salt: cache_salt
  # Llama 3.2's template prints today's date unless it is given one, which would be drift every midnight.
  chat_fields: {chat_template_kwargs: {date_string: 26 Jul 2024}}

launch:
  program: [vllm, serve]
  install: install it with `pip install vllm` and activate that environment. For a CPU, scripts/demo installs one
  args:
    always: ["{model}", --served-model-name, "{name}"]
    several_gpus: [--tensor-parallel-size, "{gpus}"]   # or it uses one of them
  embed: [--runner, pooling]
  parallel_flags: --?[tpd]p(-size)?|.*-parallel-size
  env: {VLLM_NO_USAGE_STATS: 1}
  cpu_env: {VLLM_CPU_KVCACHE_SPACE: 1}   # GiB; left alone, the CPU build sizes its cache from the machine's RAM
  key_variable: VLLM_API_KEY
  stages:
    loading the model: Starting to load model|Loading model from scratch
    warming up: Loading weights took
    starting its API server: init engine \(profile|Starting vLLM server
  hints:
    less than desired (GPU|CPU) memory utilization: >-
      Other programs hold part of the memory that vLLM asks for, 92% of it by default. Lower its share in serve.args,
      as in [--gpu-memory-utilization, 0.6].
    No available memory for the cache blocks|larger than the available KV cache memory: >-
      The model leaves too little memory for the KV cache. Raise --gpu-memory-utilization in serve.args, or lower
      --max-model-len.
    NVIDIA driver on your system is too old|CUDA driver version is insufficient: >-
      The default build of vLLM needs NVIDIA driver 580 or newer. Upgrade the driver, or install vLLM's cu129 build.
  gpu_image: vllm/vllm-openai:v0.32.0
  cpu_image: vllm/vllm-openai-cpu:v0.32.0

shared:
  routes: &routes
    handler: .*/(completions|responses|messages|embed(dings)?|audio/.*|rerank|score|pooling|classify|invocations|generate)
  http: &http
    {metric: http_requests_total, matchers: *routes, has_model: false, since: 0.8.3,
     needs: "a first request to vLLM's own HTTP server"}
  finished: &finished {metric: "vllm:request_success_total", since: 0.4.2, lazy: true}
  timed: &timed {metric: "vllm:e2e_request_latency_seconds_count", lazy: true}
  request_edges: &request_edges
    - [0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680]
    - [0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60]
    - [1, 2.5, 5, 10, 15, 20, 30, 40, 50, 60]
  token_gap_edges: &token_gap_edges
    - [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80]
    - [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5]
  # A server has these only up to its model's context length.
  size: &size
    lazy: true
    edges_vary: true
    buckets:
      - [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000, 50000, 100000, 200000, 500000, 1000000]

sources:
  queue_time:
    - {metric: "vllm:request_queue_time_seconds", buckets: *request_edges, since: 0.6.4, lazy: true}
  running: [{metric: "vllm:num_requests_running"}]
  waiting: [{metric: "vllm:num_requests_waiting"}]
  iteration_tokens:
    # On V0 from 0.6.6 to 0.8.3 the edges are the CUDA-graph capture sizes, unless --enforce-eager is given.
    - metric: "vllm:iteration_tokens_total"
      since: 0.6.4
      lazy: true
      edges_vary: true
      buckets:
        - [1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384]
        - [1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8096]
  time_to_first_token:
    - metric: "vllm:time_to_first_token_seconds"
      lazy: true
      buckets:
        - [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560]
        - [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]
  inter_token_latency:
    - {metric: "vllm:inter_token_latency_seconds", buckets: *token_gap_edges, since: 0.10.2, optional_until: 0.10.2}
    - {metric: "vllm:time_per_output_token_seconds", buckets: *token_gap_edges, until: 0.11.2, optional_until: 0.10.2}
  time_per_output_token:
    - {metric: "vllm:request_time_per_output_token_seconds", buckets: *token_gap_edges, since: 0.11.0}
  prefill_time: [{metric: "vllm:request_prefill_time_seconds", buckets: *request_edges, since: 0.6.4, lazy: true}]
  decode_time: [{metric: "vllm:request_decode_time_seconds", buckets: *request_edges, since: 0.6.4, lazy: true}]
  e2e_latency: [{metric: "vllm:e2e_request_latency_seconds", buckets: *request_edges, lazy: true}]
  prompt_tokens: [{metric: "vllm:prompt_tokens_total"}]
  generation_tokens: [{metric: "vllm:generation_tokens_total"}]
  request_prompt_tokens: [{<<: *size, metric: "vllm:request_prompt_tokens", since: 0.4.2}]
  request_generation_tokens: [{<<: *size, metric: "vllm:request_generation_tokens", since: 0.4.2}]
  # In 0.7.3, the opt-in V1 engine lacks these two and preemptions.
  request_n:
    - {metric: "vllm:request_params_n", buckets: [[1, 2, 5, 10, 20]], since: 0.4.2, lazy: true, optional_until: 0.7.3}
  request_max_tokens: [{<<: *size, metric: "vllm:request_params_max_tokens", since: 0.6.4, optional_until: 0.7.3}]
  kv_cache_usage:
    - {metric: "vllm:kv_cache_usage_perc", since: 0.9.2}
    - {metric: "vllm:gpu_cache_usage_perc", until: 0.10.2}
  # V1 only. The older pair counts blocks in its first releases, which leaves their ratio the same.
  prefix_cache_hits:
    - {metric: "vllm:prefix_cache_hits_total", since: 0.9.2, optional_until: 0.10.2}
    - {metric: "vllm:gpu_prefix_cache_hits_total", since: 0.7.3, until: 0.10.2, optional_until: 0.10.2}
  prefix_cache_queries:
    - {metric: "vllm:prefix_cache_queries_total", since: 0.9.2, optional_until: 0.10.2}
    - {metric: "vllm:gpu_prefix_cache_queries_total", since: 0.7.3, until: 0.10.2, optional_until: 0.10.2}
  prefix_cache_hit_rate:
    # -1 means that prefix caching is off.
    - {metric: "vllm:gpu_prefix_cache_hit_rate", valid: [0, 1], since: 0.6.1, until: 0.8.0}
  preemptions: [{metric: "vllm:num_preemptions_total", since: 0.4.3, optional_until: 0.7.3}]
  finish_reasons: [{<<: *finished, breakdown: finished_reason}]
  completions: [*finished, *timed]
  progress: [{metric: "vllm:generation_tokens_total"}]
  responses:
    - *http
    - *finished
  accepted:
    - {<<: *http, counted: {status: 2..}}
  errors:
    - {<<: *http, counted: {status: 5..}}
    # A stream that fails has already sent its 200.
    - {metric: "vllm:request_success_total", matchers: {finished_reason: error}, since: 0.13.0}
  corrupted:
    - {metric: "vllm:corrupted_requests_total", since: 0.11.2, needs: VLLM_COMPUTE_NANS_IN_LOGITS=1,
       source_only: true}
  response_time:
    - {<<: *http, metric: http_request_duration_seconds, buckets: [[0.1, 0.5, 1]]}
  spec_accepted_tokens:
    - {metric: "vllm:spec_decode_num_accepted_tokens_total", since: 0.5.4, needs: speculative decoding}
  spec_draft_tokens:
    - {metric: "vllm:spec_decode_num_draft_tokens_total", since: 0.5.4, needs: speculative decoding}
  kv_transfer_failures:
    - {metric: "vllm:nixl_num_failed_transfers_total", since: 0.11.2, needs: the NIXL KV connector, source_only: true}
    - {metric: "vllm:nixl_num_failed_notifications_total", since: 0.11.2, needs: the NIXL KV connector,
       source_only: true}
    - {metric: "vllm:mooncake_num_failed_transfers_total", since: 0.35.0, needs: the Mooncake KV connector,
       source_only: true}
  awake: [{metric: "vllm:engine_sleep_state", matchers: {sleep_state: awake}, since: 0.11.2}]
  start_time: [{metric: process_start_time_seconds, has_model: false, needs: a single API server process}]

# What `diagnose` and `capacity` suggest for each cause. The flags were checked against 0.32.0.
advice:
  more-traffic: --max-num-queued-reqs, in recent releases, sheds the excess.
  longer-prompts: >-
    --long-prefill-token-threshold lets short prompts pass long ones, and --max-model-len refuses the longest.
  longer-outputs: >-
    `--override-generation-config '{"max_new_tokens": N}'` limits them on the server, and --speculative-config speeds
    decoding.
  kv-cache: >-
    Raise --gpu-memory-utilization, set `--kv-cache-dtype fp8`, or lower --max-num-seqs. Remove any
    --num-gpu-blocks-override.
  prefix-cache: Keep --enable-prefix-caching on. If prefixes are evicted, raise --gpu-memory-utilization.
  token-budget: Raise --max-num-batched-tokens.
  outside-engine: --api-server-count adds API servers.
  sequence-limit: Raise --max-num-seqs.

lacks:
  first_tokens: vLLM's time_to_first_token counts every request
  handover: vLLM counts requests that wait for a KV transfer as waiting
  decode_steps: vLLM has the inter_token_latency histogram instead
  queue_time_average: vLLM has the queue_time histogram instead
  aborts: vLLM does not count client disconnects, so abandoned requests are derived from its 2xx responses
  spec_acceptance_rate: &counted vLLM counts draft and accepted tokens instead
  spec_accept_length: *counted

retired:
  avg_generation_throughput_toks_per_s: rate(vllm:generation_tokens_total[5m])
  avg_prompt_throughput_toks_per_s: rate(vllm:prompt_tokens_total[5m])
  gpu_prefix_cache_hit_rate: rate(vllm:prefix_cache_hits_total[5m]) / rate(vllm:prefix_cache_queries_total[5m])
  time_in_queue_requests: vllm:request_queue_time_seconds
  num_requests_swapped: &swapping rate(vllm:num_preemptions_total[5m]), as V1 recomputes rather than swaps
  cpu_cache_usage_perc: *swapping
  spec_decode_draft_acceptance_rate:
    rate(vllm:spec_decode_num_accepted_tokens_total[5m]) / rate(vllm:spec_decode_num_draft_tokens_total[5m])

# Exported too, by the first sampled release that has each, and read by no signal.
unused:
  0.4.0: [avg_generation_throughput_toks_per_s, avg_prompt_throughput_toks_per_s, cache_config, cache_config_info,
    cpu_cache_usage_perc, num_requests_swapped]
  0.4.2: [request_params_best_of]
  0.5.4: [spec_decode_draft_acceptance_rate, spec_decode_efficiency, spec_decode_num_emitted_tokens_total]
  0.6.1: [cpu_prefix_cache_hit_rate]
  0.6.4: [lora_requests_info, model_execute_time_milliseconds, model_forward_time_milliseconds,
    request_inference_time_seconds, request_max_num_generation_tokens, time_in_queue_requests, tokens_total]
  0.8.5: [spec_decode_num_accepted_tokens_per_pos_total, spec_decode_num_drafts_total]
  0.11.2: [external_prefix_cache_hits_total, external_prefix_cache_queries_total,
    mm_cache_hits_total, mm_cache_queries_total, nixl_bytes_transferred, nixl_num_descriptors, nixl_post_time_seconds,
    nixl_xfer_time_seconds]
  0.12.0: [kv_block_idle_before_evict_seconds, kv_block_lifetime_seconds, kv_block_reuse_gap_seconds]
  0.13.0: [request_prefill_kv_computed_tokens]
  0.15.1: [nixl_num_kv_expired_reqs_total]
  0.18.0: [estimated_flops_per_gpu_total, estimated_read_bytes_per_gpu_total, estimated_write_bytes_per_gpu_total,
    kv_offload_size, kv_offload_total_bytes_total, kv_offload_total_time_total, prompt_tokens_by_source_total,
    prompt_tokens_cached_total, prompt_tokens_recomputed_total, websocket_connection_duration_seconds,
    websocket_connections_active, websocket_connections_total]
  0.22.1: [hf3fs_load_duration_seconds, hf3fs_num_failed_load_total, hf3fs_num_failed_save_total,
    hf3fs_save_duration_seconds, mooncake_store_operation_bytes_total, mooncake_store_operation_failed_keys_total,
    mooncake_store_operation_keys_total, mooncake_store_operation_time_seconds, mooncake_store_operation_total,
    num_requests_waiting_by_reason]
  0.27.0: [diffusion_num_canvas_positions, diffusion_num_committed_tokens, diffusion_num_denoising_steps,
    kv_offload_allocation_failure, kv_offload_cpu_allocation_size, kv_offload_cpu_cache_read_usage_perc,
    kv_offload_cpu_cache_usage_perc, kv_offload_cpu_cache_write_usage_perc, kv_offload_load_bytes, kv_offload_load_size,
    kv_offload_load_time, kv_offload_lookup_async_delay_seconds, kv_offload_lookup_sync_delay_seconds,
    kv_offload_store_bytes, kv_offload_store_size, kv_offload_store_time, kv_offload_stores_skipped,
    kv_offload_tiering_lookup_async_delay_seconds, kv_offload_tiering_lookup_sync_delay_seconds,
    tool_call_parser_invocations_total]
  0.32.0: [admission_rejections_total, hisparse_cache_hits_total, hisparse_cache_misses_total,
    hisparse_host_block_idle_before_evict_seconds, hisparse_host_block_lifetime_seconds,
    hisparse_host_block_reuse_gap_seconds, hisparse_host_cache_usage_perc, hisparse_host_to_device_bytes_total,
    hisparse_pending_page_transfers, kv_offload_tiering_active_cascade_jobs, kv_offload_tiering_active_promotion_jobs,
    kv_offload_tiering_backpressure_blocks_dropped, kv_offload_tiering_backpressure_store_latency_ema,
    kv_offload_tiering_backpressure_stores_dropped, kv_offload_tiering_cascade_job_failures,
    kv_offload_tiering_chunk_hits, kv_offload_tiering_chunk_queries, kv_offload_tiering_primary_read_usage_perc,
    kv_offload_tiering_primary_write_usage_perc, kv_offload_tiering_promotion_allocation_failures,
    kv_offload_tiering_promotion_job_failures, kv_offload_tiering_read_bytes, kv_offload_tiering_read_time,
    kv_offload_tiering_write_bytes, kv_offload_tiering_write_time, nixl_num_notifications_after_expiry_total,
    num_requests_kv_fetch_by_stage, prompt_tokens_cached_by_source_total, request_num_preemptions,
    rl_weight_update_operation_duration_seconds, rl_weight_update_operations_in_flight, simple_kv_offload_info,
    simple_kv_offload_load_blocks_total, simple_kv_offload_pending_store_blocks, simple_kv_offload_save_outcomes_total,
    simple_kv_offload_used_blocks, sleep_mode_operation_duration_seconds, sleep_mode_operations_in_flight,
    watermark_requests_total]
  0.35.0: [kv_offload_config_info, kv_offload_cpu_chunk_evictions, kv_offload_cpu_chunk_idle_before_evict_seconds,
    kv_offload_cpu_chunk_lifetime_seconds, kv_offload_cpu_chunk_time_to_first_demand_seconds,
    kv_offload_tiering_deferred_release_chunks, kv_offload_tiering_deferred_release_hold_seconds,
    kv_offload_tiering_promotion_latency_seconds, mooncake_bytes_transferred, mooncake_num_descriptors,
    mooncake_num_failed_recvs_total, mooncake_num_kv_expired_reqs_total, mooncake_xfer_time_seconds,
    nixl_num_declined_expired_reads_total, request_render_duration_seconds, spec_decode_num_verified_tokens,
    spec_decode_num_verified_tokens_per_pos_total, umbp_transfer_bytes_total, umbp_transfer_completed_total,
    umbp_transfer_failed_total, umbp_transfer_submitted_total]
