"""Routes that show the queue file in force, and judge another."""

import asyncio
from typing import Any

import yaml
from litestar import Response, get, post

from fairfill.api.backend import Backend
from fairfill.api.responses import AnyRequest, encode, encoded
from fairfill.api.routes.options import EARLY, OPERATORS, TheBackend
from fairfill.client.wire.monitoring import Verdict
from fairfill.config.loading import parse_config
from fairfill.config.problems import MAX_BYTES, ConfigError

YAML = "application/x-yaml; charset=UTF-8"

# As JSON, YuniKorn gives the names of its Go fields. These are the ones that are not just capitalised.
_GO_NAMES = {
    name.lower(): name
    for name in (
        *("AdminACL", "ChildTemplate", "DeadlockDetectionEnabled", "DeadlockTimeoutSeconds"),
        *("MaxApplications", "MaxResources", "NodeSortPolicy", "PlacementRules"),
        *("QuotaPreemptionEnabled", "ResourceWeights", "SubmitACL", "UserGroupResolver"),
    )
}
_KEYED_BY_USERS = {"guaranteed", "max", "maxresources", "properties", "resourceweights", "extra"}
# Go writes these even when they are empty.
_ALWAYS: dict[str, dict[str, Any]] = {
    "partitions": {"preemption": {}, "nodesortpolicy": {}, "usergroupresolver": {}},
    "queues": {"resources": {}, "childtemplate": {}},
    "childtemplate": {"resources": {}},
    "placementrules": {"filter": {}},
    "parent": {"filter": {}},
    "filter": {"type": ""},
}
_SECRET_WORDS = ("password", "secret", "token", "credential")


@get("/ws/v1/config", opt=OPERATORS | EARLY)
async def get_config(request: AnyRequest, backend: TheBackend) -> Response[dict[str, Any]]:
    """The queue file in force, as YAML unless JSON is asked for. `error` says why a change was refused."""
    if request.accept.best_match(["application/x-yaml", "application/json"]) == "application/json":
        return encoded(encode(config_as_json(backend)) + b"\n")
    config = _config(backend)
    async with backend.rendering:
        text = await asyncio.to_thread(
            lambda: yaml.dump(config, Dumper=yaml.CSafeDumper, sort_keys=False, encoding="utf-8")
        )
    return encoded(text, media_type=YAML)


@post("/ws/v1/validate-conf", status_code=200, opt=OPERATORS | EARLY, request_max_body_size=None)
async def validate_config(request: AnyRequest, backend: TheBackend) -> Verdict:
    """Whether the queue file in the body would load. Nothing changes."""
    async with backend.validating:
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BYTES:
                break
        try:
            loaded = await asyncio.to_thread(parse_config, bytes(body))
        except ConfigError as error:
            return Verdict(allowed=False, reason=str(error))
    return Verdict(allowed=True, warnings=list(map(str, loaded.warnings)))


def config_as_json(backend: Backend) -> Any:
    return _with_go_names(_config(backend), "")


def _config(backend: Backend) -> dict[str, Any]:
    loaded = backend.queue_file.current
    extra = {
        key: "(hidden)" if any(word in key.lower() for word in _SECRET_WORDS) else value
        for key, value in loaded.extra.items()
    }
    status = {"error": backend.queue_file.error, "warnings": list(map(str, loaded.warnings))}
    return {
        **loaded.document,
        "checksum": loaded.checksum,
        "extra": extra,
        "deadlockdetectionenabled": False,
        "deadlocktimeoutseconds": 60,
        **{key: value for key, value in status.items() if value},
    }


def _with_go_names(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_with_go_names(item, key) for item in value]
    if not isinstance(value, dict) or key in _KEYED_BY_USERS:
        return value
    fields = _ALWAYS.get(key, {}) | value
    return {
        _GO_NAMES.get(name, name.capitalize()): _with_go_names(item, name) for name, item in fields.items()
    }
