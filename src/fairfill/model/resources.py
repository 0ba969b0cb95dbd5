"""Amounts of named resources, and how people write and read them."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

# Millicores for VCORE and BATCH_CPU, bytes for memory, whole units otherwise. Shared, so never mutated.
Resources = Mapping[str, int]

VCORE = "vcore"
MEMORY = "memory"
PODS = "pods"
GPU = "nvidia.com/gpu"
BATCH_CPU = "kubernetes.io/batch-cpu"
BATCH_MEMORY = "kubernetes.io/batch-memory"
# Idle capacity that the agent lends, by the resource that it is lent from.
LENT = {VCORE: BATCH_CPU, MEMORY: BATCH_MEMORY}

LARGEST_AMOUNT = 2**63 - 1

_BINARY = {prefix + "i": 1024**power for power, prefix in enumerate("KMGTPE", 1)}
_SUFFIXES: dict[str, Fraction | int] = {
    **{prefix: Fraction(1000) ** power for power, prefix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **_BINARY,
}
_QUANTITY = re.compile(
    r"\+?((?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?) *([A-Za-z]*)"
)
_LENT_MILLICORES = re.compile(rf"\b[0-9]{{1,30}}(?= {re.escape(BATCH_CPU)})")


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    """Read a Kubernetes quantity, such as `1.5Gi`, `500m` or `1e3`, exactly."""
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a quantity; write one such as 2, 0.5, 500m or 1.5Gi")
    number, suffix = match.groups()
    if suffix not in _SUFFIXES:
        letter = suffix[0].upper()
        units = (
            f"{letter}i or {letter.replace('K', 'k')}" if letter in "KMGTPE" else "Ki, Mi, Gi, k, M, G or m"
        )
        raise ValueError(f"{text[:40]!r} has an unknown unit; use {units}")
    return Fraction(number) * _SUFFIXES[suffix]


def parse_amount(resource: str, text: str) -> int:
    """Read a quantity in the unit that `resource` is counted in, rounding up as Kubernetes does."""
    amount = math.ceil(parse_quantity(text) * (1000 if resource == VCORE else 1))
    if amount > LARGEST_AMOUNT:
        raise ValueError(f"{text[:40]!r} is too large; the limit is 2^63 - 1")
    return amount


def total(parts: Iterable[Resources]) -> dict[str, int]:
    result: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = result.get(name, 0) + amount
    return result


def format_amount(resource: str, amount: int) -> str:
    """As pods and queue files write it, which for BATCH_CPU is in millicores."""
    if resource == VCORE:
        return _trimmed(amount / 1000, 3)
    if resource.endswith(("memory", "storage")) or resource.startswith("hugepages-"):
        for suffix, size in reversed(_BINARY.items()):
            if abs(amount) >= size:
                return _trimmed(amount / size, 2) + suffix
    return str(amount)


def format_plainly(resource: str, amount: int) -> str:
    """For a place that calls BATCH_CPU cores."""
    return format_amount(VCORE if resource == BATCH_CPU else resource, amount)


def format_resources(resources: Resources) -> str:
    """For example `2 vcore, 4Gi memory`. The pod count is shown only when there is nothing else."""
    names = sorted(
        resources.keys() - {PODS} or resources, key=lambda name: (name != VCORE, name != MEMORY, name)
    )
    return ", ".join(f"{format_amount(name, resources[name])} {name}" for name in names)


def with_plain_names(text: str) -> str:
    """`lent vcore` and `lent memory`, in place of the names that pods ask for them by."""
    text = _LENT_MILLICORES.sub(lambda found: format_amount(VCORE, int(found[0])), text)
    return text.replace(BATCH_CPU, f"lent {VCORE}").replace(BATCH_MEMORY, f"lent {MEMORY}")


def _trimmed(number: float, places: int) -> str:
    return f"{number:.{places}f}".rstrip("0").rstrip(".")
