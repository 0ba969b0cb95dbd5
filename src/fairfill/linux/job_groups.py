"""The cgroups of one machine's jobs, made beneath the server's own or the one that FAIRFILL_CGROUP names.

systemd before 254 cannot restart a service that has left cgroups with tasks behind, so there the jobs are
given a unit of their own.
"""

import errno
import hashlib
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from fairfill.colocation.knobs import IDLE, Knob
from fairfill.linux.cgroups import MOUNT, Tree
from fairfill.linux.files import read, replace, write
from fairfill.linux.knobs import probe, write_knob
from fairfill.linux.login_scope import move_to_own_scope
from fairfill.model.errors import UserError

# On cgroup v2 a group with controllers for its children can hold no process, so its processes move to a leaf.
SERVER_LEAF, SUPERVISORS_LEAF = "fairfill-server", "supervisors"


class JobGroups:
    """Raises OSError where cgroups cannot be made, or would come without a memory controller."""

    def __init__(self, state: Path) -> None:
        # Two servers may share a machine, and a restarted one must find its jobs again.
        name = "/fairfill-" + hashlib.sha256(os.fsencode(state.resolve())).hexdigest()[:12]
        self.online, self.offline = name, f"{name}-offline"
        record = state / "cgroups.json"
        given = os.environ.get("FAIRFILL_CGROUP")
        self.tree = _take_over(given) if given else self._settle(record)
        # Where supervisors must go if they are to outlive the server's own cgroup.
        self.supervisors = f"{self.tree.cpu}/{SUPERVISORS_LEAF}" if given and self.tree.v2 else None
        self.parents = [*self.tree.folders(self.online), *self.tree.folders(self.offline)]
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
        for folder in self.parents:
            with suppress(OSError):
                os.rmdir(folder)

    def _settle(self, record: Path) -> Tree:
        try:
            return self._rejoin(record) or _start()
        except OSError:
            if not move_to_own_scope():
                raise
        return self._rejoin(record) or _start()

    def _rejoin(self, record: Path) -> Tree | None:
        """The last server's tree, if it still has tasks and we may start more there."""
        with suppress(OSError, msgspec.DecodeError):
            tree = msgspec.json.decode(record.read_bytes(), type=Tree)
            if any(tree.exists(parent) and tree.children(parent) for parent in (self.online, self.offline)):
                # systemd removes a scope with its last process, so we must be one of them.
                if tree.v2 and Tree.own().cpu != tree.cpu:
                    _move([os.getpid()], f"{tree.cpu}/{SERVER_LEAF}")
                return tree
        return None


def _take_over(group: str) -> Tree:
    whole = Tree.mounted()
    group = "/" + group.removeprefix(MOUNT).strip("/")
    tree = Tree(whole.v2, *(root + group for root in msgspec.structs.astuple(whole)[1:]))
    if group == "/" or not tree.exists(""):
        raise UserError(f"FAIRFILL_CGROUP: there is no cgroup {group} to keep jobs in; start its unit first")
    if tree.v2:
        _move(tree.pids(""), f"{tree.cpu}/{SUPERVISORS_LEAF}")
        _enable_controllers(tree.cpu)
    return tree


def _start() -> Tree:
    tree = Tree.own()
    if not tree.v2:
        return tree
    own = tree.cpu.removesuffix(f"/{SERVER_LEAF}")
    try:
        _enable_controllers(own)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        if tree.pids("") != [os.getpid()]:
            raise OSError(errno.EBUSY, "it holds other processes, which are not ours to move", own) from None
        _move([os.getpid()], f"{own}/{SERVER_LEAF}")
        _enable_controllers(own)
    return Tree(True, *[own] * 5)


def _move(pids: list[int], leaf: str) -> None:
    os.makedirs(leaf, exist_ok=True)
    for pid in pids:
        write(f"{leaf}/cgroup.procs", pid)


def _enable_controllers(folder: str) -> None:
    offered = read(f"{folder}/cgroup.controllers").split()
    if b"memory" not in offered:
        raise OSError(errno.ENOENT, "it has no memory controller", folder)
    wanted = {b"cpu", b"memory"}.intersection(offered) - {*read(f"{folder}/cgroup.subtree_control").split()}
    if wanted:
        write(f"{folder}/cgroup.subtree_control", " ".join(f"+{name.decode()}" for name in wanted))
