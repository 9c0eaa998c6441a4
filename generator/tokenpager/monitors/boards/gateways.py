"""The path from gateway to engine to GPU, and who sends the requests. Both boards read recorded series."""

from dataclasses import dataclass, replace
from decimal import Decimal

from tokenpager import names
from tokenpager.model import Target
from tokenpager.monitors import tenants
from tokenpager.monitors.alerts.gpus import identity
from tokenpager.monitors.boards.common import BOUNDS, chart, row
from tokenpager.monitors.boards.gpus import NO_EXPORTER
from tokenpager.monitors.boards.model import Panel, Query, Row
from tokenpager.monitors.boards.recorded import Recorded
from tokenpager.monitors.boards.status import WORDS
from tokenpager.monitors.boards.view import TIME_RANGE, Labels, Queries, View, legend, ratio
from tokenpager.promql import Expr, Matcher, Selector, any_of, by, call, one_of, select, set_label

_P95 = Decimal("0.95")
_NO_TENANTS = "No requests through the gateway lately, or tokenpager's rules are not running here"


@dataclass(frozen=True)
class Layer(Recorded):
    """Some targets, whichever are selected: a page about one layer must open a board that shows both."""

    @property
    def model(self) -> Labels:
        is_gateway = all(target.is_gateway for target in self.targets)
        return (*self.groups, names.TARGET) if is_gateway else super().model

    def of_ours(self, *, model: bool = False) -> tuple[Matcher, ...]:
        return self.group_filters

    def _of_model(self, name: str, *matchers: Matcher) -> Selector:
        return select(name, one_of(names.TARGET, (t.name for t in self.targets)), *self.group_filters, *matchers)

    def _of_replica(self, name: str) -> Selector:
        return self._of_model(name)

    def statuses(self) -> Queries:
        return self.possible((Query(by("max", self.model, self._of_model(names.MODEL_STATUS)), legend(self.model)),))

    def possible(self, queries: Queries) -> Queries:
        """The layers share signals, so the board's own view cannot tell which of them lacks one."""
        return tuple(query for query in queries if self.has(*query.signals))

    def line(self, signal: str, name: str = "", labels: Labels = ()) -> Queries:
        return self.possible(super().line(signal, name, labels))

    def mean(self, signal: str, name: str = "", labels: Labels = ()) -> Queries:
        return self.possible(super().mean(signal, name, labels))


def _layers(view: View) -> tuple[Layer, Layer]:
    plan = view.plan
    behind: tuple[Target, ...] = tuple(target for target in plan.targets if target.gateways)
    return Layer(plan, plan.gateways), Layer(plan, behind or plan.engine_targets)


def path_rows(view: View) -> tuple[Row, ...]:
    gateway, engines = _layers(view)
    return (
        row("Which layer is at fault?", *_verdicts(gateway, engines)),
        row("Where requests are lost", *_losses(gateway, engines)),
        row("Where the time goes", *_times(gateway, engines)),
        row("Routing and GPUs", *_routing(engines)),
    )


def _verdicts(gateway: Layer, engines: Layer) -> tuple[Panel, ...]:
    # A dead gateway counts no failure, and must not read 0%.
    failed = tuple(
        replace(query, expr=query.expr.and_(gateway.replicas(gateway.model).above(0)))
        for query in gateway.possible(gateway.share("errors"))
    )
    advice = "The worst thing known about {}. When both layers are red, start with the engines."
    return (
        Panel("tile", "Gateways", "count", advice.format("each gateway"), gateway.statuses(), states=WORDS),
        Panel("tile", "Engines", "count", advice.format("each model behind one"), engines.statuses(), states=WORDS),
        Panel(
            "tile",
            "Failed for clients now",
            "ratio",
            "Responses that failed after any retry. A client's own 4xx or rate limit is no failure. When it is high "
            "while the engines are green, read the gateway's log.",
            failed,
            levels=((0, "plain"), (0.01, "warning"), (0.05, "bad")),
        ),
    )


def _losses(gateway: Layer, engines: Layer) -> tuple[Panel, ...]:
    lines = {"responses": "all", "gateway_refused": "refused", "errors": "failed", "gateway_no_backend": "no backend"}
    return (
        chart(
            "Responses to clients",
            "requests/s",
            "Refused requests are the clients' own doing, such as a rate limit. When requests fail, compare them with "
            "the failed attempts.",
            *(gateway.line(signal, name) for signal, name in lines.items()),
            width=12,
        ),
        chart(
            "Attempts on the engines",
            "requests/s",
            "When attempts fail and responses do not, retries are hiding a broken backend. When the engines report "
            "no error of their own, the attempts are not reaching them.",
            gateway.line("gateway_failed_attempts", "failed attempts"),
            engines.line("responses", "answered"),
            engines.line("errors", "failed"),
            width=12,
        ),
        chart(
            "Requests in progress",
            "requests",
            "LiteLLM counts the scrape as one. When the gateway holds far more than the engines, they are stuck in it.",
            gateway.line("gateway_in_flight", "in the gateway"),
            engines.line("running", "running"),
            engines.line("waiting", "waiting"),
        ),
        chart(
            "Backends",
            "count",
            "When the gateway sees fewer than are up, check its list of backends and the network between them.",
            gateway.line("gateway_backends_up", "healthy", gateway.replica),
            engines.possible((Query(engines.replicas(engines.model), legend(engines.model, "up")),)),
        ),
        chart(
            "Tokens",
            "tokens/s",
            "When the engines generate more than the gateway delivers, clients are giving up, or going round it.",
            gateway.line("gateway_prompt_tokens", "prompt"),
            gateway.line("gateway_generation_tokens", "delivered"),
            engines.line("generation_tokens", "generated"),
        ),
    )


