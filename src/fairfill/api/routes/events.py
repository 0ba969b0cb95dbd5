"""Routes that give recent events, and follow new ones."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Annotated

from litestar import get
from litestar.exceptions import HTTPException
from litestar.params import QueryParameter
from litestar.response.streaming import ASGIStreamingResponse
from litestar.types import Receive, Scope, Send

from fairfill.api.events import Entry, EventLog
from fairfill.api.pacing import give_way, paced
from fairfill.api.responses import JSON, encode, error_body
from fairfill.api.routes.options import OWN_LIMITS, TheBackend, TheCaller
from fairfill.client.wire.monitoring import EventBatch, EventRecord
from fairfill.model.access import Caller
from fairfill.model.errors import UserError

MAX_BATCH = 10_000
MAX_STREAMS = 100
MAX_STREAMS_OF_A_USER = 15
# Each stream costs the engine's loop some time for every event, so all of them share this rate.
STREAMED_PER_SECOND = 50_000
CHUNK = 1000

_DIGITS = {"pattern": "^[0-9]{0,19}$"}


@get("/ws/v1/events/batch")
async def get_events(
    backend: TheBackend,
    caller: TheCaller,
    start: Annotated[str, QueryParameter(schema_extra=_DIGITS, description="The first event's id.")] = "",
    count: Annotated[str, QueryParameter(schema_extra=_DIGITS, description="At most 10,000.")] = "",
) -> EventBatch:
    """Retained events, oldest first. `NextID` is the `start` of the next batch."""
    await backend.explain_waits()
    log = backend.events
    size = min(_number(count, MAX_BATCH), MAX_BATCH)
    if size == 0:
        raise UserError('0 is not a valid value for "count"')
    first = _number(start, log.lowest_id)
    batch = EventBatch(log.instance, log.lowest_id, max(0, log.next_id - 1), None, log.next_id)
    if log.lowest_id <= first < log.next_id:
        batch.next_id = min(first + size, log.next_id)
        batch.event_records = [record async for record in paced(_visible(log.read(first, size), caller))]
    elif first < log.lowest_id:
        batch.next_id = log.lowest_id
    return batch


@get("/ws/v1/events/stream", opt=OWN_LIMITS)
async def stream_events(
    backend: TheBackend,
    caller: TheCaller,
    count: Annotated[str, QueryParameter(schema_extra=_DIGITS, description="Earlier events to send.")] = "",
) -> ASGIStreamingResponse:
    """One JSON object a line: first the `InstanceUUID`, then each event as it happens."""
    log = backend.events
    first = max(log.lowest_id, log.next_id - _number(count, 0))
    own = 0 if caller.sees_all and not caller.peer else log.streams.count(caller)
    if len(log.streams) >= MAX_STREAMS or own >= MAX_STREAMS_OF_A_USER:
        raise HTTPException("Too many streaming connections", status_code=503)
    return _EventStream(log, caller, first)


class _EventStream(ASGIStreamingResponse):
    def __init__(self, log: EventLog, caller: Caller, first: int) -> None:
        super().__init__(iterator=_follow(log, caller, first), media_type=JSON)
        self._streams, self._caller = log.streams, caller

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Counted here, because an abandoned generator may not be closed for a long time.
        self._streams.append(self._caller)
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._streams.remove(self._caller)


async def _follow(log: EventLog, caller: Caller, place: int) -> AsyncIterator[bytes]:
    yield encode({"InstanceUUID": log.instance}) + b"\n"
    while True:
        await log.wait_for(place)
        if log.closed or place < log.lowest_id:
            yield error_body(200, "Event stream was closed by the producer")
            return
        size = min(CHUNK, log.next_id - place)
        lines = [encode(record) + b"\n" for record in _visible(log.read(place, size), caller)]
        place += size
        if lines:
            yield b"".join(lines)
        await asyncio.sleep(0.002 + size * len(log.streams) / STREAMED_PER_SECOND)
        await give_way()


def _visible(entries: Iterable[Entry], caller: Caller) -> Iterable[EventRecord]:
    return (entry.record() for entry in entries if entry.owner is None or caller.sees(entry.owner))


def _number(text: str, default: int) -> int:
    if text and not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise UserError(f'strconv.ParseUint: parsing "{text[:40]}": invalid syntax')  # YuniKorn's words.
    return int(text) if text else default
