"""What the whole machine has and uses."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from fairfill.colocation.knobs import UNLIMITED, Knob
from fairfill.linux.cgroups import Tree
from fairfill.linux.files import field, read
from fairfill.linux.knobs import read_knob
from fairfill.model.durations import SECOND
from fairfill.model.resources import MEMORY, VCORE, Resources

TICK = SECOND // os.sysconf("SC_CLK_TCK")


class Reading(NamedTuple):
    cpu_time: int
    used: int  # Memory, as are the rest.
    available: int
    cached: int = 0  # Not counted as used.
    outside: int = 0  # Counted as used, but not charged against the limit that the work shares.


def busy_time(every_cpu: bool = False) -> int:
    """The CPU time used since boot, on every CPU or on those that this process may run on."""
    allowed = {b"cpu"} if every_cpu else {b"cpu%d" % cpu for cpu in os.sched_getaffinity(0)}
    with open("/proc/stat", "rb") as lines:
        rows = [line.split() for line in lines if line.startswith(b"cpu")]
    # user, nice, system, irq and softirq; not idle, iowait or steal.
    return sum(int(row[column]) for row in rows if row[0] in allowed for column in (1, 2, 3, 6, 7)) * TICK


def memory() -> list[int]:
    """The bytes in all, those that could be had without swapping, and those that are not even cache."""
    info = read("/proc/meminfo")
    return [field(info, name) * 1024 for name in (b"MemTotal:", b"MemAvailable:", b"MemFree:")]


def machine_capacity() -> Resources:
    """What this process and its children can have, given its affinity and its cgroups' limits."""
    millicores = [len(os.sched_getaffinity(0)) * 1000, *(limit for _, limit in cpu_limits())]
    return {VCORE: min(millicores), MEMORY: min([memory()[0], *(limit for _, limit in memory_limits())])}


def cpu_limits() -> Iterator[tuple[str, int]]:
    """Each group around this process that has a quota, with that quota in millicores."""
    whole = Tree.mounted()
    for group in _ancestry(Tree.own().cpu.removeprefix(whole.cpu)):
        quota, period = read_knob(whole, group, Knob.QUOTA), read_knob(whole, group, Knob.PERIOD)
        if quota and period and quota != UNLIMITED:
            yield group, quota * 1000 // period


def memory_limits() -> Iterator[tuple[str, int]]:
    whole = Tree.mounted()
    for group in _ancestry(Tree.own().memory.removeprefix(whole.memory)):
        if (limit := read_knob(whole, group, Knob.MEMORY_MAX)) and limit != UNLIMITED:
            yield group, limit


class MachineMeter:
    """Measures the container that we are in, or else the machine. No cache counts as used."""

    def __init__(self) -> None:
        self._whole = Tree.mounted()
        self._cpu = min(cpu_limits(), key=lambda found: found[1], default=None)
        self._memory = min(memory_limits(), key=lambda found: found[1], default=None)

    def __call__(self) -> Reading:
        total, available, free = memory()
        used, cached, cpu_time = total - available, max(0, available - free), busy_time()
        if self._memory and self._memory[1] < total:
            group = self._whole.memory_use(self._memory[0])
            used, cached = group.total - group.cache, group.cache
            available = min(available, self._memory[1] - used)
        if self._cpu and self._cpu[1] < len(os.sched_getaffinity(0)) * 1000:
            with suppress(FileNotFoundError):  # On v1 the group may not be in the accounting hierarchy.
                cpu_time = self._whole.cpu_time(self._cpu[0])
        return Reading(cpu_time, used, available, cached)


def _ancestry(group: str) -> Iterator[str]:
    yield group
    while group:
        group = group.rpartition("/")[0]
        yield group
