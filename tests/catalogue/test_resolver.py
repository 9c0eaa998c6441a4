"""Each signal of each catalogue file, through each of its sources in turn, reads the same in all four evaluators."""

import random
import re
import time
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from statistics import fmean

import pytest

from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tokenpager import names
from tokenpager.live.history.period import Window
from tokenpager.live.history.reader import Reader
from tokenpager.live.history.samples import Steps
from tokenpager.live.scrape import parse_scrape, signal_value
from tokenpager.monitors.boards.portable import Portable

FILES = [str(path) for path in sorted((Path(__file__).parent / "exporters").iterdir())]
CATALOGUE = plan_of({"catalogue": FILES, "targets": {"a": {"engine": "vllm", "urls": ["a:1"]}}}).catalogue
PLAN = plan_of(
    {"catalogue": FILES, "targets": {name: {"engine": name, "selector": {"job": name}} for name in CATALOGUE.engines}}
)
END = int(time.time()) // 60 * 60 - 600
TIMES = range(END - 180, END + 1, 15)
LABEL_VALUES = ("/v1/completions", "/generate", "500", "400", "5xx", "2xx", "200", "", "other")


def value_for(regex, matching=True):
    literals = re.findall(r"[\w./-]+", regex)
    return next(text for text in (*literals, *LABEL_VALUES) if bool(re.fullmatch(regex, text)) == matching)


@dataclass
class Server:
    """It exports one source of one signal. `truth` is the gauge's value, or the counter's rise in a second."""

    exporter: object
    signal: object
    suffix: str
    instance: str
    truth: float = 0
    series: list = field(default_factory=list)  # labels with __name__, a value, and whether it is a rise

    @property
    def has_invalid(self):
        return any(labels.get("shard") == "not available" for labels, *_ in self.series)

    def page(self):
        def line(labels, value, rises):
            pairs = ",".join(f'{key}="{text}"' for key, text in labels.items() if key != "__name__")
            return f"{labels['__name__']}{{{pairs}}} {value * (END - TIMES[0]) if rises else value}\n"

        return "".join(line(*series) for series in self.series) + "last_line 1\n"

    def stored(self):
        for labels, value, rises in self.series:
            points = [(at, value * (at - TIMES[0]) if rises else value) for at in TIMES]
            yield labels | {"job": self.exporter.name, "instance": self.instance}, points


def labels_of(exporter, source):
    model = {exporter.labels.get("model", "model_name"): "m"} if source.has_model else {}
    return model | {label: value_for(regex) for label, regex in (source.matchers | source.counted).items()}


def server_of(exporter, signal, position, suffix, chance):
    source, rises = exporter.sources[signal.name][position], signal.type != "gauge"
    server = Server(exporter, signal, suffix, f"{exporter.name}/{signal.name}{suffix}/{position}")
    name = source.metric + suffix
    spelled = chance.choice([name, name.replace(":", "_")])
    own = {"__name__": chance.choice(["", *exporter.outer_prefixes]) + spelled, **labels_of(exporter, source)}
    if suffix == "_bucket":
        own["le"] = chance.choice(["1", "1.0"])
        server.series.append((own | {"le": "10"}, 1000, rises))
    if exporter.kind == "gpu":
        own |= {re.sub(r".*\{|\}", "", theirs): server.instance for theirs in exporter.labels.values()}
    # Data-parallel ranks each have their own share; the ranks in `repeats` report it again, some of them late.
    low, high = map(float, source.valid or (0, 100))
    highest = min(high, 100) / (TIMES[-1] - TIMES[0] if rises and source.valid else 1)
    shares = [chance.uniform(low, highest) for _ in range(1 if exporter.kind == "gpu" else 2)]
    for shard, share in enumerate(shares):
        server.series.append((own | {"shard": str(shard)}, share, rises))
        server.series += [(own | {"shard": str(shard), rank: "1"}, share * 0.9, rises) for rank in source.repeats]
    for label, regex in (source.matchers | source.counted).items():
        server.series.append((own | {label: value_for(regex, matching=False)}, highest / 2, rises))
    if source.valid and not rises:
        server.series.append((own | {"shard": "not available"}, high * 2 + 1, False))
    join = sum if rises or source.counted else {"sum": sum, "max": max, "avg": fmean}[signal.combine]
    server.truth = join(shares) * float(source.scale)

    # Something must show that it is an engine, unless this source does so alone.
    if exporter.kind != "gpu" and signal.name != "running":
        tested = {other.metric for other in exporter.sources[signal.name]}
        keys = ("running", "prompt_tokens", "completions") if exporter.kind == "engine" else list(exporter.sources)[:1]
        signs = (s for key in keys for s in exporter.sources.get(key, ())[:1])
        if sign := next((sign for sign in signs if sign.metric not in tested), None):
            server.series.append(({"__name__": sign.metric, **labels_of(exporter, sign)}, 0, False))
    return server


