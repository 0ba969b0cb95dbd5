"""Routes for the pages. They hold no data, so they need no token; the API calls that they make do."""

from hashlib import sha256
from pathlib import PurePath
from typing import Any

from litestar import HttpMethod, Request, Response, route
from litestar.handlers import HTTPRouteHandler

from fairfill.web.assets import BASE_POLICY, STATIC

INDEX = "index.html"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
OWN_FILES = "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
HEADERS = {
    "Content-Security-Policy": f"{BASE_POLICY}; {OWN_FILES}; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # Always ask, so that an upgrade never mixes old modules with new.
}


def page_routes() -> list[HTTPRouteHandler]:
    bodies = {
        "/" if file.name == INDEX else f"/assets/{file.name}": (file.read_bytes(), MEDIA_TYPES[suffix])
        for file in STATIC.iterdir()
        if (suffix := PurePath(file.name).suffix) in MEDIA_TYPES
    }
    version = sha256(repr((sorted(bodies.items()), HEADERS)).encode()).hexdigest()[:16]
    headers = {**HEADERS, "ETag": f'W/"{version}"'}

    @route(list(bodies), http_method=HttpMethod.GET, opt={"public": True}, include_in_schema=False)
    async def page(request: Request[Any, Any, Any]) -> Response[bytes]:
        body, media_type = bodies[request.scope["path"]]
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return Response(b"", status_code=304, media_type=media_type, headers=headers)
        return Response(body, media_type=media_type, headers=headers)

    return [page]