def _times(gateway: Layer, engines: Layer) -> tuple[Panel, ...]:
    def of_both(signal: str) -> Queries:
        return (*gateway.mean(signal, "at the gateway"), *engines.mean(signal, "in the engine"))

    return (
        chart(
            "Mean time of a request",
            "seconds",
            "When the gateway's time rises above the engines', it goes on retries, the network or the gateway itself.",
            of_both("e2e_latency"),
            engines.mean("queue_time", "in the engine's queue"),
            gateway.mean("gateway_overhead", "gateway's own"),
        ),
        chart(
            "Mean time to first token",
            "seconds",
            "LiteLLM times only streamed requests. When both rise together, open the Request lifecycle board.",
            of_both("time_to_first_token"),
        ),
        chart(
            "Time to reply",
            "seconds",
            "A router's clock stops when a stream starts, so this says nothing of how long a stream takes. When it "
            f"rises while the engines' times do not, look for retries. {BOUNDS}",
            gateway.quantile("gateway_reply_time", _P95),
            gateway.mean("gateway_reply_time", "mean"),
        ),
    )


def _routing(engines: Layer) -> tuple[Panel, ...]:
    each, whole = (engines.value("generation_tokens", labels) for labels in (engines.replica, engines.model))
    share = (each / whole.above(0)).on(*engines.model).group_left()
    gpus = identity(engines.plan)
    busy = by("max", gpus, select(names.copy("gpu_utilisation"), *engines.group_filters))
    return (
        chart(
            "Each replica's share of the work",
            "ratio",
            "Of its model's generated tokens. When equal replicas have unequal shares, check the routing policy.",
            (Query(share, legend(engines.replica), ("generation_tokens",)),),
        ),
        chart(
            "Waiting on each replica",
            "requests",
            "When one replica queues while others do not, the gateway routes unevenly, or that replica is slow.",
            engines.line("waiting", labels=engines.replica),
        ),
        Panel(
            "chart",
            "GPU utilisation",
            "ratio",
            "When clients wait while the GPUs are idle, the time goes before the engine.",
            (Query(busy, legend(("Hostname", "gpu"))),),
            NO_EXPORTER,
            origin="gpus",
        ),
    )


def tenant_rows(view: View) -> tuple[Row, ...]:
    gateway = (*view.groups, names.TARGET)
    each = (*gateway, names.TENANT)

    def rate(stem: str) -> Selector:
        return select(names.per_tenant(stem), *view.group_filters)

    def total(stem: str) -> Expr:
        return by("sum", each, call("sum_over_time", rate(stem).over(TIME_RANGE))) * tenants.interval(view.plan)

    def over_time(title: str, unit: str, description: str, values: Expr) -> Panel:
        query = Query(by("sum", each, values), legend(each))
        return replace(chart(title, unit, description, (query,), width=12), no_data=_NO_TENANTS)

    prompt, generated = "gateway_prompt_tokens_total", "gateway_generation_tokens_total"
    tokens = by("sum", each, any_of([total(prompt), set_label(total(generated), names.PART, "2")]))
    cost = (tokens / by("sum", gateway, tokens).above(0)).on(*gateway).group_left()
    totals = Panel(
        "table",
        "Totals in this time range",
        "count",
        f"Only the largest tenants of each hour are named, and the rest are {names.OTHER_TENANTS}. The share of cost "
        "is the share of all tokens. When you need every tenant by name, run `tokenpager report`.",
        (
            Query(total("responses_total"), "Requests"),
            Query(total("errors_total"), "Failed"),
            Query(total(prompt), "Prompt tokens"),
            Query(total(generated), "Generated tokens"),
            Query(ratio(total("e2e_latency_sum"), total("e2e_latency_count")), "Mean latency", unit="seconds"),
            Query(cost, "Share of cost", unit="ratio"),
        ),
        _NO_TENANTS,
        width=24,
    )
    burst = "When one tenant's line jumps as latency rises for all, give that tenant a rate limit."
    return (
        row("Who uses the gateway?", totals),
        row(
            "Over time",
            over_time("Requests", "requests/s", f"Responses with any status. {burst}", rate("responses_total")),
            over_time("Generated tokens", "tokens/s", f"Counted when a request ends. {burst}", rate(generated)),
            over_time(
                "Failed requests",
                "requests/s",
                "A tenant's own 4xx or rate limit is no failure. When only one tenant fails, check the model it uses.",
                rate("errors_total"),
            ),
            over_time(
                "Mean latency",
                "seconds",
                "Of the requests that succeeded. When only one tenant's rises, its prompts or answers have grown.",
                ratio(rate("e2e_latency_sum"), rate("e2e_latency_count")),
            ),
        ),
    )
