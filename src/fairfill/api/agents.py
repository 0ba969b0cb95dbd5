"""The last word from each node's agent."""

from collections import deque
from collections.abc import Container, Iterator, Sequence

from fairfill.client.wire.cluster import Agent
from fairfill.model.colocation import AgentReport, NodeStatus
from fairfill.model.durations import SECOND
from fairfill.model.records import Interval
from fairfill.runtime.engine import Engine
from fairfill.runtime.recorder import LedgerRecorder

QUIET_AFTER = 120 * SECOND
# A task's last measurement comes after its end, so this many ended tasks of each node are remembered.
ENDED_REMEMBERED = 256


class Agents:
    def __init__(self, engine: Engine, recorder: LedgerRecorder) -> None:
        self._engine = engine
        self._recorder = recorder
        self._latest: dict[str, tuple[int, NodeStatus]] = {}
        self._ended: dict[str, deque[str]] = {}

    def report(self, report: AgentReport) -> bool:
        """False if the node is unknown. Measurements of tasks that are not on it are ignored."""
        name = report.status.node
        view = self._engine.scheduler.views.node(name)
        if view is None:
            return False
        self._latest[name] = self._engine.now(), report.status
        ended = self._ended.setdefault(name, deque(maxlen=ENDED_REMEMBERED))
        its_tasks = {interval.task.id for _, interval in view.running}.union(ended)
        self._recorder.measure(each for each in report.measurements if each.task_id in its_tasks)
        return True

    def observe(self, intervals: Sequence[Interval]) -> None:
        if self._ended:
            for interval in intervals:
                if interval.end is not None and interval.node in self._ended:
                    self._ended[interval.node].append(interval.task.id)

    def keep_only(self, nodes: Container[str]) -> None:
        for name in [name for name in self._latest if name not in nodes]:
            del self._latest[name], self._ended[name]

    def of(self, node: str, now: int) -> Agent | None:
        if node not in self._latest:
            return None
        at, status = self._latest[node]
        return Agent(at, now - at > QUIET_AFTER, status)

    def all(self, now: int) -> Iterator[Agent]:
        return filter(None, (self.of(node, now) for node in self._latest))
