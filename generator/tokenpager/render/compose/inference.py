"""The service that runs a `serve` target's engine."""

from typing import Any

from tokenpager.plan import Plan
from tokenpager.render.compose.syntax import (
    Interpolated,
    Service,
    bind,
    healthcheck,
    nvidia,
    published,
    python_get,
    shell,
    volume,
)
from tokenpager.render.engines import engine_command, gpu_indices, model_location
from tokenpager.render.layout import CONTAINER_ROOT, Layout, copied_to, port_of, published_port, service_name
from tokenpager.units import duration

_MODEL_CACHE = "/root/.cache/huggingface"
# The key is read inside the container, so neither `docker inspect` nor the process list shows it.
_WITH_KEY = 'key=$(tr -d "\\r" < "$2"); export "$1=$key"; shift 2; exec "$@"'


def engine_services(plan: Plan, layout: Layout) -> dict[str, Service]:
    services = {service_name(name): _service(plan, layout, name) for name in layout.engines}
    # One variable cannot replace different images, so then each service has its own.
    is_shared = len({service["image"] for service in services.values()}) == 1
    for name, service in services.items():
        variable = "ENGINE_IMAGE" if is_shared else f"ENGINE_IMAGE_{name.upper().replace('-', '_')}"
        service["image"] = Interpolated(f"${{{variable}:-{service['image']}}}")
    return services


def _service(plan: Plan, layout: Layout, name: str) -> Service:
    entry, command = plan.spec.targets[name], engine_command(plan, layout, name)
    serve, port = entry.serve, port_of(layout.engines[name])
    assert serve
    launch = command.launch
    entrypoint = launch.image_program or launch.program
    for variable in command.secret_env:
        entrypoint = shell(_WITH_KEY, variable, f"{CONTAINER_ROOT}/{copied_to(entry.api_key_file or '')}", *entrypoint)
    curl = ["curl", "-fsS", f"http://127.0.0.1:{port}{launch.health_path}"]
    check = curl if launch.image_has == "curl" else python_get(port, launch.health_path)
    # A variable without a value is taken from the shell, and left unset if the shell lacks it.
    passed = dict.fromkeys(sorted({"HF_TOKEN", *serve.pass_env}))
    return {
        "image": _image(plan, name),
        "entrypoint": entrypoint,
        "command": command.arguments,
        "environment": {**launch.image_env, **command.env, **passed},
        "ports": published("ENGINE_BIND", published_port(plan, name), port),
        "volumes": [
            volume("models", _MODEL_CACHE),
            *([bind(serve.model, model_location(serve, layout))] if serve.is_local else []),
        ],
        # SGLang's /health generates a token, and gives up after 20 s.
        "healthcheck": healthcheck(check, start_period=duration(entry.startup_grace), timeout="25s"),
        **_hardware(plan, name),
    }


def _image(plan: Plan, name: str) -> str:
    entry = plan.spec.targets[name]
    serve, launch = entry.serve, plan.catalogue.engines[entry.engine].launch
    assert serve
    if not (image := serve.image or (launch.gpu_image if serve.gpus else launch.cpu_image)):
        problem = f"no image is known for {entry.engine} on a {'GPU' if serve.gpus else 'CPU'}"
        raise plan.document.error(("targets", name, "serve"), f"serve: {problem}; name one under `image`")
    return image


def _hardware(plan: Plan, name: str) -> dict[str, Any]:
    indices = gpu_indices(plan)
    if name not in indices:
        return {"shm_size": "4g", "cap_add": ["SYS_NICE"]}
    # With a count, Docker gives every service the same first GPUs.
    which = {"device_ids": list(map(str, indices[name]))} if len(indices) > 1 else {"count": len(indices[name])}
    return {"ipc": "host", "deploy": nvidia(**which)}
