# What the reference says of an alert beyond its runbook's first paragraph.
ClientsGivingUp: It needs vLLM's HTTP metrics and five such requests a minute, and clears 30s late.
CountersAlternating: The first jump upwards looks like real work, so a rate can be false for a scrape or two.
CrashLooping: >-
  A restart is a later process start time, which only vLLM exports. Elsewhere it is a counter that falls after a failed
  scrape, which misses a restart between two scrapes or of a server that served nothing.
DecodingSlow: >-
  The usual time is the 75th percentile without slow spells, known after two minutes of decoding. Three times the usual
  tokens per second counts as a larger batch. It misses a replica that was slow from its start, and steps of over 6s on
  llama.cpp and TGI. TensorRT-LLM reports only finished requests, and SGLang no unstreamed answer of under 50
  tokens. After two hours, the slow speed is the usual one.
EngineStalled: >-
  Without the probe, a hung vLLM whose gauges read 0 pages only if about one client in five seconds gives up, and gauges
  that an engine left stale page falsely. A prefill that halts others' decoding pages as a hang, so use chunked prefill.
ErrorRateHigh: It judges the last 3m, and needs 10 errors in 30m.
ErrorRateSevere: It judges the last minute, and needs 5 errors in 3m.
HandoverStuck: >-
  SGLang 1.0.1 refreshes these gauges only with a batch or when fully idle, so requests that get stuck on an idle server
  are missed. The probe sees those if its `url` is the router's.
KvCacheFull: The average is over 5m.
ModelVanished: >-
  A model that dies within 30m of a new one appearing is taken for a rename, which is a ticket. Give each model its own
  target to rule that out.
MonitoringBlind: It fires when fewer than `min_replicas` are still heard from, and neither holds back a page nor is held back.
OutputCorrupted: vLLM counts them only with `VLLM_COMPUTE_NANS_IN_LOGITS=1`. Garbage without NaN values is for the canary.
RankStalled: It cannot see a rank that froze with no request on its gauges. On SGLang it needs 0.5.8 or later.
ReplicaDown: It is left out for listed servers with `min_replicas` of 0.
ReplicasBelowMinimum: >-
  The minimum holds for each value of `labels.group_by`. The grace starts again after Prometheus was off for over a minute.
RequestsFailing: >-
  It needs 5 errors in 3m. Like the other error pages, it lasts until requests succeed again or none has come for 10m.
RulesFailing: It fires from the fourth lost evaluation in 10m.
SloBurnFast: >-
  These are the SRE Workbook's rates, with short windows of 5m and 30m. The short window must stay bad for longer than its
  own length, and the 6h one waits for two hours of trouble, so a burst or two does not page. For 30m after a faster page,
  it and ErrorRateHigh fire only while requests still go wrong. Thresholds are capped at 90% of requests.
SloBurnSevere: >-
  It needs 5 misses in 3m, and reads only what the engine measured. An objective below 90% needs five times its budget.
SloBurnSlow: The short windows are 2h and 6h, and it needs 10 misses.
Watchdog: Route it to a dead man's switch. Its label `source="tokenpager"` tells it from kube-prometheus's.