def servers_of(exporter, signals):
    chance = random.Random(exporter.name)
    return [
        server_of(exporter, signals[name], position, suffix, chance)
        for name, sources in exporter.sources.items()
        for position in range(len(sources))
        for suffix in signals[name].suffixes
    ]


ENGINES = {name: servers_of(engine, CATALOGUE.signals) for name, engine in CATALOGUE.engines.items()}
GPUS = {name: servers_of(exporter, CATALOGUE.gpu_signals) for name, exporter in CATALOGUE.gpu_exporters.items()}


@pytest.fixture(scope="module")
def prometheus():
    with running_prometheus() as store:
        for servers in (*ENGINES.values(), *GPUS.values()):
            store.load(series for server in servers for series in server.stored())
            store.load(
                ({"__name__": "up", "job": s.exporter.name, "instance": s.instance}, [(t, 1) for t in TIMES])
                for s in servers
            )
        signals = (*CATALOGUE.signals.values(), *CATALOGUE.gpu_signals.values())
        copies = {names.copy(signal.stem(suffix)) for signal in signals for suffix in signal.suffixes}
        replicas = {name for name in vars(names).values() if str(name).startswith("tokenpager:replica:")}
        store.record(PLAN, END - 60, END, only=copies | replicas)
        yield store


def answer(prometheus, query, server):
    text = re.sub(r"\$(model|replica|gpu_host)", ".*", str(query)).replace("$__rate_interval", "2m")
    found = [s for s in prometheus.query(text, END) if s.labels["instance"] == server.instance]
    values = [s.value for s in found if s.labels.get("le", "1") in ("1", "1.0")]
    return sum(values) if values else None


def from_copies(prometheus, server, target):
    signal = server.signal
    copy = f'{names.copy(signal.stem(server.suffix))}{{target="{target}"}}'
    values = copy if signal.type == "gauge" else f"irate({copy}[1m])"
    return answer(prometheus, f"{signal.operator} by (instance, le) ({values})", server)


def from_scrape(server):
    le = Decimal(1) if server.suffix == "_bucket" else None
    value = signal_value(parse_scrape(server.page()), server.exporter, server.signal, server.suffix, le=le)
    return value if value is None or server.signal.type == "gauge" else value / (END - TIMES[0])


def per_second(server, values):
    return values[-1] if server.signal.type == "gauge" else values[-1] / 15


def history_of(prometheus, target):
    return Reader(prometheus, PLAN, target, Steps.over(Window(END - 60, END), 15))


def assert_all_agree(server, **found):
    assert found == pytest.approx(dict.fromkeys(found, server.truth)), server.instance


@pytest.mark.parametrize("target", PLAN.targets, ids=lambda target: target.name)
def test_an_engines_signals(prometheus, target):
    board, history = Portable(PLAN, (target,), target.engine), history_of(prometheus, target)
    for server in ENGINES[target.name]:
        name, suffix = server.signal.name, server.suffix
        past = history.read(name, suffix, Decimal(1) if suffix == "_bucket" else None)
        (values,) = (values for replica, values in past.items() if replica.name == server.instance)
        assert_all_agree(
            server,
            rules=from_copies(prometheus, server, target.name),
            portable=answer(prometheus, board.value(name, (*board.replica, "le"), suffix), server),
            scrape=from_scrape(server),
            history=per_second(server, values),
        )
        if server.signal.operator == "sum" and suffix == server.signal.suffixes[-1] and not server.has_invalid:
            total = answer(prometheus, board.reader.by_host(name), server)
            assert_all_agree(server, by_host=total / (1 if server.signal.type == "gauge" else END - TIMES[0]))
        if name == "running":
            assert answer(prometheus, board.replicas(board.replica), server) == 1
            assert answer(prometheus, f'{names.REPLICA_EXPORTING}{{target="{target.name}"}}', server) == 1


@pytest.mark.parametrize("position", range(len(GPUS)), ids=list(GPUS))
def test_a_gpu_exporters_signals(prometheus, position):
    target, servers = PLAN.targets[0], list(GPUS.values())[position]
    board, history = Portable(PLAN, (target,), target.engine).gpu_queries()[position], history_of(prometheus, target)
    for server in servers:
        name = server.signal.name
        (values,) = (values for gpu, values in history.read_gpus(name).items() if server.instance in gpu[-1])
        assert_all_agree(
            server,
            rules=from_copies(prometheus, server, ""),
            portable=answer(prometheus, board(name, "" if server.signal.type == "gauge" else "rate"), server),
            scrape=from_scrape(server),
            history=per_second(server, values),
        )
