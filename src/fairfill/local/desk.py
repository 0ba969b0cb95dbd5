"""Answers requests: who may do what, and whether a job is taken."""

import asyncio
import os
from collections.abc import Callable
from typing import assert_never

from msgspec import Struct, convert, msgpack

from fairfill.client.jobs import (
    Accepted,
    ApiAddress,
    Await,
    AwaitOutput,
    Cancel,
    Done,
    Finished,
    JobOptions,
    Locate,
    Program,
    ReadLogs,
    Request,
    Submit,
)
from fairfill.ledger.database import LedgerError
from fairfill.local.jobs import TERMINATED, Job
from fairfill.local.logs import await_output, read_logs
from fairfill.local.owners import Owner
from fairfill.local.runner import Runner
from fairfill.local.store import JobRecord, Result
from fairfill.model.errors import UserError
from fairfill.model.events import Submitted
from fairfill.model.resources import (
    BATCH_CPU,
    GPU,
    LENT,
    MEMORY,
    PODS,
    VCORE,
    Resources,
    format_amount,
    format_plainly,
)
from fairfill.model.views import Cause, Routing

# For each user, so that nobody can exhaust the server's memory or disk.
MAX_OPEN_TASKS = 100_000
MAX_OPEN_BYTES = 512 * 1024**2

_NOUNS = {VCORE: "core", BATCH_CPU: "core", GPU: "GPU", PODS: "running task"}

Locator = Callable[[str, bool], ApiAddress]  # For this user name, privileged or not.


class Desk:
    def __init__(self, runner: Runner, capacity: Resources, locate: Locator) -> None:
        self._runner = runner
        self._engine = runner.engine
        self._capacity = capacity
        self._locate = locate

    async def answer(self, request: Request, peer: Owner) -> Struct:
        match request:
            case Submit():
                return await self._submit(request, peer)
            case Cancel():
                await self._cancel(request.ids, peer)
                return Done()
            case Await():
                job = self._find(request.id, peer)
                return job.finished if isinstance(job, Result) else await asyncio.shield(job.finished)
            case ReadLogs():
                job = self._find(request.id, peer)
                return await read_logs(job, self._runner.store.folder(request.id), request)
            case AwaitOutput():
                if isinstance(job := self._find(request.id, peer), Job):
                    await await_output(job, request)
                return Done()
            case Locate():
                user, _ = await asyncio.to_thread(peer.names)
                return self._locate(user, peer.uid in (0, os.geteuid()))
            case _:
                assert_never(request)

    def _find(self, job_id: str, peer: Owner) -> Job | Result:
        job = self._runner.jobs.get(job_id) or self._runner.store.result(job_id)
        if job is None and self._runner.store.was_given(job_id):
            raise UserError(
                f"the logs of {job_id} have been deleted, as they are once older than `serve --keep-logs`; "
                f"`fairfill app {job_id}` says how it ended"
            )
        if job is None:
            raise UserError(f"there is no job {job_id!r}; `fairfill apps` lists them")
        if peer.uid not in (0, job.uid if isinstance(job, Result) else job.record.uid):
            raise UserError(f"{job_id} belongs to another user; only its owner or root may do that")
        return job

    async def _cancel(self, ids: list[str], peer: Owner) -> None:
        named = filter(None, map(self._runner.jobs.get, dict.fromkeys(ids)))
        jobs = [job for job in named if peer.uid in (0, job.record.uid)]
        if jobs:
            who = jobs[0].record.user if peer.uid else "root"
            try:
                why = Finished(TERMINATED, f"cancelled by {who}", cancelled=True)
                if failure := await self._runner.abort(jobs, why):
                    raise failure
                await self._engine.flush()
            except (LedgerError, OSError) as error:
                raise UserError(
                    f"the jobs are being stopped, but the server cannot record that yet: {_cause(error)}; "
                    "if it is restarted first, cancel them again"
                ) from None

    async def _submit(self, request: Submit, peer: Owner) -> Accepted:
        if os.geteuid() not in (0, peer.uid):
            raise UserError(f"this server belongs to user {os.geteuid()}, and runs only that user's jobs")
        user, groups = await asyncio.to_thread(peer.names)
        options, size = convert(request, JobOptions, from_attributes=True), len(msgpack.encode(request))
        self._check_backlog(peer.uid, request.tasks, size)
        store = self._runner.store
        try:
            record = JobRecord(store.new_id(), self._engine.now(), peer.uid, user, groups, options, size)
        except OSError as error:
            raise UserError(f"the server cannot store the job: {error.strerror}") from None
        job = Job(record, store.folder(record.id))
        self._runner.add(job)
        routing = self._engine.scheduler.route(job.app)
        async with job.saving:
            refusal = self._offer(job, routing) or await self._keep(job, request.program, peer)
            if refusal:
                job.aborted = Finished(1, refusal)
                self._runner.wind_down(job, rejected=True)
                raise UserError(refusal)
        waits = (
            self._engine.scheduler.why(job.id, self._engine.now()) if request.explain and not job.runs else []
        )
        cause = next((wait.message for wait in waits if wait.cause is not Cause.TURN), "")
        return Accepted(job.id, cause, routing.detour)

    def _check_backlog(self, uid: int, tasks: int, size: int) -> None:
        if self._runner.open_tasks[uid] + tasks > MAX_OPEN_TASKS:
            raise UserError(
                f"a user's unfinished jobs may have {MAX_OPEN_TASKS:,} tasks; let some finish first"
            )
        if self._runner.open_bytes[uid] + size > MAX_OPEN_BYTES:
            raise UserError(
                f"the commands and environments of a user's unfinished jobs may take "
                f"{format_amount(MEMORY, MAX_OPEN_BYTES)}; let some finish first, or use --tasks"
            )

    def _offer(self, job: Job, routing: Routing) -> str | None:
        """Show the job to the core. Returns why it will never run, if so."""
        scheduler = self._engine.scheduler
        self._engine.apply(Submitted(job.app, list(map(job.task, range(job.request.tasks)))))
        if routing.queue is None:
            return f"no queue takes this job: {'; '.join(routing.trail)}"
        most = {**self._capacity, **self._runner.agent.most_lendable()}
        for name, amount in job.resources.items():
            asked = amount * (job.request.tasks if job.request.gang else 1)
            if asked > most.get(name, 0):
                has = "lends at most" if name in LENT.values() else "has"
                return (
                    f"this job can never fit: it needs {_in_words(name, asked)}, "
                    f"and this machine {has} {format_plainly(name, most.get(name, 0))}"
                )
        cause = scheduler.never_fits(job.id, self._engine.now())
        return cause and f"this job can never fit: {cause}"

    async def _keep(self, job: Job, program: Program, owner: Owner) -> str | None:
        try:
            await self._engine.flush()
            await asyncio.to_thread(self._runner.store.save, job.record, program, owner)
        except (LedgerError, OSError) as error:
            return f"the server cannot store the job: {_cause(error)}"
        return None


def _cause(error: LedgerError | OSError) -> object:
    return error.strerror if isinstance(error, OSError) else error


def _in_words(resource: str, amount: int) -> str:
    number = format_plainly(resource, amount)
    if resource not in _NOUNS:
        return f"{number} of memory"
    return f"{number} {_NOUNS[resource]}{'' if number == '1' else 's'}"
