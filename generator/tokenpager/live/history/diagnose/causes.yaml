# Each cause's title, and what helps on any engine. An engine's own flags are under `advice` in its catalogue file.
more-traffic:
  title: More traffic
  fix: Add replicas, or limit the callers that grew.
longer-prompts:
  title: Longer prompts
  fix: Find the caller whose prompts grew, and trim its context or give it replicas of its own.
longer-outputs:
  title: Longer outputs
  fix: Have callers set max_tokens, and look for a changed prompt, stop token or reasoning setting.
kv-cache:
  title: KV cache exhausted
  fix: Give the cache more room, run fewer requests at once, or add replicas.
prefix-cache:
  title: Prefix-cache collapse
  fix: >-
    Look for a time stamp or an id that now opens the prompt, and for a router that no longer sends a prefix to the
    same replica.
token-budget:
  title: Batch token budget
  fix: Allow more tokens in a step. First tokens come sooner, and the gaps between tokens grow.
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
at-capacity:
  title: A standing queue
  fix: Add replicas. To see what changed, give an earlier --baseline-end.
sequence-limit:
  title: Sequence limit
  fix: Let it run more requests at once, which makes each a little slower, or add replicas.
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
gateway:
  title: The gateway
  fix: >-
    Read the gateway's log, and check its CPU and the services that it waits for, such as its database.
    Then check its list of backends, and the network between it and them.
tenant-burst:
  title: One tenant's burst
  fix: Give that tenant a rate limit at the gateway, or replicas of its own.
