"""Finds out what this machine could enforce, and changes nothing that lasts."""

import os
import tempfile
from pathlib import Path

from msgspec import Struct

from fairfill.agent import network
from fairfill.agent.capabilities import (
    CGROUP_CONTROLS,
    PODS_ONLY,
    capability,
    within_rights,
    without_cgroups,
    without_pods,
)
from fairfill.agent.pod_keeper import host_tree, is_writable
from fairfill.colocation.policy import Control
from fairfill.linux.job_groups import JobGroups
from fairfill.linux.knobs import probe
from fairfill.linux.kubepods import Kubepods
from fairfill.model.colocation import ControlState, ControlStatus


class Diagnosis(Struct, frozen=True):
    kernel: str
    cgroups: str
    controls: list[ControlStatus]


def diagnose(cgroup_root: str | None) -> Diagnosis:
    tree = host_tree()
    version = "cgroup v2" if tree.v2 else "cgroup v1"
    if kubepods := Kubepods.find(tree, cgroup_root):
        kernel, lends = probe(tree, kubepods.top), is_writable(tree, kubepods)
        where = f"pods in {kubepods.top}, {'systemd' if kubepods.systemd else 'cgroupfs'} driver"
        controls = [within_rights(capability(control, kernel), lends) for control in CGROUP_CONTROLS]
        controls.append(network.probe())
    elif cgroup_root is not None or "SYS_FS_PATH" in os.environ:  # Only a node's agent is given these.
        where, lends = "no pods found", False
        controls = [*without_pods(f"there is no kubepods cgroup in {tree.cpu}"), network.probe()]
    else:
        where = "for a `fairfill serve` started from this shell (`fairfill nodes` shows a running one)"
        lends, controls = True, _for_one_machine()
    # Pods are lent only what they can be held to; a local job can always be stopped.
    state, why = (ControlState.ENFORCED, "") if lends else (ControlState.FAILED, "it needs limits")
    controls.append(ControlStatus(Control.LENDING, state, why))
    controls.append(ControlStatus(Control.EVICTION, ControlState.ENFORCED))
    return Diagnosis(f"Linux {os.uname().release}", f"{version}; {where}", controls)


def _for_one_machine() -> list[ControlStatus]:
    with tempfile.TemporaryDirectory() as state:
        try:
            groups = JobGroups(Path(state))
        except OSError as error:
            return without_cgroups(error)
        groups.tidy()
    return [capability(control, groups.kernel) for control in CGROUP_CONTROLS if control not in PODS_ONLY]
