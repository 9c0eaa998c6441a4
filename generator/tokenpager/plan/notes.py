"""What a valid spec leaves unprotected, or probably does not mean."""

import re
from collections.abc import Iterator, Mapping, Sequence

from tokenpager.model import Target
from tokenpager.plan.policy import alerting_sections
from tokenpager.spec.schema import Spec

# A dot, a plus or a bracket alone is ordinary in a host's or a model's name.
_PATTERN = re.compile(r"[*|\\]|\.\+|^[~^]|^=~|\$$|\[[^]]*-[^]]*\]")
_NAMED_AT_MOST = 20


def spec_notes(spec: Spec, targets: Sequence[Target], expects_gpus: bool) -> Iterator[str]:
    yield from _overlaps(spec)
    yield from _patterns(spec)
    yield from _cost(spec, expects_gpus)
    unrun = [target.name for target in targets if target.probed and spec.targets[target.name].selector]
    if unrun and not spec.kubernetes:
        yield (
            f"the rules expect the probe for {_listed(unrun)}, and nothing deploys it for your Prometheus, so "
            "ProbeDown will fire: run `tokenpager probe` and scrape it with `honor_labels: true`, or set `probe: false`"
        )
    # Without either, alerts are read only on the machine that runs the stack.
    is_sent = any(section.receivers.page or section.receivers.ticket for _, section in alerting_sections(spec))
    if is_sent or any(entry.selector for entry in spec.targets.values()):
        unset = [
            f"`alerting.{key}`" for key in ("grafana_url", "runbook_url") if _is_local(getattr(spec.alerting, key))
        ]
        if unset:
            yield f"links in alerts point at localhost, which only this machine can open: set {' and '.join(unset)}"


def _is_local(url: str | None) -> bool:
    return url is None or bool(re.match(r"(?i)https?://(localhost|127\.[\d.]+|\[::1\]|0\.0\.0\.0)([:/]|$)", url))


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_AT_MOST
    return ", ".join(names[:_NAMED_AT_MOST]) + (f" and {more} more" if more > 0 else "")


def _overlaps(spec: Spec) -> Iterator[str]:
    """Selectors that name no label in common are taken to differ: only Prometheus could tell."""
    earlier: dict[str, Mapping[str, set[str]]] = {}
    for name, entry in sorted(spec.targets.items()):
        if not entry.selector:
            continue
        own = {label: set(values) for label, values in entry.selector.items()}
        for other, theirs in earlier.items():
            shared = own.keys() & theirs.keys()
            if shared and not any(own[label].isdisjoint(theirs[label]) for label in shared):
                yield (
                    f"the selectors of {other} and {name} overlap, so a server that matches both is counted twice and "
                    "pages twice: give them different values of one label"
                )
                break
        earlier[name] = own


def _patterns(spec: Spec) -> Iterator[str]:
    selectors = {"gpus.selector": spec.gpus.selector}
    for name, entry in sorted(spec.targets.items()):
        selectors |= {f"targets.{name}.selector": entry.selector, f"targets.{name}.gpus": entry.gpus}
    for key, selector in selectors.items():
        for label, values in sorted((selector or {}).items()):
            for value in filter(_PATTERN.search, values):
                yield (
                    f"{key}: {label}: {value!r} looks like a regex, but is matched as exact text, so it may select "
                    f"nothing: list the values, as in `{label}: [a, b]`"
                )


def _cost(spec: Spec, expects_gpus: bool) -> Iterator[str]:
    if not spec.gpus.price_per_hour:
        return
    uncounted = [name for name, entry in sorted(spec.targets.items()) if not entry.replica_gpus and not entry.gpus]
    if uncounted and len(spec.targets) > 1:
        yield (
            f"no cost or energy panels for {_listed(uncounted)}: say which GPUs serve each, under its `gpus`; for cost "
            "alone, `gpus_per_replica` is enough"
        )
    elif uncounted and not expects_gpus:
        yield (
            "the spec has a GPU price and no GPU metrics, so cost stays empty unless Prometheus already has some: "
            f"set `gpus_per_replica` on {uncounted[0]}, or add `gpus.urls` or `gpus.selector`"
        )
