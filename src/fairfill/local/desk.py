"""Answers requests: who may do what, and whether a job is taken."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from fairfill.client.jobs import (
    Accepted,
    ApiAddress,
    Await,
    Cancel,
    Finished,
    Locate,
    Logs,
    ReadLogs,
    Request,
    Submit,
)
from fairfill.ledger.database import LedgerError
from fairfill.local.jobs import TERMINATED, Job
from fairfill.local.owners import Owner
from fairfill.local.runner import Runner
from fairfill.local.runs import log_path
from fairfill.local.store import JobRecord, Result
from fairfill.model.errors import UserError
from fairfill.model.events import Submitted
from fairfill.model.resources import BATCH_CPU, GPU, LENT, MEMORY, PODS, VCORE, Resources, format_amount
from fairfill.model.views import Cause

# For each user, so that nobody can exhaust the server's memory.
MAX_OPEN_TASKS = 100_000
MAX_OPEN_BYTES = 512 * 1024**2
LOG_BYTES_PER_ANSWER = 4 * 1024**2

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
            case Await() | Cancel():
                job = self._find(request.id, peer)
                if isinstance(job, Result):
                    return job.finished
                if isinstance(request, Cancel):
                    who = job.record.user if peer.uid == job.record.owner.uid else "root"
                    self._runner.abort(job, Finished(TERMINATED, f"cancelled by {who}", cancelled=True))
                return await asyncio.shield(job.finished)
            case ReadLogs():
                job = self._find(request.id, peer)
                tasks = job.tasks if isinstance(job, Result) else job.request.tasks
                if request.task is not None and request.task >= tasks:
                    raise UserError(f"{request.id} has no task {request.task}; its last is {tasks - 1}")
                folder = self._runner.store.folder(request.id)
                return await asyncio.to_thread(_read_logs, folder, request, tasks, isinstance(job, Result))
            case Locate():
                user, _ = await asyncio.to_thread(peer.names)
                return self._locate(user, peer.uid in (0, os.geteuid()))
            case _:
                assert_never(request)

    def _find(self, job_id: str, peer: Owner) -> Job | Result:
        job = self._runner.jobs.get(job_id) or self._runner.store.result(job_id)
        if job is None:
            raise UserError(f"there is no job {job_id!r}; `fairfill apps` lists them")
        if peer.uid not in (0, job.uid if isinstance(job, Result) else job.record.owner.uid):
            raise UserError(f"{job_id} belongs to another user; only its owner or root may do that")
        return job

    async def _submit(self, request: Submit, peer: Owner) -> Accepted:
        if os.geteuid() not in (0, peer.uid):
            raise UserError(f"this server belongs to user {os.geteuid()}, and runs only that user's jobs")
        user, groups = await asyncio.to_thread(peer.names)
        self._check_backlog(request, peer)
        store = self._runner.store
        try:
            record = JobRecord(store.new_id(), self._engine.now(), peer, user, groups, request)
        except OSError as error:
            raise UserError(f"the server cannot store the job: {error.strerror}") from None
        self._runner.jobs[record.id] = job = Job(record, store.folder(record.id))
        async with job.saving:
            refusal = self._offer(job) or await self._keep(job)
            if refusal:
                job.record = replace(record, aborted=Finished(1, refusal))
                self._runner.wind_down(job, rejected=True)
                raise UserError(refusal)
        waits = [] if job.runs else self._engine.scheduler.why(job.id, self._engine.now())
        return Accepted(job.id, next((wait.message for wait in waits if wait.cause is not Cause.TURN), ""))

    def _check_backlog(self, request: Submit, peer: Owner) -> None:
        own = [job for job in self._runner.jobs.values() if job.record.owner.uid == peer.uid]
        if request.tasks + sum(job.request.tasks for job in own) > MAX_OPEN_TASKS:
            raise UserError(
                f"a user's unfinished jobs may have {MAX_OPEN_TASKS:,} tasks; let some finish first"
            )
        if sum(job.program_bytes for job in own) > MAX_OPEN_BYTES:
            raise UserError(
                f"the commands and environments of a user's unfinished jobs may take "
                f"{format_amount(MEMORY, MAX_OPEN_BYTES)}; let some finish first, or use --tasks"
            )

    def _offer(self, job: Job) -> str | None:
        """Show the job to the core. Returns why it will never run, if so."""
        scheduler = self._engine.scheduler
        routing = scheduler.route(job.app)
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
                    f"and this machine {has} {format_amount(name, most.get(name, 0))}"
                )
        waits = scheduler.why(job.id, self._engine.now())
        return next((f"this job can never fit: {wait.message}" for wait in waits if wait.never_fits), None)

    async def _keep(self, job: Job) -> str | None:
        try:
            await self._engine.flush()
            await asyncio.to_thread(self._runner.store.save, job.record)
        except (LedgerError, OSError) as error:
            return (
                f"the server cannot store the job: {error.strerror if isinstance(error, OSError) else error}"
            )
        return None


def _in_words(resource: str, amount: int) -> str:
    number = format_amount(resource, amount)
    if resource not in _NOUNS:
        return f"{number} of memory"
    return f"{number} {_NOUNS[resource]}{'' if number == '1' else 's'}"


def _read_logs(folder: Path, request: ReadLogs, tasks: int, finished: bool) -> Logs:
    pieces, room = {}, LOG_BYTES_PER_ANSWER
    for index in range(tasks) if request.task is None else [request.task]:
        with suppress(FileNotFoundError), log_path(folder, index).open("rb") as file:
            file.seek(min(request.offsets.get(index, 0), os.fstat(file.fileno()).st_size))
            if piece := file.read(room):
                pieces[index] = piece
                room -= len(piece)
        if not room:
            break
    return Logs(pieces, tasks, more=not room, finished=finished)
