# For each cause: its title, what helps on any engine, and each engine's own flags.
# Flags were checked against vLLM 0.32.0, SGLang 1.0.1, llama.cpp build 9222, TGI's launcher reference and trtllm-serve.
causes:
  more-traffic:
    title: More traffic
    fix: Add replicas, or limit the callers that grew.
    engines:
      vllm: If the KV cache has room, raise --max-num-seqs. --max-num-queued-reqs, in recent releases, sheds the excess.
      sglang: If the KV cache has room, raise --max-running-requests. --max-queued-requests sheds the excess.
      llamacpp: Raise --parallel, and --ctx-size with it.
      tgi: --max-concurrent-requests sheds the excess.
      trtllm: If the KV cache has room, raise --max_batch_size.
  longer-prompts:
    title: Longer prompts
    fix: Find the caller whose prompts grew, and trim its context or give it replicas of its own.
    engines:
      vllm: --long-prefill-token-threshold lets short prompts pass long ones, and --max-model-len refuses the longest.
      sglang: A lower --chunked-prefill-size shortens each prefill step, and --context-length refuses the longest.
      llamacpp: Raise --ubatch-size for faster prefill, and keep --cache-prompt on.
      tgi: --max-input-tokens refuses the longest.
      trtllm: --enable_chunked_prefill keeps them from holding up other requests.
  longer-outputs:
    title: Longer outputs
    fix: Have callers set max_tokens, and look for a changed prompt, stop token or reasoning setting.
    engines:
      vllm: >-
        `--override-generation-config '{"max_new_tokens": N}'` limits them on the server, and --speculative-config
        speeds decoding.
      sglang: --speculative-algorithm speeds decoding.
      llamacpp: --n-predict sets a limit on the server.
      tgi: --max-total-tokens limits them on the server, and --speculate speeds decoding.
      trtllm: --max_seq_len limits them on the server.
  kv-cache:
    title: KV cache exhausted
    fix: Give the cache more room, run fewer requests at once, or add replicas.
    engines:
      vllm: >-
        Raise --gpu-memory-utilization, set `--kv-cache-dtype fp8`, or lower --max-num-seqs.
        Remove any --num-gpu-blocks-override.
      sglang: Raise --mem-fraction-static, set `--kv-cache-dtype fp8_e4m3`, or raise --schedule-conservativeness.
      trtllm: Raise --kv_cache_free_gpu_memory_fraction, or lower --max_batch_size.
  prefix-cache:
    title: Prefix-cache collapse
    fix: >-
      Look for a time stamp or an id that now opens the prompt, and for a router that no longer sends a prefix to the
      same replica.
    engines:
      vllm: Keep --enable-prefix-caching on. If prefixes are evicted, raise --gpu-memory-utilization.
      sglang: Remove any --disable-radix-cache, and set `--schedule-policy lpm`.
  token-budget:
    title: Batch token budget
    fix: Allow more tokens in a step. First tokens come sooner, and the gaps between tokens grow.
    engines:
      vllm: Raise --max-num-batched-tokens.
      sglang: Raise --chunked-prefill-size and --max-prefill-tokens.
      llamacpp: Raise --batch-size.
      tgi: Raise --max-batch-prefill-tokens.
      trtllm: Raise --max_num_tokens.
  bad-replica:
    title: One bad replica
    fix: Take it out of the load balancer, then compare its GPU, host, flags and share of traffic with its peers'.
  gpu-throttling:
    title: GPU throttling
    fix: >-
      Read the reason with `nvidia-smi -q -d PERFORMANCE`. For heat, fix the cooling or move the replica. For power,
      raise the limit with `nvidia-smi --power-limit`.
  restart:
    title: Restart or upgrade
    fix: >-
      If it was a rollout, compare flags and versions, and roll back. If not, read the old process's last log lines.
      Warm a replica up before it gets traffic, and keep a second one serving meanwhile.
  fewer-replicas:
    title: Fewer replicas
    fix: Bring the missing replicas back, or raise the autoscaler's minimum.
  slower-engine:
    title: The same work, done more slowly
    fix: Look for another process on its GPU or CPUs, a CPU limit, or a lower clock.
  outside-engine:
    title: Time outside the engine
    fix: Look at the API server's CPU, which tokenizes prompts and fetches media, and for pauses of the engine's process.
    engines:
      vllm: --api-server-count adds API servers.
      sglang: --tokenizer-worker-num adds tokenizer workers.
  at-capacity:
    title: A standing queue
    fix: Add replicas, or run more requests at once. To see what changed, give an earlier --baseline-end.
    engines:
      vllm: If the KV cache has room, raise --max-num-seqs.
      sglang: If the KV cache has room, raise --max-running-requests.
      llamacpp: Raise --parallel, and --ctx-size with it.
      trtllm: If the KV cache has room, raise --max_batch_size.
  unexplained:
    title: No cause found
    fix: Look for bursts shorter than a scrape, for requests of a new kind, and at the engine's log.
  stalled:
    title: Engine stalled
    fix: >-
      Send it one request. If that hangs, take a stack dump of the engine's processes with py-spy and restart it.
      If it answers, the hang is over, or its gauges were stale.
  not-reporting:
    title: Not reporting
    fix: See whether the servers are running, and whether Prometheus was running and could scrape them.
  errors:
    title: Requests failing
    fix: Read the engine's log for the first error. Failed requests are quick, so they make latency look good.
  slo-missed:
    title: SLO missed
    fix: >-
      The mean hides it, or the baseline was as bad. Look for a few slow requests on the request board, or give an
      earlier --baseline-end.
