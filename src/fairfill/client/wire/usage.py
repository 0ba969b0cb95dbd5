"""Usage reports. Amounts are resource-seconds in the units of `resourceHistory`, as exact decimal strings."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import field

from fairfill.client.wire import Wire

Amounts = Mapping[str, Decimal]


class Use(Wire, kw_only=True):
    """`requested`, `borrowed`, `preempted` and `held` do not overlap."""

    requested: Amounts = field(default_factory=dict)
    borrowed: Amounts = field(default_factory=dict)
    preempted: Amounts = field(default_factory=dict)
    held: Amounts = field(default_factory=dict)
    measured: Amounts = field(default_factory=dict)
    covered: Amounts = field(default_factory=dict)  # What the tasks that were measured had asked for.
    cost: Decimal | None = None
    applications: int = 0  # Those whose first task started.
    total_wait: int = 0
    longest_wait: int = 0
    estimated_ends: int = 0


class UsageRow(Use):
    start: str
    end: str
    key: dict[str, str]
    subtotal: bool = False  # It sums the rows of a queue's subtree.


class WastefulApp(Wire):
    application: str
    run: str
    user: str
    queue: str
    covered: Amounts
    measured: Amounts
    idle_cost: Decimal | None = None


class UsageReport(Wire):
    start: str  # RFC 3339, in the time zone that was asked for.
    end: str
    time_zone: str
    by: list[str]
    rows: list[UsageRow]
    total: Use
    step: str | None = None
    currency: str = ""
    unpriced: list[str] = []  # Resources that were used, and that the prices do not name.
    notes: list[str] = []  # What somebody should know before they send the bill.
    waste: list[WastefulApp] | None = None
