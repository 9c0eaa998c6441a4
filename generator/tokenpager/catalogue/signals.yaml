# What each signal means. The other files in this folder say which metrics carry it.
signals:
  queue_time:
    {type: histogram, unit: seconds, per_request: true, description: From arrival until the scheduler first runs the request.}
  queue_time_average:
    {type: gauge, unit: seconds, combine: avg, title: Average queue time, description: The mean over the last prefill batch. It gives no percentile.}
  running:
    {type: gauge, unit: requests, title: Requests running, description: Requests in the current batch.}
  waiting:
    {type: gauge, unit: requests, title: Requests waiting, description: Requests queued for a place in the batch.}
  iteration_tokens:
    {type: histogram, unit: tokens, title: Tokens per iteration, description: Prompt and generated tokens in one engine step.}
  time_to_first_token:
    {type: histogram, unit: seconds, per_request: true, description: From arrival until the first output token.}
  inter_token_latency:
    {type: histogram, unit: seconds, title: Inter-token latency, description: "The gap between two output tokens, observed for every token."}
  time_per_output_token:
    {type: histogram, unit: seconds, description: "The mean gap between output tokens, observed once for each request."}
  prefill_time:
    {type: histogram, unit: seconds, per_request: true, description: From being scheduled until the first output token.}
  decode_time:
    {type: histogram, unit: seconds, per_request: true, description: From the first output token until the last.}
  e2e_latency:
    {type: histogram, unit: seconds, per_request: true, title: End-to-end latency, description: From arrival until the last output token.}
  prompt_tokens:
    {type: counter, unit: tokens, description: Prompt tokens processed.}
  generation_tokens:
    {type: counter, unit: tokens, title: Generated tokens, description: Output tokens generated.}
  request_prompt_tokens:
    {type: histogram, unit: tokens, per_request: true, title: Prompt length, description: Prompt tokens in one request.}
  request_generation_tokens:
    {type: histogram, unit: tokens, per_request: true, title: Output length, description: Output tokens in one request.}
  request_n:
    {type: histogram, unit: count, per_request: true, title: Requested n, description: The n parameter of each finished request.}
  request_max_tokens:
    {type: histogram, unit: tokens, per_request: true, title: Requested max_tokens, description: The max_tokens parameter of each finished request.}
  kv_cache_usage:
    {type: gauge, unit: ratio, title: KV-cache use, description: The share of the KV cache in use on the fullest rank.}
  prefix_cache_hits:
    {type: counter, unit: tokens, share_of: prefix_cache_queries, title: Prefix-cache hits, description: Prompt tokens found in the prefix cache.}
  prefix_cache_queries:
    {type: counter, unit: tokens, title: Prefix-cache look-ups, description: Prompt tokens looked up in the prefix cache.}
  prefix_cache_hit_rate:
    {type: gauge, unit: ratio, combine: avg, title: Reported prefix-cache hit rate, description: The hit rate as the engine itself averages it.}
  preemptions:
    {type: counter, unit: requests, description: Running requests evicted for lack of KV cache.}
  finish_reasons:
    {type: counter, unit: requests, breakdown: reason, description: Finished sequences by why they ended.}
  first_tokens:
    {type: counter, unit: requests, description: "Requests past their first output, where time_to_first_token leaves some out."}
  completions:
    {type: counter, unit: count, description: "Rises whenever a request finishes, by an amount that depends on the engine."}
  progress:
    {type: counter, unit: count, description: Rises as often as the engine shows that it is computing.}
  decode_steps:
    {type: counter, unit: count, description: "Engine steps, each of which gives every decoding request a token."}
  responses:
    {type: counter, unit: requests, description: "Requests answered on the inference routes, with any status."}
  accepted:
    {type: counter, unit: requests, title: Responses with a 2xx status, description: Includes requests that the client gave up on.}
  errors:
    {type: counter, unit: requests, share_of: responses, additive: true, description: "5xx responses, and requests that ended in an error after a 200."}
  corrupted:
    {type: counter, unit: requests, title: Corrupted answers, description: Finished requests that had NaN values in their logits.}
  aborts:
    {type: counter, unit: requests, title: Aborted requests, description: Requests that the engine counts as given up by their clients.}
  response_time:
    {type: histogram, unit: seconds, title: HTTP response time, description: "Until the response ends, for abandoned requests too."}
  spec_accepted_tokens:
    {type: counter, unit: tokens, share_of: spec_draft_tokens, title: Accepted draft tokens, description: Speculated tokens that the model kept.}
  spec_draft_tokens:
    {type: counter, unit: tokens, title: Draft tokens, description: Tokens proposed by speculative decoding.}
  spec_acceptance_rate:
    {type: gauge, unit: ratio, combine: avg, title: Reported draft acceptance, description: The acceptance rate as the engine itself averages it.}
  spec_accept_length:
    {type: gauge, unit: tokens, combine: avg, title: Accepted length, description: Mean tokens gained in one speculative step.}
  kv_transfer_failures:
    {type: counter, unit: count, additive: true, title: KV-transfer failures, description: Failed KV-cache transfers between prefill and decode servers.}
  handover:
    {type: gauge, unit: requests, additive: true, title: Requests in hand-over, description: Requests queued for a KV-cache transfer between prefill and decode servers.}
  awake:
    {type: gauge, unit: count, description: "1 while the engine is awake, 0 while it has been put to sleep."}
  start_time:
    {type: gauge, unit: seconds, description: "When the server process started, in Unix time."}

