"""What the core must ask its driver, because the answer depends on other tasks."""

from collections.abc import Collection, Iterable
from typing import Protocol

from fairfill.model.specs import NodeSpec, TaskSpec


class NodeJudge(Protocol):
    """One task's view of the nodes. It is live: verdicts follow later calls of `add` and `remove`.

    Tasks with equal judges are refused together, so those whose verdicts are the same should share one.
    """

    @property
    def has_preferences(self) -> bool: ...

    def rejects(self, node: NodeSpec) -> str | None:
        """The reason, worded to follow a count of nodes: `have the host port in use`."""

    def preference(self, node: NodeSpec) -> float:
        """Zero is the best, and lower is worse; the queue file's node order breaks ties."""

    def shortlist(self) -> Collection[str] | None:
        """The names of a few nodes outside which it rejects all, if that is so."""

    def suggestions(self) -> Iterable[str]:
        """Nodes that it may prefer to those that come first in the queue file's order."""


class Surroundings(Protocol):
    """Told of every task that takes or leaves a node, in trials too, so it must do no I/O."""

    def add(self, task: TaskSpec, node: str) -> None: ...

    def remove(self, task: TaskSpec, node: str) -> None: ...

    def judge(self, task: TaskSpec) -> NodeJudge | None:
        """None when no rule, its own or a neighbour's, concerns the task."""

    def disruption_budgets(self, task: TaskSpec) -> Iterable[tuple[str, int]]:
        """Each budget that covers the task, with how many more evictions it allows."""
