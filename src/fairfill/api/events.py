"""The most recent events, numbered, for the batch and stream routes."""

import asyncio
import uuid
from collections import deque
from collections.abc import Iterable
from enum import IntEnum
from itertools import islice

from msgspec import Struct

from fairfill.client.wire.monitoring import EventRecord, EventResource, Quantity
from fairfill.model.access import Caller
from fairfill.model.resources import Resources

CAPACITY = 100_000


class Subject(IntEnum):
    REQUEST = 1
    APP = 2
    NODE = 3
    QUEUE = 4
    USER_GROUP = 5


class Change(IntEnum):
    NONE = 0
    SET = 1
    ADD = 2
    REMOVE = 3


# What an event is about, what kind of change it is, and YuniKorn's number for the detail.
Kind = tuple[Subject, Change, int]


class Entry(Struct, frozen=True, gc=False):
    """Cheap to make, as it only points at things that exist. It becomes a record when it is read."""

    kind: Kind
    at: int
    owner: str | None  # The user whose work it is about; None when everybody may see it.
    object_id: str
    reference_id: str = ""
    resources: Resources | None = None
    message: str = ""

    def record(self) -> EventRecord:
        subject, change, detail = self.kind
        amounts = {name: Quantity(amount) for name, amount in (self.resources or {}).items()}
        return EventRecord(
            type=subject.value,
            object_id=self.object_id,
            timestamp_nano=self.at,
            event_change_type=change.value,
            event_change_detail=detail,
            reference_id=self.reference_id,
            message=self.message,
            resource=EventResource(amounts),
        )


class EventLog:
    """Readers keep their own places in one ring, so the writer never waits for any of them."""

    def __init__(self) -> None:
        self.instance = str(uuid.uuid4())
        self.next_id = 0
        self.closed = False
        self.streams: list[Caller] = []  # The reader of each.
        self._ring: deque[Entry] = deque(maxlen=CAPACITY)
        self._news = asyncio.Event()

    @property
    def lowest_id(self) -> int:
        return self.next_id - len(self._ring)

    def extend(self, entries: list[Entry]) -> None:
        if entries:
            self._ring += entries
            self.next_id += len(entries)
            self._news.set()

    def read(self, start: int, count: int) -> Iterable[Entry]:
        """`start` must be retained."""
        behind = self.next_id - start
        return reversed(list(islice(reversed(self._ring), max(0, behind - count), behind)))

    async def wait_for(self, event_id: int) -> None:
        while self.next_id <= event_id and not self.closed:
            self._news.clear()
            await self._news.wait()

    def close(self) -> None:
        self.closed = True
        self._news.set()
