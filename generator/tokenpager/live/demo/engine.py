"""How to run vLLM on two CPU cores in about 4 GB."""

SERVED_NAME = "smol"

CPU_ARGS = (
    "--dtype=float32",
    "--max-model-len=1024",
    "--max-num-seqs=4",
    "--enforce-eager",
    "--gpu-memory-utilization=0.2",
)
CPU_ENV = {
    "VLLM_CPU_KVCACHE_SPACE": "1",  # GiB; otherwise it is sized from the machine's memory
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",  # the sampler would need a C++ compiler, and stall the first request to run it
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
