"""Takes over the jobs that an earlier server left."""

import asyncio
import logging
import os

from fairfill.local.jobs import Job
from fairfill.local.runner import Runner
from fairfill.local.runs import Booking, Run
from fairfill.model.events import Aborted, Ended, Started, Submitted
from fairfill.model.records import AppRecord, Outcome

log = logging.getLogger(__name__)


async def recover(runner: Runner, node: str) -> None:
    """Return once the core knows all that runs, waits, or ended while no server was there."""
    engine, views = runner.engine, runner.engine.scheduler.views
    ended = []
    for record in runner.store.open_jobs():
        job = Job(record, runner.store.folder(record.id), runner.store.why_aborted(record.id))
        runner.add(job)
        files = set(os.listdir(job.folder))
        runs = {
            index: run
            for index in range(job.request.tasks)
            if (run := _open_run(runner, job, index, node, has_record=f"{index}.0.run" in files))
        }
        waiting = [index for index in range(job.request.tasks) if index not in runs and index not in job.done]
        if runs:
            engine.send(Submitted(job.app, list(map(job.task, runs)), already_running=True))
        for index, run in runs.items():
            engine.send(Started(job.task_id(index), run.booking.node, run.booking.start))
            following = runner.adopt(job, index, run)
            if not run.alive:
                ended.append(following)
        if job.aborted:
            runner.wind_down(job)
        elif waiting:
            engine.send(Submitted(job.app, list(map(job.task, waiting))))
        runner.close_if_done(job)

    for task_id in views.task_ids():
        if views.app_of(task_id) not in runner.jobs:
            engine.send(Ended(task_id, engine.last_seen, Outcome.LOST, estimated=True))
    for app in views.apps():
        if app.record.spec.id not in runner.jobs and not _ran_to_its_end(runner, app.record):
            cause = "the server stopped before it had accepted the job, or the ledger is from a backup"
            engine.send(Aborted(app.record.spec.id, cause))
    if runner.jobs:
        log.info("Unfinished jobs taken over: %d", len(runner.jobs))
    await asyncio.gather(*ended)


def _ran_to_its_end(runner: Runner, record: AppRecord) -> bool:
    """The core closes a restored application only once it schedules, and a kill may come before that."""
    result = runner.store.result(record.spec.id)
    return result is not None and record.failed_tasks + record.other_tasks >= result.tasks


def _open_run(runner: Runner, job: Job, index: int, node: str, has_record: bool) -> Run | None:
    """The run that the books must still see to its end. One that they have closed is only counted."""
    booked_at = runner.engine.scheduler.views.started_at(job.task_id(index))
    if has_record and (run := Run.latest(job.folder, index)):
        if run.alive or run.booking.start == booked_at:
            return run
        if ending := run.ending(runner.engine.last_seen):
            job.note_ending(index, run, ending)
    if booked_at is None:
        return None
    return Run(job.folder, index, job.past_runs[index], Booking(booked_at, node))  # Booked, and never begun.
