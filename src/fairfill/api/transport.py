"""What must happen before routing, or to every answer."""

import re
from urllib.parse import unquote

from isal import isal_zlib
from litestar.datastructures import MutableScopeHeaders
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, HTTPResponseStartEvent, Message, Receive, Scope, Send

from fairfill.api.access import Gate
from fairfill.api.pacing import paced
from fairfill.api.responses import JSON, error_body

SMALLEST_GZIPPED = 1400
MAX_PATH_BYTES = 8192
MAX_PARAMETERS = 100
_PART_BYTES = 512 * 1024
_ACCEPTS_GZIP = re.compile(rb"\bgzip\b(?! *; *q=0(\.0*)? *(,|$))", re.IGNORECASE)


def with_transport(app: ASGIApp, gate: Gate) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        refusal = ""
        if not gate.knows_host(headers.get(b"host", b"localhost").decode("latin-1")):
            refusal = "This server does not know that Host; add it with --allow-host"
        elif len(scope["raw_path"]) > MAX_PATH_BYTES or scope["query_string"].count(b"&") >= MAX_PARAMETERS:
            refusal = f"A URL may have a path of {MAX_PATH_BYTES} bytes and {MAX_PARAMETERS} parameters"
        if refusal:
            answer = ASGIResponse(body=error_body(400, refusal), status_code=400, media_type=JSON)
            return await answer(scope, receive, send)
        # Names may hold a slash, so slashes and percent signs stay escaped until a handler reads them.
        segments = map(unquote, scope["raw_path"].decode("latin-1").split("/"))
        scope["path"] = "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)
        may_gzip = bool(_ACCEPTS_GZIP.search(headers.get(b"accept-encoding", b"")))
        return await app(scope, receive, _Answer(send, may_gzip).send)

    return handle


class _Answer:
    """Holds back the headers until the body's first part shows whether it is worth compressing."""

    def __init__(self, send: Send, may_gzip: bool) -> None:
        self._send = send
        self._may_gzip = may_gzip
        self._start: HTTPResponseStartEvent | None = None
        self._gzip: isal_zlib.Compress | None = None

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
        elif message["type"] == "http.response.body":
            if self._start:
                await self._send_headers(self._start, len(message["body"]))
            await self._send_body(message["body"], message.get("more_body", False))

    async def _send_body(self, body: bytes, more: bool) -> None:
        """In parts, so that a request lasts until its answer is read, and compressing it takes turns."""
        async for start in paced(range(0, len(body) or 1, _PART_BYTES)):
            part, goes_on = body[start : start + _PART_BYTES], more or start + _PART_BYTES < len(body)
            if self._gzip:
                ending = isal_zlib.Z_SYNC_FLUSH if goes_on else isal_zlib.Z_FINISH
                part = self._gzip.compress(part) + self._gzip.flush(ending)
            await self._send({"type": "http.response.body", "body": part, "more_body": goes_on})

    async def _send_headers(self, start: HTTPResponseStartEvent, first_size: int) -> None:
        headers, self._start = MutableScopeHeaders(start), None
        if headers.get("content-type") == "application/json":
            headers["content-type"] = JSON
        headers.setdefault("x-content-type-options", "nosniff")
        headers.setdefault("cache-control", "no-store")
        if self._may_gzip and first_size >= SMALLEST_GZIPPED:
            # Litestar's own middleware would hold the scheduler's loop for ten times as long.
            self._gzip = isal_zlib.compressobj(1, wbits=16 + isal_zlib.MAX_WBITS)
            headers["content-encoding"], headers["vary"] = "gzip", "Accept-Encoding"
            headers.pop("content-length", None)
        await self._send(start)
