"""Resources packed into one integer, a lane to a resource, so that adding or fitting is one operation.

Packing is linear, so a vector may be negative in some lanes and positive in others.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from fairfill.model.resources import Resources

# Wide enough for 2^26 amounts of the largest size.
LANE_BITS = 90
LANE_MASK = (1 << LANE_BITS) - 1
_GUARD = 1 << (LANE_BITS - 1)
EVERY_LANE = -1
# Lanes are never given back, so tasks may not invent resource names without end.
MAX_RESOURCE_NAMES = 256


@dataclass(slots=True, eq=False, weakref_slot=True)
class Shape:
    """A request. Adding `probe` to a vector leaves a lane's top bit set exactly if the request fits there."""

    resources: Resources
    vector: int
    guard: int  # The top bit of each lane that it uses.
    probe: int

    def fits(self, free: int, lanes: int = EVERY_LANE) -> bool:
        guard = self.guard & lanes
        return (free + self.probe) & guard == guard

    def lacks(self, free: int, lanes: int = EVERY_LANE) -> int:
        """The guard bits of the lanes in which it does not fit."""
        return ~(free + self.probe) & self.guard & lanes


class Lanes:
    def __init__(self) -> None:
        self._shifts: dict[str, int] = {}
        self._bias = 0
        self._shapes: WeakValueDictionary[int, Shape] = WeakValueDictionary()

    def shift(self, name: str) -> int:
        shift = self._shifts.get(name)
        if shift is None:
            shift = self._shifts[name] = len(self._shifts) * LANE_BITS
            self._bias |= _GUARD << shift
        return shift

    def has_room_for(self, resources: Resources) -> bool:
        if len(self._shifts) + len(resources) <= MAX_RESOURCE_NAMES:
            return True
        return all(name in self._shifts for name in resources)

    def known_part(self, resources: Resources) -> Resources:
        if self.has_room_for(resources):
            return resources
        return {name: amount for name, amount in resources.items() if name in self._shifts}

    def guard(self, names: Iterable[str]) -> int:
        return sum(_GUARD << self.shift(name) for name in names)

    def names(self, guard: int) -> list[str]:
        return [name for name, shift in self._shifts.items() if guard >> shift & _GUARD]

    def negative(self, vector: int) -> int:
        """The guard bits of the lanes that are below zero."""
        return ~(vector + self._bias) & self._bias

    def pack(self, resources: Resources) -> int:
        vector = 0
        for name, amount in resources.items():
            vector += amount << self.shift(name)
        return vector

    def unpack(self, vector: int) -> dict[str, int]:
        """Lanes that hold zero are left out."""
        resources = {}
        for name in self._shifts:
            if not vector:
                break
            if amount := ((vector + _GUARD) & LANE_MASK) - _GUARD:
                resources[name] = amount
            vector = (vector - amount) >> LANE_BITS
        return resources

    def amounts(self, name: str, vectors: Iterable[int]) -> list[int]:
        shift, bias = self.shift(name), self._bias
        return [((vector + bias) >> shift & LANE_MASK) - _GUARD for vector in vectors]

    def shape(self, vector: int) -> Shape:
        shape = self._shapes.get(vector)
        if shape is None:
            resources = self.unpack(vector)
            guard = self.guard(resources)
            # Borrows only travel upwards, so lanes above the highest one used need no bias.
            bias = self._bias & ((1 << guard.bit_length()) - 1)
            shape = self._shapes[vector] = Shape(resources, vector, guard, bias - vector)
        return shape
