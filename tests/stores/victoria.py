"""Real VictoriaMetrics, vmauth and vmalert on loopback."""

from contextlib import contextmanager

import httpx
import yaml

from tests.support.prometheus import remote_write
from tests.support.tools import free_port, monitoring_tool, wait_until
from tokenpager.clients.prometheus import Prometheus
from tokenpager.live.up.children import Child, stop


@contextmanager
def running(program, folder, flags):
    address = f"127.0.0.1:{free_port()}"
    command = [str(monitoring_tool(program)), f"-httpListenAddr={address}", *flags]
    child = Child(command, folder / f"{program}-{address.rpartition(':')[2]}.log", cwd=folder)

    def is_ready():
        assert child.process.poll() is None, child.log_tail()
        try:
            return httpx.get(f"http://{address}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        wait_until(is_ready, 60, f"{program} to start")
        yield f"http://{address}"
    finally:
        stop([child], grace=0)


class Victoria(Prometheus):
    def load(self, series):
        remote_write(f"{self.base_url}/api/v1/write", series)
        assert self.request("GET", "/internal/force_flush").status == 200


@contextmanager
def victoria_metrics(folder, flags=()):
    own = [f"-storageDataPath={folder}/data-{free_port()}", "-memory.allowedBytes=256MiB"]
    with running("victoria-metrics", folder, [*own, *flags]) as url, Victoria(url, timeout=60) as store:
        yield store


def vmauth(folder, store_url, token, tenant):
    """Lets through only requests with both the token and the tenant header."""
    route = {"src_headers": [f"X-Scope-OrgID: {tenant}"], "url_prefix": store_url}
    (folder / "vmauth.yml").write_text(yaml.safe_dump({"users": [{"bearer_token": token, "url_map": [route]}]}))
    return running("vmauth", folder, [f"-auth.config={folder}/vmauth.yml"])
