"""Lines that cannot run, each kept by what it lacks, and woken only when some of that is freed."""

from collections.abc import Callable, Iterable

from fairfill.core.books import Books
from fairfill.core.lines import Demand, Line
from fairfill.core.nodes import Fit, Node
from fairfill.core.oddments import NodeOddments, Oddments, QuotaOddments
from fairfill.core.queues import Queue
from fairfill.core.ranking import shift
from fairfill.core.spaces import Quota
from fairfill.core.timers import Ration
from fairfill.core.vectors import Shape
from fairfill.model.durations import NEVER

# With more shapes than this in a queue, parking its lines one by one is cheaper than testing them all.
_SHAPES_WORTH_TESTING = 64
_FEW_NODES = 4
# Beyond this many sleeping demands, or lines that wait for one quota, they wait as oddments.
_CROWD = 128


class Parking:
    def __init__(self, books: Books, moved_queues: dict[Queue, None]) -> None:
        self.newly_blocked: dict[Queue, None] = {}
        self.freed_nodes: dict[Node, None] = {}
        self.eased_quotas: dict[Quota, None] = {}
        self.stirred = False  # Something changed that a restless demand may care about.
        self.restless: dict[Demand, None] = {}  # Asleep for some reason other than lack of room.
        self.gang_ration = Ration()  # For trials that fail.
        self._books = books
        self._moved_queues = moved_queues
        self._oddments = NodeOddments(books.lanes, books.nodes)
        self._on_offer: dict[Oddments, None] = {}
        self._asleep: dict[Demand, None] = {}
        self._drowsy: dict[Demand, None] = {}  # Gangs that may fit by now, and wake when the ration allows.
        self._just_woken: list[Demand] = []

    @property
    def gangs_due_at(self) -> int:
        return self.gang_ration.available_at if self._drowsy else NEVER

    def wake(self) -> int:
        """Wake what could use the room that was freed, and give how many demands still sleep."""
        if self.freed_nodes or self.eased_quotas or self.stirred:
            self._wake_for_quotas()
            self._wake_for_nodes()
        if self._drowsy and self.gang_ration.available_at <= self._books.now:
            for demand in list(self._drowsy):
                self.wake_demand(demand)
        if self._on_offer:
            self._wake_oddments()
        return len(self._asleep) + len(self._drowsy)

    def served(self, queue: Queue) -> None:
        for oddments in self._on_offer:
            oddments.served(queue)

    def sleep(self, line: Line, restless: bool) -> None:
        """No node takes this line's demand. Its other lines are parked only if they come up."""
        demand = line.demand
        if (
            len(self._asleep) + len(self._oddments.lines) >= _CROWD
            and demand.lines == 1
            and not (restless or demand.pinned or demand.is_gang or line.queue.policy.half_life)
        ):
            self.park(line, self._oddments.lines)
            self._oddments.add(line)
            return
        demand.asleep = True
        self._asleep[demand] = None
        if restless:
            self.restless[demand] = None
        self.park(line, demand.parked)

    def sleep_again(self, has_room: Callable[[Fit], object]) -> None:
        """The little room that woke many demands may be gone. Asking each is cheaper than parking lines."""
        if self._just_woken:
            for demand in self._just_woken:
                if demand.lines and not demand.pinned and not any(map(has_room, demand.fits)):
                    demand.asleep = True
                    self._asleep[demand] = None
            self._just_woken = [demand for demand in self._just_woken if demand.lines and not demand.asleep]

    def wait_for(self, line: Line, quota: Quota, shape: Shape | None) -> None:
        """For room for that shape or, with none, for an application slot."""
        oddments = quota.oddments.get(shape is None)
        crowd = (
            len(quota.waiting) + len(quota.waiting.get(shape, ())) + len(oddments.lines if oddments else ())
        )
        if crowd < _CROWD or line.queue.policy.half_life:
            self.park(line, quota.waiting.setdefault(shape, {}))
        else:
            if not (oddments and oddments.lines):
                oddments = quota.oddments[shape is None] = QuotaOddments(quota, for_slot=shape is None)
            self.park(line, oddments.lines)
            oddments.add(line)
        if (
            isinstance(quota, Queue)
            and quota.parent is not None
            and len(quota.shapes) <= _SHAPES_WORTH_TESTING
            and not any(shape.fits(quota.free, quota.limited) for shape in quota.shapes)
        ):
            quota.full = True

    def wait_behind_claim(self, line: Line, quota: Quota) -> None:
        self.park(line, quota.waiting.setdefault(line.shape, {}))

    def ease(self, quotas: Iterable[Quota]) -> None:
        for quota in quotas:
            if quota.waiting or quota.oddments:
                self.eased_quotas[quota] = None

    def wake_demand(self, demand: Demand) -> None:
        demand.asleep, demand.refusal = False, None
        self._asleep.pop(demand, None)
        self._drowsy.pop(demand, None)
        self.restless.pop(demand, None)
        for line in list(demand.parked):
            self.unpark(line)

    def park(self, line: Line, place: dict[Line, None]) -> None:
        place[line] = None
        line.parked_in = place
        shift(line.queue.ready_lines, line.queue.parked_lines, line)
        self._moved_queues[line.queue] = self.newly_blocked[line.queue] = None

    def unpark(self, line: Line) -> None:
        if line.parked_in is not None:
            del line.parked_in[line]
            line.parked_in = None
            shift(line.queue.parked_lines, line.queue.ready_lines, line)
            self._moved_queues[line.queue] = None

    def _wake_for_quotas(self) -> None:
        for quota in self.eased_quotas:
            if isinstance(quota, Queue) and quota.full:
                quota.full = False
                self._moved_queues[quota] = None
            for shape, lines in list(quota.waiting.items()):
                if not lines or (quota.has_slot if shape is None else shape.fits(quota.free, quota.limited)):
                    for line in list(quota.waiting.pop(shape)):
                        self.unpark(line)
            if quota.oddments:
                quota.oddments = {kind: each for kind, each in quota.oddments.items() if each.lines}
                for oddments in quota.oddments.values():
                    oddments.offer()
                    self._on_offer[oddments] = None
        self.eased_quotas.clear()

    def _wake_for_nodes(self) -> None:
        woken = list(self.restless) if self.stirred else []
        if nodes := self.freed_nodes:
            if self._oddments.lines:
                self._oddments.offer_nodes(nodes)
                self._on_offer[self._oddments] = None
            woken += [
                demand for demand in self._asleep for fit in demand.fits if any(map(fit.accepts, nodes))
            ]
        self._just_woken = []
        for demand in woken:
            if demand.is_still_refused(nodes):
                continue
            if demand.is_gang:
                self._asleep.pop(demand, None)
                self.restless.pop(demand, None)
                self._drowsy[demand] = None
            else:
                self.wake_demand(demand)
                if len(nodes) <= _FEW_NODES:
                    self._just_woken.append(demand)
        self.freed_nodes.clear()
        self.stirred = False

    def _wake_oddments(self) -> None:
        for oddments in [oddments for oddments in self._on_offer if oddments.due or not oddments.cursors]:
            for line in oddments.woken():
                self.unpark(line)
            if not oddments.cursors:
                del self._on_offer[oddments]
