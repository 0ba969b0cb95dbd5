"""Kubernetes events about pods. They cost the API server as much as bindings do, so they go behind them."""

import asyncio
import logging
import socket
import time
from collections import deque
from datetime import UTC, datetime

from msgspec import Struct

from fairfill.kube.pods import PodFacts
from fairfill.kubeclient.api import Api, ApiError
from fairfill.model.durations import MILLISECOND, SECOND

log = logging.getLogger(__name__)

BACKLOG = 20_000
WRITERS = 4
# However busy the binder is, each writer gets one event through this often.
LONGEST_YIELD_SECONDS = 1
# Pods that come this thickly keep the API server busy, even though no binding waits.
RUSH_PODS, RUSH_WINDOW = 20, 100 * MILLISECOND
LONGEST_NOTE = 1024  # In bytes; the API server's limit.


class _Note(Struct, gc=False):
    pod: PodFacts
    reason: str
    message: str
    at: int


class EventWriter:
    def __init__(self, api: Api) -> None:
        self.dropped = 0
        self.binder_idle = asyncio.Event()
        self.binder_idle.set()
        self._api = api
        self._instance = socket.gethostname()[:128]
        self._warnings: deque[_Note] = deque(maxlen=BACKLOG)
        self._routine: deque[_Note] = deque(maxlen=BACKLOG)
        self._wake = asyncio.Event()
        self._forbidden = False

    @property
    def backlog(self) -> int:
        return len(self._warnings) + len(self._routine)

    def scheduled(self, pod: PodFacts) -> None:
        self._add(self._routine, pod, "Scheduled", f"Successfully assigned {pod.task.name} to {pod.node}")

    def warn(self, pod: PodFacts, reason: str, message: str) -> None:
        self._add(self._warnings, pod, reason, message)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(WRITERS)))

    def _add(self, backlog: deque[_Note], pod: PodFacts, reason: str, message: str) -> None:
        if not self._api.read_only:
            self.dropped += len(backlog) == BACKLOG
            backlog.append(_Note(pod, reason, message[:LONGEST_NOTE], time.time_ns()))
            self._wake.set()

    async def _work(self) -> None:
        while True:
            await self._wake.wait()
            deadline = time.monotonic() + LONGEST_YIELD_SECONDS
            while self._in_a_rush() and time.monotonic() < deadline:
                await asyncio.sleep(RUSH_WINDOW / SECOND)
            if backlog := self._warnings or self._routine:
                await self._write(backlog.popleft(), "Warning" if backlog is self._warnings else "Normal")
            else:
                self._wake.clear()

    def _in_a_rush(self) -> bool:
        if not self.binder_idle.is_set():
            return True
        has_room = RUSH_PODS <= len(self._routine) < BACKLOG // 2
        return has_room and time.time_ns() - self._routine[-RUSH_PODS].at < RUSH_WINDOW

    async def _write(self, note: _Note, kind: str) -> None:
        pod = note.pod
        event = {
            "metadata": {"name": f"{pod.name[:230].rstrip('.-')}.{note.at:x}"},
            "regarding": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.task.id,
            },
            "type": kind,
            "reason": note.reason,
            "action": "Binding" if kind == "Normal" else "Scheduling",
            "note": note.message.encode()[:LONGEST_NOTE].decode(errors="ignore"),
            "eventTime": datetime.fromtimestamp(note.at / 1e9, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "reportingController": "fairfill",
            "reportingInstance": self._instance,
        }
        try:
            await self._api.post(f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events", event)
        except ApiError as error:
            self.dropped += error.status != 409
            if error.status == 403 and not self._forbidden:
                self._forbidden = True
                log.warning("cannot write events: %s", error)
