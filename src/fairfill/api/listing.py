"""Finds live and finished applications as one list, with no gap or double where they meet."""

from collections.abc import AsyncIterator, Iterable
from operator import itemgetter

from msgspec import Struct

from fairfill.api.applications import application, finished_view, with_tasks
from fairfill.api.backend import Backend
from fairfill.api.pacing import paced
from fairfill.client.wire.apps import Application
from fairfill.ledger.database import LedgerError
from fairfill.model.durations import NEVER
from fairfill.model.records import FINAL_STATES, AppRecord
from fairfill.model.search import EVERYTHING, AppFilter, Position, Sort

FINISHED_PER_PAGE = 1000
MAX_LIMIT = 10_000

_Placed = list[tuple[Position, AppRecord]]


class Cursor(Struct, frozen=True):
    after: Position
    at: int  # When the first page was made.


class Search(Struct, frozen=True):
    where: AppFilter
    sort: Sort = Sort.SUBMITTED
    descending: bool = True
    limit: int | None = None  # Without one, the first page has every live application.
    cursor: Cursor | None = None
    brief: bool = False


class Page(Struct, frozen=True):
    applications: AsyncIterator[object]  # To be streamed.
    next: Cursor | None
    incomplete: str  # Why finished applications are missing.


async def find(backend: Backend, search: Search) -> Page:
    views, now = backend.engine.scheduler.views, backend.engine.now()
    began = search.cursor.at if search.cursor else now
    live_records = [] if _finished_only(search) else views.records()
    unsaved = backend.archive.unsaved.copy()
    live = await _matches(search, live_records, began)
    finished = await _matches(search, list(unsaved.values()), began)

    incomplete, stored = "", []
    try:
        stored = await _stored(backend, search)
    except LedgerError as error:
        if _finished_only(search):
            raise
        incomplete = str(error)
    finished += await _matches(search, [each for each in stored if each.run not in unsaved], began)

    # One that has finished meanwhile is in both lists. Its double counts, or the list would seem to end.
    limit = search.limit or FINISHED_PER_PAGE
    page = _in_order(search, finished + live if search.limit else finished)
    cursor = Cursor(page[limit - 1][0], began) if len(page) > limit else None
    page = page[:limit] if search.limit else _in_order(search, page[:limit] + live)
    # A later page of finished ones leaves out those that the first page showed as live.
    latest_finish = began if search.cursor and not search.limit else NEVER
    records = {record.run: record for _, record in page if (record.finished or 0) <= latest_finish}
    return Page(_shown(backend, records.values(), search, now), cursor, incomplete)


async def _shown(
    backend: Backend, records: Iterable[AppRecord], search: Search, now: int
) -> AsyncIterator[object]:
    """Each is read when its turn comes to be sent, by when it may have moved on to another state."""
    views, states, diagnoses = backend.engine.scheduler.views, search.where.states, None
    for record in records:
        view = views.app(record.spec.id)
        if view is None or view.record.run != record.run:
            view = finished_view(record)
        if states and record.state not in states:
            continue
        shown = application(Application, view, now)
        if search.brief:
            yield shown
        elif view.waiting:
            if diagnoses is None:
                diagnoses = await backend.waits.by_application()
            yield with_tasks(shown, view, diagnoses.get(record.spec.id))
        else:
            yield with_tasks(shown, view, None)


async def _matches(search: Search, records: list[AppRecord], at: int) -> _Placed:
    """Those that pass the filter and lie past the cursor."""
    where, position, unfiltered = search.where, search.sort.position, search.where == EVERYTHING
    found = [(position(each, at), each) async for each in paced(records) if unfiltered or where.matches(each)]
    if search.cursor is None:
        return found
    after = search.cursor.after
    return [entry for entry in found if (entry[0] < after if search.descending else entry[0] > after)]


async def _stored(backend: Backend, search: Search) -> list[AppRecord]:
    if search.where.states and not search.where.states & FINAL_STATES:
        return []
    after = search.cursor.after if search.cursor else None
    limit = (search.limit or FINISHED_PER_PAGE) + 1
    return await backend.archive.ask(
        lambda ledger: ledger.find(search.where, search.sort, search.descending, after, limit)
    )


def _finished_only(search: Search) -> bool:
    live_ones_were_sent = search.cursor is not None and search.limit is None
    return live_ones_were_sent or (bool(search.where.states) and search.where.states <= FINAL_STATES)


def _in_order(search: Search, placed: _Placed) -> _Placed:
    return sorted(placed, key=itemgetter(0), reverse=search.descending)
