"""Leader election through a Lease. Every time is read from our own clock, so clocks need not agree."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fairfill.kube.names import RECORDED
from fairfill.kubeclient.api import Api, ApiError
from fairfill.kubeclient.objects import Meta, Object, Part
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

DURATION_SECONDS = 12  # A standby takes over when it has seen no renewal for this long.
ACTING_SECONDS = 8  # The leader acts for this long after asking for a renewal; the rest is for slow requests.
RENEW_SECONDS = 2
POLL_SECONDS = 0.5
TIMEOUT_SECONDS = 3


class _Terms(Part):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None


class _Record(Object):
    spec: _Terms = msgspec.field(default_factory=_Terms)


def _clock() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # Unlike the monotonic clock, it runs during a suspend.


class Lease:
    def __init__(self, api: Api, namespace: str, name: str, state: Path) -> None:
        self.name = f"{namespace}/{name}"
        self.holder = ""
        self.recorded = ""  # Goes with each renewal, and so from one leader to the next.
        self._api = api
        self._folder_id = _folder_id(state)
        self._identity = f"{self._folder_id}_{socket.gethostname()}_{secrets.token_hex(4)}"
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._collection}/{name}"
        self._blank = _Record(Meta(name=name))
        self._acts_until = 0.0
        self._renewed = asyncio.Event()
        self._renewing = asyncio.Lock()
        self._seen: tuple[_Terms | None, float] = (None, 0)

    @property
    def is_held(self) -> bool:
        return _clock() < self._acts_until

    async def held(self) -> None:
        """Return only while no other server can be leading. Await it just before each write."""
        while not self.is_held:
            self._renewed.clear()
            await self._renewed.wait()

    async def try_to_acquire(self) -> bool:
        try:
            return await self._write_if_ours(self._is_free)
        except ApiError as error:
            if error.status in (403, 404, 422):
                raise UserError(f"cannot take the lease {self.name}: {error.message}") from error
            return False

    async def acquire(self) -> None:
        log.info("Standing by: %s holds the lease %s", self.holder or "another server", self.name)
        while not await self.try_to_acquire():
            await asyncio.sleep(POLL_SECONDS)

    async def keep(self) -> None:
        """While the API server is away we only pause: a lease that is unchanged shows that nobody led."""
        pause: float = RENEW_SECONDS
        while True:
            await asyncio.sleep(pause)
            try:
                await self._renew()
                pause = RENEW_SECONDS
            except ApiError as error:
                if pause == RENEW_SECONDS:
                    log.warning("cannot renew the lease %s: %s", self.name, error)
                pause = POLL_SECONDS

    async def renew_early(self) -> None:
        with suppress(ApiError):
            await self._renew()

    async def _renew(self) -> None:
        async with self._renewing:
            if not await self._write_if_ours(lambda terms: False):
                self._acts_until = 0
                raise UserError(f"lost the lease {self.name} to {self.holder or 'another server'}")

    async def release(self) -> None:
        """Let a standby take over at once. Call it only when all writing has stopped."""
        self._acts_until = 0
        with suppress(ApiError):
            record = await self._read()
            if record.spec.holder_identity == self._identity:
                record.spec.holder_identity = ""
                await self._api.put(self._path, record, tries=1, timeout=TIMEOUT_SECONDS)

    def _is_free(self, terms: _Terms) -> bool:
        if terms is self._blank.spec and self._seen[0] is not None:
            terms = self._seen[0]  # Deleted, but its holder may still be acting.
        if self._seen[0] != terms:
            self._seen = (terms, _clock())
        expired = _clock() - self._seen[1] > (terms.lease_duration_seconds or DURATION_SECONDS)
        # We hold the lock on our state folder, so the server that used it before us is dead.
        return expired or not terms.holder_identity or terms.holder_identity.startswith(self._folder_id)

    async def _write_if_ours(self, is_free: Callable[[_Terms], bool]) -> bool:
        asked = _clock()
        record = await self._read()
        old, now = record.spec, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self.holder = old.holder_identity
        if self.holder == self._identity:
            terms = replace(old, renew_time=now)
        elif is_free(old) or (record is self._blank and self.is_held):
            terms = _Terms(self._identity, DURATION_SECONDS, old.lease_transitions + 1, now, now)
            self.recorded = record.metadata.annotations.get(RECORDED, self.recorded)
        else:
            return False
        write, path = (
            (self._api.post, self._collection) if record is self._blank else (self._api.put, self._path)
        )
        # The metadata carries the version that we read, so of two servers only one can succeed.
        metadata = replace(
            record.metadata, annotations={**record.metadata.annotations, RECORDED: self.recorded}
        )
        await write(path, _Record(metadata, terms), tries=1, timeout=TIMEOUT_SECONDS)
        self.holder, self._acts_until = self._identity, asked + ACTING_SECONDS
        self._renewed.set()
        return True

    async def _read(self) -> _Record:
        try:
            return await self._api.get(self._path, _Record, tries=1, timeout=TIMEOUT_SECONDS)
        except ApiError as error:
            if error.reason == "NotFound":
                return self._blank
            raise


def _folder_id(state: Path) -> str:
    path = state / "identity"
    if not (path.exists() and path.read_text().strip()):
        path.write_text(secrets.token_hex(8))
    return path.read_text().strip()
