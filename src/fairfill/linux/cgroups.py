"""A tree of cgroups, v1 or v2, and what its groups use. A group is a path from the root, such as `/a/b`."""

import os
from contextlib import suppress

from msgspec import Struct

from fairfill.linux.files import field, read, write

MOUNT = "/sys/fs/cgroup"
_V1_CONTROLLERS = ("cpu", "cpuacct", "memory", "cpuset")


class Memory(Struct, frozen=True):
    total: int = 0
    active_file: int = 0
    inactive_file: int = 0

    @property
    def cache(self) -> int:
        return self.active_file + self.inactive_file

    @property
    def working_set(self) -> int:
        """As the kubelet counts it: cache that has gone cold is free for the asking."""
        return max(0, self.total - self.inactive_file)


class Tree(Struct, frozen=True):
    """The root's folder for each controller. Readings raise one of `UNREADABLE`."""

    v2: bool
    cpu: str
    cpuacct: str
    memory: str
    cpuset: str
    unified: str  # Beside v1 there may be a v2 tree without controllers, which still measures pressure.

    @staticmethod
    def mounted(mount: str = MOUNT) -> Tree:
        if os.path.exists(f"{mount}/cgroup.controllers"):
            return Tree(True, *[mount] * 5)
        return Tree(False, *(f"{mount}/{name}" for name in (*_V1_CONTROLLERS, "unified")))

    @staticmethod
    def own() -> Tree:
        """Rooted at the cgroup that this process is in."""
        whole, groups = Tree.mounted(), {}
        for line in read("/proc/self/cgroup").decode().splitlines():
            _, controllers, group = line.split(":", 2)
            groups.update(dict.fromkeys(controllers.split(","), group.rstrip("/")))

        def folder(root: str, controller: str) -> str:
            # A container without a cgroup namespace has its own group mounted as the root.
            nested = root + groups.get("" if whole.v2 else controller, "")
            return nested if os.path.isdir(nested) else root

        roots = (whole.cpu, whole.cpuacct, whole.memory, whole.cpuset, whole.unified)
        return Tree(whole.v2, *map(folder, roots, (*_V1_CONTROLLERS, ""), strict=True))

    def folders(self, group: str) -> list[str]:
        """Each folder that a process must join to be limited and measured as part of the group."""
        roots = (os.path.realpath(root) for root in (self.cpu, self.cpuacct, self.memory))
        return [root + group for root in dict.fromkeys(roots)]

    def exists(self, group: str) -> bool:
        return os.path.isdir(self.cpu + group)

    def children(self, group: str) -> list[str]:
        with os.scandir(self.cpu + group) as entries:
            return sorted(f"{group}/{entry.name}" for entry in entries if entry.is_dir())

    def create(self, group: str) -> None:
        for folder in self.folders(group):
            os.makedirs(folder, exist_ok=True)

    def remove(self, group: str) -> None:
        """With the groups below it. Raises OSError while a process is in any."""
        for top in reversed(self.folders(group)):  # What a crash leaves must still be seen by `exists`.
            for folder, _, _ in os.walk(top, topdown=False):
                os.rmdir(folder)

    def pids(self, group: str) -> list[int]:
        """Those in another PID namespace read as 0, and are left out."""
        return [pid for pid in map(int, read(f"{self.cpu}{group}/cgroup.procs").split()) if pid]

    def cpu_time(self, group: str) -> int:
        if self.v2:
            return field(read(f"{self.cpu}{group}/cpu.stat"), b"usage_usec") * 1000
        return int(read(f"{self.cpuacct}{group}/cpuacct.usage"))

    def throttled_time(self, group: str) -> int:
        stat = read(f"{self.cpu}{group}/cpu.stat")
        return field(stat, b"throttled_usec") * 1000 if self.v2 else field(stat, b"throttled_time")

    def stalled_time(self, group: str) -> int:
        """For how long at least one of its tasks has waited for a CPU."""
        some = read(f"{self.unified}{group}/cpu.pressure").partition(b"\n")[0]
        return int(some.partition(b"total=")[2]) * 1000

    def cpu_count(self, group: str) -> int:
        spans = read(f"{self.cpuset}{group}/cpuset.cpus").decode().strip().split(",")
        return sum(int(span.split("-")[-1]) - int(span.split("-")[0]) + 1 for span in spans if span)

    def memory_use(self, group: str) -> Memory:
        folder = self.memory + group
        total = int(read(f"{folder}/memory.current" if self.v2 else f"{folder}/memory.usage_in_bytes"))
        stat, prefix = read(f"{folder}/memory.stat"), b"" if self.v2 else b"total_"
        return Memory(total, field(stat, prefix + b"active_file"), field(stat, prefix + b"inactive_file"))

    def memory_peak(self, group: str) -> int:
        """With cache. Zero on cgroup v2 before Linux 5.19."""
        with suppress(FileNotFoundError):
            return int(read(f"{self.memory}{group}/memory.{'peak' if self.v2 else 'max_usage_in_bytes'}"))
        return 0

    def oom_kills(self, group: str) -> int:
        return field(
            read(f"{self.memory}{group}/memory.{'events' if self.v2 else 'oom_control'}"), b"oom_kill"
        )

    def reclaim(self, group: str, amount: int) -> None:
        """Blocks while the kernel works. Cgroup v1 can only take all that it is able to."""
        with suppress(OSError):  # It freed less than was asked, or the group has gone.
            write(f"{self.memory}{group}/memory.{'reclaim' if self.v2 else 'force_empty'}", amount)
