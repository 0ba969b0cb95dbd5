"""Resource names and amounts in a queue file, and the rule that one amount must fit in another."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from fairfill.config.problems import Place, quoted
from fairfill.model.resources import (
    BATCH_CPU,
    BATCH_MEMORY,
    GPU,
    MEMORY,
    PODS,
    VCORE,
    Resources,
    format_amount,
    parse_amount,
    parse_quantity,
)

MAX_RESOURCE_NAMES = 128  # Half of what the core can tell apart; nodes and tasks bring others.
_WELL_KNOWN = (VCORE, MEMORY, PODS, GPU, "ephemeral-storage", BATCH_CPU, BATCH_MEMORY)
_MEANT = {"cpu": VCORE, **{name: name for name in _WELL_KNOWN}}
_LIKELY = {"gpu": GPU, "gpus": GPU, "cpus": VCORE, "cores": VCORE, "mem": MEMORY, "ram": MEMORY}
_BELOW_ONE = re.compile(r"[0-9. ][mun]$")
_PREFIX = re.compile(r"[kMGTPE]i?$")


class Amounts(dict[str, int]):
    """Resources that remember where each was written, and under which name."""

    def __init__(self) -> None:
        self.written: dict[str, tuple[str, Place]] = {}

    def spelling(self, name: str) -> str:
        return self.written[name][0]

    def take(self, name: str, other: Amounts, amount: int) -> None:
        self[name], self.written[name] = amount, other.written[name]


def resource_names(block: Mapping[str, object], at: Place) -> Iterator[tuple[str, str]]:
    """Each key that counts, with the resource that it means."""
    taken = set(block)
    for written in block:
        name, place = _MEANT.get(written.lower(), written), at / written
        if name != written:
            if name in taken:
                place.warn(f"is ignored, because {name} is set too", "remove it")
                continue
            taken.add(name)
            place.warn(f"counts as {name}, whereas YuniKorn ignores it", f"write {name}")
        elif name not in _WELL_KNOWN and "/" not in name and not name.startswith("hugepages-"):
            likely = _LIKELY.get(name.lower(), name)
            fix = at.suggest(likely, _WELL_KNOWN, f"other resources have a domain, as in {GPU}")
            place.warn("is not a resource that pods or local jobs ask for", fix)
        if name not in at.findings.resource_names:
            at.findings.resource_names.add(name)
            place.count("different resources", 1, MAX_RESOURCE_NAMES)
        yield written, name


def read_amounts(block: Mapping[str, str], at: Place, lenient: bool = False) -> Amounts:
    amounts = Amounts()
    for written, name in resource_names(block, at):
        place = at / written
        try:
            amounts[name] = _amount(name, block[written].strip())
        except ValueError as error:
            (place.warn if lenient else place.error)(*str(error).rsplit("; ", 1))
            continue
        amounts.written[name] = written, place
        if name == MEMORY and 0 < amounts[name] < 2**20:
            place.warn(f"is only {amounts[name]} bytes", "add a unit such as Mi or Gi")
    return amounts


@lru_cache(maxsize=4096)
def _amount(name: str, text: str) -> int:
    if not text:
        raise ValueError("has no amount; write `name: amount`, with that space and no comma in the number")
    amount = parse_amount(name, text)
    if name == VCORE:
        if text.endswith(("u", "n")) or amount != parse_quantity(text) * 1000:
            raise ValueError(f"{quoted(text)} is finer than a millicore; write one such as 0.5 or 500m")
    elif _BELOW_ONE.search(text):
        fix = "write Mi or M" if "memory" in name else "write a whole number"
        raise ValueError(f"{quoted(text)} is in fractions of a unit, which only {VCORE} has; {fix}")
    elif amount != parse_quantity(text) and not _PREFIX.search(text):
        fix = "add a unit such as Gi" if "memory" in name else "round it"
        raise ValueError(f"{quoted(text)} is not a whole number; {fix}")
    return amount


def require_fit(inner: Amounts, outer: Amounts, what: str, fix: str, lenient: bool = False) -> None:
    """Blames each amount that is above the same resource in `outer`, which `what` describes."""
    for name in above(inner, outer):
        cause = (
            f"is {format_amount(name, inner[name])}, above {what} "
            f"({format_amount(name, outer[name])}, line {outer.written[name][1].line})"
        )
        spelling, place = inner.written[name]
        # YuniKorn takes cpu and vcore for different resources, so it loads a file in which they clash.
        (place.warn if lenient or spelling != outer.spelling(name) else place.error)(cause, fix)


def above(inner: Resources, outer: Resources) -> list[str]:
    return [name for name, amount in inner.items() if amount > outer.get(name, amount)]


def tightest(first: Amounts, second: Amounts) -> Amounts:
    if not first or not second:
        return first or second
    result = Amounts()
    for amounts in (first, second):
        for name, amount in amounts.items():
            if amount <= result.get(name, amount):
                result.take(name, amounts, amount)
    return result
