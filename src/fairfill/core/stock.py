"""The room on many nodes at one moment, arranged to compare a shape with all of it in a few steps."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property

from fairfill.core.vectors import Lanes, Shape


class Stock:
    def __init__(self, lanes: Lanes, rooms: Iterable[int]) -> None:
        self._lanes = lanes
        self._rooms = list(rooms)
        self._columns: dict[str, list[int]] = {}

    @cached_property
    def largest(self) -> list[int]:
        """The rooms that no other holds in every resource."""
        negative = self._lanes.negative
        largest: list[int] = []
        # A room that holds another is also the greater number, so it comes first.
        for room in sorted(set(self._rooms), reverse=True):
            if all(negative(other - room) for other in reversed(largest)):
                largest.append(room)
        return largest

    def has_room_for(self, shape: Shape) -> bool:
        return self.may_seat(shape, 1) and any(map(shape.fits, self.largest))

    def may_seat(self, shape: Shape, number: int) -> bool:
        """False is certain. True is not, since it looks at one resource at a time."""
        for name, amount in shape.resources.items():
            column, seats, need = self._column(name), 0, amount
            while seats < number:
                if not (rooms := len(column) - bisect_left(column, need)):
                    return False
                seats, need = seats + rooms, need + amount
        return True

    def short_of(self, name: str, amount: int) -> tuple[int, int]:
        """How many rooms have less than that, and the most that one of those has."""
        column = self._column(name)
        number = bisect_left(column, amount)
        return number, max(0, column[number - 1]) if number else 0

    def _column(self, name: str) -> list[int]:
        if name not in self._columns:
            self._columns[name] = sorted(self._lanes.amounts(name, self._rooms))
        return self._columns[name]
