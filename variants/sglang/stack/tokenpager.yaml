# SGLang on one GPU: docker compose -f variants/sglang/docker-compose.yml up
# After an edit: tokenpager generate --spec variants/sglang/stack/tokenpager.yaml
# The image needs NVIDIA driver 580 or newer. With an older one, set ENGINE_IMAGE=lmsysorg/sglang:v0.5.19-cu129.
version: 1

targets:
  chat:
    engine: sglang
    model: qwen3-0.6b
    serve:
      model: Qwen/Qwen3-0.6B
      gpus: 1
      # A share that leaves room for a desktop. For a larger model, remove it.
      args: [--mem-fraction-static, 0.6, --context-length, 8192]
    gpus: {gpu: 0}

# gpus: {price_per_hour: 2.5}   # what you pay for one GPU; until then the cost board asks for it

dashboards:
  portable: false            # the stack does not use them, and the top-level dashboards/ has them

probe:
  source: ../..
