"""The arithmetic of usage.

An interval is two moments: its rate of use rises at the start, and falls again at the end. The use up to a
time t is the sum of `change * (t - moment)` over all earlier moments, which is `t * rate + offset`, where
`rate` sums the changes and `offset` sums `-change * moment`. Both are plain sums of integers. So they can
be kept by bucket and added in any order, with no rounding, and a long interval costs no more than a short.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from fairfill.ledger.rows import decode_shape
from fairfill.model.resources import LENT, MEMORY, VCORE
from fairfill.model.usage import Kind

# A meter is a kind of use and a resource, as in `used vcore`. The kinds are those of UsageKind, and these.
_MEASURED_METERS = [f"{kind} {name}" for kind in (Kind.MEASURED, Kind.COVERED) for name in (VCORE, MEMORY)]
# Their CPU is spread evenly over each interval, in parts of a millicore this fine.
FINENESS = 10**18

NO_INSTANCE_TYPE = "\n"  # For waits, which belong to no node.


class Tally(Struct, array_like=True, omit_defaults=True, gc=False):
    """The sums over the moments in some span of time."""

    offsets: dict[str, int] = {}
    rates: dict[str, int] = {}
    estimated: int = 0  # Tasks whose end is a guess.
    started: int = 0  # Applications.
    waited: int = 0
    longest_wait: int = 0

    def add(self, other: Tally) -> None:
        offsets, rates = self.offsets, self.rates
        for meter, offset in other.offsets.items():
            offsets[meter] = offsets.get(meter, 0) + offset
        for meter, rate in other.rates.items():
            rates[meter] = rates.get(meter, 0) + rate
        self.estimated += other.estimated
        if other.started:
            self.started += other.started
            self.waited += other.waited
            self.longest_wait = max(self.longest_wait, other.longest_wait)

    def change(self, meter: str, rate: int, offset: int) -> None:
        self.offsets[meter] = self.offsets.get(meter, 0) + offset
        if rate:
            self.rates[meter] = self.rates.get(meter, 0) + rate


def total_of(tallies: Sequence[Tally]) -> Tally:
    first, *others = tallies
    total = replace(first, offsets=first.offsets.copy(), rates=first.rates.copy())
    for tally in others:
        total.add(tally)
    return total


decode_tally = json.Decoder(Tally).decode

# Tallies by whose they are, instance type, and slot of time.
Sheet = defaultdict[tuple[Any, str, int], Tally]
# The slot that a moment falls in, or None if it is not wanted.
SlotOf = Callable[[int], int | None]


def add_intervals(
    sheet: Sheet, found: Iterable[Sequence[Any]], slot_of: SlotOf, now: int, sign: int = 1
) -> None:
    """Each is a key, shape, start, end, whether that is estimated, and the three figures of a measurement."""
    # Intervals of one shape are summed first, and multiplied by its resources once.
    sums: dict[tuple[Hashable, str, int], list[int]] = {}
    for key, text, start, end, estimated, measured_at, cpu_time, peak_memory in found:
        if end is None:
            end = max(start, now)
        measured: Sequence[int] = ()
        if measured_at is not None and end > start:
            measured = measured_rates(text, start, end, measured_at, cpu_time, peak_memory)
        for moment, step, guessed in ((start, sign, 0), (end, -sign, estimated)):
            if (slot := slot_of(moment)) is None:
                continue
            if (totals := sums.get((key, text, slot))) is None:
                totals = sums[key, text, slot] = [0] * 11
            totals[0] += step
            totals[1] -= step * moment
            if guessed:
                totals[2] += sign
            index = 3
            for rate in measured:
                totals[index] += step * rate
                totals[index + 1] -= step * rate * moment
                index += 2

    for (key, text, slot), (count, offset, estimated, *measured) in sums.items():
        instance_type, meters = _meters(text)
        tally = sheet[key, instance_type, slot]
        tally.estimated += estimated
        for meter, amount in meters:
            tally.change(meter, count * amount, offset * amount)
        if any(measured):
            for meter, rate, offset in zip(_MEASURED_METERS, measured[::2], measured[1::2], strict=True):
                tally.change(meter, rate, offset)


def add_waits(sheet: Sheet, found: Iterable[Sequence[Any]], slot_of: SlotOf) -> None:
    """Each is a key, and an application's submission and first start. A wait counts when it ends."""
    for key, submitted, first_start in found:
        if (slot := slot_of(first_start)) is not None:
            tally = sheet[key, NO_INSTANCE_TYPE, slot]
            wait = max(0, first_start - submitted)
            tally.started += 1
            tally.waited += wait
            tally.longest_wait = max(tally.longest_wait, wait)


def measured_rates(
    text: str, start: int, end: int, measured_at: int, cpu_time: int, peak_memory: int
) -> tuple[int, int, int, int]:
    """Measured CPU and memory, then what the shape asked for. CPU is compared up to the last measurement."""
    cpu, memory = _asked_for(text)
    duration, span = end - start, max(0, min(measured_at, end) - start)
    return cpu_time * 1000 * FINENESS // duration, peak_memory, cpu * span * FINENESS // duration, memory


def idle_rates(rates: Sequence[int]) -> tuple[float, float]:
    """The millicores and bytes that `measured_rates` show to be unused."""
    cpu, memory, asked_cpu, asked_memory = rates
    return max(0, asked_cpu - cpu) / FINENESS, float(max(0, asked_memory - memory))


@lru_cache(maxsize=4096)
def _asked_for(text: str) -> tuple[int, int]:
    """A shape's CPU and memory, whether its own or borrowed."""
    resources = decode_shape(text).resources
    cpu, memory = (resources.get(name, 0) + resources.get(LENT[name], 0) for name in (VCORE, MEMORY))
    return cpu, memory


@lru_cache(maxsize=4096)
def _meters(text: str) -> tuple[str, list[tuple[str, int]]]:
    shape = decode_shape(text)
    return shape.instance_type, [(f"{shape.kind} {name}", amount) for name, amount in shape.resources.items()]
