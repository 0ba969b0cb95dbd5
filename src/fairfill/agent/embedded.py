"""The agent inside `fairfill serve`. Whatever else runs on the machine is the online work."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from fairfill.agent.capabilities import PODS_ONLY, without_cgroups
from fairfill.agent.enforcer import Enforcer, Layout
from fairfill.agent.keeper import FIRST_TICK_SECONDS, TICK_SECONDS, Keeper, clock
from fairfill.agent.tenants import Gauge, Tenant
from fairfill.colocation.governor import NOTHING
from fairfill.colocation.lending import most_lendable
from fairfill.colocation.plans import FIRST_TO_DIE
from fairfill.colocation.policy import Control, Pace
from fairfill.colocation.workloads import Size, Workload
from fairfill.config.agent import AgentConfig
from fairfill.config.agent_document import MACHINE_DEFAULTS
from fairfill.config.agent_live import LiveAgentConfig
from fairfill.config.agent_policy import FEATURES, OVERSUBSCRIPTION_LABEL, policy_for
from fairfill.linux.cgroups import Tree
from fairfill.linux.files import UNREADABLE
from fairfill.linux.job_groups import JobGroups
from fairfill.linux.machine import MachineMeter, machine_capacity
from fairfill.linux.processes import Families
from fairfill.model.colocation import AgentReport, ControlStatus
from fairfill.model.durations import SECOND
from fairfill.model.records import Measurement
from fairfill.model.resources import LENT, Resources
from fairfill.model.specs import TaskSpec

log = logging.getLogger(__name__)

# An evicted job only goes back to its queue, and people's use comes and goes, so little is remembered.
PACE = Pace(
    horizon=20 * SECOND,
    cpu_smoothing=5 * SECOND,
    warm_up=0,
    youth=5 * SECOND,
    evict_after=30 * SECOND,
    cool_down=30 * SECOND,
)
_FEATURES = frozenset(FEATURES) - {"NetworkQoS", "CPUBurst", "MemoryQoSV2"}
_SECONDS_TO_EMPTY = 5


class Confinement(Struct, frozen=True):
    """What a job's first process does to itself before it runs the command."""

    join: Sequence[str] = ()  # Write `0` to each of these files.
    sched_idle: bool = False
    nice: int = 0
    oom_score_adj: int | None = None


class Remains(Struct, frozen=True):
    measurement: Measurement | None
    out_of_memory: bool = False


