"""Nodes divided into topology domains, and counts of pods in each domain."""

from itertools import count

from fairfill.kube.constraints.rules import Partition
from fairfill.model.specs import NodeSpec

_ASKS_BETWEEN_COPIES = 64

new_version = count().__next__


def bump[Key](counts: dict[Key, int], key: Key, change: int) -> int:
    """Change a count, keeping no zeros. Returns the new count."""
    total = counts[key] = counts.get(key, 0) + change
    if not total:
        del counts[key]
    return total


class Topology:
    def __init__(self, partition: Partition, domain_of: dict[str, str]) -> None:
        self.partition = partition
        self.domain_of = domain_of
        self.members: dict[str, list[str]] = {}
        self.tallies: set[Tally] = set()
        self.version = new_version()
        for name, domain in domain_of.items():
            self.members.setdefault(domain, []).append(name)

    def update(self, name: str, node: NodeSpec | None) -> None:
        old, new = self.domain_of.get(name), self.partition.domain(node) if node else None
        if old == new:
            return
        self.version = new_version()
        if old is not None:
            del self.domain_of[name]
            self.members[old].remove(name)
            if not self.members[old]:
                del self.members[old]
        if new is not None:
            self.domain_of[name] = new
            self.members.setdefault(new, []).append(name)
        for tally in self.tallies:
            if name in tally.by_node:
                tally.shift(old, -tally.by_node[name])
                tally.shift(new, tally.by_node[name])


class Tally:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.key = topology.partition.key
        self.by_node: dict[str, int] = {}
        self.by_domain: dict[str, int] = {}
        self.levels: dict[int, dict[str, None]] = {}  # The domains with each count, latest last.
        self.version = new_version()
        self._copy: frozenset[str] = frozenset()
        self._asks = 0
        topology.tallies.add(self)

    def retire(self) -> None:
        self.topology.tallies.remove(self)
        self.version = new_version()

    def count(self, node: str, change: int) -> None:
        bump(self.by_node, node, change)
        self.shift(self.topology.domain_of.get(node), change)

    def shift(self, domain: str | None, change: int) -> None:
        if domain is None:
            return
        self.version = new_version()
        if total := bump(self.by_domain, domain, change):
            self.levels.setdefault(total, {})[domain] = None
        elif domain in self._copy:
            self._copy, self._asks = frozenset(), 0
        if before := total - change:
            del self.levels[before][domain]
            if not self.levels[before]:
                del self.levels[before]

    def long_occupied(self) -> frozenset[str]:
        """Domains that have pods, less the latest. It seldom changes, so searches that skip it can resume."""
        self._asks += 1
        if not self._asks % _ASKS_BETWEEN_COPIES:
            self._copy = frozenset(self.by_domain)
        return self._copy

    def near(self, node: NodeSpec) -> int | None:
        """The count in the node's domain, or None if the node lacks the label."""
        domain = node.labels.get(self.key)
        return None if domain is None else self.by_domain.get(domain, 0)

    def lowest(self) -> int:
        return 0 if len(self.by_domain) < len(self.topology.members) else min(self.levels, default=0)

    def highest(self) -> int:
        return max(self.levels, default=0)
