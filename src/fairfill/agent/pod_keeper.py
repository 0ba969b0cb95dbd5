"""A keeper for a Kubernetes node: finds the pods' cgroups, and measures them together."""

import os
from collections.abc import Set
from pathlib import Path

from fairfill.agent.capabilities import within_rights, without_pods
from fairfill.agent.enforcer import Enforcer, Layout
from fairfill.agent.keeper import Keeper
from fairfill.colocation.policy import Pace
from fairfill.colocation.workloads import Workload
from fairfill.linux import machine
from fairfill.linux.cgroups import Tree
from fairfill.linux.knobs import probe
from fairfill.linux.kubepods import Kubepods
from fairfill.linux.machine import Reading
from fairfill.model.colocation import ControlState, ControlStatus


def host_tree() -> Tree:
    return Tree.mounted(os.environ.get("SYS_FS_PATH", "/sys/fs") + "/cgroup")


def is_writable(tree: Tree, kubepods: Kubepods) -> bool:
    return all(os.access(folder, os.W_OK) for folder in tree.folders(kubepods.top))


class PodKeeper(Keeper):
    """Where the kubelet's cgroups cannot be found, every reading fails and nothing is lent."""

    def __init__(self, state: Path, pace: Pace, cgroup_root: str | None, system_usage: bool) -> None:
        self.tree = tree = host_tree()
        self.kubepods = found = Kubepods.find(tree, cgroup_root)
        self.writable = found is not None and is_writable(tree, found)
        self._system_usage = system_usage
        self._missing = f"there is no kubepods cgroup in {tree.cpu}"
        enforcer = None
        if found:
            layout = Layout(tree, probe(tree, found.top), found.roots, found.tiers, not system_usage)
            enforcer = Enforcer(layout, state)
        super().__init__(state, pace, self._read, tree, enforcer, counts_cache=not system_usage)

    def house(self, workload: Workload) -> None:
        if self.kubepods:
            self.update(workload, self.kubepods.pod(workload.tier, workload.cgroup_id))

    def groups_to_watch(self) -> set[str]:
        if self.kubepods is None:
            return set()
        pods = (tenant.group for tenant in self.tenants.values() if tenant.housed)
        return {self.kubepods.top, *self.kubepods.tiers.values(), *pods}

    def touch_groups(self, groups: Set[str]) -> None:
        for key, tenant in self.tenants.items():
            if tenant.group in groups:
                self.touch(key)

    def cgroup_controls(self) -> list[ControlStatus]:
        if self.kubepods:
            return [within_rights(status, self.writable) for status in super().cgroup_controls()]
        return [
            status if status.name in self.policy.controls else ControlStatus(status.name, ControlState.OFF)
            for status in without_pods(self._missing)
        ]

    def _read(self) -> Reading:
        if self.kubepods is None:
            raise ValueError(self._missing)
        total, available, free = machine.memory()
        pods = self.tree.memory_use(self.kubepods.top)
        if self._system_usage:
            used, busy = total - available, machine.busy_time(every_cpu=True)
            return Reading(busy, used, available, available - free, max(0, used - pods.total + pods.cache))
        return Reading(self.tree.cpu_time(self.kubepods.top), pods.working_set, available, pods.inactive_file)
