"""JSON that is encoded while it is sent, so that a long answer holds neither the loop nor memory."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from litestar import Response
from litestar.response import Stream
from msgspec import Raw, Struct

from fairfill.api.pacing import Pace, paced
from fairfill.api.responses import ENCODER, JSON, encode, encoded

CHUNK_BYTES = 256 * 1024
SLICE_ITEMS = 1000
_NOTHING = Raw(b"")


class Extended(NamedTuple):
    """An object that is encoded at once, and more fields for it that are encoded when their turn comes."""

    start: object
    more: Mapping[str, object]


async def streamed(value: object, headers: Mapping[str, str] = {}) -> Response[Any]:
    """An iterable, async or not, is sent as an array. The engine steps between its items."""
    chunks = _chunks(value)
    first = await anext(chunks)
    if first.endswith(b"\n"):  # That is all, so it can have a Content-Length.
        return encoded(first, headers)

    async def all_chunks() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return Stream(all_chunks(), media_type=JSON, headers=dict(headers))


def in_slices[T](items: Sequence[T], show: Callable[[Sequence[T]], Sequence[object]] = list) -> Iterator[Raw]:
    """For a long array of small things, which would be slow to send one by one."""
    for start in range(0, len(items), SLICE_ITEMS):
        if shown := show(items[start : start + SLICE_ITEMS]):
            yield Raw(encode(shown)[1:-1])


async def _chunks(value: object) -> AsyncIterator[bytes]:
    buffer = bytearray()
    async for _ in _write(value, buffer, Pace()):
        yield bytes(buffer)
        ENCODER.encode_into(_NOTHING, buffer)  # Unlike `clear`, this keeps the buffer's memory.
    yield bytes(buffer + b"\n")


async def _write(value: Any, buffer: bytearray, pace: Pace) -> AsyncIterator[None]:
    """Yields whenever the buffer is full."""
    if isinstance(value, Struct):
        ENCODER.encode_into(value, buffer, -1)
    elif isinstance(value, Extended):
        ENCODER.encode_into(value.start, buffer, -1)
        buffer.pop()
        for name, part in value.more.items():
            buffer += b",%b:" % encode(name)
            async for _ in _write(part, buffer, pace):
                yield
        buffer += b"}"
    else:
        buffer += b"["
        comma = b""
        async for item in value if isinstance(value, AsyncIterator) else paced(value):
            buffer += comma
            comma = b","
            if type(item) is Extended:
                async for _ in _write(item, buffer, pace):
                    yield
            else:
                ENCODER.encode_into(item, buffer, -1)
            if len(buffer) >= CHUNK_BYTES:
                yield
            if pace.is_due():
                await pace.pause()
        buffer += b"]"
