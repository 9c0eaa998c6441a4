# Each fixed name in tokenpager/names.py, without `tokenpager:`.
replica:
  exporting: 1 while it exports its engine's metrics.
  probe_state: 1 for the probe's verdict, in `state`. No model label.
  reachable: 1 while it is scraped and is no router, or while the probe reaches it. No model label.
  up: 1 while it is exporting or reachable. It keeps its last model when its metrics break.
  started: 1 for two intervals after it restarted or joined.
  load: Requests running and waiting.
  scraped_at: When its engine's metrics were last scraped, in Unix time. No model label.
  silent_seconds: The age of that scrape, once it is over 1m.
  moved_at: The time of each scrape that showed progress.
  still_seconds: The time without progress, up to 15m or twice `prefill_allowance`.
  open_streams: First tokens less ended requests. It drifts, so only its changes mean anything.
  decoding: At each moment of progress, an estimate of the requests past their first token.
  recently_given_up: While it is quiet, the clients that gave up in the last minute.
  handover: Requests in all queues between prefill and decode.
  token_seconds: The time between two tokens of a request.
  normal_token_seconds: The same without slow spells.
  token_rate: Prompt and generated tokens per second, while it decodes.
  slowdown: "`token_seconds` as a multiple of the usual."
  restarted: One sample of 1 for each restart. No model label.
  requests_lost: One sample for each restart, with the requests that it held before.
  recent_restarts: Restarts in 30m, if there were at least 3 and one of them within 15m.
  asleep: 1 while it has been put to sleep. No model label.
  quiet: 1 when it is awake and has made no progress for three intervals, at least 45s.
  slow_replies_total: HTTP responses that took over 1s, abandoned ones too.
  struggling: 1 while its `reason` is `hung`, `backlog` or `paged`. No model label.
  given_up_rate: Requests abandoned per second while it struggles.
  probe_given_up_rate: The probe's among them.
  corrupted_share: The share of the last minute's finished requests that had NaN logits.
  counters_unreliable: Counter resets that no restart explains. While it exists, the replica has no rates. No model label.
  probe_requests_total: The probe's requests by `outcome`, with the model label.
  probe_slo_requests_total: The same by `slo` and `result`.
  demand: The requests per second that it should be able to serve.
rank:
  quiet: 1 when a data-parallel rank has made no progress for `prefill_allowance`. It has the engine's rank label.
model:
  replicas: Replicas up.
  first_seen: When the name first appeared, in Unix time.
  gone: The same, for 1h after the name goes.
  down: 1 while no replica serves it and one should.
  renamed: Present while it is gone and a new name has replaced it.
  abandoned_rate: Requests per second that clients gave up on. On vLLM it is 2xx responses less finished requests, so a lower bound.
  status: A code for each `status` that holds. The overview shows the highest.
target:
  info: 1, with only the labels `target`, `engine` and `role`, which is `prefill`, `decode` or `both`.
  model: 1, naming the target's only model, even after its replicas have gone.
  replicas: Replicas up; 0 rather than absent.
  min_replicas: From the spec, with only the label `target`.
  grace_until: When `startup_grace` ends; 0 once the target has reached its minimum.
  missing_replicas: How many short of the minimum, outside the grace and unless `blind`. It names the model.
  blind: The replicas still heard from, while silence leaves too few.
  recently_paged: 1 for 30m after a fast page.
  failures_hidden: Its failures that a gateway's retries hid from clients. While it exists, they do not page.
  demand: The requests per second that it should be able to serve, which [autoscaling](../autoscale.md) reads.
  used: 1 once it has served a request.
  signals: 1 for each `signal` that it reports.
gpu:
  assigned: 1 for each `UUID` that a target's `gpus` selects.
  count: GPUs that the exporter reports, by `instance`.
  recent_xid: Above 0 for 1h after the error in `xid`.
slo:
  bad_rate: Bad events per second since the previous evaluation. Series with a `part` label are [estimates](../slos.md#requests-that-got-nothing), to be added to the rest.
  events_rate: The same for all events. The probe's requests are subtracted from both, so one sample can be negative; sum before dividing.
  usual_rate: While a model has no replica, its events per second in the last hour.
  missed_rate: The rate that is taken to be lost meanwhile.
  recovered: 1 when the target paged recently and this SLO is no longer being missed.
  bad: Bad events, for each `window` of 5m, 30m, 1h, 2h, 6h, 1d, 3d and the period.
  events: All events, likewise.
  bad_share: Their ratio; absent without events.
  burning: The bad share, for each long `window` whose burn-rate conditions hold.
  objective: From the spec, with only the labels `target`, `slo` and `period`.
  budget_left: 1 when untouched and negative when overspent, over as much of the period as Prometheus holds.
failures:
  bad_rate: Errors per second, without the probe's.
  events_rate: Responses per second, without the probe's.
  latest_bad_share: Their ratio over two intervals; absent without responses.
  recovered: 1 when the target paged recently and requests no longer fail.
gateway:
  backends_paging: Present while a page for one of its targets explains the gateway's own, by kind of `outage`.
  hidden_failures: Recent failed attempts that did not reach a client.
tenant:
  kept: The recent size of each `tenant` that gets series of its own.
