# `since` and `until` are the first and last sampled releases that have a metric; tests/scrapes/constructed has the samples.
# SGLang creates a series when it first has a value, so a server that has had no request exports almost nothing.
title: SGLang
prefix: "sglang:"
outer_prefixes: [ray_]
port: 30000
switch: add --enable-metrics
has_model: true
rank_label: dp_rank
version_routes: {/server_info: version, /get_server_info: version}
images: "(^|/)sglang[: ]|sglang serve|sglang[.]launch_server"

launch:
  program: [python3, -m, sglang.launch_server]
  install: install it with `pip install sglang` and activate that environment
  args:
    always: [--model-path, "{model}", --served-model-name, "{name}", --enable-metrics]
    cpu: [--device, cpu]
    several_gpus: [--tp-size, "{gpus}"]   # or it uses one of them
  embed: [--is-embedding]
  parallel_flags: --?[tpd]p(-size)?|.*-parallel-size
  served_names: "[^:]*|(s3|gs|az)://.*"   # a colon selects a LoRA adapter
  stages: {loading the model: Load weight begin, warming up: Load weight end}
  gpu_image: lmsysorg/sglang:v0.5.23
  cpu_image: lmsysorg/sglang:v0.5.20-xeon

shared:
  # Tensor, pipeline and expert ranks all report the same requests; data-parallel ranks do not.
  scheduler: &scheduler {repeats: [tp_rank, pp_rank, moe_ep_rank, pid]}
  # With priority scheduling, the series with an empty priority is the total.
  total: &total {<<: *scheduler, matchers: {priority: ""}, lazy: true}
  finished: &finished {needs: a first finished request, lazy: true}
  size: &size
    since: 0.4.8
    needs: --collect-tokens-histogram up to 0.5.10
    optional_until: 0.5.13
    lazy: true
    buckets:
      - [100, 300, 500, 700, 1000, 1500, 2000, 3000, 4000, 5000, 6000, 7000, 8000, 9000, 10000, 12500, 15000, 17500,
         20000, 22500, 25000, 27500, 30000, 35000, 40000, 60000, 80000, 100000, 200000, 300000, 400000, 600000, 800000,
         1000000, 1100000]
      - [100, 300, 500, 700, 1000, 1500, 2000, 3000, 4000, 5000, 6000, 7000, 8000, 9000, 10000, 12000, 15000, 20000,
         22000, 25000, 30000, 35000, 40000, 66000, 99000, 132000, 300000, 600000, 900000, 1100000]
      - [100, 300, 500, 700, 1000, 1500, 2000, 3000, 4000, 5000, 6000, 7000, 8000, 9000, 10000, 12000, 15000, 20000,
         22000, 25000, 30000, 35000, 40000]
      - [100, 300, 500, 1000, 1200, 1500, 1700, 2000, 2500, 3000, 3500, 4000, 4500, 5000, 6000, 7000, 8000, 9000, 10000]
  handover: &handover {<<: *scheduler, matchers: {priority: ""}, since: 0.4.8, needs: prefill-decode disaggregation}
  transfer_failed: &transfer_failed
    {<<: *scheduler, metric: "sglang:num_transfer_failed_reqs_total", since: 0.4.8, needs: a first failed transfer,
     source_only: true}
  bootstrap_failed: &bootstrap_failed {<<: *transfer_failed, metric: "sglang:num_bootstrap_failed_reqs_total"}
  http: &http
    metric: "sglang:http_responses_total"
    matchers: {endpoint: .*/(generate|encode|classify|invocations|completions|responses|messages|embeddings|rerank|score)}
    has_model: false
    since: 0.5.7
    needs: a first request

