# Uses every way of reading a source that the format has.
title: Odd {{ engine }} $name
prefix: "odd:"
outer_prefixes: [ray_]
has_model: true
labels: {model: served}
switch: pass {{ .Flag }}
sources:
  running:
    - {metric: "odd:active", repeats: [rank]}
    - {metric: "odd:requests", counted: {state: running}}
    - {metric: "odd:busy_percent", scale: 0.08, valid: [0, 100]}
  kv_cache_usage: [{metric: "odd:cache_percent", scale: 0.01, valid: [0, 100]}, {metric: "odd:cache"}]
  generation_tokens: [{metric: "odd:kilotokens_total", scale: 1000, valid: [0, 1000000]}]
  finish_reasons: [{metric: "odd:finished_total", breakdown: why}]
  e2e_latency: [{metric: "odd:latency_seconds", buckets: [[1, 5]]}, {metric: "odd:old_latency_seconds"}]
  responses: [{metric: "odd:succeeded_total", additive: true}, {metric: "odd:failed_total"}]
  errors: [{metric: web_responses_total, has_model: false, counted: {code: 5..}}, {metric: "odd:failed_total"}]
