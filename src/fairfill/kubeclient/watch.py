"""Follows one kind of object: list, watch from there, resume, and list again when the history is gone."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from sys import intern
from typing import Any, Protocol

import aiohttp
import msgspec

from fairfill.kubeclient.api import Api, ApiError, Status
from fairfill.kubeclient.decoding import decode
from fairfill.kubeclient.objects import Meta, Part

log = logging.getLogger(__name__)

PAGE_SIZE = "2500"
ITEMS_PER_STEP = 250
# The server sends a bookmark every minute, so a longer silence means a dead connection.
LONGEST_SILENCE_SECONDS = 90
ABSENT_KIND_RECHECK_SECONDS = 10
# A connection of one second that brings this many may have been cut off before the end of the backlog.
BUSY_NOTICES = 500


class HasMeta(Protocol):
    @property
    def metadata(self) -> Meta: ...


class _Name(Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Named(Part):
    metadata: _Name


class _Page(_Named):
    items: list[msgspec.Raw] | None = None


class _Notice(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


def version_order(version: str) -> tuple[int, str]:
    """The resource versions of one kind are numbers that grow."""
    return len(version), version


class Watch[T: HasMeta]:
    """`on_delete` gets the object's last state, or None when a new list showed that it had gone."""

    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[T],
        on_change: Callable[[T], object],
        on_delete: Callable[[Meta, T | None], object],
        *,
        fields: str = "",
        labels: str = "",
        optional: bool = False,
        renew_seconds: int = 600,
    ) -> None:
        self.path = path
        self.synced = asyncio.Event()
        self.on_listed: Callable[[], object] = lambda: None
        self.error: ApiError | None = None  # Why it is out of touch, while it is.
        self._api = api
        self._kind = kind
        self._on_change, self._on_delete = on_change, on_delete
        self._selectors = {
            name: value for name, value in (("fieldSelector", fields), ("labelSelector", labels)) if value
        }
        self._optional = optional
        self._renew_seconds = renew_seconds
        self.version = ""  # Empty until a list is complete.
        self._known: dict[str, tuple[str, str, str]] = {}  # By uid: namespace, name, version.
        self._stream: aiohttp.ClientResponse | None = None
        self._caught_up: asyncio.Event | None = None

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                if not self.version:
                    await self._list()
                caught_up, longest = self._caught_up, self._renew_seconds
                notices = await self._follow(1 if caught_up else random.randint(-(-longest // 2), longest))
                if caught_up and notices < BUSY_NOTICES:
                    self._caught_up = None
                    caught_up.set()
                failures = 0
            except ApiError as error:
                failures = 1 if self.error is None and error.status != 410 else failures + 1
                await self._recover(error, failures)

    async def replay(self, since: str, until: str) -> None:
        """Instead of `run`: bring past changes. Raises ApiError, with 410 once the server has lost them."""
        self.version, notices = since, BUSY_NOTICES
        while notices >= BUSY_NOTICES and version_order(self.version) < version_order(until):
            notices = await self._follow(1)

    def reconnect(self) -> None:
        """For a caller who knows of a change that the watch should have shown by now."""
        if self._stream is not None:
            self._stream.close()

    async def catch_up(self) -> None:
        """Return once a new connection has brought everything that the server had to tell."""
        self._caught_up = asyncio.Event()
        self.reconnect()
        await self._caught_up.wait()

    async def _recover(self, error: ApiError, failures: int) -> None:
        if self._optional and (error.status == 404 or (error.status == 403 and not self._known)):
            self._finish_list(set(), "")
            await asyncio.sleep(ABSENT_KIND_RECHECK_SECONDS)
            return
        if error.status == 410:
            self.version = ""
        else:
            if failures == 3 and not error.status and error.reason != "BadAnswer":
                self._api.note_outage(error)
            elif failures == 3 or (failures == 1 and not error.transient):
                log.warning("cannot watch %s, and will keep trying: %s", self.path, error)
            self.error = error
        await error.wait(failures, longest=3 if error.transient else 15)

    async def _list(self) -> None:
        present: set[str] = set()
        fetching = asyncio.create_task(self._fetch({}))
        try:
            while True:
                page = await fetching
                if token := page.metadata.next_page:  # The server makes that one while we read this one.
                    fetching = asyncio.create_task(self._fetch({"continue": token}))
                for number, item in enumerate(page.items or ()):
                    if not number % ITEMS_PER_STEP:
                        await asyncio.sleep(0)
                    present.add(self._take(item, deleted=False).uid)
                if not token:
                    return self._finish_list(present, page.metadata.resource_version)
        except msgspec.DecodeError as error:
            raise ApiError(0, "BadAnswer", f"the list is unreadable: {error}") from error
        finally:
            fetching.cancel()

    async def _fetch(self, position: dict[str, str]) -> _Page:
        params = {**self._selectors, **position, "limit": PAGE_SIZE}
        return await self._api.get(self.path, _Page, params=params, tries=1, timeout=120)

    def _finish_list(self, present: set[str], version: str) -> None:
        for uid in self._known.keys() - present:
            namespace, name, _ = self._known.pop(uid)
            self._deliver(self._on_delete, Meta(name=name, namespace=namespace, uid=uid), None)
        self.version, self.error = version, None
        self.synced.set()
        self.on_listed()

    async def _follow(self, seconds: int) -> int:
        """For one connection. Returns how many notices it brought."""
        notices, opened = 0, time.monotonic()
        params = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": str(seconds),
        }
        timeout = aiohttp.ClientTimeout(connect=10, sock_read=min(seconds + 2, LONGEST_SILENCE_SECONDS))
        async with self._api.open("GET", self.path, timeout, params) as self._stream:
            self.error = None
            rest = b""
            async for chunk in self._stream.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    self._handle(line)
                notices += len(lines)
        # A server that is shutting down ends each new watch at once.
        await asyncio.sleep(opened + 0.2 - time.monotonic())
        return notices

    def _handle(self, line: bytes) -> None:
        try:
            notice = decode(line, _Notice)
            if notice.type == "ERROR":
                status = decode(notice.object, Status)
                self.version = ""
                raise ApiError(status.code, status.reason, status.message)
            if notice.type == "BOOKMARK":
                self.version = decode(notice.object, _Named).metadata.resource_version
            else:
                self.version = self._take(notice.object, notice.type == "DELETED").resource_version
        except msgspec.DecodeError as error:
            self.version = ""  # What it said is unknown, so only a new list is safe.
            raise ApiError(0, "BadAnswer", f"the stream is unreadable: {error}") from error

    def _take(self, raw: msgspec.Raw, deleted: bool) -> Meta:
        item: T | None
        try:
            item = decode(raw, self._kind)
            meta = item.metadata
        except ValueError as error:
            item, named = None, decode(raw, _Named).metadata
            meta = Meta(named.name, named.namespace, named.uid, named.resource_version)
            log.warning("cannot read %s in %s: %s", meta.key, self.path, error)
        if deleted:
            self._known.pop(meta.uid, None)
            self._deliver(self._on_delete, meta, item)
        elif (known := self._known.get(meta.uid)) is None or known[2] != meta.resource_version:
            name = known[1] if known else meta.name
            self._known[meta.uid] = (intern(meta.namespace), name, meta.resource_version)
            if item is not None:
                self._deliver(self._on_change, item)
        return meta

    def _deliver(self, handler: Callable[..., object], *arguments: Any) -> None:
        try:
            handler(*arguments)
        except Exception:  # Anybody may create objects, and one odd object must not stop all scheduling.
            log.exception("cannot handle an object in %s", self.path)


class Mirror[T: HasMeta](Watch[T]):
    """A watch that keeps the objects, by `namespace/name` or by name."""

    def __init__(
        self, api: Api, path: str, kind: type[T], changed: Callable[[], object] | None = None, **options: Any
    ) -> None:
        super().__init__(api, path, kind, self._keep, self._drop, **options)
        self.objects: dict[str, T] = {}
        self._changed = changed or (lambda: None)

    def _keep(self, item: T) -> None:
        self.objects[item.metadata.key] = item
        self._changed()

    def _drop(self, meta: Meta, _: T | None) -> None:
        # A new list may show a namesake before it shows that the old object has gone.
        if (kept := self.objects.get(meta.key)) is not None and kept.metadata.uid == meta.uid:
            del self.objects[meta.key]
            self._changed()
