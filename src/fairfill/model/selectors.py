"""Kubernetes label selectors: the form that people write, and a hashable form that matches labels."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Struct, frozen=True, gc=False, order=True):
    """One test of a label. `Gt` and `Lt` compare integers, and occur in node affinity only."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                excess = int(value) - int(self.values[0])
                return excess > 0 if self.operator == "Gt" else excess < 0
        return False


class Selector(Struct, frozen=True, gc=False, cache_hash=True):
    """Matches the labels that meet every requirement, so an empty one matches all."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:  # noqa: SIM110 (twice as fast as a generator)
            if not requirement.matches(labels):
                return False
        return True


def having(labels: Mapping[str, str]) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


class Expression(Struct, frozen=True, gc=False):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"operator {self.operator} takes {'no' if self.values else 'some'} values")


class LabelSelector(Struct, frozen=True, rename="camel"):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Expression, ...] | None = None

    def compiled(self) -> Selector:
        expressions = (Requirement(e.key, e.operator, e.values or ()) for e in self.match_expressions or ())
        return Selector((*having(self.match_labels or {}), *expressions))
