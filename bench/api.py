"""Reads of workload B (5,000 applications, 50,000 allocations) over HTTP, from another process."""

import asyncio
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
import zlib
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from bench._report import report
from bench._workloads import started, workload_b
from fairfill.api.access import TokenFile
from fairfill.cli.server import open_server, run_until_signalled
from fairfill.cli.server_options import ServerOptions
from fairfill.client.api import IN_PARTITION as P

TARGET_MS = 100
REPEATS = 7
PART_BYTES = 64 * 1024


class InstantStarts:
    """Stands in for the Kubernetes driver."""

    def __init__(self, engine) -> None:
        self._engine = engine

    async def run(self) -> None:
        self._engine.resume()

    def act(self, decisions) -> None:
        self._engine.send(*started(decisions, self._engine.now()))


def serve(parent) -> None:
    """With the parts, loop and settings of `fairfill serve --kubernetes`."""
    sys.setswitchinterval(0.0005)
    with tempfile.TemporaryDirectory() as folder:
        run_until_signalled(serve_workload(Path(folder), parent))


async def serve_workload(state: Path, parent) -> None:
    workload = workload_b()
    options = ServerOptions(None, state, "127.0.0.1:0", None, None, (), False, None, None, None)
    async with open_server(options, workload.queues, TokenFile(state / "token"), kubernetes=True) as server:
        await server.take_over()
        engine = server.engine
        engine.apply(*workload.events)
        running = asyncio.create_task(engine.run(InstantStarts(engine)))
        while engine.scheduler.views.queue().waiting_tasks:
            await asyncio.sleep(0.1)
        await engine.flush()
        await asyncio.sleep(1)  # For the ledger's thread to finish its upkeep.
        parent.send(server.url)
        while path := await asyncio.to_thread(parent.recv):
            parent.send(await longest_stall(server.url, path))
        running.cancel()
        await asyncio.wait([running])


async def longest_stall(url: str, path: str) -> float:
    """The most milliseconds for which the request kept the engine from a step."""
    request = asyncio.ensure_future(asyncio.to_thread(timed, url, path))
    longest = 0.0
    while not request.done():
        began = time.thread_time()
        await asyncio.sleep(0)
        longest = max(longest, time.thread_time() - began)
    return 1000 * longest


def timed(url: str, path: str, **headers: str) -> tuple[float, bytes]:
    """Milliseconds from connecting to the last plain byte. Like curl, it decompresses as it reads."""
    began = time.perf_counter()
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    parts = iter(lambda: response.read(PART_BYTES), b"")
    if response.headers["Content-Encoding"] == "gzip":
        parts = map(zlib.decompressobj(16 + zlib.MAX_WBITS).decompress, parts)
    received = list(parts)
    elapsed = 1000 * (time.perf_counter() - began)
    body = b"".join(received)
    connection.close()
    assert response.status == 200, body
    return elapsed, body


def median(url: str, path: str, **headers: str) -> float:
    return statistics.median(timed(url, path, **headers)[0] for _ in range(REPEATS))


def listing(what: str, milliseconds: float) -> None:
    report(
        f"List B's applications, {what}",
        f"{milliseconds:.0f} ms",
        f"{TARGET_MS} ms",
        milliseconds <= TARGET_MS,
    )


def main() -> None:
    server, child_end = multiprocessing.Pipe()
    child = multiprocessing.Process(target=serve, args=(child_end,), daemon=True)
    child.start()
    child_end.close()
    url = server.recv()
    timed(url, "/readyz")

    first, body = timed(url, "/ws/v1/apps")
    apps = json.loads(body)
    assert (len(apps), sum(len(app["allocations"]) for app in apps)) == (5000, 50_000)
    del apps
    listing(f"the first time ({len(body) / 2**20:.0f} MiB)", first)
    listing("again", median(url, "/ws/v1/apps"))
    listing("again, gzip", median(url, "/ws/v1/apps", **{"Accept-Encoding": "gzip"}))

    stalls = {}
    for what, path in {
        "A page of 100 of one queue's applications": "/ws/v1/apps?queue=root.p3&limit=100",
        "One application, with its tasks": f"{P}/application/app-7",
        "The queue tree": f"{P}/queues",
        "5,000 nodes with their allocations": f"{P}/nodes",
        "5,000 nodes, brief": f"{P}/nodes?brief=true",
        "The overview": "/ws/v1/overview",
        "Metrics": "/ws/v1/metrics",
        "10,000 events": "/ws/v1/events/batch",
        "The state dump": "/debug/fullstatedump",
    }.items():
        report(f"{what}: first, and again", f"{timed(url, path)[0]:.0f}, {median(url, path):.0f} ms")
        server.send(path)
        stalls[what] = server.recv()
    worst = max(stalls, key=stalls.get)
    report(f"The loop's longest hold by any of those: {worst.lower()}", f"{stalls[worst]:.0f} ms")
    server.send(None)
    child.join()


if __name__ == "__main__":
    main()