sources:
  queue_time:
    - <<: *scheduler
      metric: "sglang:queue_time_seconds"
      since: 0.5.3
      needs: a first request
      lazy: true
      # Only the prefill loop observes it at first, so a decode server lacks it.
      optional_until: 0.5.8
      health_checks: true
      buckets:
        - [0, 0.001, 0.005, 0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 3, 4, 5, 10, 15, 20, 30, 40, 50, 60, 70, 80, 90, 100, 200, 300,
           400, 500, 600, 700, 800, 900, 1000, 1200, 1400, 1600, 1800, 2000, 2500, 3000]
        - [0, 0.1, 0.2, 0.5, 1, 2, 3, 4, 5, 10, 15, 20, 30, 40, 50, 60, 70, 80, 90, 100, 200, 300,
           400, 500, 600, 700, 800, 900, 1000, 1200, 1400, 1600, 1800, 2000, 2500, 3000]
  queue_time_average: [{<<: *scheduler, metric: "sglang:avg_request_queue_latency", since: 0.4.6, until: 0.5.2}]
  running: [{<<: *total, metric: "sglang:num_running_reqs"}]
  waiting: [{<<: *total, metric: "sglang:num_queue_reqs"}]
  time_to_first_token:
    - metric: "sglang:time_to_first_token_seconds"
      # Other requests are timed to their 50th token. Releases before 0.5.18 do not tell the two apart.
      streams_only: is_streaming
      needs: a first streamed request
      buckets:
        - [0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 4, 6, 8, 10, 20, 40, 60, 80, 100, 200, 400]
        - [0.1, 0.3, 0.5, 0.7, 0.9, 1, 2, 4, 6, 8, 10, 20, 40, 60, 80, 120, 160]
        - [0.1, 0.25, 0.5, 0.75, 1, 2, 5, 10, 20, 40, 60, 80, 120, 160]
        - [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 15, 20, 25, 30]
  inter_token_latency:
    - metric: "sglang:inter_token_latency_seconds"
      since: 0.4.4
      needs: a first streamed request, or another of over 50 tokens
      buckets:
        - [0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.025, 0.03, 0.035, 0.04, 0.06, 0.08, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 4, 6, 8]
        - [0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.025, 0.03, 0.035, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2]
  time_per_output_token:
    - metric: "sglang:request_time_per_output_token_seconds"
      since: 0.5.23
      needs: a first request of several tokens
      buckets:
        - [0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.025, 0.03, 0.035, 0.04, 0.06, 0.08, 0.1, 0.2, 0.4, 0.6, 0.8,
           1, 2, 4, 6, 8]
    - metric: "sglang:time_per_output_token_seconds"
      until: 0.4.4
      needs: a first request of several tokens
      buckets:
        - [0.002, 0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8, 1, 2]
        - [0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5]
  e2e_latency:
    - <<: *finished
      metric: "sglang:e2e_request_latency_seconds"
      buckets:
        - [0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 4, 6, 8, 10, 20, 40, 60, 80, 100, 200, 400, 600, 1200, 1800, 2400]
        - [0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 4, 6, 8, 10, 20, 40, 60, 80, 100, 200, 400, 800]
        - [0.1, 0.2, 0.4, 0.8, 1, 2, 5, 10, 20, 40, 60, 80, 100, 150, 200, 250, 300, 350, 500, 1000]
        - [0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 40, 60, 80, 120, 160]
        - [0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60]
  prompt_tokens: [{<<: *finished, metric: "sglang:prompt_tokens_total"}]
  generation_tokens: [{<<: *finished, metric: "sglang:generation_tokens_total"}]
  request_prompt_tokens: [{<<: *size, metric: "sglang:prompt_tokens_histogram"}]
  request_generation_tokens: [{<<: *size, metric: "sglang:generation_tokens_histogram"}]
  kv_cache_usage: [{<<: *scheduler, metric: "sglang:token_usage", lazy: true}]
  prefix_cache_hits:
    - {metric: "sglang:cached_tokens_total", since: 0.4.4, needs: a first cache hit}
  prefix_cache_queries: [{<<: *finished, metric: "sglang:prompt_tokens_total"}]
  preemptions:
    - {<<: *scheduler, metric: "sglang:num_retracted_requests_total", since: 0.5.7, needs: a first retraction}
    - {<<: *scheduler, metric: "sglang:total_retracted_reqs", since: 0.4.10, until: 0.5.2}
  first_tokens: [{<<: *finished, metric: "sglang:time_to_first_token_seconds_count"}]
  completions: [{<<: *finished, metric: "sglang:e2e_request_latency_seconds_count"}]
  progress:
    - {<<: *scheduler, metric: "sglang:realtime_tokens_total", since: 0.5.7, needs: a first request}
    # This one rises only when a request ends.
    - {<<: *finished, metric: "sglang:generation_tokens_total"}
  responses:
    - *http
    - {<<: *finished, metric: "sglang:e2e_request_latency_seconds_count"}
  errors:
    - {<<: *http, counted: {status_code: 5..}}
    # A stream that fails has already sent its 200. These are the only causes that SGLang counts.
    - {<<: *scheduler, metric: "sglang:num_retraction_aborted_requests_total", since: 1.0.1,
       needs: a first request aborted for lack of KV cache, source_only: true}
    - *transfer_failed
    - *bootstrap_failed
  aborts:
    # On 1.0.1, these are among the completions too.
    - {metric: "sglang:num_aborted_requests_total", since: 0.4.8, needs: a first aborted request}
  spec_acceptance_rate: [{<<: *scheduler, metric: "sglang:spec_accept_rate", since: 0.5.4, needs: speculative decoding}]
  spec_accept_length: [{<<: *scheduler, metric: "sglang:spec_accept_length", since: 0.4.3, needs: speculative decoding}]
  handover:
    - {<<: *handover, metric: "sglang:num_decode_prealloc_queue_reqs"}
    - {<<: *handover, metric: "sglang:num_decode_transfer_queue_reqs"}
    - {<<: *handover, metric: "sglang:num_prefill_bootstrap_queue_reqs", since: 0.5.13}
    - {<<: *handover, metric: "sglang:num_prefill_prealloc_queue_reqs", until: 0.5.10}
    - {<<: *handover, metric: "sglang:num_prefill_inflight_queue_reqs", since: 0.5.2}
    - {<<: *handover, metric: "sglang:num_prefill_infight_queue_reqs", until: 0.5.1}
  kv_transfer_failures: [*transfer_failed, *bootstrap_failed]

