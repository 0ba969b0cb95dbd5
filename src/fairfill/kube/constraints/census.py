"""Counts of placed pods in each topology domain. A count is built when first asked for, then kept current."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar, cast

from fairfill.kube.constraints.index import SelectorIndex
from fairfill.kube.constraints.rules import Partition, PodQuery, PodRules, Term
from fairfill.model.selectors import Selector
from fairfill.model.specs import NodeSpec, TaskSpec

# Counts that nobody asks for any more are dropped once there are this many.
FEWEST_TO_SWEEP = 512

Key = TypeVar("Key")
Question = tuple[tuple[PodQuery, ...], Partition]


def bump(counts: dict[Key, int], key: Key, change: int) -> int:
    """Change a count, keeping no zeros. Returns the new count."""
    count = counts[key] = counts.get(key, 0) + change
    if not count:
        del counts[key]
    return count


class Topology:
    def __init__(self, partition: Partition, nodes: Iterable[NodeSpec]) -> None:
        self.partition = partition
        self.domain_of: dict[str, str] = {}
        self.members: dict[str, list[str]] = {}
        self.tallies: set[Tally] = set()
        for node in nodes:
            self.update(node.name, node)

    def update(self, name: str, node: NodeSpec | None) -> None:
        old, new = self.domain_of.get(name), self.partition.domain(node) if node else None
        if old == new:
            return
        if old is not None:
            del self.domain_of[name]
            self.members[old].remove(name)
            if not self.members[old]:
                del self.members[old]
            self._shift(name, old, -1)
        if new is not None:
            self.domain_of[name] = new
            self.members.setdefault(new, []).append(name)
            self._shift(name, new, 1)

    def _shift(self, name: str, domain: str, sign: int) -> None:
        for tally in self.tallies:
            if name in tally.by_node:
                tally.shift(domain, sign * tally.by_node[name])


class Tally:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.by_node: dict[str, int] = {}
        self.by_domain: dict[str, int] = {}
        self._domains_with: dict[int, int] = {}  # By count. It has few keys, so the extremes are cheap.
        topology.tallies.add(self)

    def count(self, node: str, change: int) -> None:
        bump(self.by_node, node, change)
        if (domain := self.topology.domain_of.get(node)) is not None:
            self.shift(domain, change)

    def shift(self, domain: str, change: int) -> None:
        count = bump(self.by_domain, domain, change)
        if count:
            bump(self._domains_with, count, 1)
        if count != change:
            bump(self._domains_with, count - change, -1)

    def near(self, node: NodeSpec) -> int | None:
        """The count in the node's domain, or None if the node lacks the label."""
        domain = node.labels.get(self.topology.partition.key)
        return None if domain is None else self.by_domain.get(domain, 0)

    def lowest(self) -> int:
        return 0 if len(self.by_domain) < len(self.topology.members) else min(self._domains_with, default=0)

    def highest(self) -> int:
        return max(self._domains_with, default=0)


