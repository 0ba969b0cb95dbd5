"""Bodies and errors in YuniKorn's form."""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException

from fairfill.client.wire import Error
from fairfill.ledger.database import LedgerError
from fairfill.model.access import Caller
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

AnyRequest = Request[Any, Any, Any]

JSON = "application/json; charset=UTF-8"

# The model's mappings need not be dicts.
ENCODER = msgspec.json.Encoder(enc_hook=dict)
encode = ENCODER.encode


class JsonLine[T](Response[T]):
    """JSON that ends with a newline, so that a shell's prompt starts on a line of its own."""

    def render(self, content: Any, media_type: str, *args: Any, **kwargs: Any) -> bytes:
        body = super().render(content, media_type, *args, **kwargs)
        is_json = media_type == "application/json" and content is not None and body is not content
        return body + b"\n" if is_json else body


def encoded(body: bytes, headers: Mapping[str, str] = {}, media_type: str = JSON) -> Response[Any]:
    """For a body that is already bytes; the handler's annotation tells the schema what it holds."""
    return Response(body, media_type=media_type, headers=dict(headers))


def not_found(what: str) -> HTTPException:
    return HTTPException(f"{what} not found", status_code=404)


def public_reason(error: str, caller: Caller | None) -> str:
    """The ledger's own words name its file or server."""
    return error if caller and caller.sees_all else "the ledger is not available"


def error_body(status: int, message: str) -> bytes:
    message = message.encode(errors="replace").decode()
    return encode(Error(status, message, message)) + b"\n"


def answer_error(request: AnyRequest, error: Exception) -> Response[bytes]:
    headers = None
    match error:
        case HTTPException(status_code=404 | 405) if "route_handler" not in request.scope:
            text = b"404 page not found\n" if error.status_code == 404 else b"Method Not Allowed\n"
            return Response(
                text, status_code=error.status_code, media_type="text/plain", headers=error.headers
            )
        case ValidationException(extra=list(faults)):
            status, message = 400, "; ".join(f"{fault.get('key')}: {fault['message']}" for fault in faults)
        case HTTPException() if error.status_code != 500:
            status, message, headers = error.status_code, error.detail, error.headers
        case HTTPException(detail="client disconnected prematurely"):
            status, message = 400, "The body was cut short"
        case RecursionError() if request.method == "POST":
            status, message = 400, "The body is nested too deeply"
        case LedgerError():
            status, message = 503, public_reason(str(error), request.scope.get("user"))
        case UserError():
            status, message = 400, str(error)
        case _:
            log.error("%s %r failed", request.method, request.scope["path"], exc_info=error)
            status, message = 500, "Internal error; the server's log has the details"
    return Response(error_body(status, message), status_code=status, media_type=JSON, headers=headers)
