"""How the engine of a `serve` target is started."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tokenpager.catalogue.launch import Launch
from tokenpager.plan import Plan
from tokenpager.render.layout import Layout
from tokenpager.spec.stack import Serve

LOCAL_MODELS = "/models"


@dataclass(frozen=True)
class EngineCommand:
    launch: Launch
    arguments: tuple[str, ...]
    env: Mapping[str, str]
    secret_env: Mapping[str, str]  # variable -> the file to read its value from


def engine_command(plan: Plan, layout: Layout, name: str) -> EngineCommand:
    entry = plan.spec.targets[name]
    serve, launch = entry.serve, _checked_launch(plan, name)
    assert serve, f"{name} is not a serve target"
    is_spread = any(re.fullmatch(launch.parallel_flags or "", flag) for flag in serve.flags)
    cases = {"always", "local_model" if serve.is_local else "hub_model", "gpu" if serve.gpus else "cpu"}
    cases |= {"several_gpus"} if serve.gpus > 1 and not is_spread else set()
    words = [word for case, listed in launch.args.items() if case in cases for word in listed]
    words += launch.listen + (launch.embed if entry.task == "embed" else [])
    host, _, port = layout.listen(layout.engines[name]).rpartition(":")
    model, served_as = model_location(serve, layout), entry.model or serve.model
    values = {"model": model, "name": served_as, "host": host, "port": port, "gpus": str(serve.gpus)}
    arguments = (re.sub(r"\{(\w+)\}", lambda found: values[found[1]], word) for word in words)
    env = launch.env | ({} if serve.gpus else launch.cpu_env) | serve.env
    key = {launch.key_variable: layout.file(entry.api_key_file)} if launch.key_variable and entry.api_key_file else {}
    return EngineCommand(launch, (*arguments, *serve.args), dict(sorted(env.items())), key)


def model_location(serve: Serve, layout: Layout) -> str:
    if not serve.is_local:
        return serve.model
    if layout.user_files is None:
        return f"{LOCAL_MODELS}/{serve.model.rstrip('/').rpartition('/')[2].lstrip('.') or 'model'}"
    return str(layout.user_files / serve.model)


def gpu_indices(plan: Plan) -> dict[str, range]:
    """The GPUs of each `serve` target, handed out in the order of their names so that none is shared."""
    indices, taken = {}, 0
    for name, entry in sorted(plan.spec.targets.items()):
        if entry.serve and entry.serve.gpus:
            indices[name] = range(taken, taken + entry.serve.gpus)
            taken += entry.serve.gpus
    return indices


def _checked_launch(plan: Plan, name: str) -> Launch:
    entry, key = plan.spec.targets[name], ("targets", name)
    launches = {name: engine.launch for name, engine in plan.catalogue.engines.items() if engine.launch.program}
    if not (launch := launches.get(entry.engine)):
        problem = f"can start {', '.join(sorted(launches))}, but not {entry.engine}, whose file has no `launch`"
        raise plan.document.error((*key, "serve"), f"serve: {problem}; start it yourself and give its urls")
    if entry.api_key_file and not launch.key_variable:
        problem = f"{entry.engine} has no variable for a key, and the process list shows arguments"
        remedy = "remove the key, or start the server yourself and give its urls"
        raise plan.document.error((*key, "api_key_file"), f"api_key_file: {problem}; {remedy}")
    served_as = entry.model or (entry.serve.model if entry.serve else "")
    if not re.fullmatch(launch.served_names, served_as):
        problem = f"{entry.engine} cannot serve a model under the name {served_as}"
        raise plan.document.error((*key, "model"), f"model: {problem}; give the target a `model` without : or ,")
    return launch
