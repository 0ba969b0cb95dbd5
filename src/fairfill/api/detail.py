"""One application in full, with its tasks' history and why it waits."""

from operator import methodcaller

from msgspec.structs import replace

from fairfill.api import tasks
from fairfill.api.applications import application, finished_view
from fairfill.api.backend import Backend
from fairfill.api.responses import not_found
from fairfill.api.waits import Diagnosis
from fairfill.client.wire.apps import ApplicationDetail
from fairfill.ledger.database import LedgerError
from fairfill.ledger.rows import TaskRecord
from fairfill.model.access import Caller
from fairfill.model.records import FINAL_STATES, AppRecord
from fairfill.model.views import AppView

TASKS_PER_PAGE = 10_000
RUNS_SEARCHED = 10_000


async def describe(
    backend: Backend, caller: Caller, app_id: str, queue: str | None, run: int | None, skipped: int
) -> tuple[ApplicationDetail, bool]:
    """The latest run that the caller may see, and whether more tasks follow those shown."""
    view = await _find(backend, caller, app_id, queue, run)
    now = backend.engine.now()
    waits = backend.engine.scheduler.why(app_id, now) if view.record.state not in FINAL_STATES else []
    shown = application(ApplicationDetail, view, Diagnosis(waits, now), now)
    shown.waiting = [tasks.waiting(wait) for wait in waits]

    # The ledger is read later than the books, so it is trusted only for what had ended by then.
    run, opened = view.record.run, view.record.intervals
    page = range(skipped, min(opened, skipped + TASKS_PER_PAGE))
    running = {interval.number: interval for interval in view.running if interval.number in page}
    stored: list[TaskRecord] = []
    try:
        if page:
            await backend.archive.save()
            stored = await backend.archive.read(lambda ledger: ledger.tasks(run, skipped - 1, len(page)))
    except LedgerError as error:
        shown.incomplete = public_reason(str(error), caller)
    records = {number: TaskRecord(interval, None) for number, interval in running.items()}
    for each in stored:
        if (number := each.interval.number) in page:
            records[number] = replace(each, interval=running.get(number, each.interval))
    if len(records) < len(page) and not shown.incomplete:
        shown.incomplete = "the details of old tasks have been dropped, as --keep-tasks asks"
    listed = [records[number] for number in sorted(records)]
    shown.tasks, shown.measured = list(map(tasks.task_run, listed)), tasks.measured_use(listed)
    return shown, page.stop < opened


def public_reason(error: str, caller: Caller) -> str:
    """The ledger's own words name its file or server."""
    return error if caller.sees_all else "the ledger is not available"


async def _find(backend: Backend, caller: Caller, app_id: str, queue: str | None, run: int | None) -> AppView:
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
        runs = await backend.archive.read(methodcaller("runs", app_id, limit))
        record = next((each for each in runs if each.state in FINAL_STATES and wanted(each)), None)
        if record or len(runs) < limit:
            break
    if record is None:
        raise not_found("Application")
    return finished_view(record)
