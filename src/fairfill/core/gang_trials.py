"""Tries to book a whole gang. Failing is dear, so it is rationed, and foreseen where that is cheaper."""

from collections import Counter

from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.holds import Holds
from fairfill.core.lines import Line
from fairfill.core.stock import Stock
from fairfill.core.work import Task

# What waking and parking a gang's line costs, and booking a member and taking it back, in a ration's steps.
_STEPS_PER_LINE = 15
_STEPS_PER_MEMBER = 4


class GangTrials:
    def __init__(self, books: Books, backlog: Backlog, holds: Holds) -> None:
        self._books = books
        self._backlog = backlog
        self._holds = holds
        self._stock: Stock | None = None  # Never less than the room that there is now.
        self._wasted = 0  # Steps of failed trials since stock was taken.

    def room_was_freed(self) -> None:
        self._stock, self._wasted = None, 0

    def book(self, line: Line) -> bool:
        """Book every member of the line's first gang, or else park the line."""
        ticket = line.front
        if self._is_out_of_stock(ticket.members):
            self._park(line, _STEPS_PER_LINE, restless=False)
            return False
        ahead = self._holds.ahead_of(line)
        if self._books.book_all(ticket.members, ahead):
            return True
        self._after_failure(ticket, line, behind_claims=bool(ahead))
        return False

    def _is_out_of_stock(self, members: list[Task]) -> bool:
        if self._stock is None:
            return False
        shapes = Counter(member.shape for member in members if not member.spec.required_node)
        return not all(self._stock.may_seat(shape, number) for shape, number in shapes.items())

    def _after_failure(self, ticket: Task, line: Line, behind_claims: bool) -> None:
        books, members = self._books, ticket.members
        is_judged = any(map(books.judge, members))
        if is_judged and ticket.judge is None:
            # The verdict is for this gang alone, so it leaves the demand that it shares with its like.
            self._backlog.remove(ticket)
            ticket.judge = ticket
            self._backlog.add(ticket, books.now)
            self._holds.tidy()
            return
        steps = _STEPS_PER_LINE + _STEPS_PER_MEMBER * len(members) + len(books.nodes.ranked) // 10
        self._park(line, steps, restless=behind_claims or is_judged)
        self._wasted += steps
        if self._wasted > len(books.nodes.ranked):
            self._stock = Stock(books.lanes, (node.free for node in books.nodes.present()))
            self._wasted = 0

    def _park(self, line: Line, steps: int, restless: bool) -> None:
        parking = self._backlog.parking
        parking.gang_ration.spend(steps, self._books.now)
        parking.sleep(line, restless)
