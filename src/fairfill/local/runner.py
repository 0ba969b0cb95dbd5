"""Takes each task from its placement to its end.

The order of the steps makes a crash harmless at any point. A job is in the ledger before it is in the store,
and a run's start is in the ledger before its process exists. So a run that a new server finds on disk is
either open in the ledger, and is closed with its real ending, or was closed there already.
"""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from fairfill.agent.embedded import EmbeddedAgent
from fairfill.client.jobs import Finished
from fairfill.ledger.database import LedgerError
from fairfill.local.gpus import GpuPool
from fairfill.local.jobs import DISPLACED, Job
from fairfill.local.launcher import Launcher
from fairfill.local.runs import METER, Booking, Ending, Run, Stop, log_path
from fairfill.local.store import JobStore, Result
from fairfill.local.supervision.plan import Plan
from fairfill.model.durations import NEVER, SECOND
from fairfill.model.errors import UserError
from fairfill.model.events import Aborted, Ended, Started
from fairfill.model.records import Measurement, Outcome
from fairfill.runtime.engine import Engine

log = logging.getLogger(__name__)

RETRY_SECONDS = 1
JOBS_PER_STEP = 250  # When thousands end together, the loop and the disk must still serve others.
# With swap, a task would spill past its memory limit instead of meeting it. The first file is cgroup v2's.
_SWAP_FILES = ("memory.swap.max", "memory.swappiness")


