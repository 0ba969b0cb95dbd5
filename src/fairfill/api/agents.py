"""The last word from each node's agent."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from fairfill.client.wire.cluster import Agent
from fairfill.model.colocation import AgentReport, NodeStatus
from fairfill.model.durations import SECOND
from fairfill.model.events import Event, NodeRemoved
from fairfill.model.records import Interval
from fairfill.model.resources import LENT, format_resources, total, with_plain_names
from fairfill.model.views import Cause, Wait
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
        self._ended: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=ENDED_REMEMBERED))

    def report(self, report: AgentReport) -> bool:
        """False if the node is unknown. Measurements of tasks that are not on it are ignored."""
        name = report.status.node
        view = self._engine.scheduler.views.node(name)
        if view is None:
            return False
        self._latest[name] = self._engine.now(), report.status
        its_tasks = {interval.task.id for _, interval in view.running}.union(self._ended.get(name, ()))
        self._recorder.measure(each for each in report.measurements if each.task_id in its_tasks)
        return True

    def observe(self, events: Sequence[Event], intervals: Sequence[Interval]) -> None:
        for event in events:
            if type(event) is NodeRemoved:
                self._latest.pop(event.name, None)
                self._ended.pop(event.name, None)
        for interval in intervals:
            if interval.end is not None:
                self._ended[interval.node].append(interval.task.id)

    def explain_lending(self, wait: Wait, now: int) -> Wait:
        """The core sees only that too little is lent. The agents know why."""
        wanted = [name for name, lent in LENT.items() if wait.tasks and lent in wait.tasks[0].resources]
        if not wanted:
            return wait
        message = with_plain_names(wait.message)
        if wait.cause is Cause.NO_NODE and not wait.never_fits:
            statuses = [agent.status for agent in self.all(now) if not agent.quiet]
            # Each resource is named once in the task's size, and again if nodes have too little of it.
            lacking = [name for name in wanted if wait.message.count(LENT[name]) > 1]
            if statuses and lacking:
                message += f"; {_why_little_is_lent(statuses, lacking)}"
        return replace(wait, message=message)

    def of(self, node: str, now: int) -> Agent | None:
        if node not in self._latest:
            return None
        at, status = self._latest[node]
        return Agent(at, now - at > QUIET_AFTER, status)

    def all(self, now: int) -> Iterator[Agent]:
        return filter(None, (self.of(node, now) for node in self._latest))


def _why_little_is_lent(statuses: Sequence[NodeStatus], lacking: Sequence[str]) -> str:
    lending = [status for status in statuses if not status.paused]
    if not lending:
        return f"lending is paused: {Counter(status.paused for status in statuses).most_common(1)[0][0]}"
    lent, online = total(each.lent for each in lending), total(each.online for each in lending)
    spare = format_resources({name: lent.get(LENT[name], 0) for name in lacking})
    used = format_resources({name: online.get(name, 0) for name in lacking})
    subject = "the machine is" if len(lending) == 1 else f"the {len(lending)} nodes that lend are"
    how_much = f"more than {spare}" if any(lent.get(LENT[name]) for name in lacking) else "any"
    return f"{subject} too busy to lend {how_much}, with other work using {used} now"
