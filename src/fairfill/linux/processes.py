"""Measures a process's descendants, for work that has no cgroup."""

import os
import time
from collections import defaultdict
from contextlib import suppress

from fairfill.linux.cgroups import Memory
from fairfill.linux.files import read
from fairfill.linux.machine import TICK

_PAGE = os.sysconf("SC_PAGE_SIZE")
_FRESH_SECONDS = 0.2
# Places in /proc/PID/stat, counted from the state.
_PARENT, _OWN_TIMES, _REAPED_TIMES, _RESIDENT = 1, slice(11, 13), slice(13, 15), 21


class Families:
    """A family is named by the pid of its supervisor, which is not itself counted."""

    def __init__(self) -> None:
        self._stats: dict[int, list[bytes]] = {}
        self._children: dict[int, list[int]] = {}
        self._read_at = -_FRESH_SECONDS

    def cpu_time(self, family: str) -> int:
        members = self._members(int(family))
        own = sum(int(ticks) for stat in members for ticks in (*stat[_OWN_TIMES], *stat[_REAPED_TIMES]))
        return (own + sum(map(int, self._stats[int(family)][_REAPED_TIMES]))) * TICK

    def memory_use(self, family: str) -> Memory:
        return Memory(sum(int(stat[_RESIDENT]) for stat in self._members(int(family))) * _PAGE)

    def memory_peak(self, family: str) -> int:
        return 0

    def _members(self, supervisor: int) -> list[list[bytes]]:
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            self._scan()
        if supervisor not in self._stats:
            raise ProcessLookupError(supervisor)
        pids = list(self._children.get(supervisor, ()))
        for pid in pids:
            pids += self._children.get(pid, ())
        return [self._stats[pid] for pid in pids]

    def _scan(self) -> None:
        self._stats, self._children, self._read_at = {}, defaultdict(list), time.monotonic()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                stat = self._stats[pid] = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
                self._children[int(stat[_PARENT])].append(pid)
