title: llama.cpp
prefix: "llamacpp:"
port: 8080
switch: add --metrics
has_model: false
version_routes: {/props: build_info}
images: llama[.-]?(cpp|server)

api:
  # Build 9222 wakes up to answer /metrics. A router loads the model for any request that does not say otherwise.
  sleep: {path: /props, key: is_sleeping, wakes: true, unloaded: not loaded, params: {autoload: "false"}}
  tokenize: {text_field: content, template_path: /apply-template, fields: {add_special: true}}
  sampling_defaults: {path: /props, key: default_generation_settings.params}
  cache_switch: cache_prompt
  # Llama 3.2's template prints today's date unless it is given one, which would be drift every midnight.
  chat_fields: {chat_template_kwargs: {date_string: 26 Jul 2024}}

launch:
  program: [llama-server]
  install: install llama.cpp, for example with `conda install -c conda-forge llama.cpp`, and put it on PATH
  args:
    local_model: [--model, "{model}"]
    hub_model: [--hf-repo, "{model}"]
    always: [--alias, "{name}", --metrics]
    gpu: [--n-gpu-layers, 999]
    cpu: [--n-gpu-layers, 0]
  embed: [--embeddings]
  key_variable: LLAMA_API_KEY
  served_names: "[^,]*"
  stages: {loading the model: loading model, warming up: warming up the model}
  gpu_image: ghcr.io/ggml-org/llama.cpp:server-cuda-b12407
  cpu_image: ghcr.io/ggml-org/llama.cpp:server-b12464
  image_program: [/app/llama-server]
  image_env: {LLAMA_CACHE: /root/.cache/huggingface/llama.cpp}
  image_has: curl

sources:
  running: [{metric: "llamacpp:requests_processing"}]
  waiting: [{metric: "llamacpp:requests_deferred"}]
  prompt_tokens: [{metric: "llamacpp:prompt_tokens_total"}]
  generation_tokens: [{metric: "llamacpp:tokens_predicted_total"}]
  # Generated tokens are counted when a request ends, and decode calls as they happen.
  completions: [{metric: "llamacpp:tokens_predicted_total"}]
  progress: [{metric: "llamacpp:n_decode_total"}]
  decode_steps: [{metric: "llamacpp:n_decode_total"}]

# What `diagnose` and `capacity` suggest for each cause. The flags were checked against build 9222.
advice:
  longer-prompts: Raise --ubatch-size for faster prefill, and keep --cache-prompt on.
  longer-outputs: --n-predict sets a limit on the server.
  token-budget: Raise --batch-size.
  sequence-limit: Raise --parallel, and --ctx-size with it.

lacks:
  corrupted: llama.cpp does not count NaN output
  first_tokens: llama.cpp has no counter of first tokens
  handover: llama.cpp does not split prefill from decode
  queue_time: &histograms llama.cpp exports no histograms
  iteration_tokens: *histograms
  time_to_first_token: *histograms
  inter_token_latency: *histograms
  time_per_output_token: *histograms
  prefill_time: *histograms
  decode_time: *histograms
  e2e_latency: *histograms
  request_prompt_tokens: *histograms
  request_generation_tokens: *histograms
  request_n: *histograms
  request_max_tokens: *histograms
  response_time: *histograms
  queue_time_average: llama.cpp does not time its queue
  kv_cache_usage: llama.cpp no longer exports its KV-cache use
  prefix_cache_hits: &cache llama.cpp leaves cached tokens out of its prompt counter, and counts no look-ups
  prefix_cache_queries: *cache
  prefix_cache_hit_rate: *cache
  preemptions: llama.cpp does not count evicted requests
  responses: &requests llama.cpp does not count requests
  accepted: *requests
  finish_reasons: *requests
  aborts: *requests
  errors: llama.cpp does not count errors
  spec_accepted_tokens: &drafts llama.cpp build 9222 exports nothing on speculative decoding
  spec_draft_tokens: *drafts
  spec_acceptance_rate: *drafts
  spec_accept_length: *drafts
  kv_transfer_failures: llama.cpp does not split prefill from decode
  awake: llama.cpp does not export a sleep state
  start_time: llama.cpp exports no process metrics

unused:
  any: [prompt_seconds_total, tokens_predicted_seconds_total, prompt_tokens_seconds, predicted_tokens_seconds,
    n_tokens_max, n_busy_slots_per_decode, kv_cache_usage_ratio, kv_cache_tokens]