# What `diagnose` and `capacity` suggest for each cause. The flags were checked against 1.0.1.
advice:
  more-traffic: --max-queued-requests sheds the excess.
  longer-prompts: A lower --chunked-prefill-size shortens each prefill step, and --context-length refuses the longest.
  longer-outputs: --speculative-algorithm speeds decoding.
  kv-cache: Raise --mem-fraction-static, set `--kv-cache-dtype fp8_e4m3`, or raise --schedule-conservativeness.
  prefix-cache: Remove any --disable-radix-cache, and set `--schedule-policy lpm`.
  token-budget: Raise --chunked-prefill-size and --max-prefill-tokens.
  outside-engine: --tokenizer-worker-num adds tokenizer workers.
  sequence-limit: Raise --max-running-requests.

lacks:
  corrupted: SGLang does not count NaN output
  decode_steps: SGLang has the inter_token_latency histogram instead
  iteration_tokens: SGLang does not export tokens per step
  prefill_time: &phases SGLang's stage timings do not split a request into prefill and decode
  decode_time: *phases
  finish_reasons: SGLang counts finished requests without a reason
  request_n: &parameters SGLang does not export request parameters
  request_max_tokens: *parameters
  prefix_cache_hit_rate: SGLang's gauge drops to 0 while decoding, so the rate comes from its counters
  accepted: SGLang counts aborted requests itself, so they need not be derived from 2xx responses
  response_time: SGLang does not time its HTTP responses
  spec_accepted_tokens: &averaged SGLang reports the acceptance rate and length instead
  spec_draft_tokens: *averaged
  awake: SGLang does not export a sleep state
  start_time: SGLang's multiprocess registry has no process metrics

retired:
  avg_request_queue_latency: rate(sglang:queue_time_seconds_sum[5m]) / rate(sglang:queue_time_seconds_count[5m])
  total_retracted_reqs: sglang:num_retracted_requests_total
  time_per_output_token_seconds: sglang:inter_token_latency_seconds, which counts tokens where the old one counted requests

