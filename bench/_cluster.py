"""Seeded control planes, the two schedulers, and a watch that counts bindings at the same cost to both."""

import asyncio
import os
import re
import shutil
import ssl
import time
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import psutil

from fairfill.kubeclient.api import connect
from tests.support.chart import scheduler_kubeconfig
from tests.support.control_plane import ControlPlane
from tests.support.kube_objects import NODES, PODS
from tests.support.kube_server import KubeServer

METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
VERSION = re.compile(rb'"resourceVersion":"(\d+)"')


async def create_all(plane, path, objects):
    objects = iter(objects)
    async with connect(str(plane.kubeconfig)) as api:

        async def work():
            for each in objects:
                await api.post(path, each)

        await asyncio.gather(*(work() for _ in range(16)))


async def seed(folder, nodes, pods):
    with ControlPlane(folder) as plane:
        await create_all(plane, NODES, nodes)
        await create_all(plane, PODS, pods)
        plane.apiserver.kill()
        plane.etcd.terminate()
        plane.etcd.wait()


@contextmanager
def copy_of(seeded, folder):
    shutil.copytree(seeded / "etcd", folder / "etcd")
    with ControlPlane(folder) as plane:
        yield plane
    shutil.rmtree(folder)


def kube_scheduler(plane):
    """Tuned: no client rate limit to speak of, the fewest nodes scored, and little garbage collection."""
    return plane.kube_scheduler(
        env={**os.environ, "GOGC": "400"},
        percentageOfNodesToScore=1,
        profiles=[{"schedulerName": "fairfill"}],
    )


def fairfill(plane):
    """With default settings and the ledger on, as the chart's service account."""
    server = KubeServer(plane.folder / "fairfill", scheduler_kubeconfig(plane))

    @contextmanager
    def running():
        try:
            yield server.launch().process
        finally:
            server.kill()

    return running()


@asynccontextmanager
async def session_for(plane):
    tls = ssl.create_default_context(cafile=plane.ca_file)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    async with aiohttp.ClientSession(
        plane.url,
        connector=aiohttp.TCPConnector(ssl=tls),
        headers={"Authorization": f"Bearer {plane.token}"},
        timeout=aiohttp.ClientTimeout(sock_read=600),
        raise_for_status=True,
    ) as session:
        yield session


@asynccontextmanager
async def bindings(session):
    """Gives a function that waits for some more bindings, and returns the time of each."""
    async with session.get(
        PODS, params={"limit": "1"}, headers={"Accept": METADATA_ONLY.format("List")}
    ) as page:
        version = (await page.json())["metadata"]["resourceVersion"]
    times = asyncio.Queue()

    async def follow(version):
        while True:  # The API server ends a watch that falls a few events behind.
            params = {"watch": "true", "resourceVersion": version, "fieldSelector": "spec.nodeName="}
            async with session.get(
                PODS, params=params, headers={"Accept": METADATA_ONLY.format("")}
            ) as stream:
                async for line in stream.content:
                    if line.startswith(b'{"type":"DELETED"'):  # It has left the unbound pods.
                        times.put_nowait(time.perf_counter())
                    assert not line.startswith(b'{"type":"ERROR"'), line
                    version = VERSION.search(line)[1].decode()

    async def more(count):
        async with asyncio.timeout(300):  # The scheduler may have died.
            return [await times.get() for _ in range(count)]

    async with asyncio.TaskGroup() as group:
        following = group.create_task(follow(version))
        yield more
        following.cancel()


async def events_written(session, expected):
    """How many there are once all have come or no more do, and when the last one came."""
    count, changed = -1, time.perf_counter()
    while count < expected and time.perf_counter() - changed < 3:
        async with session.get("/api/v1/namespaces/default/events", params={"limit": "1"}) as answer:
            page = await answer.json()
        if (now := len(page["items"]) + page["metadata"].get("remainingItemCount", 0)) != count:
            count, changed = now, time.perf_counter()
        await asyncio.sleep(0.25)
    return count, changed


def cpu_seconds(*processes):
    return [sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes]


def peak_mebibytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
