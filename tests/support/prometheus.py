"""A real Prometheus holding series from the past, with our recording rules evaluated over them."""

import struct
import subprocess
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import cramjam
import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.tools import free_port, monitoring_tool, wait_until
from tokenpager.clients.prometheus import Prometheus
from tokenpager.model import RecordingRule
from tokenpager.monitors import rule_files

STALE = object()  # as a value: the series ends here, as after a failed scrape
_STALE_BITS = struct.pack("<Q", 0x7FF0000000000002)


def _varint(number):
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes(encoded) + bytes([number])


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def remote_write(url, series, headers=None):
    """`series` yields (labels with __name__, [(Unix seconds, value or STALE), ...])."""
    stamps, batch = {}, bytearray()

    def send():
        reply = httpx.post(
            url,
            content=bytes(cramjam.snappy.compress_raw(bytes(batch))),
            headers={"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf", **(headers or {})},
            timeout=120,
            trust_env=False,
            verify=False,  # plain HTTP, and loading the CA store is slow
        )
        assert reply.is_success, reply.text
        batch.clear()

    for labels, points in series:
        parts = [_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in sorted(labels.items()) if v]
        for at, value in points:
            if at not in stamps:
                stamp = b"\x10" + _varint(round(at * 1000))
                stamps[at] = (bytes([0x12, 9 + len(stamp), 0x09]), stamp)
            head, stamp = stamps[at]
            parts.append(head + (_STALE_BITS if value is STALE else struct.pack("<d", value)) + stamp)
        batch += _field(1, b"".join(parts))
        if len(batch) > 2**22:
            send()
    if batch:
        send()


def with_staleness(points, times):
    """Ends the series at the first of `times` that follows each run of points."""
    values = dict(points)
    marked, alive = [], False
    for at in times:
        if at in values or alive:
            marked.append((at, values.get(at, STALE)))
        alive = at in values
    return marked


def scraped_series(scrapes, **target_labels):
    """What Prometheus would store from [(Unix seconds, /metrics text, or None for a failed scrape), ...]."""
    points = defaultdict(list)
    for at, text in scrapes:
        points[(("__name__", "up"),)].append((at, float(text is not None)))
        # Without its comments, the parser leaves names alone.
        samples = "\n".join(line for line in (text or "").splitlines() if not line.startswith("#"))
        for family in text_string_to_metric_families(samples):
            for sample in family.samples:
                points[(("__name__", sample.name), *sample.labels.items())].append((at, sample.value))
    times = [at for at, _ in scrapes]
    return [(dict(labels) | target_labels, with_staleness(values, times)) for labels, values in points.items()]


class LoadedPrometheus(Prometheus):
    process: psutil.Process

    def load(self, series):
        remote_write(f"{self.base_url}/api/v1/write", series)

    def record(self, plan, start, end, only=None):
        """Evaluates the plan's recording rules, or those named in `only`, from `start` to `end` and stores the results.

        A rule that reads its own last value finds none, and alerts do not run: promtool scenarios cover those.
        """
        start, end = int(start), int(end)
        groups = [group for groups in rule_files(plan).values() for group in groups]
        for group, rule in ((each, rule) for each in groups for rule in each.rules):
            if isinstance(rule, RecordingRule) and (only is None or rule.name in only):
                # A slower group's totals would otherwise count each event several times.
                step = group.interval if group.name.startswith("tokenpager-tenants") else plan.timing.interval
                times = range(start, end + 1, step)
                self.load(
                    ({**found.labels, **rule.labels, "__name__": rule.name}, with_staleness(found.points, times))
                    for found in self.query_range(rule.expr, start, end, step)
                )

    def request(self, method, path, **options):
        return super().request(method, path, max_bytes=2**31, **options)


@contextmanager
def running_prometheus(major=3, config="", flags=()):
    """`config` is more of prometheus.yml. Samples may be loaded in any order, but not from the future."""
    port = free_port()
    with tempfile.TemporaryDirectory() as name, (Path(name) / "log").open("w") as log:
        folder = Path(name)
        (folder / "prometheus.yml").write_text(f"storage: {{tsdb: {{out_of_order_time_window: 10y}}}}\n{config}")
        command = [
            monitoring_tool("prometheus", major),
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            "--storage.tsdb.retention.time=10y",
            "--storage.tsdb.min-block-duration=1y",
            f"--web.listen-address=127.0.0.1:{port}",
            "--web.enable-remote-write-receiver",
            *flags,
        ]
        process = subprocess.Popen(command, stdout=log, stderr=log)

        def is_ready():
            assert process.poll() is None, (folder / "log").read_text()
            try:
                return httpx.get(f"http://127.0.0.1:{port}/-/ready", trust_env=False, verify=False).is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(is_ready, 60, "Prometheus to start")
            with LoadedPrometheus(f"http://127.0.0.1:{port}", timeout=120) as prometheus:
                prometheus.process = psutil.Process(process.pid)
                yield prometheus
        finally:
            process.kill()
            process.wait()
