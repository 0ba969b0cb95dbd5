"""Decodes the API server's JSON, which anybody can nest 10,000 deep in a pod's managed fields."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

DEEPEST = 100
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode[T](data: bytes | msgspec.Raw, into: type[T]) -> T:
    """Raises ValueError. Should the stack run out, whatever lies deeper than DEEPEST is read as null."""
    decoder: Callable[[bytes | msgspec.Raw], T] = _decoder(into)  # type: ignore[arg-type]
    try:
        return decoder(data)
    except RecursionError:
        return decoder(_pruned(bytes(data)))


@cache
def _decoder(into: type) -> Any:
    return msgspec.json.Decoder(into).decode


def _pruned(data: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[1]:
            depth += 1
            if depth == DEEPEST + 1:
                kept.append(data[start : token.start()])
        elif token[2]:
            depth -= 1
            if depth == DEEPEST:
                start = token.end()
    return b"null".join([*kept, data[start:] if depth <= DEEPEST else b""])
