"""Where the placed pods are. A count is built when first asked for, then kept current while it is in use."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import cast

from fairfill.kube.constraints.dividing import domains
from fairfill.kube.constraints.index import SelectorIndex
from fairfill.kube.constraints.rules import NAMESPACE, Partition, PodRules, Selection, Term
from fairfill.kube.constraints.tallies import Tally, Topology, new_version
from fairfill.model.specs import NodeSpec, TaskSpec

# What nobody has asked for while so many pods were read is dropped. A large census waits longer.
READS_BETWEEN_SWEEPS = 2048
_MOST_WEIGHTS_KEPT = 20_000

Question = tuple[Selection, Partition]


class Census:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeSpec] = {}
        self.names: list[str] = []  # Of the nodes.
        self.turn = 0  # It moves on with each placement, and so do samples of nodes.
        self.holders: dict[Term, Tally] = {}  # Where the pods that have each term are.
        self.holders_version = self.namespaces_version = new_version()
        self._namespace_labels: dict[str, Mapping[str, str]] = {}
        self._placed: dict[str, tuple[TaskSpec, str]] = {}
        self._ids_by_label: dict[str, dict[str, set[str]]] = {}  # Only for the keys that selectors use.
        self._topologies: dict[Partition, Topology] = {}
        self._answers: dict[Question, Tally] = {}
        self._weights: dict[Hashable, int] = {}
        self._questions: SelectorIndex[Question] = SelectorIndex()
        self._terms: SelectorIndex[Term] = SelectorIndex()
        self._asked: set[Question | Partition | str] = set()  # Since the last sweep.
        self._vacated: set[Term] = set()
        self._reads_to_sweep = READS_BETWEEN_SWEEPS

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
        self.holders_version = self.namespaces_version = new_version()
        self._weights.clear()
        if self._answers and name in self._ids_with(NAMESPACE):
            self._drop(
                [asked for asked in self._answers if any(q.namespace_selector for q in asked[0].queries)]
            )
        return True

    def add(self, task: TaskSpec, rules: PodRules, node: str) -> None:
        self._placed[task.id] = task, node
        self.turn += 1
        if self._ids_by_label or self._answers or rules.terms:
            for key, value in _labels_of(task):
                if key in self._ids_by_label:
                    self._ids_by_label[key].setdefault(value, set()).add(task.id)
            self._count(task, rules, node, 1)

    def remove(self, task: TaskSpec, rules: PodRules, node: str) -> None:
        del self._placed[task.id]
        if self._ids_by_label or self._answers or rules.terms:
            for key, value in _labels_of(task):
                if by_value := self._ids_by_label.get(key):
                    by_value[value].remove(task.id)
                    if not by_value[value]:
                        del by_value[value]
            self._count(task, rules, node, -1)
            self._vacated.update(rules.terms)

    def weigh(self, pods: Selection, task: TaskSpec) -> int:
        rules = cast(PodRules, task.neighbour_rules)
        namespace_labels = self._namespace_labels.get(rules.namespace, {})
        if (keys := pods.costly_keys) is None:
            return pods.weigh(task.labels, rules, namespace_labels)
        likeness = (
            pods,
            rules.namespace,
            rules.leaving,
            *[each for each in task.labels.items() if each[0] in keys],
        )
        if likeness not in self._weights:
            if len(self._weights) >= _MOST_WEIGHTS_KEPT:
                self._weights.clear()
            self._weights[likeness] = pods.weigh(task.labels, rules, namespace_labels)
        return self._weights[likeness]

    def topology(self, partition: Partition) -> Topology:
        self._asked.add(partition)
        if partition not in self._topologies:
            self._topologies[partition] = Topology(partition, domains(partition, self.nodes, self.topology))
        return self._topologies[partition]

    def tally(self, pods: Selection, partition: Partition) -> Tally:
        question = pods, partition
        self._asked.add(question)
        if (tally := self._answers.get(question)) is None:
            tally = self._answers[question] = Tally(self.topology(partition))
            self._questions.add(question, pods.alternatives())
            for task_id in self._likely_ids(pods):
                task, node = self._placed[task_id]
                if weight := self.weigh(pods, task):
                    tally.count(node, weight)
        return tally

    def terms_about(self, task: TaskSpec) -> dict[Term, int]:
        """The terms of placed pods that select this one, with their weights."""
        namespace = NAMESPACE, cast(PodRules, task.neighbour_rules).namespace
        terms = self._terms.candidates(task.labels, namespace)
        return {term: weight for term in terms if (weight := self.weigh(term.pods, task))}

    def sweep(self) -> None:
        """Call for each pod that is read. That is between steps, when no judge is using a count."""
        while self._vacated:
            term = self._vacated.pop()
            if not self.holders[term].by_node:
                self.holders.pop(term).retire()
                self._terms.discard(term)
                self.holders_version = new_version()
        self._reads_to_sweep -= 1
        if self._reads_to_sweep <= 0:
            asked, self._asked = self._asked, set()
            self._drop(self._answers.keys() - asked)
            self._topologies = {
                key: kept for key, kept in self._topologies.items() if kept.tallies or key in asked
            }
            self._ids_by_label = {key: ids for key, ids in self._ids_by_label.items() if key in asked}
            self._weights.clear()
            self._reads_to_sweep = READS_BETWEEN_SWEEPS + len(self._answers) + len(self._placed) // 4

    def _count(self, task: TaskSpec, rules: PodRules, node: str, change: int) -> None:
        for question in self._questions.candidates(task.labels, (NAMESPACE, rules.namespace)):
            if weight := self.weigh(question[0], task):
                self._answers[question].count(node, change * weight)
        for term in rules.terms:
            if term not in self.holders:
                self.holders[term] = Tally(self.topology(term.partition))
                self._terms.add(term, term.pods.alternatives())
                self.holders_version = new_version()
            self.holders[term].count(node, change)

    def _drop(self, questions: Iterable[Question]) -> None:
        for question in questions:
            self._answers.pop(question).retire()
            self._questions.discard(question)

    def _likely_ids(self, pods: Selection) -> Collection[str]:
        if pods.costly_keys and len(pods.costly_keys) > 8:  # Indexing a key takes a walk of all pods.
            return self._placed
        labels: dict[tuple[str, str], None] = {}
        for tests in pods.alternatives():
            choices = [
                [(test.key, value) for value in test.values] for test in tests if test.operator == "In"
            ]
            if not choices:
                return self._placed
            labels |= dict.fromkeys(
                min(choices, key=lambda some: sum(len(self._having(*each)) for each in some))
            )
        return {task_id for label in labels for task_id in self._having(*label)}

    def _having(self, key: str, value: str) -> Collection[str]:
        return self._ids_with(key).get(value, ())

    def _ids_with(self, key: str) -> dict[str, set[str]]:
        self._asked.add(key)
        if key not in self._ids_by_label:
            by_value = self._ids_by_label[key] = {}
            for task, _ in self._placed.values():
                rules = cast(PodRules, task.neighbour_rules)
                if (value := rules.namespace if key == NAMESPACE else task.labels.get(key)) is not None:
                    by_value.setdefault(value, set()).add(task.id)
        return self._ids_by_label[key]


def _labels_of(task: TaskSpec) -> Iterable[tuple[str, str]]:
    return {**task.labels, NAMESPACE: cast(PodRules, task.neighbour_rules).namespace}.items()
