import threading
from contextlib import contextmanager

from tokenpager.live.view.server import ViewServer


@contextmanager
def serving(shipped, connect, names=()):
    """The address of a running viewer."""
    with ViewServer("127.0.0.1", 0, shipped, connect, names) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def settled(page):
    """Waits until every panel in the window shows the answer to the page's address."""
    page.wait_for_selector("#board[aria-busy=false]")
    page.wait_for_function(
        "() => [...document.querySelectorAll('.loading')].every(p => p.getBoundingClientRect().top > innerHeight)"
    )
    return page


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def tiles(holder):
    """Each tile's text and colour, by its name."""
    return holder.locator(".tile").evaluate_all(
        "all => Object.fromEntries(all.map(t => [t.lastChild.innerText, [t.firstChild.innerText, t.classList[1]]]))"
    )
