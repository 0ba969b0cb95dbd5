"""Puts the routes together, behind the access rules."""

from collections.abc import Sequence
from typing import Any

from litestar import Litestar
from litestar.connection import ASGIConnection
from litestar.di import Provide
from litestar.exceptions import HTTPException
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp, ControllerRouterHandler

from fairfill.api.access import Gate, is_confidential
from fairfill.api.backend import Backend
from fairfill.api.pacing import InProgress, give_way
from fairfill.api.responses import AnyRequest, JsonLine, answer_error, not_found
from fairfill.api.routes import ROUTES
from fairfill.api.routes.openapi import openapi_route
from fairfill.api.transport import with_transport
from fairfill.client.wire import PARTITION
from fairfill.model.access import Caller


def build_app(backend: Backend, gate: Gate, routes: Sequence[ControllerRouterHandler] = ()) -> ASGIApp:
    """A route is closed unless its `opt` opens it: see `fairfill.api.routes.options`."""
    in_progress = InProgress()

    async def admit(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
        if handler.opt.get("public"):
            return
        authorization, writes = connection.headers.get("authorization", ""), bool(handler.opt.get("writes"))
        peer = connection.client.host if connection.client else ""
        caller = await gate.admit(authorization, is_confidential(connection), writes, peer)
        connection.scope["user"] = caller
        if handler.opt.get("operators") and not caller.sees_all:
            raise HTTPException("Only callers who may see every application may read this", status_code=403)
        if connection.path_params.get("partition", PARTITION).lower() != PARTITION:
            raise not_found("Partition")
        await in_progress.enter(caller, in_turn=not handler.opt.get("own_limits"))
        if not handler.opt.get("early"):
            await backend.until_ready()
        if not writes:  # Agents' reports are quick, and too many to wait for a step of the engine each.
            await give_way()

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
        logging_config=None,
        openapi_config=None,
    )
    return with_transport(app, gate)
