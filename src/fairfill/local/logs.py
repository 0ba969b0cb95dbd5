"""Reads jobs' logs for their owners."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fairfill.client.jobs import AwaitOutput, Logs, ReadLogs
from fairfill.local.jobs import Job
from fairfill.local.runs import METER, log_path
from fairfill.local.store import Result
from fairfill.model.errors import UserError

BYTES_PER_ANSWER = 4 * 1024**2
# A follower's job is looked at less often the longer it is silent.
SOONEST_LOOK_SECONDS, LATEST_LOOK_SECONDS = 0.05, 0.5


async def read_logs(job: Job | Result, folder: Path, request: ReadLogs) -> Logs:
    tasks = job.tasks if isinstance(job, Result) else job.request.tasks
    if request.task is not None and request.task >= tasks:
        raise UserError(f"{request.id} has no task {request.task}; its last is {tasks - 1}")
    indexes: Iterable[int] = range(request.first, tasks) if request.task is None else [request.task]
    mark = ""
    if isinstance(job, Job):
        mark = _mark(job)
        offsets = request.offsets
        indexes = [i for i in indexes if i in job.runs or job.log_sizes.get(i, 0) > offsets.get(i, 0)]
    pieces, more_from = await asyncio.to_thread(_read, folder, indexes, request.offsets)
    return Logs(pieces, tasks, more_from, mark, job.dropped_bytes)


async def await_output(job: Job, request: AwaitOutput) -> None:
    pause = SOONEST_LOOK_SECONDS
    while True:
        await asyncio.wait([job.finished], timeout=pause)
        if job.finished.done() or _mark(job) != request.mark:
            return
        pause = min(LATEST_LOOK_SECONDS, pause * 1.1)


def _mark(job: Job) -> str:
    """Changes with each write to any of the job's logs."""
    with suppress(FileNotFoundError):
        return "+" + (job.folder / METER).read_bytes().hex()
    return "+"


def _read(
    folder: Path, indexes: Iterable[int], offsets: dict[int, int]
) -> tuple[dict[int, bytes], int | None]:
    pieces, room = {}, BYTES_PER_ANSWER
    for index in indexes:
        with suppress(FileNotFoundError), open(log_path(folder, index), "rb", buffering=0) as file:
            offset = offsets.get(index, 0)
            if (unread := os.fstat(file.fileno()).st_size - offset) > 0:
                pieces[index] = os.pread(file.fileno(), min(unread, room), offset)
                room -= len(pieces[index])
        if not room:
            return pieces, index
    return pieces, None