class EmbeddedAgent:
    def __init__(self, state: Path, node: str, capacity: Resources, config_file: Path | None = None) -> None:
        state = state / "agent"
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._node, self._capacity, self._config_file = node, capacity, config_file
        self._config = LiveAgentConfig(state, MACHINE_DEFAULTS)
        if config_file:
            self._config.open(config_file)
        # The server may be told to schedule more or less than there is; pressure depends on what there is.
        self._machine = machine_capacity()
        self.groups: JobGroups | None = None
        self._lacking: list[ControlStatus] = []
        self._gauge: Gauge = Families()
        enforcer = None
        try:
            groups = self.groups = JobGroups(state)
            self._gauge = groups.tree
            at_the_root = groups.tree.cpu == Tree.mounted().cpu
            enforcer = Enforcer(Layout(groups.tree, groups.kernel, [groups.online], {}, at_the_root), state)
        except OSError as error:
            self._lacking = without_cgroups(error)
        self._keeper = Keeper(state, PACE, MachineMeter(), self._gauge, enforcer, counts_cache=False)
        self._lent = NOTHING
        self._configure()

    def admit(self, task: TaskSpec, started: int) -> Confinement:
        """Make the task's cgroup, with its limits. Admitting a running task adopts it."""
        offline = any(name in task.resources for name in LENT.values())
        amounts = {
            name: amount
            for name, lent in LENT.items()
            if (amount := task.resources.get(lent) or task.resources.get(name))
        }
        size = Size(amounts, amounts)
        workload = Workload(
            task.id,
            task.name or task.id,
            offline,
            size=size,
            enforce=size,
            priority=task.priority,
            started=started,
            evictable=offline,
        )
        group, join = self._make_group(task.id, offline)
        known = self._keeper.tenants.get(task.id)
        self._keeper.update(workload, known.group if known else group)
        self._keeper.settle([task.id])
        return Confinement(join, True, 19, FIRST_TO_DIE) if offline else Confinement(join)

    def watch(self, task_id: str, supervisor: int) -> None:
        """Without a cgroup, the task is measured as the descendants of its supervisor."""
        if self.groups is None and (tenant := self._keeper.tenants.get(task_id)):
            self._keeper.update(tenant.workload, str(supervisor))

    async def release(self, task_id: str) -> Remains:
        """Kill what is left of the task, and remove its cgroup."""
        tenant, groups = self._keeper.tenants.get(task_id), self.groups
        group = groups.find(task_id) if groups else None
        out_of_memory = False
        if groups and group:
            tenant = tenant or Tenant(Workload(task_id, task_id, offline=False), group)
            tenant.read_cpu(self._gauge, clock())
            tenant.read_memory(self._gauge)
            with suppress(*UNREADABLE):
                out_of_memory = groups.tree.oom_kills(group) > 0
            await _empty_and_remove(groups, group)
        self._keeper.forget(task_id)
        return Remains(tenant.measurement if tenant else None, out_of_memory)

    def most_lendable(self) -> Resources:
        """An offline job that asks for more could never start."""
        policy = self._keeper.policy
        if Control.LENDING not in policy.controls:
            return NOTHING
        return {
            lent: min(most_lendable(name, self._machine[name], policy), self._capacity.get(name, 0))
            for name, lent in LENT.items()
        }

    def controls(self) -> list[ControlStatus]:
        keeper = self._keeper
        controls = self._lacking or keeper.cgroup_controls()
        return [
            *(control for control in controls if control.name not in PODS_ONLY),
            *map(keeper.own_control, (Control.LENDING, Control.EVICTION)),
            *([self._config.status] if self._config_file else []),
        ]

    async def run(
        self, on_report: Callable[[AgentReport], object], on_evict: Callable[[str, str, bool], object]
    ) -> None:
        self._keeper.tick()
        await asyncio.sleep(FIRST_TICK_SECONDS)
        while True:
            if self._config_file and self._config.poll(self._config_file):
                self._configure()
            evictions = self._keeper.tick()
            if Control.LENDING not in self._keeper.policy.controls:
                offline = [tenant.workload for tenant in self._keeper.tenants.values()]
                evictions += self._keeper.governor.recall(clock(), offline)
            # The loan is withdrawn first, or an evicted job would start again at once.
            on_report(self._report())
            for eviction in evictions:
                on_evict(eviction.workload.id, eviction.cause, eviction.urgent)
            await asyncio.sleep(TICK_SECONDS)

    def close(self) -> None:
        """Jobs outlive the server, and so do their cgroups and limits."""
        self._keeper.stop()
        if self.groups:
            self.groups.tidy()

    def _configure(self) -> None:
        config, labels = self._config.current or AgentConfig(), {OVERSUBSCRIPTION_LABEL: "true"}
        labels["kubernetes.io/hostname"] = self._node
        policy = policy_for(config, labels, {}, _FEATURES, defaults=MACHINE_DEFAULTS)
        self._keeper.configure(policy, self._machine)

    def _make_group(self, task_id: str, offline: bool) -> tuple[str, list[str]]:
        if self.groups is None:
            return "0", []
        group = self.groups.group(task_id, offline)
        self.groups.tree.create(group)
        return group, [f"{folder}/cgroup.procs" for folder in self.groups.tree.folders(group)]

    def _report(self) -> AgentReport:
        status = self._keeper.status(self._node, self.controls())
        # Each change makes the scheduler look at its waiting jobs again, so slight ones are held back.
        amounts = {lent: min(status.lent[lent], self._capacity.get(name, 0)) for name, lent in LENT.items()}
        self._lent = {
            name: amount if abs(amount - self._lent[name]) * 100 > self._lent[name] else self._lent[name]
            for name, amount in amounts.items()
        }
        return AgentReport(structs.replace(status, lent=self._lent), self._keeper.measurements())


async def _empty_and_remove(groups: JobGroups, group: str) -> None:
    for _ in range(_SECONDS_TO_EMPTY * 100):
        for pid in groups.members(group):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        with suppress(OSError):
            groups.tree.remove(group)
            return
        await asyncio.sleep(0.01)
    log.warning("cgroup %s stays, because a process in it will not die", group)
