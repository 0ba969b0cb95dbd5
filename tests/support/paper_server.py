"""A make-believe API server with a memory and with faults, and a Fairfill that can be killed beside it."""

import asyncio
import time
from bisect import bisect_right
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import msgspec

from fairfill.core.scheduler import Scheduler
from fairfill.kube.driver import KubernetesDriver
from fairfill.kube.view import ClusterView, all_synced
from fairfill.kubeclient.api import ApiError
from fairfill.runtime.engine import Engine
from tests.support.kube_server import stamp


def is_live(pod):
    return pod["status"].get("phase") not in ("Succeeded", "Failed")


def set_condition(pod, **condition):
    others = [each for each in pod["status"].get("conditions", ()) if each["type"] != condition["type"]]
    pod["status"]["conditions"] = [*others, condition]


class FaultyApi:
    """Objects are kept by name, so no two namespaces may use the same. It also plays the kubelets."""

    read_only = False

    def __init__(self, random, on_binding):
        self.objects = defaultdict(dict)
        self.spans = {}  # By uid: when each pod got its node, and when it gave it up.
        self.lag = self.error_rate = 0
        self._random, self._on_binding = random, on_binding
        self._history = defaultdict(list)
        self._changed = defaultdict(asyncio.Event)
        self._version = 1

    def put(self, collection, body, kind="MODIFIED"):
        meta = body["metadata"]
        self._version += 1
        meta["resourceVersion"] = str(self._version)
        meta.setdefault("uid", f"uid-{self._version}")
        meta.setdefault("creationTimestamp", stamp(time.time()))
        self.objects[collection][meta["name"]] = body
        if kind == "DELETED":
            del self.objects[collection][meta["name"]]
        if collection == "pods":
            body.setdefault("status", {})
            if "nodeName" in body["spec"]:
                span = self.spans.setdefault(meta["uid"], [time.time(), None])
                if span[1] is None and (kind == "DELETED" or not is_live(body)):
                    span[1] = time.time()
        line = msgspec.json.encode({"type": kind, "object": body}) + b"\n"
        self._history[collection].append((self._version, line))
        self._changed.pop(collection, asyncio.Event()).set()
        return body

    def remove(self, collection, body):
        if self.objects[collection].get(body["metadata"]["name"]) is body:
            if collection == "pods":
                body["metadata"] |= {"deletionTimestamp": stamp(time.time()), "deletionGracePeriodSeconds": 0}
            self.put(collection, body, "DELETED")

    def finish(self, pod, exit_code):
        state = {"terminated": {"exitCode": exit_code, "finishedAt": stamp(time.time())}}
        statuses = [{"name": "main", "state": state}]
        pod["status"] |= {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": statuses}
        self.put("pods", pod)

    def delete_gracefully(self, pod):
        if "nodeName" not in pod["spec"] or not is_live(pod):
            self.remove("pods", pod)
        elif "deletionTimestamp" not in pod["metadata"]:
            pod["metadata"] |= {
                "deletionTimestamp": stamp(time.time() + 30),
                "deletionGracePeriodSeconds": 30,
            }
            self.put("pods", pod)
            asyncio.get_running_loop().call_later(self._random.choice([0.1, 20]), self.remove, "pods", pod)

    async def credentials(self):
        return SimpleNamespace(proxy="so that bindings come through `post`")

    async def get(self, path, into, **_):
        if "/pods/" in path:
            body = self._pod(path)
        else:
            items = list(self.objects[path.rpartition("/")[2]].values())
            body = {"metadata": {"resourceVersion": str(self._version)}, "items": items}
        return msgspec.json.decode(msgspec.json.encode(body), type=into)

    @asynccontextmanager
    async def open(self, method, path, timeout, params):
        collection, ends = path.rpartition("/")[2], time.monotonic() + int(params["timeoutSeconds"])
        history = self._history[collection]

        async def chunks():
            sent = bisect_right(history, int(params["resourceVersion"]), key=lambda entry: entry[0])
            while True:
                if due := history[sent:]:
                    await asyncio.sleep(self.lag * self._random.random())
                    sent += len(due)
                    yield b"".join(line for _, line in due)
                    continue
                try:
                    async with asyncio.timeout_at(ends):
                        await self._changed[collection].wait()
                except TimeoutError:
                    return

        yield SimpleNamespace(content=SimpleNamespace(iter_any=chunks), close=lambda: None)

    async def post(self, path, body, **_):
        parent, _, verb = path.partition("?")[0].rpartition("/")
        async with self._unreliably():
            if verb == "binding":
                pod = self._pod(parent, body["metadata"])
                if "nodeName" in pod["spec"]:
                    raise ApiError(409, "Conflict", "it is bound already")
                self._on_binding(pod, body["target"]["name"])
                pod["spec"]["nodeName"] = body["target"]["name"]
                pod["metadata"]["annotations"] |= body["metadata"]["annotations"]
                set_condition(pod, type="PodScheduled", status="True", lastTransitionTime=stamp(time.time()))
                self.put("pods", pod)
            elif verb == "eviction":
                pod = self._pod(parent, body["deleteOptions"]["preconditions"])
                set_condition(pod, type="DisruptionTarget", status="True", reason="EvictionByEvictionAPI")
                self.delete_gracefully(pod)
            elif verb == "pods":
                if body["metadata"]["name"] in self.objects["pods"]:
                    raise ApiError(409, "AlreadyExists", "")
                body["metadata"]["namespace"] = parent.rpartition("/")[2]
                self.put("pods", body)

    async def patch(self, path, body, *_, **__):
        async with self._unreliably():
            pod, status = self._pod(path.removesuffix("/status"), body["metadata"]), dict(body["status"])
            for condition in status.pop("conditions"):
                set_condition(pod, **condition)
            pod["status"] |= status
            self.put("pods", pod)

    async def delete(self, path, options, **_):
        async with self._unreliably():
            self.remove("pods", self._pod(path, options["preconditions"]))

    def _pod(self, path, expected=None):
        if (pod := self.objects["pods"].get(path.rpartition("/")[2])) is None:
            raise ApiError(404, "NotFound", path)
        if any(
            pod["metadata"][key] != expected[key] for key in {"uid", "resourceVersion"} & set(expected or ())
        ):
            raise ApiError(409, "Conflict", path)
        return pod

    @asynccontextmanager
    async def _unreliably(self):
        await asyncio.sleep(0.005)
        if self._random.random() < self.error_rate:
            raise ApiError(500, "InternalError", "it was not done")
        yield
        await asyncio.sleep(0.005)
        if self._random.random() < self.error_rate:
            raise ApiError(0, "TimeoutError", "it was done, and the answer was lost")


class MortalServer:
    """It stands in for its own recorder and lease. A kill loses whatever was not flushed."""

    name, full = "paper", False

    def __init__(self, api, ledger, config):
        self.config, self.recorded, self.task = config, "", None
        self._api, self._ledger = api, ledger
        self._unflushed, self._flushed = [], []

    def record(self, journal):
        self._unflushed.append(journal)

    async def flush(self):
        self._flushed += self._unflushed
        self._unflushed.clear()

    async def held(self):
        pass

    renew_early = held

    async def start(self):
        self.view = view = ClusterView(self._api, ["fairfill"])
        recovery = self._ledger.take_over()
        self.engine = engine = Engine(Scheduler(self.config, view.constraints), self, recovery.last_seen)
        self.driver = KubernetesDriver(self._api, engine, view, self._billed, False, self)

        async def serve():
            async with asyncio.TaskGroup() as group:
                group.create_task(view.run())
                await all_synced(view.watches)
                if self.recorded:
                    await view.recall(self.recorded)
                engine.apply(*recovery.restored)
                await engine.run(self.driver)

        self.task = asyncio.create_task(serve())
        while not (engine.scheduling or self.task.done()):
            await asyncio.sleep(0.1)

    async def kill(self):
        task, self.task = self.task, None
        self._ledger.write(self._flushed)
        self._flushed.clear()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        self._unflushed.clear()

    async def _billed(self, task_ids):
        return self._ledger.billed(task_ids)
