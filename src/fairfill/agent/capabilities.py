"""What a kernel can enforce, and what would fix the rest."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby

from fairfill.colocation.knobs import Kernel, Knob
from fairfill.colocation.policy import Control
from fairfill.linux.cgroups import Tree
from fairfill.linux.settings import Failure
from fairfill.model.colocation import ControlState, ControlStatus
from fairfill.model.text import printable

USE_V2 = "boot with systemd.unified_cgroup_hierarchy=1 to use cgroup v2"
NEEDS_CPU = "enable the cpu controller, on a kernel built with CONFIG_CFS_BANDWIDTH"
NEEDS_MEMORY = "enable the memory controller, with cgroup_enable=memory on the kernel's command line"
NEEDS_RIGHTS = "run as root with CAP_SYS_RESOURCE, and mount the host's /sys/fs/cgroup for writing"
# The knobs without which a control can do nothing.
_NEEDS = {
    Control.CPU_QOS: [(Knob.WEIGHT, "cgroups have no CPU weights", NEEDS_CPU)],
    Control.CPU_THROTTLE: [(Knob.QUOTA, "cgroups have no CPU quotas", NEEDS_CPU)],
    Control.CPU_BURST: [(Knob.BURST, "cgroups have no CPU burst", "upgrade to Linux 5.14 or later")],
    Control.MEMORY_QOS: [(Knob.MEMORY_MAX, "cgroups do not account memory", NEEDS_MEMORY)],
    Control.MEMORY_RATIOS: [(Knob.MEMORY_LOW, "cgroups have no memory.low, min or high", USE_V2)],
    Control.LIMITS: [
        (Knob.QUOTA, "cgroups have no CPU quotas", NEEDS_CPU),
        (Knob.MEMORY_MAX, "cgroups have no memory limits", NEEDS_MEMORY),
    ],
}
CGROUP_CONTROLS = tuple(_NEEDS)
PODS_ONLY = (Control.CPU_BURST, Control.MEMORY_RATIOS)  # Annotations ask for them.


def capability(control: Control, kernel: Kernel, failures: Sequence[Failure] = ()) -> ControlStatus:
    for knob, lack, fix in _NEEDS[control]:
        if knob not in kernel.knobs:
            return ControlStatus(control, ControlState.UNSUPPORTED, lack, fix)
    if own := [failure for failure in failures if failure.control is control]:
        more = f"; and {len(own) - 1} more" if len(own) > 1 else ""
        fix = (
            NEEDS_RIGHTS if own[0].denied else "the agent keeps trying; look for another writer of this file"
        )
        return ControlStatus(control, ControlState.FAILED, own[0].message + more, fix)
    return ControlStatus(control, ControlState.ENFORCED, *_manner(control, kernel))


def _manner(control: Control, kernel: Kernel) -> tuple[str, str]:
    """How it is done here, and what would do it better."""
    match control:
        case Control.CPU_QOS if kernel.has_idle:
            return "offline work is idle-class", ""
        case Control.CPU_QOS:
            return "offline work has the least weight", "Linux 5.15 adds cpu.idle, for lower latency"
        case Control.CPU_THROTTLE if kernel.has_pressure:
            return "a quota that follows online use and pressure", ""
        case Control.CPU_THROTTLE:
            fix = "boot with psi=1" if kernel.v2 else USE_V2
            return "a quota that follows online use; pressure cannot be read", fix
        case Control.MEMORY_QOS if kernel.v2:
            return "online requests are protected; offline work is reclaimed and killed first", ""
        case Control.MEMORY_QOS:
            return "offline work is reclaimed and killed first; v1 cannot protect online memory", USE_V2
    return "", ""


def without_cgroups(error: OSError) -> list[ControlStatus]:
    """For one machine, where an ordinary user still has SCHED_IDLE, nice and oom_score_adj."""
    if not os.geteuid():
        remedy = "run `systemd-run --scope -p Delegate=yes fairfill serve`"
    elif Tree.mounted().v2:
        remedy = (
            "run `sudo loginctl enable-linger $USER`, then "
            "`XDG_RUNTIME_DIR=/run/user/$UID systemd-run --user --scope -p Delegate=yes fairfill serve`"
        )
    else:
        remedy = f"only root may divide cgroup v1, so run `sudo fairfill serve`, or {USE_V2}"
    fix = f"cannot use the cgroup {error.filename}: {error.strerror}; {remedy}"
    lacks = {
        Control.CPU_QOS: "offline jobs have no cgroup priority, only SCHED_IDLE and nice 19",
        Control.CPU_THROTTLE: "offline jobs are not squeezed under the CPU watermark",
        Control.MEMORY_QOS: "offline jobs are killed first, but not reclaimed first",
        Control.LIMITS: "jobs are not held to their CPU and memory",
    }
    return [ControlStatus(control, ControlState.UNSUPPORTED, lack, fix) for control, lack in lacks.items()]


def without_pods(why: str) -> list[ControlStatus]:
    fix = "mount the host's /sys/fs/cgroup under $SYS_FS_PATH, and give the kubelet's --kube-cgroup-root"
    return [ControlStatus(control, ControlState.FAILED, why, fix) for control in CGROUP_CONTROLS]


def within_rights(status: ControlStatus, writable: bool) -> ControlStatus:
    """For a node's agent: what its pod's spec keeps it from doing, known before it has tried."""
    if status.state is not ControlState.ENFORCED:
        return status
    if not writable:
        return ControlStatus(
            status.name, ControlState.FAILED, "the pods' cgroups are read-only", NEEDS_RIGHTS
        )
    if status.name == Control.MEMORY_QOS and os.getpid() == 1:
        why = "pods' processes cannot be seen, so offline work is not made the first to be killed"
        return ControlStatus(status.name, ControlState.FAILED, why, "run the agent with hostPID: true")
    return status


def describe(controls: Sequence[ControlStatus]) -> Iterator[str]:
    """A fix that several in a row share comes once, after them."""
    for fix, sharing in groupby(controls, key=lambda control: control.fix):
        for control in sharing:
            yield printable(f"{control.name:<17} {control.state:<12} {control.detail}".rstrip())
        if fix:
            yield printable(f"{'':<30} fix: {fix}")