class Census:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeSpec] = {}
        self.names: list[str] = []  # Of the nodes.
        self.turn = 0  # It moves on with each placement, and so do samples of nodes.
        self.holders: dict[Term, Tally] = {}  # Where the pods that have each term are.
        self._namespace_labels: dict[str, Mapping[str, str]] = {}
        self._placed: dict[str, tuple[TaskSpec, str]] = {}
        self._ids_by_label: dict[str, dict[str, set[str]]] = {}  # Only for the keys that selectors use.
        self._topologies: dict[Partition, Topology] = {}
        self._answers: dict[Question, Tally] = {}
        self._questions: SelectorIndex[Question] = SelectorIndex()
        self._terms: SelectorIndex[Term] = SelectorIndex()
        self._asked: set[Question] = set()
        self._vacated: set[Term] = set()
        self._sweep_at = FEWEST_TO_SWEEP

    def set_node(self, name: str, node: NodeSpec | None) -> None:
        old = self.nodes.pop(name, None)
        if node:
            self.nodes[name] = node
        if node and not old:
            self.names.append(name)
        elif old and not node:
            self.names.remove(name)
        if not (old and node and old.labels == node.labels and old.taints == node.taints):
            for topology in self._topologies.values():
                topology.update(name, node)

    def set_namespace(self, name: str, labels: Mapping[str, str]) -> bool:
        """Returns whether its labels changed."""
        if self._namespace_labels.get(name, {}) == labels:
            return False
        self._namespace_labels[name] = labels
        if not labels:
            del self._namespace_labels[name]
        self._drop([asked for asked in self._answers if any(pods.namespace_selector for pods in asked[0])])
        return True

    def add(self, task: TaskSpec, rules: PodRules, node: str) -> None:
        self._placed[task.id] = task, node
        self.turn += 1
        if self._ids_by_label or self._answers or rules.terms:
            for key in self._ids_by_label.keys() & task.labels.keys():
                self._ids_by_label[key].setdefault(task.labels[key], set()).add(task.id)
            self._count(task, rules, node, 1)

    def remove(self, task: TaskSpec, rules: PodRules, node: str) -> None:
        del self._placed[task.id]
        if self._ids_by_label or self._answers or rules.terms:
            for key in self._ids_by_label.keys() & task.labels.keys():
                ids = self._ids_by_label[key][task.labels[key]]
                ids.remove(task.id)
                if not ids:
                    del self._ids_by_label[key][task.labels[key]]
            self._count(task, rules, node, -1)
            self._vacated.update(rules.terms)

    def selects(self, queries: Iterable[PodQuery], task: TaskSpec) -> bool:
        rules = cast(PodRules, task.neighbour_rules)
        namespace_labels = self._namespace_labels.get(rules.namespace, {})
        return all(pods.matches(task.labels, rules, namespace_labels) for pods in queries)

    def topology(self, partition: Partition) -> Topology:
        if partition not in self._topologies:
            self._topologies[partition] = Topology(partition, self.nodes.values())
        return self._topologies[partition]

    def tally(self, queries: tuple[PodQuery, ...], partition: Partition) -> Tally:
        """The placed pods that match every query."""
        question = queries, partition
        self._asked.add(question)
        if (tally := self._answers.get(question)) is None:
            tally = self._answers[question] = Tally(self.topology(partition))
            self._questions.add(question, queries[0].selector)
            for task_id in self._likely_ids(queries[0].selector):
                task, node = self._placed[task_id]
                if self.selects(queries, task):
                    tally.count(node, 1)
        return tally

    def terms_about(self, task: TaskSpec) -> Iterator[Term]:
        """The terms of placed pods that select this one."""
        return (term for term in self._terms.candidates(task.labels) if self.selects((term.pods,), task))

    def sweep(self) -> None:
        """Call only between scheduling steps, because a dropped count goes stale in any judge that has it."""
        while self._vacated:
            term = self._vacated.pop()
            if not (tally := self.holders[term]).by_node:
                del self.holders[term]
                tally.topology.tallies.remove(tally)
                self._terms.discard(term)
        if len(self._answers) >= self._sweep_at:
            self._drop(self._answers.keys() - self._asked)
            self._topologies = {
                key: topology for key, topology in self._topologies.items() if topology.tallies
            }
            self._asked.clear()
            self._sweep_at = len(self._answers) + FEWEST_TO_SWEEP

    def _count(self, task: TaskSpec, rules: PodRules, node: str, change: int) -> None:
        for question in self._questions.candidates(task.labels):
            if self.selects(question[0], task):
                self._answers[question].count(node, change)
        for term in rules.terms:
            if term not in self.holders:
                self.holders[term] = Tally(self.topology(term.partition))
                self._terms.add(term, term.pods.selector)
            self.holders[term].count(node, change)

    def _drop(self, questions: Iterable[Question]) -> None:
        for question in questions:
            tally = self._answers.pop(question)
            tally.topology.tallies.remove(tally)
            self._questions.discard(question)

    def _likely_ids(self, selector: Selector) -> Iterable[str]:
        choices = [
            [self._ids_with(test.key).get(value, ()) for value in set(test.values)]
            for test in selector.requirements
            if test.operator == "In"
        ]
        if not choices:
            return self._placed
        return [task_id for ids in min(choices, key=lambda sets: sum(map(len, sets))) for task_id in ids]

    def _ids_with(self, key: str) -> dict[str, set[str]]:
        if key not in self._ids_by_label:
            by_value = self._ids_by_label[key] = {}
            for task, _ in self._placed.values():
                if key in task.labels:
                    by_value.setdefault(task.labels[key], set()).add(task.id)
        return self._ids_by_label[key]
