# vLLM's own CPU image: docker compose -f variants/cpu/docker-compose.yml up
# After an edit: tokenpager generate --spec variants/cpu/stack/tokenpager.yaml
version: 1

targets:
  chat:
    engine: vllm
    model: smol
    serve:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      gpus: 0
      # On a CPU, --gpu-memory-utilization is a share of RAM.
      args: [--dtype, float32, --max-model-len, 1024, --max-num-seqs, 4, --enforce-eager,
             --gpu-memory-utilization, 0.2]

dashboards:
  portable: false            # the stack does not use them, and the top-level dashboards/ has them

probe:
  source: ../..
