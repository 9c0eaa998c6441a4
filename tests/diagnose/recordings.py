"""Real vLLM under induced faults, as benchmarks/diagnose_record.py saves it, and the right answer for each period."""

import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path

from tests.support.prometheus import STALE, scraped_series, with_staleness
from tokenpager.catalogue import load_catalogue
from tokenpager.live.history.diagnose.periods import Periods
from tokenpager.live.history.fleets import SIGNALS
from tokenpager.live.history.period import Window

FOLDER = Path(__file__).parent / "recordings"
FAULTS = FOLDER / "faults.json.gz"
# The same faults on a server with time to spare, so that no queue forms.
LIGHT = FOLDER / "light.json.gz"
# Its freeze caught a prefill under way.
BUSY = FOLDER / "busy.json.gz"
HELD_OUT = FOLDER / "held-out.json.gz"
# The first five minutes of another run, on a machine so busy that the server fell behind from the start.
STARVED = FOLDER / "starved.json.gz"
# Two freezes and an overload under `tokenpager up` with the probe, scraped every 15 s. Clients give up after 30 s.
DRILL = FOLDER / "drill.json.gz"
FORMAT = 1
# The cause that each phase was made to have.
INDUCED = {
    "more-traffic": "more-traffic",
    "longer-prompts": "longer-prompts",
    "longer-outputs": "longer-outputs",
    "prefix-cache": "prefix-cache",
    "kv-cache": "kv-cache",
    "token-budget": "token-budget",
    "restart": "restart",
    "slowed-worker": "slower-engine",
    "frozen-worker": "stalled",
}
_KEPT_BUCKETS = r'vllm:(request_(generation|prompt)_tokens|iteration_tokens_total)_bucket|.*_bucket.*le="(2|10)\.0"'


def save(path, scrapes, phases, commands, version, buckets=_KEPT_BUCKETS, **more):
    """Keeps the series that diagnose and capacity read."""
    sources = load_catalogue().engines["vllm"].sources
    metrics = "|".join(source.metric for signal in SIGNALS for source in sources.get(signal, ()))
    kept = re.compile(f"({metrics})(_sum|_count)?[{{ ]|{buckets}")
    cut = [(round(at, 3), text and "\n".join(filter(kept.match, text.splitlines()))) for at, text in scrapes]
    times = [at for at, _ in cut]
    series = []
    for labels, points in scraped_series(cut):
        values = {at: round(value, 4) for at, value in points if value is not STALE}
        series.append({"labels": labels, "values": [values.get(at) for at in times]})
    data = {"format": FORMAT, "vllm": version, "commands": commands, "phases": phases, "times": times, "series": series}
    path.write_bytes(gzip.compress(json.dumps(data | more, separators=(",", ":")).encode(), mtime=0))


@dataclass(frozen=True)
class Case:
    name: str
    job: str
    periods: Periods
    cause: str | None  # None: healthy


class Recording:
    """It is moved to a day long past, so that no clock finds it in the future."""

    def __init__(self, path, start=1_750_000_000):
        self.name = path.name.removesuffix(".json.gz")
        self.data = json.loads(gzip.decompress(path.read_bytes()))
        assert self.data["format"] == FORMAT
        self.shift = round(start - self.data["times"][0])
        self.times = [at + self.shift for at in self.data["times"]]
        self.phases = {
            phase["phase"]: Window(round(phase["start"] + self.shift), round(phase["drained"] + self.shift))
            for phase in self.data["phases"]
        }

    def series(self, job=None):
        for series in self.data["series"]:
            points = [(at, value) for at, value in zip(self.times, series["values"], strict=True) if value is not None]
            yield (
                series["labels"] | {"job": job or self.name, "instance": "vllm:8000"},
                with_staleness(points, self.times),
            )
        if not job:
            yield from self._fleet()

    def _fleet(self):
        """Assembled, since one server ran at a time: each replica's second half is a different real phase."""
        healthy, slowed = self.phases["healthy"], self.phases["slowed-worker"]
        for replica, phase in enumerate(("healthy-again", "healthy", "slowed-worker")):
            later = Window(self.phases[phase].start, self.phases[phase].start + slowed.seconds)
            for series in self.data["series"]:
                if points := self._spliced(series, healthy, later):
                    yield series["labels"] | {"job": f"{self.name}-fleet", "instance": f"vllm-{replica}:8000"}, points

    def _spliced(self, series, first, second):
        known = [(at, value) for at, value in zip(self.times, series["values"], strict=True) if value is not None]
        head, tail = ([point for point in known if part.start <= point[0] < part.end] for part in (first, second))
        if not head or not tail:
            return []
        counts = series["labels"]["__name__"].endswith(("_total", "_sum", "_count", "_bucket"))
        later, more = head[-1][0] - tail[0][0], head[-1][1] - tail[0][1] if counts else 0
        # Never below the value before it, which rounding could make it.
        return head + [(at + later, max(value + more, head[-1][1] * counts)) for at, value in tail[1:]]

    def cases(self):
        phases, healthy = self.phases, self.phases["healthy"]
        for phase, cause in INDUCED.items():
            if phase in phases:
                yield Case(phase, self.name, Periods(phases[phase], healthy), cause)
        after = Window(healthy.end, healthy.end + phases["slowed-worker"].seconds - 2)
        yield Case("bad-replica", f"{self.name}-fleet", Periods(after, healthy), "bad-replica")
        yield Case("healthy-again", self.name, Periods(phases["healthy-again"], healthy), None)
        for name, share in (("healthy-second-half", 1 / 2), ("healthy-last-third", 2 / 3)):
            cut = round(healthy.start + healthy.seconds * share)
            yield Case(name, self.name, Periods(Window(cut, healthy.end), Window(healthy.start, cut)), None)
