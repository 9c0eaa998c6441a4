# From the source of 3.3. TGI creates a series when it first has a value, and its counters have no _total.
title: TGI
prefix: tgi_
port: 80
switch: metrics are always on, at /metrics of the API port
has_model: false
version_routes: {/info: version}
images: text-generation-(inference|launcher)

shared:
  finished: &finished {needs: a first finished request, lazy: true}
  # 0.0001 times powers of 1.5, with the rounding noise that TGI writes into `le`.
  timed: &timed
    <<: *finished
    buckets:
      - [0.00015000000000000001, 0.00022500000000000002, 0.0003375, 0.00050625, 0.000759375, 0.0011390624999999999,
         0.0017085937499999998, 0.0025628906249999996, 0.0038443359374999994, 0.00576650390625, 0.008649755859375,
         0.0129746337890625, 0.01946195068359375, 0.029192926025390625, 0.043789389038085935, 0.0656840835571289,
         0.09852612533569335, 0.14778918800354002, 0.22168378200531003, 0.33252567300796504, 0.49878850951194753,
         0.7481827642679213, 1.122274146401882, 1.683411219602823, 2.5251168294042348, 3.787675244106352,
         5.681512866159528, 8.52226929923929, 12.783403948858936, 19.175105923288406, 28.76265888493261,
         43.143988327398915, 64.71598249109837, 97.07397373664756, 145.61096060497135]
  # Hundredths of the server's token limits.
  size: &size {<<: *finished, edges_vary: true}

sources:
  queue_time: [{<<: *timed, metric: tgi_request_queue_duration}]
  running: [{metric: tgi_batch_current_size, lazy: true}]
  waiting: [{metric: tgi_queue_size, lazy: true}]
  # TGI's mean includes the prefill.
  time_per_output_token: [{<<: *timed, metric: tgi_request_mean_time_per_token_duration}]
  e2e_latency: [{<<: *timed, metric: tgi_request_duration}]
  prompt_tokens: [{<<: *finished, metric: tgi_request_input_length_sum}]
  generation_tokens: [{<<: *finished, metric: tgi_request_generated_tokens_sum}]
  request_prompt_tokens: [{<<: *size, metric: tgi_request_input_length}]
  request_generation_tokens: [{<<: *size, metric: tgi_request_generated_tokens}]
  request_max_tokens: [{<<: *size, metric: tgi_request_max_new_tokens}]
  completions: [{<<: *finished, metric: tgi_request_success}]
  # One for each forward pass; the token sums move only when a request starts or ends.
  progress: [{<<: *finished, metric: tgi_batch_inference_success}]
  decode_steps: [{<<: *finished, metric: tgi_batch_inference_success, matchers: {method: decode}}]
  # Valid requests. tgi_request_count counts those on the OpenAI routes twice, which would halve the error share.
  responses: [{<<: *finished, metric: tgi_request_max_new_tokens_count}]
  # The other values of `err` are the client's doing, or a 429.
  errors:
    - {metric: tgi_request_failure, counted: {err: generation|incomplete}, needs: a first failed request,
       source_only: true}
  aborts:
    - {metric: tgi_request_failure, counted: {err: dropped}, needs: a first failed request, source_only: true}

# What `diagnose` and `capacity` suggest for each cause. The flags were checked against the launcher's reference.
advice:
  more-traffic: --max-concurrent-requests sheds the excess.
  longer-prompts: --max-input-tokens refuses the longest.
  longer-outputs: --max-total-tokens limits them on the server, and --speculate speeds decoding.
  token-budget: Raise --max-batch-prefill-tokens.

lacks:
  corrupted: TGI does not count NaN output
  first_tokens: TGI has no counter of first tokens
  handover: TGI does not split prefill from decode
  queue_time_average: TGI has the queue_time histogram instead
  iteration_tokens: TGI does not export tokens per step
  time_to_first_token: &phases TGI times whole requests and batches, not a request's tokens or phases
  inter_token_latency: *phases
  prefill_time: *phases
  decode_time: *phases
  request_n: TGI does not export n
  kv_cache_usage: &cache TGI exports nothing on its KV cache
  prefix_cache_hits: *cache
  prefix_cache_queries: *cache
  prefix_cache_hit_rate: *cache
  preemptions: TGI does not count evicted requests
  finish_reasons: TGI counts finished requests without a reason
  accepted: &http TGI has no HTTP metrics
  response_time: *http
  spec_accepted_tokens: &drafts TGI does not count draft tokens
  spec_draft_tokens: *drafts
  spec_acceptance_rate: *drafts
  spec_accept_length: *drafts
  kv_transfer_failures: TGI does not split prefill from decode
  awake: TGI does not export a sleep state
  start_time: TGI exports no process metrics

unused:
  any: [request_count, request_validation_duration, request_inference_duration, request_skipped_tokens, batch_concat,
    batch_concat_duration, batch_current_max_tokens, batch_max_total_tokens, batch_decode_duration, batch_filter_duration,
    batch_forward_duration, batch_inference_count, batch_inference_duration, batch_inference_failure, batch_next_size]
