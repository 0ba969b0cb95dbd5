"""The settings of a cgroup that the agent may change, named alike for cgroup v1 and v2."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from fairfill.colocation.policy import Control

UNLIMITED = 2**63 - 1
IDLE = 0  # As a weight: run only when no sibling wants to.
USUAL_PERIOD = 100_000
LEAST_QUOTA = 1000


class Knob(StrEnum):
    """Times are microseconds, and sizes bytes. A weight is on the kernel's own scale."""

    WEIGHT = "weight"
    QUOTA = "quota"
    PERIOD = "period"
    BURST = "burst"
    MEMORY_MAX = "memory-max"
    MEMORY_HIGH = "memory-high"
    MEMORY_LOW = "memory-low"
    MEMORY_MIN = "memory-min"
    OOM_SCORE = "oom-score"  # Of every process in the cgroup.


# A knob's value if the agent had never touched it; None if it is not there.
Baseline = Callable[[str, Knob], int | None]
# By cgroup and knob: the value, and the control that wants it. What a plan leaves out is restored.
Plan = dict[tuple[str, Knob], tuple[int, Control]]


class Kernel(Struct, frozen=True):
    v2: bool
    knobs: frozenset[Knob] = frozenset(Knob)
    has_idle: bool = True
    has_pressure: bool = True
    page_size: int = 4096

    @property
    def least_weight(self) -> int:
        return 1 if self.v2 else 2

    @property
    def most_weight(self) -> int:
        return 10_000 if self.v2 else 262_144

    def weight(self, millicores: int) -> int:
        """The kubelet's conversion, so that a core weighs the same whoever asked for it."""
        shares = min(max(millicores * 1024 // 1000, 2), 262_144)
        return 1 + (shares - 2) * 9999 // 262_142 if self.v2 else shares

    def pages(self, size: int) -> int:
        """The size as the kernel will read it back."""
        return UNLIMITED if size >= 2**62 else size - size % self.page_size
