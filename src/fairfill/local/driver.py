"""This machine as the core's one node."""

import asyncio
import logging
import os
import resource
import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import assert_never

from fairfill.agent.embedded import EmbeddedAgent
from fairfill.client.jobs import Finished
from fairfill.linux.machine import machine_capacity
from fairfill.local.claim import Claim
from fairfill.local.desk import Desk, Locator
from fairfill.local.gpus import GpuPool, find_gpus
from fairfill.local.jobs import Job
from fairfill.local.launcher import Launcher, await_last_spawner
from fairfill.local.listener import Listener
from fairfill.local.recovery import recover
from fairfill.local.runner import Runner
from fairfill.local.runs import Stop
from fairfill.local.settings import LocalSettings
from fairfill.local.store import JobStore
from fairfill.model.colocation import AgentReport, ControlState, ControlStatus
from fairfill.model.decisions import Decision, Evict, Place, Refuse
from fairfill.model.durations import HOUR, MINUTE, SECOND
from fairfill.model.events import NodeChanged
from fairfill.model.records import Measurement
from fairfill.model.resources import GPU, LENT, PODS, VCORE, Resources, format_resources
from fairfill.model.specs import NodeSpec
from fairfill.runtime.engine import Engine

log = logging.getLogger(__name__)

# However little a task asks for, its supervisor takes a megabyte or two.
MIN_TASK_SLOTS, TASK_SLOTS_PER_CORE = 110, 16


class LocalDriver:
    def __init__(
        self,
        engine: Engine,
        claim: Claim,
        settings: LocalSettings,
        locate: Locator,
        report: Callable[[AgentReport], object],
        measure: Callable[[Sequence[Measurement]], None],
    ) -> None:
        self._engine = engine
        self._claim = claim
        self._report = report
        self._keep_logs = max(MINUTE, settings.keep_logs)  # `--wait` must still find the result.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each task and waiting client takes one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._node = socket.gethostname()
        gpus = GpuPool(find_gpus())
        capacity = {**machine_capacity(), **settings.capacity}
        lock = await_last_spawner(claim.folder)
        self.agent = EmbeddedAgent(claim.folder, self._node, capacity, settings.agent_config)
        self._capacity = {
            **capacity,
            **({GPU: len(gpus.devices)} if gpus.devices else {}),
            PODS: max(MIN_TASK_SLOTS, TASK_SLOTS_PER_CORE * capacity[VCORE] // 1000),
        }
        self._lent: Resources | None = None
        self._launcher = Launcher(lock, self.agent.groups)
        store = JobStore(claim.folder)
        self._runner = Runner(engine, store, self.agent, self._launcher, gpus, settings.grace, measure)
        self._desk = Desk(self._runner, self._capacity, locate)

    async def run(self) -> None:
        whose = "every user's jobs" if os.geteuid() == 0 else "your jobs only"
        log.info("Offering %s, for %s", format_resources(self._capacity), whose)
        _warn_of_gaps(self.agent.controls())
        with closing(self._launcher), closing(self.agent):
            async with self._runner.work as work:
                self._offer({})
                await recover(self._runner, self._node)
                self._engine.resume()
                work.create_task(self._expire_logs())
                listener = Listener(self._desk.answer, work)
                for listening in self._claim.sockets:
                    work.create_task(listener.accept(listening))
                try:
                    await self.agent.run(self._on_report, self._on_evict)
                finally:
                    if count := len(self._runner.jobs):
                        log.info(
                            "Unfinished jobs: %d. Running tasks go on, and the next server adopts them", count
                        )

    def act(self, decisions: Sequence[Decision]) -> None:
        runner = self._runner
        refused: dict[Job, str] = {}
        for decision in decisions:
            match decision:
                case Place(task, node):
                    runner.start(task.id, node)
                case Evict(task, _, cause):
                    runner.displace(task.id, Stop.PREEMPTED, cause)
                case Refuse(task, _, message):
                    job, _ = runner.find(task.id)
                    if job and not job.aborted:
                        refused[job] = message
                case _:
                    assert_never(decision)
        for job, message in refused.items():
            runner.abort([job], Finished(1, message))

    async def _expire_logs(self) -> None:
        while True:
            await asyncio.to_thread(self._runner.store.expire, self._engine.now() - self._keep_logs)
            await asyncio.sleep(min(HOUR, self._keep_logs) / SECOND)

    def _offer(self, lent: Resources) -> None:
        if lent != self._lent:
            self._lent = lent
            capacity = {**self._capacity, **dict.fromkeys(LENT.values(), 0), **lent}
            self._engine.send(NodeChanged(NodeSpec(self._node, capacity)))

    def _on_report(self, report: AgentReport) -> None:
        self._offer(report.status.lent)
        self._report(report)

    def _on_evict(self, task_id: str, cause: str, urgent: bool) -> None:
        self._runner.displace(task_id, Stop.EVICTED, cause, urgent)


def _warn_of_gaps(controls: Sequence[ControlStatus]) -> None:
    gaps = [each for each in controls if each.state in (ControlState.UNSUPPORTED, ControlState.FAILED)]
    if gaps:
        names = ", ".join(gap.name for gap in gaps)
        log.warning(
            "Not enforced here: %s. Fix: %s", names, "; ".join(dict.fromkeys(gap.fix for gap in gaps))
        )
