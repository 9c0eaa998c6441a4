"""Gets the files that the spec names to the services that read them.

A mount keeps the host's owner and mode, so Prometheus, running as nobody, could not read a key saved with mode 600.
One short-lived service copies each service's files into a volume of its own instead.
"""

from tokenpager.plan import Plan
from tokenpager.plan.policy import alerting_sections
from tokenpager.render.compose import images
from tokenpager.render.compose.syntax import Service, bind, shell, volume
from tokenpager.render.layout import CONTAINER_ROOT, copied_to, service_name
from tokenpager.spec.passthrough import files_in

COPIER = "copy-secrets"

_COPY = f"""\
for folder in "$2"/*; do
  rm -rf "$folder"/* "$folder"/.[!.]*
  cp -RL "$1/${{folder##*/}}/." "$folder"
  chmod -R u=rwX,go= "$folder"
  chown -R {images.NOBODY} "$folder"
done
"""


def with_copies(services: dict[str, Service], plan: Plan) -> dict[str, Service]:
    readers = {name: paths for name, paths in files_by_service(plan).items() if paths and name in services}
    if not readers:
        return services
    mounts, changed = [], {}
    for name, paths in readers.items():
        sources = {copied_to(path).removeprefix("secrets/"): path for path in sorted(paths)}
        mounts += [bind(source, f"/from/{name}/{copy}") for copy, source in sources.items()]
        mounts.append(volume(f"{name}-secrets", f"/to/{name}"))
        copies = volume(f"{name}-secrets", f"{CONTAINER_ROOT}/secrets") | {"read_only": True}
        changed[name] = services[name] | {
            "volumes": [*services[name]["volumes"], copies],
            "depends_on": {COPIER: {"condition": "service_completed_successfully"}},
        }
    copier = {
        "image": images.PROMETHEUS,  # for its BusyBox, and to pull nothing more
        "entrypoint": shell(_COPY, "/from", "/to"),
        "user": "0:0",
        "network_mode": "none",
        "volumes": mounts,
        "restart": "no",
    }
    return services | changed | {COPIER: copier}


def files_by_service(plan: Plan) -> dict[str, list[str]]:
    spec = plan.spec
    found = {
        "prometheus": files_in(spec.remote_write),
        "alertmanager": files_in([section.receivers.model_dump() for _, section in alerting_sections(spec)]),
        "probe": files_in(spec.prometheus.model_dump()) if spec.prometheus else [],
    }
    for target in plan.targets:
        entry = spec.targets[target.name]
        key = [entry.api_key_file] if entry.api_key_file else []
        access = [*key, *files_in(entry.scrape)]
        found["prometheus"] += [] if entry.selector else access
        found["probe"] += [*access, *([entry.canary.baseline] if entry.canary else [])] if target.probed else []
        if entry.serve:
            found[service_name(target.name)] = key
    return found