# What a gateway counts is what its clients got, after any retry.
shared_with_gateways: [responses, errors, e2e_latency, time_to_first_token, start_time]

gateway_signals:
  gateway_in_flight:
    {type: gauge, unit: requests, title: Requests in the gateway, description: Requests that the gateway has taken and not yet answered.}
  gateway_refused:
    {type: counter, unit: requests, title: Refused requests, description: "4xx responses that are the client's own doing, its rate limit included."}
  gateway_failed_attempts:
    {type: counter, unit: requests, title: Failed attempts, description: "Requests to a backend that failed, whether or not a retry then succeeded."}
  gateway_backends_up:
    {type: gauge, unit: count, title: Healthy backends, description: Backends that pass the gateway's health checks.}
  gateway_no_backend:
    {type: counter, unit: requests, title: Requests with no backend, description: Requests that failed because the gateway had no backend to try.}
  gateway_overhead:
    {type: histogram, unit: seconds, title: Gateway overhead, description: The time that the gateway itself adds to a request.}
  gateway_reply_time:
    {type: histogram, unit: seconds, title: Time to reply, description: "From arrival until a stream starts, or until the whole of any other answer."}
  gateway_prompt_tokens:
    {type: counter, unit: tokens, title: Prompt tokens at the gateway, description: Prompt tokens of the requests that were answered.}
  gateway_generation_tokens:
    {type: counter, unit: tokens, title: Generated tokens at the gateway, description: Output tokens of the requests that were answered.}

gpu_signals:
  gpu_utilisation: {type: gauge, unit: ratio, title: GPU utilisation, description: The share of time in which a kernel ran.}
  gpu_memory_used: {type: gauge, unit: bytes, title: GPU memory used}
  gpu_memory_free: {type: gauge, unit: bytes, title: GPU memory free}
  gpu_power: {type: gauge, unit: watts, title: GPU power}
  gpu_temperature: {type: gauge, unit: celsius, title: GPU temperature}
  gpu_clock: {type: gauge, unit: hertz, title: SM clock}
  gpu_power_throttled: {type: counter, unit: seconds, title: Time throttled by power}
  gpu_thermal_throttled: {type: counter, unit: seconds, title: Time throttled by heat}
  gpu_xid_errors: {type: gauge, unit: count, breakdown: xid, title: XID errors, description: "XID errors within the exporter's window, by code."}
  gpu_last_xid: {type: gauge, unit: count, title: Last XID code, description: "The code of the last XID error, which never clears."}
  gpu_uncorrectable_errors: {type: counter, unit: count, title: Uncorrectable ECC errors}
  gpu_remap_failure: {type: gauge, unit: count, title: Row-remapping failure}