# Exported too, by the first sampled release that has each, and read by no signal.
unused:
  0.4.0: [cache_hit_rate, func_latency_seconds, gen_throughput, num_used_tokens]
  0.4.3: [num_requests_total]
  0.4.8: [num_grammar_queue_reqs, num_so_requests_total]
  0.5.2: [backup_bandwidth, backup_pgs, backuped_tokens_total, engine_load_weights_time, engine_startup_time,
    grammar_compilation_time_seconds, grammar_ebnf_size, grammar_schema_count, grammar_tree_traversal_time_avg,
    grammar_tree_traversal_time_max, kv_transfer_latency_ms, kv_transfer_speed_gb_s, max_running_requests_under_SLO,
    num_grammar_aborted_total, num_grammar_cache_hit_total, num_grammar_total, num_paused_reqs,
    num_retracted_reqs, num_running_reqs_offline_batch, prefetch_bandwidth,
    prefetch_pgs, prefetched_tokens_total, queue_time_s, startup_latency_breakdown_seconds_max, swa_token_usage,
    time_to_first_token_seconds_offline_batch, utilization]
  0.5.3: [per_stage_req_latency_seconds]
  0.5.4: [is_cuda_graph, pending_prealloc_token_usage]
  0.5.5: [eplb_gpu_physical_count, kv_transfer_alloc_ms, kv_transfer_bootstrap_ms, mamba_usage, num_retractions]
  0.5.6: [evicted_tokens_total, eviction_duration_seconds, load_back_duration_seconds, load_back_tokens_total,
    max_total_num_tokens, new_token_ratio, num_grammar_timeout_total]
  0.5.8: [cuda_graph_passes_total, decode_sum_seq_lens, dp_cooperation_gpu_execution_seconds_total,
    dp_cooperation_realtime_tokens_total, eplb_balancedness, gpu_execution_seconds_total, http_requests_active,
    http_requests_total, kv_transfer_total_mb, lora_pool_slots_total, lora_pool_slots_used, lora_pool_utilization,
    num_prefill_retries_total, num_retracted_input_tokens_total, num_retracted_output_tokens_total,
    num_unique_running_routing_keys, prefill_delayer_outcomes_total, prefill_delayer_wait_forward_passes,
    prefill_delayer_wait_seconds, process_cpu_seconds_total, routing_key_all_req_count, routing_key_running_req_count,
    routing_keys_active]
  0.5.10: [cache_config_info, estimated_flops_per_gpu_total, estimated_read_bytes_per_gpu_total,
    estimated_write_bytes_per_gpu_total, full_token_usage, gpu_overlap_wait_seconds_total, hicache_host_total_tokens,
    hicache_host_used_tokens]
  0.5.13: [context_len, dp_cooperation_forward_execution_seconds_total, failed_session_recoveries_total,
    forward_execution_seconds_total, fwd_occupancy, get_loads_duration_seconds, kv_available_tokens,
    kv_evictable_tokens, kv_used_tokens, mamba_available_tokens, mamba_evictable_tokens, mamba_used_tokens, num_pages,
    num_streaming_sessions, page_size, spec_num_draft_tokens, spec_num_steps,
    spec_verify_calls_total, startup_available_gpu_memory_gb, streaming_session_held_tokens, swa_available_tokens,
    swa_evictable_tokens, swa_used_tokens, uncached_prompt_tokens_histogram, weight_load_duration_seconds]
  0.5.18: [encoder_cache_entries, encoder_cache_evictions_total, encoder_cache_hit_files_total,
    encoder_cache_hit_tokens_total, encoder_cache_size_mb, encoder_cache_total_files_total,
    encoder_cache_total_tokens_total, encoder_dp_pending_requests, encoder_mm_items_per_batch,
    encoder_mm_items_per_request, encoder_model_forward_seconds, encoder_preprocess_seconds, encoder_queue_wait_seconds,
    encoder_request_e2e_latency_seconds, encoder_requests_received_total, encoder_requests_total,
    encoder_transfer_seconds, graph_memory_usage_gb, hicache_backup_bytes_total, hicache_backup_duration_seconds,
    hicache_backup_tokens_total, hicache_dropped_tokens_total, kv_cache_memory_usage_gb, load_back_bytes_total,
    max_total_num_tokens_swa, prefill_effective_tokens_total, spec_block_accept_length, spec_cap_length,
    startup_cuda_graph_time_seconds, startup_time_seconds, weight_memory_usage_gb]
  0.5.23: [decode_deferred_kv_release_seconds, decode_deferred_kv_release_total, dp_attention_pairs_total,
    dp_attention_steps_total, dp_attention_sync_wait_seconds, dp_attention_token_imbalance_ratio,
    dp_attention_tokens_total, hicache_backup_dropped_tokens_total, hicache_host_mamba_total_states,
    hicache_host_mamba_used_states, hicache_prefetch_aux_alloc_failed_tokens_total, num_decode_deferred_kv_release_reqs,
    num_decode_host_receive_queue_reqs, num_decode_host_receive_reqs_total, prealloc_full_token_usage,
    prealloc_swa_token_usage, scheduler_idle_seconds_total, scheduler_process_cpu_seconds_total,
    scheduler_stage_seconds_total, storage_prefetch_deferred_tokens_total, storage_prefetch_hit_tokens_total,
    storage_prefetch_unfulfilled_tokens_total]
  1.0.1: [hicache_backup_storage_duration_seconds, hicache_storage_backup_failed_tokens_total, linker_failures_total,
    linker_finish_wait_seconds, linker_forward_wait_seconds, linker_hit_tokens_total, linker_load_tokens_total,
    linker_lookup_tokens_total, linker_offload_duration_seconds, linker_offload_tokens_total, linker_offloads_in_flight,
    linker_prefetch_requests_total, max_total_num_tokens_window,
    prealloc_window_token_usage, prefill_release_drain_seconds, prefill_release_drain_total,
    realtime_spec_verify_calls_total, scheduler_iterations_total, total_kv_bytes_usage, window_available_tokens,
    window_evictable_tokens, window_token_usage, window_used_tokens]
