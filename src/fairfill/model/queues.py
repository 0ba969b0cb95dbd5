"""A validated queue file, as the core uses it. Inheritance has been applied and names are lower case."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from msgspec import Struct, field

from fairfill.model.durations import MINUTE, SECOND
from fairfill.model.resources import MEMORY, VCORE, Resources

ROOT = "root"
WILDCARD = "*"
QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
MAX_QUEUE_DEPTH = 32


class QueuePolicy(Struct, frozen=True):
    """A queue's properties, typed. Each comment gives the property's key."""

    sort: Literal["fifo", "fair", "shortest"] = "fifo"  # application.sort.policy
    sort_by_priority: bool = True  # application.sort.priority
    priority_fence: bool = False  # priority.policy
    priority_offset: int = 0  # priority.offset
    preemption: Literal["default", "fence", "disabled"] = "default"  # preemption.policy
    preemption_delay: int = 30 * SECOND  # preemption.delay
    quota_preemption_delay: int = 0  # quota.preemption.delay
    preempt_by_priority: bool = False  # preemption.priority
    min_run_time: int = 0  # preemption.minruntime
    reservation_delay: int = MINUTE  # reservation.delay
    half_life: int = 0  # fairshare.halflife


class Acl(Struct, frozen=True):
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    everyone: bool = False

    def admits(self, user: str, groups: Iterable[str]) -> bool:
        return self.everyone or user in self.users or not self.groups.isdisjoint(groups)


class Limit(Struct, frozen=True):
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max: Resources = {}
    max_apps: int = 0


class QueueSettings(Struct, frozen=True):
    """What a configured queue sets for itself, and a child template for dynamic leaves."""

    guaranteed: Resources = {}
    max: Resources = {}  # A missing resource is unlimited; zero forbids it.
    max_apps: int = 0  # Zero is unlimited.
    properties: Mapping[str, str] = {}
    policy: QueuePolicy = QueuePolicy()


class QueueConfig(Struct, frozen=True):
    name: str
    settings: QueueSettings = field(default_factory=QueueSettings)
    is_parent: bool = False
    children: tuple[QueueConfig, ...] = ()
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    limits: tuple[Limit, ...] = ()
    template: QueueSettings | None = None


class NameMatch(Struct, frozen=True):
    """Literal names, or one unanchored regular expression and its compiled search."""

    names: frozenset[str] = frozenset()
    pattern: str = ""
    search: Callable[[str], object] | None = None

    def matches(self, name: str) -> bool:
        return name in self.names or (self.search is not None and self.search(name) is not None)


class RuleFilter(Struct, frozen=True):
    deny: bool = False
    users: NameMatch = NameMatch()
    groups: NameMatch = NameMatch()

    def admits(self, user: str, groups: Iterable[str]) -> bool:
        return (self.users.matches(user) or any(map(self.groups.matches, groups))) != self.deny


class PlacementRule(Struct, frozen=True):
    name: Literal["provided", "user", "tag", "fixed"]
    create: bool = False
    value: str = ""
    parent: PlacementRule | None = None
    filter: RuleFilter | None = None  # None admits everyone.


class PartitionConfig(Struct, frozen=True):
    root: QueueConfig
    rules: tuple[PlacementRule, ...] = ()  # None configured means one `provided` rule that creates nothing.
    bin_packing: bool = False
    resource_weights: Mapping[str, float] = field(default_factory=lambda: {VCORE: 1.0, MEMORY: 1.0})
    preemption: bool = True
    quota_preemption: bool = False
