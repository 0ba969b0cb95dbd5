"""The published OpenAPI document is pinned, and the server keeps to it."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings, strategies
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from fairfill.model.records import Outcome
from fairfill.model.specs import GangSpec, TaskGroup
from tests.support.api_site import running_site, size

PINNED = Path(__file__).with_name("openapi.jsonl")
EXAMPLES = int(os.environ.get("SCHEMA_EXAMPLES", "6"))
CHECKS = (
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
)
EXISTING = {"queue": "root.ops", "application": "gang", "node": "node-1", "user": "alice"}


@pytest.fixture(scope="module")
def lively(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("lively")) as site:
        site.finish("failed", outcome=Outcome.FAILED)
        site.submit("rejected", queue="root.eng")
        site.submit("gang", gang=GangSpec((TaskGroup("workers", 2, size(1)),)), task={"group": "workers"})
        site.submit("waiting", "root.eng.batch", tasks=2, cores=3)
        site.advance(5)
        yield site


@pytest.fixture(scope="module")
def published(lively):
    document = schemathesis.openapi.from_dict(lively.get("/ws/v1/openapi.json"))
    document.validate()
    return document


def test_the_document_changes_only_on_purpose(lively):
    """After a deliberate change, run this test with PIN_OPENAPI=1."""
    document = lively.get("/ws/v1/openapi.json")
    parts = document["paths"] | document["components"]["schemas"]
    lines = [json.dumps({name: without_prose(part)}, sort_keys=True) for name, part in sorted(parts.items())]
    if os.environ.get("PIN_OPENAPI"):
        PINNED.write_text("\n".join(lines) + "\n")
    assert lines == PINNED.read_text().splitlines()
    assert "http" not in json.dumps(parts), "it must point at nothing outside"


def without_prose(part):
    if isinstance(part, list):
        return list(map(without_prose, part))
    if not isinstance(part, dict):
        return part
    prose = {name for name in ("description", "summary", "title") if isinstance(part.get(name), str)}
    return {
        name: without_prose(each) for name, each in part.items() if name not in prose and each is not False
    }


def test_no_request_gives_a_server_error_or_an_answer_outside_the_schema(lively, published):
    operations = [each.ok() for each in published.exclude(path="/ws/v1/events/stream").get_all_operations()]
    assert len(operations) > 30
    with requests.Session() as session:
        session.trust_env = False
        sending = {"session": session, "headers": {"Authorization": f"Bearer {lively.tokens.token}"}}

        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(data=strategies.data())
        def try_out(cases, data):
            case = data.draw(cases)
            case.call_and_validate(lively.url, checks=CHECKS, **sending)
            if existing := {name: EXISTING[name] for name in case.path_parameters or () if name in EXISTING}:
                case.path_parameters |= existing
                case.call_and_validate(lively.url, checks=CHECKS, **sending)

        for operation in operations:
            try_out(operation.as_strategy())
            if operation.query or operation.body:
                with suppress(Unsatisfiable):  # Where any text is valid, a few tries may find no bad one.
                    try_out(operation.as_strategy(GenerationMode.NEGATIVE))