class Runner:
    def __init__(
        self,
        engine: Engine,
        store: JobStore,
        agent: EmbeddedAgent,
        launcher: Launcher,
        gpus: GpuPool,
        grace: int,
        measure: Callable[[Sequence[Measurement]], None],
    ) -> None:
        self.engine = engine
        self.store = store
        self.jobs: dict[str, Job] = {}
        self.open_tasks: Counter[int] = Counter()  # By user, as are the bytes.
        self.open_bytes: Counter[int] = Counter()
        self.work = asyncio.TaskGroup()  # The driver enters it.
        self.agent = agent
        self._launcher = launcher
        self._closing: list[tuple[Job, Finished]] = []
        self._gpus = gpus
        self._grace = grace
        self._measure = measure

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.open_tasks[job.record.uid] += job.request.tasks
        self.open_bytes[job.record.uid] += job.record.size

    def find(self, task_id: str) -> tuple[Job | None, int]:
        job_id, _, index = task_id.rpartition(".")
        return (self.jobs[job_id], int(index)) if job_id in self.jobs else (None, 0)

    def start(self, task_id: str, node: str) -> None:
        job, index = self.find(task_id)
        if job is None or job.aborted:
            self.engine.send(Ended(task_id, self.engine.now(), Outcome.DELETED))
            return
        booking = Booking(self.engine.now(), node, self._gpus.take(job.request.gpus))
        job.runs[index] = run = Run(job.folder, index, job.past_runs[index], booking)
        if job.displaced:  # The rest of its gang is on the way out.
            run.stop(Stop(job.displaced[0].outcome), job.displaced[0].detail, 0)
        self.engine.send(Started(task_id, node, booking.start))
        self.work.create_task(self._run(job, index, run))

    def adopt(self, job: Job, index: int, run: Run) -> asyncio.Task[None]:
        job.runs[index] = run
        if run.alive:
            self._gpus.keep(run.booking.gpus)
            try:
                self.agent.admit(job.task(index), run.booking.start)
            except OSError as error:
                log.error("%s: cannot take over its cgroup: %s", job.task_id(index), error)
        return self.work.create_task(self._follow(job, index, run, if_never_begun=None))

    def displace(self, task_id: str, reason: Stop, cause: str, urgent: bool = False) -> None:
        job, index = self.find(task_id)
        if job and index in job.runs:
            job.runs[index].stop(reason, cause, 0 if urgent else self._grace)
            self._break_gang(job, reason, cause)

    def _break_gang(self, job: Job, reason: Stop, cause: str) -> None:
        for run in job.runs.values() if job.request.gang else ():
            if not run.stopping:
                run.stop(reason, cause, self._grace)

    def abort(self, jobs: Sequence[Job], why: Finished) -> asyncio.Task[OSError | None]:
        """End jobs for good: together, so that none starts in the room that another leaves.

        The task gives the error that kept this from being recorded, if any.
        """
        return self.work.create_task(self._abort(jobs, why))

    async def _abort(self, jobs: Sequence[Job], why: Finished) -> OSError | None:
        def is_open(job: Job) -> bool:
            return not (job.closing or job.aborted)

        failure = None
        try:  # Before any process is signalled.
            await asyncio.to_thread(self.store.abort, [job.id for job in jobs if is_open(job)], why)
        except OSError as error:  # They are stopped anyway, since they may be what has filled the disk.
            log.error("Cannot record that jobs are cancelled: %s", error)
            failure = error
        waiting, running = [job for job in jobs if not job.runs], [job for job in jobs if job.runs]
        steps = [waiting[at : at + JOBS_PER_STEP] for at in range(0, len(waiting), JOBS_PER_STEP)]
        for step in [*steps, running]:
            for job in filter(is_open, step):
                job.aborted = why
                self.wind_down(job)
            await asyncio.sleep(0)
        return failure

    def wind_down(self, job: Job, rejected: bool = False) -> None:
        self._abandon(job, rejected)
        self.close_if_done(job)

    def _abandon(self, job: Job, rejected: bool = False) -> None:
        assert job.aborted
        self.engine.send(Aborted(job.id, job.aborted.message, rejected))
        for run in job.runs.values():
            run.stop(Stop.CANCELLED, job.aborted.message, self._grace)

    async def _run(self, job: Job, index: int, run: Run) -> None:
        async with job.saving:  # Held by the submitter until the job is safely stored.
            pass
        is_recorded = False
        with suppress(LedgerError):  # The task then waits again, and nothing is placed until that is mended.
            if not run.stopping:
                await self.engine.flush()
                is_recorded = True
        failure = None
        if run.stopping:
            failure = Ending(run.booking.start, *run.stopping)
        elif is_recorded:
            cause = "its supervisor ended at once"
            try:
                await asyncio.to_thread(run.launch, self._launcher, self._plan(job, index, run))
            except OSError as error:
                log.error("%s: cannot start: %s", job.task_id(index), error)
                cause = error.strerror or cause
            failure = Ending(run.booking.start, Stop.UNSTARTED, cause)
        await self._follow(job, index, run, if_never_begun=failure)

    def _plan(self, job: Job, index: int, run: Run) -> Plan:
        confinement = self.agent.admit(job.task(index), run.booking.start)
        writes = [(str(path), "0") for path in confinement.join]
        if confinement.oom_score_adj is not None:
            writes.append(("/proc/self/oom_score_adj", str(confinement.oom_score_adj)))
        if job.request.memory:
            swap = (f"{os.path.dirname(path)}/{name}" for path in confinement.join for name in _SWAP_FILES)
            writes += [(path, "0") for path in swap if os.path.exists(path)]
        return Plan(
            task=job.task_id(index),
            job_file=str(self.store.job_file(job.id)),
            record=str(run.record),
            log=log_path(job.folder, index),
            meter=str(job.folder / METER),
            variables=job.variables(index, run),
            writes=writes,
            nice=confinement.nice,
            sched_idle=confinement.sched_idle,
            time_limit=(job.request.time_limit or NEVER) / SECOND,
            grace=self._grace / SECOND,
        )

    async def _follow(self, job: Job, index: int, run: Run, if_never_begun: Ending | None) -> None:
        task_id, seen_alive = job.task_id(index), run.alive
        await run.follow(lambda pid: self.agent.watch(task_id, pid))
        ending = run.ending(self.engine.now() if seen_alive else self.engine.last_seen) or if_never_begun
        run.clear_up(kill_strays=ending is not None and ending.stop is Stop.LOST)
        remains = await self.agent.release(task_id)
        self._gpus.give_back(run.booking.gpus)
        del job.runs[index]

        if ending is None:
            detail = "the server could not start it yet"
            again = not job.aborted
            self.engine.send(Ended(task_id, run.booking.start, Outcome.LOST, detail, requeue=again))
        else:
            was_aborted = job.aborted
            ended = job.note_ending(index, run, ending, remains.out_of_memory)
            if job.aborted and not was_aborted:
                self._abandon(job)
            seen = remains.measurement or Measurement(task_id, ended.at, 0, 0)
            cpu_time, peak = max(seen.cpu_time, ending.cpu_time), seen.peak_memory or ending.peak_memory
            self._measure([Measurement(task_id, ended.at, cpu_time, peak)])
            if job.request.gang and ending.stop in DISPLACED:
                job.displaced.append(ended)
                self._break_gang(job, ending.stop, ending.detail)
            else:
                self.engine.send(ended)
        if not job.runs:
            self.engine.send(*(replace(e, requeue=False) if job.aborted else e for e in job.displaced))
            job.displaced.clear()
            self.close_if_done(job)

    def close_if_done(self, job: Job) -> None:
        if not job.closing and (finished := job.result()):
            job.closing = True
            self._closing.append((job, finished))
            if len(self._closing) == 1:
                self.work.create_task(self._close_all())

    async def _close_all(self) -> None:
        """Jobs that end together share their waits for the ledger and the disk."""
        while batch := self._closing[:JOBS_PER_STEP]:
            results = {}
            for job, finished in batch:
                async with job.saving:
                    results[job.id] = Result(job.record.uid, job.request.tasks, finished, job.dropped_bytes)
            await self._until_done(self.engine.flush)
            await self._until_done(partial(asyncio.to_thread, self.store.close, results))
            del self._closing[: len(batch)]
            for job, finished in batch:
                del self.jobs[job.id]
                self.open_tasks[job.record.uid] -= job.request.tasks
                self.open_bytes[job.record.uid] -= job.record.size
                job.finished.set_result(finished)

    async def _until_done(self, write: Callable[[], Coroutine[None, None, None]]) -> None:
        """Outlast a full disk or an absent database."""
        waited = False
        while True:
            try:
                return await write()
            except (UserError, OSError) as error:
                if not waited:
                    log.error("Jobs are held up until this is mended: %s", error)
                waited = True
                await asyncio.sleep(RETRY_SECONDS)
