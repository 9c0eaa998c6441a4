# From Triton's manual, and the source and manuals of its vLLM and TensorRT-LLM backends.
# Triton itself counts requests. Tokens, latency histograms and the KV cache come from one backend or the other.
title: Triton
prefix: nv_
port: 8002
switch: remove --allow-metrics=false, and scrape the metrics port
has_model: true
labels: {model: model}
images: tritonserver

shared:
  vllm: &vllm {needs: the vLLM backend with REPORT_CUSTOM_METRICS}
  trtllm: &trtllm {needs: the TensorRT-LLM backend}
  size: &size
    <<: *vllm
    edges_vary: true
    buckets:
      - [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000, 50000, 100000, 200000, 500000, 1000000]

sources:
  running: [{<<: *trtllm, metric: nv_trt_llm_request_metrics, matchers: {request_type: scheduled}}]
  waiting:
    - {<<: *trtllm, metric: nv_trt_llm_request_metrics, matchers: {request_type: waiting}}
    # Only those that Triton has not yet handed to the backend, which may have a queue of its own.
    - {metric: nv_inference_pending_request_count}
  time_to_first_token:
    - <<: *vllm
      metric: "vllm:time_to_first_token_seconds"
      buckets:
        - [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]
  inter_token_latency:
    - <<: *vllm
      metric: "vllm:time_per_output_token_seconds"
      buckets:
        - [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5]
  e2e_latency:
    - {<<: *vllm, metric: "vllm:e2e_request_latency_seconds", buckets: [[1, 2.5, 5, 10, 15, 20, 30, 40, 50, 60]]}
  prompt_tokens: [{<<: *vllm, metric: "vllm:prompt_tokens_total"}]
  generation_tokens: [{<<: *vllm, metric: "vllm:generation_tokens_total"}]
  request_prompt_tokens: [{<<: *size, metric: "vllm:request_prompt_tokens"}]
  request_generation_tokens: [{<<: *size, metric: "vllm:request_generation_tokens"}]
  request_n: [{<<: *vllm, metric: "vllm:request_params_n", buckets: [[1, 2, 5, 10, 20]]}]
  kv_cache_usage: [{<<: *trtllm, metric: nv_trt_llm_kv_cache_block_metrics, matchers: {kv_cache_block_type: fraction}}]
  completions: [{metric: nv_inference_request_success}]
  progress:
    - {<<: *vllm, metric: "vllm:generation_tokens_total"}
    - {<<: *trtllm, metric: nv_trt_llm_general_metrics, matchers: {general_type: iteration_counter}}
    # This one rises only when a batch ends.
    - {metric: nv_inference_exec_count}
  decode_steps: [{<<: *trtllm, metric: nv_trt_llm_general_metrics, matchers: {general_type: iteration_counter}}]
  responses: [{metric: nv_inference_request_success}, {metric: nv_inference_request_failure, additive: true}]
  # Older releases have no `reason`.
  errors: [{metric: nv_inference_request_failure, matchers: {reason: "REJECTED|BACKEND|OTHER|"}}]
  aborts: [{metric: nv_inference_request_failure, matchers: {reason: CANCELED}, needs: a release with failure reasons}]

lacks:
  queue_time: &summed Triton exports its queue time only as a running total
  queue_time_average: *summed

unused:
  any: [inference_count, inference_request_duration_us, inference_queue_duration_us, inference_compute_input_duration_us,
    inference_compute_infer_duration_us, inference_compute_output_duration_us, inference_first_response_histogram_ms,
    trt_llm_runtime_memory_metrics, trt_llm_inflight_batcher_metrics, trt_llm_v1_metrics,
    trt_llm_disaggregated_serving_metrics, gpu_utilization]
