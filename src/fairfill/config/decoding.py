"""Turns a YAML tree into the document's types, noting every mistake and where each entry stands."""

import math
import re
from functools import cache
from typing import Any

from msgspec import inspect

from fairfill.config.document import Limit, Partition, Queue, QueueFile, Rule
from fairfill.config.problems import Place, quoted
from fairfill.config.yaml_tree import Node

MAX_ENTRIES = 256
MAX_ITEMS = {"queues": 20_000, "rules": 1000, "limits": 50_000, "listed users and groups": 200_000}
_ITEMS: dict[object, str] = {Partition: "queues", Queue: "queues", Rule: "rules", Limit: "limits"}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on"), True),
    **dict.fromkeys(("false", "no", "n", "off"), False),
}
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_OCTAL = re.compile(r"\+?0[0-7]+")
_PREFIXED = re.compile(r"\+?0([xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)")
_UNREADABLE = sentinel("_UNREADABLE")


def decode(node: Node, at: Place) -> QueueFile:
    document = _decode(node, _file_type(), at)
    return QueueFile() if document is _UNREADABLE else document


@cache
def _file_type() -> inspect.Type:
    return inspect.type_info(QueueFile)


def _decode(node: Node, kind: inspect.Type, at: Place) -> Any:
    match kind, node.value:
        case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, _)), _:
            return _decode(node, inner, at)
        case inspect.StrType(), str() | None:
            return node.text
        case inspect.StructType() as struct, dict():
            return _struct(node, struct, at)
        case inspect.ListType(item_type=item), list():
            return _list(node, item, at)
        case inspect.DictType(value_type=value), dict():
            return _dict(node, value, at)
        case inspect.BoolType(), str(text) if text.lower() in _BOOLEANS:
            # YuniKorn takes a quoted yes, but not a quoted true.
            if node.plain or text.lower() not in ("true", "false"):
                return _BOOLEANS[text.lower()]
            at.unreadable(f"{quoted(text)} is quoted, so it is text", "remove the quotes")
        case inspect.FloatType(), None:
            return 0.0
        case inspect.IntType() | inspect.FloatType(), str():
            return _number(node, isinstance(kind, inspect.IntType), at)
        case _:
            _mismatch(node, kind, at)
    return _UNREADABLE


def _mismatch(node: Node, kind: inspect.Type, at: Place) -> None:
    shapes: dict[object, str] = {list: "a list", dict: "a block of keys"}
    found = shapes.get(type(node.value), quoted(node.text))
    match kind:
        case inspect.ListType():
            wanted, fix = "a list", "start each item on its own line with '- '"
        case inspect.StructType(fields=fields):
            wanted, fix = "a block of keys", f"its keys are {', '.join(field.name for field in fields)}"
        case inspect.DictType():
            wanted, fix = "a block of keys", "write one `name: value` on each line, with no dash"
        case inspect.BoolType():
            wanted, fix = "true or false", "write one of those"
        case _:
            wanted, fix = "a single value", "check the indentation, or put the value in quotes"
    at.unreadable(f"must be {wanted}, but is {found}", fix)


def _struct(node: Node, struct: inspect.StructType, at: Place) -> Any:
    kinds = {field.name: field.type for field in struct.fields}
    values: dict[str, Any] = {}
    lines: dict[str, int] = {}
    for written, entry in node.entries.items():
        key = written.lower()
        if key in lines:
            at.add(f"{written} ", entry.line, (at / key).key).error(
                f"is a duplicate of the key on line {lines[key]}", "remove one"
            )
        elif key not in kinds:
            fix = at.suggest(key, kinds, f"the keys here are {', '.join(kinds)}; check the indentation")
            at.add(written, entry.line).error("is not a known key", fix)
        else:
            lines[key] = entry.line
            place = at.add(key, entry.line)
            if entry.value is not None and (value := _decode(entry, kinds[key], place)) is not _UNREADABLE:
                values[key] = value
    return struct.cls(**values)


def _list(node: Node, kind: inspect.Type, at: Place) -> list[Any]:
    values: list[Any] = []
    cls = kind.cls if isinstance(kind, inspect.StructType) else None
    what = _ITEMS.get(cls, "listed users and groups")
    at.count(what, len(node.items), MAX_ITEMS[what])
    for item in node.items:
        if item.value is not None:
            place = at.add(len(values), item.line, _label(item, cls, at))
            if (value := _decode(item, kind, place)) is not _UNREADABLE:
                values.append(value)
    return values


def _label(item: Node, cls: type | None, at: Place) -> str | None:
    """People know a queue by its path, so its keys read as in `queues.root.eng.resources`."""
    if cls is Partition:
        return ""
    names = (node.text for key, node in item.entries.items() if key.lower() == "name")
    name = next(names, "") if cls is Queue else ""
    return f"{at.key.removesuffix('.queues')}.{name[:64]}" if name else None


def _dict(node: Node, kind: inspect.Type, at: Place) -> Any:
    if len(node.entries) > MAX_ENTRIES:
        at.unreadable(f"has more than the limit of {MAX_ENTRIES} entries")
        return _UNREADABLE
    values = {key: _decode(entry, kind, at.add(key, entry.line)) for key, entry in node.entries.items()}
    return {key: value for key, value in values.items() if value is not _UNREADABLE}


def _number(node: Node, whole: bool, at: Place) -> Any:
    """Reads what Go's YAML reads, and warns where that is not what the digits say."""
    text = node.text.replace("_", "") if len(node.text) < 64 else ""
    number: float
    if _OCTAL.fullmatch(text):
        number = int(text, 8)
        if number != int(text):
            at.warn(f"{text} is octal, so it means {number}", "remove the leading zero")
    elif _PREFIXED.fullmatch(text):
        number = int(text, 0)
    elif _FLOAT.fullmatch(text):
        number = int(text) if text.isdigit() else float(text)
    else:
        number = math.nan
    if not 0 <= number < 2**64:
        at.unreadable(f"{quoted(node.text)} is not a number from 0 to 2^64", "write one such as 10")
    elif not node.plain:
        at.unreadable(f"{quoted(node.text)} is quoted, so it is text", "remove the quotes")
    elif not whole:
        return float(number)
    else:
        if number != int(number):
            at.warn(f"{text} is not whole, so it counts as {int(number)}", "write a whole number")
        return int(number)
    return _UNREADABLE
