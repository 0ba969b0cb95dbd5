"""The JSON Schema that editors use."""

import json
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from fairfill.config.schema import queue_file_schema

CASES = {case["name"]: case for case in json.loads(Path(__file__).with_name("configs.json").read_text())}
VALIDATOR = jsonschema_rs.validator_for(json.loads(queue_file_schema()))


def test_the_shipped_schema_is_the_generated_one():
    shipped = Path(__file__).parents[2] / "docs/queues.schema.json"
    assert shipped.read_text() == queue_file_schema(), f"run: fairfill check --schema > {shipped}"


def test_it_accepts_every_file_that_yunikorn_loads():
    loadable = [name for name, case in CASES.items() if case.get("loads")]
    assert len(loadable) > 15
    assert [name for name in loadable if not VALIDATOR.is_valid(yaml.safe_load(CASES[name]["config"]))] == []


@pytest.mark.parametrize(
    "name",
    [
        "structure/no-queues",
        "structure/unknown-queue-key",
        "structure/parent-not-boolean",
        "names/dot",
        "names/missing",
        "maxapps/negative",
        "policy/negative-weight",
    ],
)
def test_it_marks_mistakes_of_shape(name):
    assert not VALIDATOR.is_valid(yaml.safe_load(CASES[name]["config"]))
