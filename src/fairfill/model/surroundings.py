"""What the core must ask its driver, because the answer depends on other tasks."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Protocol

from fairfill.model.specs import NodeFilter, NodeSpec, TaskSpec


class Openings(Protocol):
    """The nodes that have room for one task, in the queue file's order."""

    def among(self, names: Iterable[str]) -> Iterator[NodeSpec]: ...

    def passing(self, node_filter: NodeFilter | None) -> Iterator[NodeSpec]:
        """The filter is the task's own, or one that rejects all that it rejects."""


class NodeJudge(Protocol):
    """One task's view of the nodes. It is live: verdicts follow later calls of `add` and `remove`.

    Tasks with equal judges are refused together, so those whose verdicts are the same should share one.
    """

    @property
    def version(self) -> Hashable:
        """While it is equal, a rejected node stays rejected unless it changes or a task leaves it."""

    def rejects(self, node: NodeSpec) -> str | None:
        """The reason, worded to follow a count of nodes: `have the host port in use`."""

    def choose(self, openings: Openings) -> NodeSpec | None:
        """The node that it likes best, of those that it does not reject."""


class Surroundings(Protocol):
    """Told of every task that takes or leaves a node, in trials too, so it must do no I/O."""

    def add(self, task: TaskSpec, node: str) -> None: ...

    def remove(self, task: TaskSpec, node: str) -> None: ...

    def judge(self, task: TaskSpec) -> NodeJudge | None:
        """None when no rule, its own or a neighbour's, concerns the task."""

    def disruption_budgets(self, task: TaskSpec) -> Iterable[tuple[str, int]]:
        """Each budget that covers the task, with how many more evictions it allows."""
