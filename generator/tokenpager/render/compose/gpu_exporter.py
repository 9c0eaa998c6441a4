"""NVIDIA's DCGM exporter, and the counters file that makes it export what the catalogue reads."""

from tokenpager.catalogue import load_catalogue
from tokenpager.plan import Plan
from tokenpager.render.compose.syntax import Service, from_bundle, healthcheck, nvidia
from tokenpager.render.layout import Layout

COUNTERS = "stack/dcgm/counters.csv"


def counters() -> str:
    """Field, type and help. The exporter refuses a line with a fourth comma."""
    signals, exporter = load_catalogue().gpu_signals, load_catalogue().gpu_exporter
    return "".join(
        f"{source.metric}, {signal.type}, {signal.title.replace(',', '')} in DCGM's own unit.\n"
        for signal in signals.values()
        for source in exporter.sources.get(signal.name, ())
        if source.metric in exporter.launch.counters
    )


def service(plan: Plan, layout: Layout) -> Service:
    exporter = load_catalogue().gpu_exporter  # whatever the spec's own catalogue files say
    return {
        "image": exporter.launch.gpu_image,
        # It samples every 30 s by default, however often it is scraped.
        "command": ["-f", layout.path(COUNTERS), "-c", str(plan.timing.interval * 1000)],
        # Its Hostname label would be the container's id, and start new series at every upgrade.
        "environment": {"NODE_NAME": "docker-host"},
        "volumes": [from_bundle(COUNTERS)],
        # The image has bash, and no HTTP client.
        "healthcheck": healthcheck(["bash", "-c", f": < /dev/tcp/127.0.0.1/{exporter.port}"]),
        "cap_add": ["SYS_ADMIN"],
        "deploy": nvidia(count="all"),
    }
