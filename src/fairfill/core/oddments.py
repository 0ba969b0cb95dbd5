"""Parked lines, when there are too many to wake all that would fit freed room.

They stay in scheduling order. Each turn that their queue gets wakes only the next one that fits, so the
rest are passed over with a few additions each, and never enter the rankings.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections.abc import Collection, Iterator

from fairfill.core.lines import Line
from fairfill.core.nodes import Node, Nodes
from fairfill.core.queues import Queue
from fairfill.core.ranking import Entry, Ranking
from fairfill.core.spaces import Quota
from fairfill.core.stock import Stock
from fairfill.core.vectors import EVERY_LANE, Lanes

# With more freed nodes than this, most of the lines that fit will also be placed.
_FEW_NODES = 64


class Oddments(ABC):
    def __init__(self, lanes: int) -> None:
        self.lines: dict[Line, None] = {}  # Whoever takes a line out of here leaves a stale entry behind.
        self.due: dict[Queue, None] = {}
        self.cursors: dict[Queue, Entry] = {}  # No line before its queue's cursor fits the room on offer.
        self._lanes = lanes
        self._by_queue: dict[Queue, Ranking] = {}
        self._all_at_once = False

    def add(self, line: Line) -> None:
        if len(self.lines) == 1:
            self._start_afresh()
        entries = self._by_queue.setdefault(line.queue, [])
        if len(entries) > 2 * len(line.queue.lines):
            entries[:] = sorted(self._entry(other) for other in line.queue.lines if other in self.lines)
        else:
            insort(entries, self._entry(line))

    def offer(self) -> None:
        self._by_queue = {
            queue: entries for queue, entries in self._by_queue.items() if entries and queue.lines
        }
        self.cursors = dict.fromkeys(self._by_queue, ())
        self.due = dict.fromkeys(self._by_queue)

    def served(self, queue: Queue) -> None:
        if queue in self.cursors:
            self.due[queue] = None

    def woken(self) -> Iterator[Line]:
        if not self.lines:
            self._start_afresh()
        while self.due:
            queue = self.due.popitem()[0]
            if queue.ready_lines and (queue.ready_lines[0],) <= self.cursors[queue]:
                continue  # That line goes first, and may take the room.
            rooms = self._rooms()
            while line := self._next_fitting(queue, rooms):
                yield line
                if not self._all_at_once:
                    break

    def _start_afresh(self) -> None:
        """What is left is stale, and its keys may be from before a change of sort policy."""
        self._by_queue, self.cursors, self.due = {}, {}, {}

    @abstractmethod
    def _rooms(self) -> list[int]:
        """What is on offer now. A line that fits none of these stays."""

    def _takes(self, line: Line) -> bool:
        return True

    def _entry(self, line: Line) -> Entry:
        return (line.key(), line.shape.probe, line.shape.guard & self._lanes, line)

    def _next_fitting(self, queue: Queue, rooms: list[int]) -> Line | None:
        entries = self._by_queue[queue]
        while rooms and (entry := self._search(entries, self.cursors[queue], rooms)):
            del entries[bisect_left(entries, entry)]
            key: Entry = entry[0]
            line: Line = entry[-1]
            self.cursors[queue] = (key,)
            if line in self.lines:
                if line.key() <= key:
                    return line
                insort(entries, self._entry(line))  # It has slipped back since it was parked.
        del self.cursors[queue]
        return None

    def _search(self, entries: Ranking, start: Entry, rooms: list[int]) -> Entry | None:
        """The first that is either stale or worth waking."""
        for index in range(bisect_left(entries, start), len(entries)):
            _, probe, guard, line = entries[index]
            for free in rooms:
                if (free + probe) & guard == guard:
                    if line not in self.lines or self._takes(line):
                        return entries[index]
                    break
        return None


class QuotaOddments(Oddments):
    """Those that lack room under one quota, or those that lack one of its application slots."""

    def __init__(self, quota: Quota, for_slot: bool) -> None:
        super().__init__(0 if for_slot else quota.limited)
        self._quota = quota
        self._for_slot = for_slot

    def _rooms(self) -> list[int]:
        return [] if self._for_slot and not self._quota.has_slot else [self._quota.free]


class NodeOddments(Oddments):
    """Those that no node has room for."""

    def __init__(self, lanes: Lanes, nodes: Nodes) -> None:
        super().__init__(EVERY_LANE)
        self._all_lanes = lanes
        self._nodes = nodes
        self._freed: dict[Node, None] = {}
        self._largest: list[int] = []

    def offer_nodes(self, freed: Collection[Node]) -> None:
        nodes = (*self._freed, *freed) if self.cursors else freed
        self._freed = {node: None for node in nodes if node.present}
        self._largest, self._all_at_once = [], len(self._freed) > _FEW_NODES
        self.offer()

    def _rooms(self) -> list[int]:
        rooms = {node.free for node in self._freed}
        # Between offers rooms only shrink, so the largest stay the largest until one of them does.
        if not (self._largest and rooms.issuperset(self._largest)):
            self._largest = Stock(self._all_lanes, rooms).largest
        return self._largest

    def _takes(self, line: Line) -> bool:
        (fit,) = line.demand.fits
        if takes := any(map(fit.accepts, self._freed)):
            self._nodes.narrow(fit, self._freed)
        return takes
