"""Puts the routes together, behind the access rules."""

import asyncio
from collections.abc import Sequence
from io import BytesIO
from typing import Any
from urllib.parse import unquote

from isal.igzip import IGzipFile
from litestar import Litestar
from litestar.config.compression import CompressionConfig
from litestar.connection import ASGIConnection
from litestar.di import Provide
from litestar.exceptions import HTTPException
from litestar.handlers import BaseRouteHandler
from litestar.middleware.compression.gzip_facade import GzipCompression
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, ControllerRouterHandler, Message, Receive, Scope, Send

from fairfill.api.access import Gate, is_loopback
from fairfill.api.backend import Backend
from fairfill.api.responses import JSON, AnyRequest, JsonLine, answer_error, error_body, not_found
from fairfill.api.routes import ROUTES
from fairfill.api.routes.openapi import openapi_route
from fairfill.client.wire import PARTITION
from fairfill.model.access import Caller

MAX_BODY_BYTES = 4 * 1024 * 1024
STALLED_READER_SECONDS = 30


def build_app(backend: Backend, gate: Gate, routes: Sequence[ControllerRouterHandler] = ()) -> ASGIApp:
    """A route is closed unless its `opt` opens it: see `fairfill.api.routes.options`."""

    async def admit(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
        if handler.opt.get("public"):
            return
        peer = connection.client.host if connection.client else ""
        confidential = connection.scope["scheme"] == "https" or is_loopback(peer)
        authorization = connection.headers.get("authorization", "")
        caller = await gate.admit(authorization, confidential, writes=bool(handler.opt.get("writes")))
        connection.scope["user"] = caller
        if handler.opt.get("operators") and not caller.sees_all:
            raise HTTPException("Only callers who may see every application may read this", status_code=403)
        if connection.path_params.get("partition", PARTITION).lower() != PARTITION:
            raise not_found("Partition")
        if not handler.opt.get("early"):
            await backend.until_ready()

    async def the_backend() -> Backend:
        return backend

    async def the_caller(request: AnyRequest) -> Caller:
        caller: Caller = request.user
        return caller

    dependencies = {"backend": Provide(the_backend), "caller": Provide(the_caller)}
    app = Litestar(
        [*ROUTES, openapi_route(ROUTES, dependencies), *routes],
        guards=[admit],
        dependencies=dependencies,
        response_class=JsonLine,
        exception_handlers={Exception: answer_error},
        compression_config=CompressionConfig(
            "gzip", minimum_size=1400, compression_facade=_QuickGzip, exclude_opt_key="streams"
        ),
        request_max_body_size=MAX_BODY_BYTES,
        logging_config=None,
        openapi_config=None,
    )
    return _front(app, gate)


def _front(app: ASGIApp, gate: Gate) -> ASGIApp:
    """What must happen before routing, or to every answer."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = _finished_headers(list(message["headers"]))
            async with asyncio.timeout(STALLED_READER_SECONDS):
                await send(message)

        host = dict(scope["headers"]).get(b"host", b"localhost").decode("latin-1")
        if not gate.knows_host(host):
            refusal = error_body(400, "This server does not know that Host; add it with --allow-host")
            return await ASGIResponse(body=refusal, status_code=400, media_type=JSON)(scope, receive, send)
        # Names may hold a slash, so slashes and percent signs stay escaped until a handler reads them.
        segments = map(unquote, scope["raw_path"].decode("latin-1").split("/"))
        scope["path"] = "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)
        return await app(scope, receive, send_in_time)

    return handle


def _finished_headers(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    bare_json = (b"content-type", b"application/json")
    headers = [(b"content-type", JSON.encode()) if header == bare_json else header for header in headers]
    given = dict(headers)
    defaults = {b"x-content-type-options": b"nosniff", b"cache-control": b"no-store"}
    return headers + [header for header in defaults.items() if header[0] not in given]


class _QuickGzip(GzipCompression):
    """Compression runs on the scheduler's loop, where zlib would take several times as long."""

    def __init__(self, buffer: BytesIO, compression_encoding: str, config: CompressionConfig) -> None:
        self.buffer = buffer
        self.compression_encoding = compression_encoding
        self.compressor = IGzipFile(mode="wb", fileobj=buffer, compresslevel=1)  # type: ignore[no-untyped-call]
