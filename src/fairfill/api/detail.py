"""One application in full, with its tasks' history and why it waits."""

from operator import methodcaller

from msgspec.structs import replace

from fairfill.api import tasks
from fairfill.api.applications import application, finished_view, with_tasks
from fairfill.api.backend import Backend
from fairfill.api.pacing import paced
from fairfill.api.responses import not_found, public_reason
from fairfill.api.waits import Diagnosis
from fairfill.client.wire.apps import ApplicationDetail
from fairfill.ledger.database import LedgerError
from fairfill.ledger.rows import TaskRecord
from fairfill.model.access import Caller
from fairfill.model.records import FINAL_STATES, AppRecord
from fairfill.model.views import AppView

TASKS_PER_PAGE = 10_000
RUNS_SEARCHED = 10_000
_STALLED = "nothing is started until the ledger can be written; the Ledger health check has the cause"


async def describe(backend: Backend, caller: Caller, view: AppView, skipped: int, brief: bool) -> object:
    """With a page of its tasks' runs, ready to be streamed."""
    record, now = view.record, backend.engine.now()
    waits = backend.engine.scheduler.why(record.spec.id, now) if record.state not in FINAL_STATES else []
    waits = [backend.agents.explain_lending(wait, now) for wait in waits]
    if backend.recorder.full:
        waits = [replace(wait, message=_STALLED, expected_start=None) for wait in waits]
    shown = application(ApplicationDetail, view, now)
    shown.waiting = [tasks.waiting(wait) for wait in waits]
    whole = shown if brief else with_tasks(shown, view, Diagnosis(waits, now))

    # The ledger is read later than the books, so it is trusted only for what had ended by then.
    page = range(skipped, min(record.intervals, skipped + TASKS_PER_PAGE))
    running = {interval.number: interval for interval in view.running if interval.number in page}
    stored: list[TaskRecord] = []
    try:
        if page:
            await backend.archive.save()
            stored = await backend.archive.ask(methodcaller("tasks", record.run, skipped - 1, len(page)))
    except LedgerError as error:
        shown.incomplete = public_reason(str(error), caller)
    runs = {number: TaskRecord(interval, None) for number, interval in running.items()}
    async for each in paced(stored):
        if (number := each.interval.number) in page:
            runs[number] = replace(each, interval=running.get(number, each.interval))
    if len(runs) < len(page) and not shown.incomplete:
        shown.incomplete = "the details of old tasks have been dropped, by --keep-tasks or `ledger prune`"
    listed = [runs[number] for number in sorted(runs)]
    shown.tasks = [tasks.task_run(each) async for each in paced(listed)]
    shown.measured = tasks.measured_use(listed)
    return whole


async def latest_run(
    backend: Backend, caller: Caller, app_id: str, queue: str | None, run: int | None
) -> AppView:
    """Of those that the caller may see."""

    def wanted(record: AppRecord) -> bool:
        return (
            record.spec.id == app_id
            and caller.sees(record.spec.user)
            and queue in (None, record.queue)
            and run in (None, record.run)
        )

    view = backend.engine.scheduler.views.app(app_id)
    if view is not None and wanted(view.record):
        return view
    record = max(filter(wanted, backend.archive.unsaved.values()), key=lambda each: each.run, default=None)
    for limit in () if record else (10, RUNS_SEARCHED):
        runs = await backend.archive.ask(methodcaller("runs", app_id, limit))
        record = next((each for each in runs if each.state in FINAL_STATES and wanted(each)), None)
        if record or len(runs) < limit:
            break
    if record is None:
        raise not_found("Application")
    return finished_view(record)
