"""The whole Kubernetes driver beside a make-believe API server, for loads that a real one is too slow for."""

import asyncio
import selectors
import time
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from fairfill.config.builtin import KUBERNETES
from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.kube.driver import KubernetesDriver
from fairfill.kube.view import ClusterView, all_synced
from fairfill.runtime.engine import Engine
from tests.support.kube_server import stamp
from tests.support.simulated import EPOCH


async def _nothing(*_):
    return ()


def run_without_waiting(story):
    """Whenever the loop would sleep, the process's clocks jump ahead instead.

    Otherwise they move only a microsecond for each turn of the loop, so a story goes the same way each time.
    """
    skipped = 0.0

    class Skipping(selectors.DefaultSelector):
        def select(self, timeout=None):
            nonlocal skipped
            skipped += timeout + 1e-6
            return []

    clocks = {
        "time_ns": lambda: EPOCH + int(skipped * 1e9),
        "time": lambda: EPOCH / 1e9 + skipped,
        "monotonic": lambda: 1000 + skipped,
        "thread_time": lambda: 0.0,
    }
    with (
        patch.multiple(time, **clocks),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(Skipping())) as runner,
    ):
        return runner.run(story)


class PaperApi:
    """Every list is empty, and objects come by the watches. Writes succeed, and only pods are kept."""

    read_only = False

    def __init__(self):
        self.pods = {}  # By path.
        self.writes = Counter()
        self._streams = {}
        self._versions = count(2)

    def put(self, collection, body, kind="MODIFIED"):
        meta = body["metadata"]
        meta["resourceVersion"] = version = str(next(self._versions))
        meta.setdefault("uid", f"uid-{version}")
        meta.setdefault("creationTimestamp", stamp(time.time()))
        if collection == "pods":
            path = f"/api/v1/namespaces/{meta.setdefault('namespace', 'default')}/pods/{meta['name']}"
            self.pods.pop(path) if kind == "DELETED" else self.pods.update({path: body})
        self._streams[collection].put_nowait(msgspec.json.encode({"type": kind, "object": body}) + b"\n")
        return body

    def remove(self, collection, body):
        self.put(collection, body, "DELETED")

    async def credentials(self):
        return SimpleNamespace(proxy="so that bindings come through `post`")

    async def get(self, path, into, **_):
        self._streams[path.rpartition("/")[2]] = asyncio.Queue()
        return msgspec.convert({"metadata": {"resourceVersion": "1"}}, into)

    @asynccontextmanager
    async def open(self, method, path, *_):
        async def lines():
            for number in count():
                yield await self._streams[path.rpartition("/")[2]].get()
                if not number % 100:
                    await asyncio.sleep(0)

        yield SimpleNamespace(content=SimpleNamespace(iter_any=lines), close=lambda: None)

    async def post(self, path, body, **_):
        parent, _, verb = path.partition("?")[0].rpartition("/")
        self.writes[verb] += 1
        if verb == "binding" and (pod := self.pods.get(parent)):
            pod["spec"]["nodeName"] = body["target"]["name"]
            pod["metadata"]["annotations"].update(body["metadata"]["annotations"])
            self.put("pods", pod)
        elif verb == "pods" and f"{path}/{body['metadata']['name']}" not in self.pods:
            body["metadata"]["namespace"] = parent.rpartition("/")[2]
            self.put("pods", body)
        await asyncio.sleep(0)

    async def patch(self, path, body, *_, **__):
        self.writes["status"] += 1
        if pod := self.pods.get(path.removesuffix("/status")):
            pod["status"] = body["status"]
            self.put("pods", pod)

    async def delete(self, path, *_, **__):
        if path in self.pods:
            self.remove("pods", self.pods[path])
        await asyncio.sleep(0)


@asynccontextmanager
async def paper_cluster():
    api = PaperApi()
    view = ClusterView(api, ["fairfill"])
    recorder = SimpleNamespace(record=lambda _: None, flush=_nothing, full=False)
    lease = SimpleNamespace(name="paper", recorded="", held=_nothing, renew_early=_nothing)
    engine = Engine(Scheduler(parse_config(KUBERNETES).partition, view.constraints), recorder)
    driver = KubernetesDriver(api, engine, view, _nothing, False, lease)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(view.run())]
        await all_synced(view.watches)
        tasks.append(group.create_task(engine.run(driver)))
        yield api, driver
        for task in tasks:
            task.cancel()
