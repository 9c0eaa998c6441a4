"""The first spec, written from what running servers or a Prometheus show."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenpager.clients.http import Access, Http, bearer, read_secret
from tokenpager.clients.openai import OpenAI
from tokenpager.errors import UserError
from tokenpager.live.check.contract import read_catalogue_files
from tokenpager.live.check.sources import Sources
from tokenpager.live.check.sources.server import Address, Observation, typed_address
from tokenpager.live.init.draft import Files
from tokenpager.live.init.prometheus import draft_of_prometheus, faults_in_prometheus, where_files_go
from tokenpager.live.init.servers import draft_of_servers
from tokenpager.live.scrape import BadScrape, NoMetrics
from tokenpager.plan import make_plan
from tokenpager.spec import parse_spec


@dataclass(frozen=True)
class Starter:
    text: str
    notes: Sequence[str]
    next_steps: str


def starter_spec(
    urls: Sequence[str], path: Path, files: Files, default_key: str, option: str, model: str | None = None
) -> Starter:
    """`option` is what later commands need in order to find the spec."""
    access = Access(bearer(read_secret(files.api_key) if files.api_key else default_key), files.ca)
    sources = Sources(access=access, catalogue_files=read_catalogue_files(files.catalogue))
    typed = {address.url: (address, url) for url in urls for address in [typed_address(url, access, sources.timeout)]}
    observed = [(address, _observed(sources, url, address)) for address, url in typed.values()]
    store = next((found[0].prometheus for _, found in observed if found[0].prometheus), None)
    if store and len(observed) > 1:
        raise UserError(f"{store.url} is a Prometheus, where init finds the engines by itself; give that URL alone")
    if store:
        draft = draft_of_prometheus(store, observed[0][1], sources.expected, files)
    else:
        draft = draft_of_servers([(address, found[0]) for address, found in observed], sources.expected, files, model)
    if urls and default_key and not files.api_key:
        key = "prometheus.authorization.credentials_file" if store else "api_key_file"
        draft.notes.append(
            f"the key in the environment is not saved; if it is needed, put it in a file and set `{key}`"
        )
    text = draft.text(
        files,
        [name for name, known in sources.catalogue.engines.items() if known.kind == "engine"]
        + [*sources.catalogue.synthetic],
    )
    plan = make_plan(parse_spec(text, str(path)))
    if store:
        return Starter(
            text, [*faults_in_prometheus(store, plan), *draft.notes, *plan.notes], where_files_go(store, option)
        )
    steps = f"Next, run `tokenpager generate{option}`, then `docker compose up` or `tokenpager up{option}`."
    return Starter(text, [*draft.notes, *plan.notes], steps)


def _observed(sources: Sources, url: str, address: Address) -> list[Observation]:
    """A hosted endpoint may answer anything at /metrics, so its list of models decides."""
    try:
        return sources.observe_url(url)
    except (BadScrape, NoMetrics):
        with Http(address.url, address.access, address.timeout) as http:
            owners = {model.engine for model in OpenAI(http).models()}
        if not owners or owners & sources.catalogue.engines.keys():
            raise
        return [Observation(address.url, None)]
