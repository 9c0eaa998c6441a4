# What `docker compose up` runs. After an edit: tokenpager generate
# The image needs NVIDIA driver 580 or newer. With an older one, set ENGINE_IMAGE=vllm/vllm-openai:v0.32.0-cu129.
version: 1

targets:
  chat:
    engine: vllm
    model: qwen3-0.6b        # the name that clients ask for, and the model label
    serve:
      model: Qwen/Qwen3-0.6B
      gpus: 1
      # vLLM would ask for 92% of the GPU's memory, which a desktop or WSL2 does not have free. 60% of 8 GB fits this
      # model. For a larger model, or a GPU that does nothing else, raise it to 0.9.
      args: [--gpu-memory-utilization, 0.6, --max-model-len, 8192]
    gpus: {gpu: 0}           # the GPU that the cost board charges to this target

# gpus: {price_per_hour: 2.5}   # what you pay for one GPU; until then the cost board asks for it

dashboards:
  every_engine: true         # also dashboards/engines/, to import without Python

probe:
  source: .                  # build the probe's image from this checkout

# Nobody is paged until there is a receiver. docs/alerting.md has PagerDuty, Slack, email and webhooks.
# receivers:
#   page: {pagerduty_configs: [{routing_key_file: secrets/pagerduty}]}
#   ticket: {slack_configs: [{api_url_file: secrets/slack}]}
