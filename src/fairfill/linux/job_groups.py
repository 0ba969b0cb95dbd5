"""The cgroups of one machine's jobs. They are made beneath the cgroup that the server started in."""

import errno
import hashlib
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from fairfill.colocation.knobs import IDLE, Knob
from fairfill.linux.cgroups import Tree
from fairfill.linux.files import read, replace, write
from fairfill.linux.knobs import probe, write_knob

# On cgroup v2 a group with controllers for its children can hold no process, so the server moves here.
SERVER_LEAF = "fairfill-server"


class JobGroups:
    """Raises OSError where cgroups cannot be made, or would come without a memory controller."""

    def __init__(self, state: Path) -> None:
        # Two servers may share a machine, and a restarted one must find its jobs again.
        name = "/fairfill-" + hashlib.sha256(os.fsencode(state.resolve())).hexdigest()[:12]
        self.online, self.offline = name, f"{name}-offline"
        record = state / "cgroups.json"
        self.tree = self._still_in_use(record) or _start()
        try:
            for parent in (self.online, self.offline):
                self.tree.create(parent)
                if self.tree.v2:
                    _enable_controllers(self.tree.cpu + parent)
            self.kernel = probe(self.tree, self.offline)
            if Knob.WEIGHT in self.kernel.knobs:
                # As a sibling of all else in our cgroup, it yields to that too.
                weight = IDLE if self.kernel.has_idle else self.kernel.least_weight
                write_knob(self.tree, self.offline, Knob.WEIGHT, weight)
            self.tree.memory_use(self.offline)
            replace(record, msgspec.json.encode(self.tree))
        except OSError:
            self.tidy()
            raise

    def group(self, task_id: str, offline: bool) -> str:
        name = quote(task_id, safe="")
        if len(name) > 200:
            name = hashlib.sha256(name.encode()).hexdigest()
        return f"{self.offline if offline else self.online}/job-{name}"

    def find(self, task_id: str) -> str | None:
        return next(filter(self.tree.exists, (self.group(task_id, kind) for kind in (False, True))), None)

    def members(self, group: str) -> list[int]:
        """With those in groups that the job has made for itself."""
        with suppress(OSError):
            return [*self.tree.pids(group), *(p for g in self.tree.children(group) for p in self.members(g))]
        return []

    def tidy(self) -> None:
        """Remove what no job is using. Ended jobs' groups stay, for their last measurement."""
        for parent in (self.online, self.offline):
            for folder in self.tree.folders(parent):
                with suppress(OSError):
                    os.rmdir(folder)

    def _still_in_use(self, record: Path) -> Tree | None:
        with suppress(OSError, msgspec.DecodeError):
            tree = msgspec.json.decode(record.read_bytes(), type=Tree)
            if any(tree.exists(parent) and tree.children(parent) for parent in (self.online, self.offline)):
                return tree
        return None


def _start() -> Tree:
    tree = Tree.own()
    if not tree.v2:
        return tree
    own = tree.cpu
    # We moved here earlier, or systemd put us in a leaf of a delegated unit (DelegateSubgroup=server).
    if os.path.basename(own) == SERVER_LEAF or own.endswith(".service/server"):
        own = os.path.dirname(own)
    try:
        _enable_controllers(own)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        if tree.pids("") != [os.getpid()]:
            raise OSError(errno.EBUSY, "it holds other processes, which are not ours to move", own) from None
        os.makedirs(f"{own}/{SERVER_LEAF}", exist_ok=True)
        write(f"{own}/{SERVER_LEAF}/cgroup.procs", os.getpid())
        _enable_controllers(own)
    return Tree(True, *[own] * 5)


def _enable_controllers(folder: str) -> None:
    offered = read(f"{folder}/cgroup.controllers").split()
    if b"memory" not in offered:
        raise OSError(errno.ENOENT, "it has no memory controller", folder)
    wanted = {b"cpu", b"memory"}.intersection(offered) - {*read(f"{folder}/cgroup.subtree_control").split()}
    if wanted:
        write(f"{folder}/cgroup.subtree_control", " ".join(f"+{name.decode()}" for name in wanted))
