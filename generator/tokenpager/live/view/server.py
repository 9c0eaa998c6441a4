"""The read-only web server. A request names a board, a time range and variables, and never a query."""

import ipaddress
import json
import socket
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain
from time import time
from urllib.parse import parse_qs, unquote

from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import Unreachable, UserError
from tokenpager.live.html import render
from tokenpager.live.html.pages import PLOTLY, asset, digest
from tokenpager.live.server import Handler, Server
from tokenpager.live.view.home import home_of
from tokenpager.live.view.loading import Message, messages
from tokenpager.live.view.queries import BoardQueries
from tokenpager.live.view.shipped import Shipped, short_title
from tokenpager.live.view.timerange import time_range
from tokenpager.render.runbooks import runbooks

Parameters = Mapping[str, list[str]]

CHARTS_SCRIPT, BOARD_SCRIPT = "tokenpager.live.html:static/charts.js", f"{__package__}:static/board.js"
# With its version in its name, a browser may keep Plotly for good.
_PLOTLY = f"plotly-{version('plotly')}.js"
_PAGE, _CONTROLS, _HOME = (f"{__package__}:static/{name}.js" for name in ("page", "controls", "home"))
# Inside the page, so that a board asks for its data without another round trip.
_SCRIPTS = {"board.html": (CHARTS_SCRIPT, BOARD_SCRIPT, _CONTROLS), "home.html": (_HOME,)}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; script-src 'self' "
    + " ".join(map(digest, (_PAGE, *chain(*_SCRIPTS.values())))),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


@dataclass(frozen=True)
class Response:
    parts: Iterable[str]
    type: str = "text/html"
    status: int = 200
    caching: str = "no-store"


class ViewServer(Server):
    """`connect` makes a client for each page, so that its warnings are that page's."""

    def __init__(
        self, host: str, port: int, shipped: Shipped, connect: Callable[[], Prometheus], names: Collection[str] = ()
    ) -> None:
        self.shipped, self.connect = shipped, connect
        self.names = {name.lower() for name in ("localhost", socket.gethostname(), host, *names)}
        super().__init__(host, port, _Handler)

    @property
    def is_private(self) -> bool:
        return ipaddress.ip_address(str(self.server_address[0])).is_loopback

    def refusal(self, path: str, headers: Mapping[str, str]) -> str | None:
        """Another site could point its own name at this address and read the pages, but it cannot fake an IP."""
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in self.names and not _is_ip(name):
            return f"This server does not answer to the name {name}. If that is its name, add --allow-host {name}"
        follows_a_link = headers.get("sec-fetch-dest") == "document" and not path.startswith("/api/")
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_a_link:
            return "Other sites may link to these pages, but not load them."
        return None

    def answer(self, path: str, parameters: Parameters) -> Response:
        match [unquote(part) for part in path.split("/") if part]:
            case []:
                return self._home()
            # Grafana adds the board's title to its address.
            case ["d", uid, *_] if uid in self.shipped.boards():
                return self._page("board.html", uid, plotly=_PLOTLY)
            case ["api", "d", uid]:
                lines = (json.dumps(message, separators=(",", ":")) + "\n" for message in self._load(uid, parameters))
                return Response(lines, "application/x-ndjson")
            case ["runbooks"]:
                return self._page("runbooks.html", "runbooks", runbooks=runbooks())
            case ["runbooks", name] if runbook := runbooks().get(name.removesuffix(".md")):
                return self._page("runbook.html", "runbooks", runbook=runbook)
            case ["static", name] if name == _PLOTLY:
                return Response([asset(PLOTLY)], "text/javascript", caching="max-age=31536000, immutable")
            case ["api", "health"]:
                return Response(["{}\n"], "application/json")
        return self._page("missing.html", "", 404)

    def _page(self, template: str, current: str, status: int = 200, **context: object) -> Response:
        tabs = {"boards": self.shipped.boards(), "short_title": short_title, "current": current}
        scripts = (_PAGE, *_SCRIPTS.get(template, ()))
        page = render(__package__, template, scripts=scripts, **tabs, **context)
        return Response([page], status=status)

    def _home(self) -> Response:
        now, home, problem, warnings = time(), None, None, []
        try:
            with self.connect() as prometheus:
                overview = next(iter(self.shipped.suited_to(prometheus, now - 3600, now).values()))
                home, warnings = home_of(BoardQueries(overview, prometheus, now - 3600, now)), prometheus.warnings
        except UserError as error:
            problem = str(error)
        return self._page("home.html", "home", home=home, problem=problem, warnings=warnings, now=now)

    def _load(self, uid: str, parameters: Parameters) -> Iterator[Message]:
        selected = {name.removeprefix("var-"): values for name, values in parameters.items() if name[:4] == "var-"}
        asked = {name: values[0] for name, values in parameters.items() if values[0]}
        try:
            # An open page keeps its tabs, though a regenerated bundle may have dropped a board.
            if not (dashboard := self.shipped.boards().get(uid)):
                raise UserError(f"There is no dashboard {uid} any more. Reload the page to see which there are.")
            usual, offset = dashboard["time"], asked.get("utcOffset", "")
            start, end = time_range(
                asked.get("from", usual["from"]),
                asked.get("to", usual["to"]),
                time(),
                int(offset) if offset.removeprefix("-").isdecimal() and len(offset) < 7 else 0,
            )
            with self.connect() as prometheus:
                dashboard = self.shipped.suited_to(prometheus, start, end)[uid]
                yield from messages(BoardQueries(dashboard, prometheus, start, end, selected))
        except UserError as error:
            heading = "Prometheus is unreachable" if isinstance(error, Unreachable) else "This board cannot be drawn"
            yield {"type": "failure", "heading": heading, "text": str(error)}


def _is_ip(name: str) -> bool:
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return False


class _Handler(Handler):
    server: ViewServer
    timeout = 60
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if refusal := self.server.refusal(path, {name.lower(): value for name, value in self.headers.items()}):
            response = Response([refusal, "\n"], "text/plain", 403)
        else:
            try:
                response = self.server.answer(path, parse_qs(query, keep_blank_values=True))
            except UserError as error:
                response = Response([str(error), "\n"], "text/plain", 500)
        self.send_response(response.status)
        own = {"Content-Type": f"{response.type}; charset=utf-8", "Cache-Control": response.caching}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        for part in response.parts if self.command == "GET" else ():
            self.wfile.write(part.encode(errors="replace"))

    do_HEAD = do_GET
