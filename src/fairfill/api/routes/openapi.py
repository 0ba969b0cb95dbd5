"""The API's description of itself."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
from litestar import Litestar, get
from litestar.di import Provide
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig

from fairfill.api.routes.config import YAML
from fairfill.api.routes.options import PUBLIC
from fairfill.client.wire import INCOMPLETE_HEADER, PARTITION, Error

_ERROR = {
    "description": "The request was refused, or cannot be answered now.",
    "content": {
        "application/json": {"schema": {"$ref": "#/components/schemas/Error"}},
        "text/plain": {"schema": {"type": "string"}},
    },
}
_TEXT = {"schema": {"type": "string"}}
_PAGE_HEADERS = {
    "Link": {"description": 'The next page, with rel="next".', **_TEXT},
    INCOMPLETE_HEADER: {"description": "Why finished applications are missing.", **_TEXT},
}


def openapi_route(
    routes: Sequence[HTTPRouteHandler], dependencies: Mapping[str, Provide]
) -> HTTPRouteHandler:
    @cache
    def document() -> dict[str, Any]:
        config = OpenAPIConfig(
            "Fairfill",
            "v1",
            description="Times and durations are nanoseconds, `vcore` is millicores and `memory` is bytes.",
            use_handler_docstrings=True,
            operation_id_creator=lambda handler, *_: handler.handler_name,
        )
        described = Litestar(routes, dependencies=dependencies, openapi_config=config, logging_config=None)
        return _completed(described.openapi_schema.to_schema())

    @get("/ws/v1/openapi.json", opt=PUBLIC)
    async def get_openapi() -> dict[str, Any]:
        return await asyncio.to_thread(document)

    return get_openapi


def _completed(document: dict[str, Any]) -> dict[str, Any]:
    """Add what the handlers' signatures do not say."""
    components, paths = document["components"], document["paths"]
    components["schemas"] |= msgspec.json.schema_components([Error])[1]
    components["responses"] = {"Error": _ERROR}
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}, {}]
    for path, operations in paths.items():
        for operation in operations.values():
            answers = {status: each for status, each in operation["responses"].items() if status < "400"}
            operation["responses"] = answers | {"default": {"$ref": "#/components/responses/Error"}}
            parameters = operation.setdefault("parameters", [])
            if "{partition}" in path:
                parameters[:] = [each for each in parameters if each["name"] != "partition"]
                schema = {"type": "string", "enum": [PARTITION]}
                parameters.insert(0, {"name": "partition", "in": "path", "required": True, "schema": schema})
            if any(each["name"] == "cursor" for each in parameters):
                answers["200"]["headers"] = _PAGE_HEADERS
    paths["/ws/v1/validate-conf"]["post"]["requestBody"] = {"content": {"text/plain": _TEXT}}
    paths["/ws/v1/config"]["get"]["responses"]["200"]["content"][YAML.partition(";")[0]] = {}
    paths["/ws/v1/usage"]["get"]["responses"]["200"]["content"]["text/csv"] = _TEXT
    return document
