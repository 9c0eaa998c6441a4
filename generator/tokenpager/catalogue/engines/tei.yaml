# From the source of 1.9.3. TEI creates a series when it first has a value, and its counters have no _total.
title: Text Embeddings Inference
prefix: te_
port: 80
switch: metrics are always on, at /metrics of the API port
has_model: false
version_routes: {/info: version}
images: text-embeddings-(inference|router)

api: {embeds: true}

shared:
  finished: &finished {needs: a first finished request, lazy: true}
  # 0.00001 times powers of 1.5, with the rounding noise that TEI writes into `le`.
  timed: &timed
    <<: *finished
    buckets:
      - [0.000015000000000000002, 0.000022500000000000005, 0.00003375000000000001, 0.00005062500000000001,
         0.00007593750000000002, 0.00011390625000000003, 0.00017085937500000006, 0.0002562890625000001,
         0.00038443359375000017, 0.0005766503906250003, 0.0008649755859375004, 0.0012974633789062506,
         0.0019461950683593758, 0.0029192926025390638, 0.004378938903808595, 0.006568408355712893,
         0.009852612533569338, 0.014778918800354007, 0.02216837820053101, 0.033252567300796516, 0.04987885095119478,
         0.07481827642679217, 0.11222741464018826, 0.1683411219602824, 0.2525116829404236, 0.3787675244106354,
         0.568151286615953, 0.8522269299239296, 1.2783403948858942, 1.9175105923288414, 2.876265888493262,
         4.314398832739894, 6.4715982491098405, 9.707397373664762, 14.561096060497142]

sources:
  queue_time: [{<<: *timed, metric: te_request_queue_duration}]
  waiting: [{metric: te_queue_size, lazy: true}]
  iteration_tokens:
    - <<: *finished
      metric: te_batch_next_tokens
      buckets:
        - [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072, 262144, 524288,
           1048576]
  e2e_latency: [{<<: *timed, metric: te_request_duration}]
  # Not te_request_input_length_sum: tokenizing goes on while the model hangs.
  prompt_tokens: [{<<: *finished, metric: te_batch_next_tokens_sum}]
  # One observation for each input of a request. Its edges are powers of 2, up to the longest input allowed.
  request_prompt_tokens: [{<<: *finished, metric: te_request_input_length, edges_vary: true}]
  completions: [{<<: *finished, metric: te_request_duration_count}]
  progress: [{<<: *finished, metric: te_request_duration_count}]
  # A single input on /predict that succeeds is counted twice.
  responses: [{<<: *finished, metric: te_request_count}]
  # The other values of `err` are the client's doing, or a 429. Each input of a request counts.
  errors: [{metric: te_request_failure, counted: {err: inference|missing_values}, needs: a first failed request}]
  aborts: [{metric: te_request_failure, counted: {err: dropped}, needs: a first failed request}]

lacks:
  running: TEI does not export the size of its current batch
  time_to_first_token: &embeds TEI generates no tokens
  inter_token_latency: *embeds
  time_per_output_token: *embeds
  decode_time: *embeds
  generation_tokens: *embeds
  request_generation_tokens: *embeds
  kv_cache_usage: TEI has no KV cache

unused:
  any: [batch_next_size, request_success, request_tokenization_duration, request_inference_duration, embed_count,
    embed_success, embed_duration, embed_tokenization_duration, embed_queue_duration, embed_inference_duration,
    predict_count, predict_success, predict_duration, predict_tokenization_duration, predict_queue_duration,
    predict_inference_duration]
