"""Lines that lack room, when there are too many different shapes to wake all that fit a freed node.

They stay in scheduling order. Each turn that their queue gets wakes only the next one that fits, so the
rest are passed over with a few additions each, and never enter the rankings.
"""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterator

from fairfill.core.lines import Line
from fairfill.core.nodes import Node, Nodes
from fairfill.core.queues import Queue
from fairfill.core.ranking import Entry, Ranking
from fairfill.core.stock import Stock
from fairfill.core.vectors import Lanes

# With more freed nodes than this, most of the lines that fit will also be placed.
_FEW_ROOMS = 64


class Oddments:
    def __init__(self, lanes: Lanes, nodes: Nodes) -> None:
        self.lines: dict[Line, None] = {}  # Whoever takes a line out of here leaves a stale entry behind.
        self.due: dict[Queue, None] = {}
        self._lanes = lanes
        self._nodes = nodes
        self._by_queue: dict[Queue, Ranking] = {}
        self._rooms: dict[Node, None] = {}
        self._largest: list[int] = []
        self._cursors: dict[Queue, Entry] = {}  # No line before its queue's cursor fits any of the rooms.

    def add(self, line: Line) -> None:
        if len(self.lines) == 1:  # What is left is stale, and may be from before a change of sort policy.
            self._by_queue, self._cursors, self.due = {}, {}, {}
        entries = self._by_queue.setdefault(line.queue, [])
        if len(entries) > 2 * len(line.queue.lines):
            entries[:] = {entry[-1]: entry for entry in reversed(entries) if entry[-1] in self.lines}.values()
            entries.reverse()
        insort(entries, (line.key(), line.shape.probe, line.shape.guard, line))

    def offer(self, freed: Collection[Node]) -> None:
        self._by_queue = {
            queue: entries for queue, entries in self._by_queue.items() if entries and queue.lines
        }
        if not self._cursors:
            self._rooms = {}
        self._rooms.update(dict.fromkeys(freed))
        self._largest = []
        self._cursors = dict.fromkeys(self._by_queue, ())
        self.due = dict.fromkeys(self._by_queue)

    def served(self, queue: Queue) -> None:
        if queue in self._cursors:
            self.due[queue] = None

    def woken(self) -> Iterator[Line]:
        rooms = [node for node in self._rooms if node.entry is not None]
        at_once = len(rooms) > _FEW_ROOMS
        frees = {node.free for node in rooms}
        # Between offers rooms only shrink, so the largest stay the largest until one of them does.
        if not (self._largest and frees.issuperset(self._largest)):
            self._largest = Stock(self._lanes, frees).largest
        while self.due:
            queue = self.due.popitem()[0]
            for line in self._fitting(queue, rooms, self._largest):
                yield line
                if not at_once:
                    break

    def _fitting(self, queue: Queue, rooms: list[Node], largest: list[int]) -> Iterator[Line]:
        entries = self._by_queue[queue]
        index = bisect_left(entries, self._cursors[queue])
        while index < len(entries):
            key, probe, guard, line = entries[index]
            index += 1
            for free in largest:
                if (free + probe) & guard == guard:
                    break
            else:
                continue
            fit, is_stale = line.demand.fits[0], line not in self.lines
            if is_stale or any(map(fit.accepts, rooms)):
                index -= 1
                del entries[index]
                if not is_stale:
                    self._cursors[queue] = (key,)
                    self._nodes.narrow(fit, rooms)
                    yield line
        del self._cursors[queue]
