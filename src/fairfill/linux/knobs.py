"""Reads and writes each knob in its file."""

import os
from contextlib import suppress

from fairfill.colocation.knobs import IDLE, UNLIMITED, Kernel, Knob
from fairfill.linux.cgroups import Tree
from fairfill.linux.files import UNREADABLE, read, write

_V1_FILES = {
    Knob.WEIGHT: "cpu.shares",
    Knob.QUOTA: "cpu.cfs_quota_us",
    Knob.PERIOD: "cpu.cfs_period_us",
    Knob.BURST: "cpu.cfs_burst_us",
    Knob.MEMORY_MAX: "memory.limit_in_bytes",
    Knob.OOM_SCORE: "cgroup.procs",
}
_V2_FILES = {
    Knob.WEIGHT: "cpu.weight",
    Knob.QUOTA: "cpu.max",
    Knob.PERIOD: "cpu.max",
    Knob.BURST: "cpu.max.burst",
    Knob.MEMORY_MAX: "memory.max",
    Knob.MEMORY_HIGH: "memory.high",
    Knob.MEMORY_LOW: "memory.low",
    Knob.MEMORY_MIN: "memory.min",
    Knob.OOM_SCORE: "cgroup.procs",
}


def probe(tree: Tree, group: str) -> Kernel:
    """What the groups like this one offer. It must not be the root, which lacks most files."""
    files = _V2_FILES if tree.v2 else _V1_FILES
    try:
        has_pressure = tree.stalled_time(group) >= 0
    except UNREADABLE:
        has_pressure = False
    return Kernel(
        v2=tree.v2,
        knobs=frozenset(knob for knob in files if os.path.exists(path_of(tree, group, knob))),
        has_idle=os.path.exists(f"{tree.cpu}{group}/cpu.idle"),
        has_pressure=has_pressure,
        page_size=os.sysconf("SC_PAGE_SIZE"),
    )


def path_of(tree: Tree, group: str, knob: Knob) -> str:
    name = (_V2_FILES if tree.v2 else _V1_FILES)[knob]
    return f"{tree.memory if name[0] == 'm' else tree.cpu}{group}/{name}"


def weight_after_idle(tree: Tree) -> int:
    """The kernel forgets a group's weight while it is idle."""
    return 100 if tree.v2 else 1024


def read_knob(tree: Tree, group: str, knob: Knob) -> int | None:
    try:
        if knob is Knob.OOM_SCORE:
            return int(read(f"/proc/{min(tree.pids(group))}/oom_score_adj"))
        word = read(path_of(tree, group, knob)).split()[-1 if knob is Knob.PERIOD else 0]
        value = UNLIMITED if word in (b"max", b"-1") else int(word)
        # An idle group shows a weight of 0 to 3, depending on the kernel.
        if knob is Knob.WEIGHT and value <= 3 and _is_idle(tree, group):
            return IDLE
    except (*UNREADABLE, IndexError):
        return None
    return UNLIMITED if value >= 2**62 else value


def write_knob(tree: Tree, group: str, knob: Knob, value: int) -> None:
    path = path_of(tree, group, knob)
    if knob is Knob.OOM_SCORE:
        # The lowest pid is the one that is read, so it goes last.
        for pid in sorted(tree.pids(group), reverse=True):
            with suppress(FileNotFoundError, ProcessLookupError):
                write(f"/proc/{pid}/oom_score_adj", value)
    elif knob is Knob.WEIGHT and value == IDLE:
        write(f"{tree.cpu}{group}/cpu.idle", 1)
    elif knob is Knob.PERIOD and tree.v2:
        write(path, f"{read(path).decode().partition(' ')[0]} {value}")
    else:
        if knob is Knob.WEIGHT and _is_idle(tree, group):
            write(f"{tree.cpu}{group}/cpu.idle", 0)
        write(path, ("max" if tree.v2 else -1) if value == UNLIMITED else value)


def _is_idle(tree: Tree, group: str) -> bool:
    with suppress(FileNotFoundError):
        return int(read(f"{tree.cpu}{group}/cpu.idle")) == 1
    return False
