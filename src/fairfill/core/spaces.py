"""What a task takes room in: a node, and the quotas of its queues, user and group."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fairfill.core.vectors import EVERY_LANE, Shape

if TYPE_CHECKING:
    from fairfill.core.lines import Line
    from fairfill.core.oddments import Oddments
    from fairfill.core.work import Task


@dataclass(slots=True, eq=False, kw_only=True)
class Space:
    limit: int = 0
    free: int = 0
    limited: int = EVERY_LANE  # The lanes in which `limit` applies.
    promised: int = 0  # Already taken from `free`, for tasks that start once their victims exit.
    claims: tuple[Claim, ...] = ()

    @property
    def used(self) -> int:
        return self.limit - self.free

    def set_limit(self, limit: int) -> None:
        self.free += limit - self.limit
        self.limit = limit

    def barring_claim(self, task: Task, ahead: Container[Line], now: int) -> Claim | None:
        time_limit = task.spec.time_limit
        for claim in self.claims:
            ends_in_time = (
                time_limit is not None and claim.until is not None and now + time_limit <= claim.until
            )
            if claim.line in ahead and not (
                ends_in_time or task.shape.fits(self.free - claim.reserve, self.limited)
            ):
                return claim
        return None


@dataclass(slots=True, eq=False, kw_only=True)
class Quota(Space):
    label: str
    limited: int = 0
    max_apps: int = 0
    running_apps: int = 0
    # Lines that it has turned away, by the shape that they need; None stands for an application slot.
    waiting: dict[Shape | None, dict[Line, None]] = field(default_factory=dict)
    oddments: dict[bool, Oddments] = field(default_factory=dict)  # The same in a crowd; True for a slot.

    @property
    def has_slot(self) -> bool:
        return not self.max_apps or self.running_apps < self.max_apps


@dataclass(slots=True, eq=False, kw_only=True)
class Account(Quota):
    """One user's or one group's use of one queue."""

    key: tuple[str, str]
    book: dict[tuple[str, str], Account]  # Its queue's accounts, which it leaves with its last application.
    apps: int = 0
    past_share: float = 0.0
    lines: dict[Line, None] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Claim:
    """Room in one space that is kept for a task. It binds only the lines behind the task's own."""

    task: Task
    line: Line
    until: int | None  # When the room is needed, if time limits tell.
    reserve: int  # What must stay free: the need, less what tasks will have given back by then.
