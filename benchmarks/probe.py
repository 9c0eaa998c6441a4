"""What the probe costs for a fleet, and how soon it sees all of it hang. Run `python -m benchmarks.probe`.

The replicas are constructed: one server gives each a real vLLM page, and stands in for Prometheus too. They are idle,
which is the costly case, as each gets requests as well as scrapes.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from tests.support.tools import ROOT, free_port

PAGE = ROOT / "tests/scrapes/drills/after-upgrade.txt"
SIZES = (50, 500)
STEADY_SECONDS = 30


class Fleet:
    def __init__(self, size: int, port: int) -> None:
        self.thawed = asyncio.Event()
        rows = [{"metric": {"instance": f"127.0.0.1:{port}/r{n}"}, "value": [0, "1"]} for n in range(size)]
        replies = {
            b"query": {"status": "success", "data": {"resultType": "vector", "result": rows}},
            b"models": {"data": [{"id": "smol"}]},
            b"completions": {"choices": [{"text": ",", "finish_reason": "length"}]},
        }
        self.bodies = {route: json.dumps(body).encode() for route, body in replies.items()}
        self.bodies[b"metrics"] = PAGE.read_bytes()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0))
            route = head.split()[1].rpartition(b"/")[2]
            if route == b"completions":
                await self.thawed.wait()
            status, body = (200, self.bodies[route]) if route in self.bodies else (404, b"")
            writer.write(b"HTTP/1.0 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))
        except (OSError, asyncio.IncompleteReadError):
            pass
        writer.close()


async def seconds_until(probe: httpx.AsyncClient, state: str, size: int) -> float:
    started = time.monotonic()
    while time.monotonic() < started + 180:
        await asyncio.sleep(1)
        try:
            rows = (await probe.get("/health/fleet")).json()["replicas"]
        except httpx.TransportError:
            continue
        if [row["state"] for row in rows] == [state] * size:
            return time.monotonic() - started
    raise SystemExit(f"not all {size} replicas became {state}")


async def observe(fleet: Fleet, size: int, process: psutil.Process, probe: httpx.AsyncClient) -> float:
    fleet.thawed.set()
    await seconds_until(probe, "serving", size)
    before = sum(process.cpu_times()[:2])
    for _ in range(STEADY_SECONDS // 15):
        page, _ = await asyncio.gather(probe.get("/metrics"), asyncio.sleep(15))
    cores = (sum(process.cpu_times()[:2]) - before) / STEADY_SECONDS
    fleet.thawed.clear()
    stalled = await seconds_until(probe, "stalled", size)
    megabytes = process.memory_info().rss / 1e6
    fleet.thawed.set()
    recovered = await seconds_until(probe, "serving", size)
    series = sum(line.startswith("tokenpager_") for line in page.text.splitlines())
    print(f"| {size} | {cores:.2f} | {megabytes:.0f} MB | {series} | {stalled:.0f} s | {recovered:.0f} s |", flush=True)
    return cores


async def measure(size: int, folder: Path) -> float:
    folder.mkdir()
    port, listen = free_port(), f"127.0.0.1:{free_port()}"
    fleet, target = Fleet(size, port), {"engine": "vllm", "selector": {"job": "vllm"}, "prefill_allowance": "30s"}
    spec = {"version": 1, "prometheus": {"url": f"127.0.0.1:{port}"}, "targets": {"fleet": target}}
    (folder / "tokenpager.yaml").write_text(json.dumps(spec))
    await asyncio.start_server(fleet.serve, "127.0.0.1", port, backlog=2048)
    command = (sys.executable, "-m", "tokenpager", "probe", "--listen", listen)
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, stderr=asyncio.subprocess.DEVNULL)
    try:
        async with httpx.AsyncClient(base_url=f"http://{listen}", trust_env=False, timeout=30) as probe:
            return await observe(fleet, size, psutil.Process(process.pid), probe)
    finally:
        process.terminate()
        await process.wait()


async def main() -> None:
    print("| Replicas | CPU cores | Memory | Series | All stalled after | All serving after |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        small, large = await asyncio.gather(*(measure(size, Path(folder, str(size))) for size in SIZES))
    print(f"\n{SIZES[1] // SIZES[0]} times the replicas take {large / small:.1f} times the CPU.")


if __name__ == "__main__":
    asyncio.run(main())
