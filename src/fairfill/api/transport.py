"""What must happen before routing, or to every answer."""

import asyncio
import re
from urllib.parse import unquote

from isal import igzip
from litestar.datastructures import MutableScopeHeaders
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, HTTPResponseStartEvent, Message, Receive, Scope, Send

from fairfill.api.access import Gate
from fairfill.api.responses import JSON, error_body

SMALLEST_GZIPPED = 1400
STALLED_READER_SECONDS = 30
_ACCEPTS_GZIP = re.compile(rb"\bgzip\b(?! *; *q=0(\.0*)? *(,|$))", re.IGNORECASE)


def with_transport(app: ASGIApp, gate: Gate) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if not gate.knows_host(headers.get(b"host", b"localhost").decode("latin-1")):
            refusal = error_body(400, "This server does not know that Host; add it with --allow-host")
            return await ASGIResponse(body=refusal, status_code=400, media_type=JSON)(scope, receive, send)
        # Names may hold a slash, so slashes and percent signs stay escaped until a handler reads them.
        segments = map(unquote, scope["raw_path"].decode("latin-1").split("/"))
        scope["path"] = "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)
        may_gzip = bool(_ACCEPTS_GZIP.search(headers.get(b"accept-encoding", b"")))
        answer = _Answer(send, may_gzip)
        try:
            return await app(scope, receive, answer.send)
        except Exception:
            if not answer.stalled:
                raise
            return None

    return handle


class _Answer:
    """Holds back the headers until the body shows whether it is worth compressing."""

    def __init__(self, send: Send, may_gzip: bool) -> None:
        self.stalled = False
        self._send = send
        self._may_gzip = may_gzip
        self._start: HTTPResponseStartEvent | None = None

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            return
        if self._start and message["type"] == "http.response.body":
            start, self._start = self._start, None
            headers = MutableScopeHeaders(start)
            if headers.get("content-type") == "application/json":
                headers["content-type"] = JSON
            headers.setdefault("x-content-type-options", "nosniff")
            headers.setdefault("cache-control", "no-store")
            if self._may_gzip and len(message["body"]) >= SMALLEST_GZIPPED and not message.get("more_body"):
                # Litestar's own middleware would hold the scheduler's loop, for ten times as long.
                message["body"] = await asyncio.to_thread(igzip.compress, message["body"], 1)
                headers["content-length"] = str(len(message["body"]))
                headers["content-encoding"], headers["vary"] = "gzip", "Accept-Encoding"
            await self._send(start)
        try:
            async with asyncio.timeout(STALLED_READER_SECONDS):
                await self._send(message)
        except TimeoutError:
            self.stalled = True
            raise
