"""The JSON Schema of a queue file, for editors. `fairfill check --schema` prints it."""

from typing import Any

from msgspec import json

from fairfill.config.document import QueueFile
from fairfill.config.properties import PROPERTIES
from fairfill.model.queues import QUEUE_NAME

# The reader takes any scalar as text.
_TEXT = ["string", "number", "boolean"]


def queue_file_schema() -> str:
    schema = json.schema(QueueFile)
    blocks = schema["$defs"]
    for block in blocks.values():
        for entry in block["properties"].values():
            _widen(entry)
    blocks["Queue"]["properties"]["name"]["pattern"] = f"^{QUEUE_NAME.pattern}$"
    for block, key in (("Queue", "name"), ("Rule", "name"), ("Partition", "queues")):
        blocks[block]["required"] = [key]
    known = {
        key: {"description": each.meaning, "default": each.default}
        | ({"examples": list(each.choices)} if each.choices else {})
        for key, each in PROPERTIES.items()
    }
    for block in ("Queue", "Template"):
        blocks[block]["properties"]["properties"]["properties"] = known
    for block in blocks.values():
        block["type"] = ["object", "null"]
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
    return json.format(json.encode(schema)).decode() + "\n"


def _widen(entry: dict[str, Any]) -> None:
    """Any entry may be left empty."""
    if "type" in entry:
        entry["type"] = [*(_TEXT if entry["type"] == "string" else [entry["type"]]), "null"]
    for inner in (entry.get("items"), entry.get("additionalProperties")):
        if inner:
            _widen(inner)
