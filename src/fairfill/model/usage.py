"""What a usage report is asked, and what it answers. Amounts are resource-nanoseconds."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from fractions import Fraction

from msgspec import Struct

from fairfill.model.errors import UserError
from fairfill.model.prices import Prices
from fairfill.model.records import AppRecord

DIMENSIONS = ("user", "group", "queue", "namespace", "application", "instanceType")
LABEL = "label:"
MOST_DIMENSIONS = 8
MOST_ROWS = 100_000

# For any of user, group, namespace and queue, the names of which one must hold. A queue includes its subtree.
AccountFilter = Mapping[str, Sequence[str]]


class Kind(StrEnum):
    """The first four are apart, and together are all the time that tasks held."""

    REQUESTED = "requested"
    BORROWED = "borrowed"  # Idle capacity that the agent lent.
    PREEMPTED = "preempted"
    HELD = "held"
    MEASURED = "measured"  # CPU time, and peak memory over the task's life.
    COVERED = "covered"  # What the tasks that were measured had asked for.


class UsageQuery(Struct, frozen=True):
    edges: Sequence[int]  # Rising. Each neighbouring pair is a period.
    by: Sequence[str] = ()
    where: AccountFilter = {}
    application: str | None = None
    prices: Prices | None = None
    waste: int = 0  # How many of the most wasteful applications to list.

    @property
    def tells_types_apart(self) -> bool:
        return "instanceType" in self.by or bool(self.prices and self.prices.instance_types)


class Totals(Struct):
    amounts: dict[Kind, dict[str, int]] = {}
    cost: Fraction | None = None
    estimated: int = 0  # Tasks whose end is a guess.
    started: int = 0  # Applications whose wait ended.
    waited: int = 0
    longest_wait: int = 0


class Row(Struct, frozen=True):
    period: int
    key: dict[str, str]
    subtotal: bool  # It sums the rows of a queue's subtree.
    totals: Totals


class Waste(Struct, frozen=True):
    record: AppRecord
    covered: dict[str, int]
    measured: dict[str, int]
    cost: Fraction | None  # Of what lay idle.


class Report(Struct, frozen=True):
    rows: list[Row]
    total: Totals
    waste: list[Waste]
    used_on: dict[str, set[str]]  # Resources by instance type, as far as the query tells types apart.
    overlapping: bool  # Whether some use is in several rows that are not subtotals.


def parse_dimensions(texts: Iterable[str]) -> list[str]:
    """Each text is one name or several with commas. Case, hyphens and a plural do not matter."""
    known = {name.lower(): name for name in DIMENSIONS} | {"app": "application"}
    chosen = []
    for name in filter(None, (name.strip() for text in texts for name in text.split(","))):
        plain = name.lower().replace("-", "").replace("_", "").removesuffix("s")
        if name.lower().startswith((LABEL, "label=")) and name[len(LABEL) :]:
            chosen.append(LABEL + name[len(LABEL) :])
        elif plain in known:
            chosen.append(known[plain])
        else:
            raise UserError(
                f"cannot group by {name[:40]!r}; choose from {', '.join(DIMENSIONS)}, "
                f"or write {LABEL}{name[:40]} for a label"
            )
    if len(chosen) > MOST_DIMENSIONS:
        raise UserError(f"cannot group by more than {MOST_DIMENSIONS} things at once")
    return list(dict.fromkeys(chosen))
