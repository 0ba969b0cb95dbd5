"""Finds live and finished applications as one list, with no gap or double where they meet."""

from operator import itemgetter
from typing import TypeVar

from msgspec import Struct

from fairfill.api.applications import Encoding, encode_finished
from fairfill.api.archive import Archive
from fairfill.api.throttle import paced
from fairfill.api.waits import Diagnosis, Waits
from fairfill.ledger.database import LedgerError
from fairfill.model.durations import NEVER
from fairfill.model.records import FINAL_STATES, AppRecord
from fairfill.model.search import AppFilter, Position, Sort
from fairfill.model.views import AppView
from fairfill.runtime.engine import Engine

T = TypeVar("T")
_Live = tuple[Position, AppView, Diagnosis | None]

FINISHED_PER_PAGE = 1000
MAX_LIMIT = 10_000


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
    body: bytes
    next: Cursor | None
    incomplete: str  # Why finished applications are missing.


class Listing:
    def __init__(self, engine: Engine, archive: Archive, waits: Waits) -> None:
        self._engine = engine
        self._archive = archive
        self._waits = waits
        self._encodings: dict[bool, dict[int, Encoding]] = {False: {}, True: {}}  # By `brief`, then run.

    def forget(self, run: int) -> None:
        for encodings in self._encodings.values():
            encodings.pop(run, None)

    async def find(self, search: Search) -> Page:
        now, views, page = self._look(search)
        if stale := [entry for entry in page if not self._kept(entry[1], entry[2], search.brief)]:
            await self._encode_ahead(stale, search.brief)
            now, views, page = self._look(search)
        # Nothing is awaited from that look to the ledger query, so the page shows one moment.
        began = search.cursor.at if search.cursor else now
        live = [
            (position, self._encoding(view, diagnosis, search.brief).at(now))
            for position, view, diagnosis in page
        ]
        finished = {run: each for run, each in self._archive.unsaved.items() if search.where.matches(each)}
        incomplete = ""
        if not search.where.states or search.where.states & FINAL_STATES:
            try:
                finished |= {each.run: each for each in await self._stored(search)}
            except LedgerError as error:
                if _finished_only(search):
                    raise
                incomplete = str(error)
        return await _merge(search, live, {view.record.run for view in views}, finished, began, incomplete)

    def _look(self, search: Search) -> tuple[int, list[AppView], list[_Live]]:
        """The time, every live match, and those that may be on the page."""
        now = self._engine.now()
        views = [] if _finished_only(search) else list(self._engine.scheduler.views.apps())
        if search.where != AppFilter():
            views = [view for view in views if search.where.matches(view.record)]
        position, at = search.sort.position, search.cursor.at if search.cursor else now
        placed = [(position(view.record, at), view) for view in views]
        if search.limit:
            placed = _next_up(search, placed)[: search.limit + 1]
        explained = not search.brief and any(view.waiting for _, view in placed)
        diagnoses = self._waits.by_application() if explained else {}
        return now, views, [(place, view, diagnoses.get(view.record.spec.id)) for place, view in placed]

    async def _encode_ahead(self, stale: list[_Live], brief: bool) -> None:
        """Do the slow part in slices, so that the engine goes on scheduling meanwhile."""
        async for _, earlier, diagnosis in paced(stale):
            if view := self._engine.scheduler.views.app(earlier.record.spec.id):
                self._encoding(view, diagnosis, brief)

    def _kept(self, view: AppView, diagnosis: Diagnosis | None, brief: bool) -> Encoding | None:
        kept = self._encodings[brief].get(view.record.run)
        return kept if kept and kept.view is view and kept.diagnosis is diagnosis else None

    def _encoding(self, view: AppView, diagnosis: Diagnosis | None, brief: bool) -> Encoding:
        kept = self._kept(view, diagnosis, brief)
        if kept is None:
            kept = self._encodings[brief][view.record.run] = Encoding(view, diagnosis, brief)
        return kept

    async def _stored(self, search: Search) -> list[AppRecord]:
        after = search.cursor.after if search.cursor else None
        limit = (search.limit or FINISHED_PER_PAGE) + 1
        return await self._archive.read(
            lambda ledger: ledger.find(search.where, search.sort, search.descending, after, limit)
        )


def _finished_only(search: Search) -> bool:
    live_ones_were_sent = search.cursor is not None and search.limit is None
    return live_ones_were_sent or (bool(search.where.states) and search.where.states <= FINAL_STATES)


def _next_up(search: Search, placed: list[tuple[Position, T]]) -> list[tuple[Position, T]]:
    """In order, from just past the cursor."""
    if search.cursor:
        after = search.cursor.after
        placed = [entry for entry in placed if (entry[0] < after if search.descending else entry[0] > after)]
    return sorted(placed, key=itemgetter(0), reverse=search.descending)


async def _merge(
    search: Search,
    live: list[tuple[Position, tuple[bytes, bytes]]],
    live_runs: set[int],
    finished: dict[int, AppRecord],
    began: int,
    incomplete: str,
) -> Page:
    entries: list[tuple[Position, AppRecord | tuple[bytes, bytes]]] = [
        (search.sort.position(record, began), record) for record in finished.values()
    ]
    limit = search.limit or FINISHED_PER_PAGE
    if search.limit:
        entries += live
    entries = _next_up(search, entries)
    cursor = Cursor(entries[limit - 1][0], began) if len(entries) > limit else None
    entries = entries[:limit]
    if not search.limit:
        entries = sorted([*entries, *live], key=itemgetter(0), reverse=search.descending)
    # A later page of finished ones leaves out those that the first page showed as live.
    latest_finish = began if search.cursor and not search.limit else NEVER
    pieces = [b"["]
    async for _, entry in paced(entries):
        if isinstance(entry, tuple):
            pieces += (*entry, b",")
        elif entry.run not in live_runs and (entry.finished or 0) <= latest_finish:
            pieces += (encode_finished(entry, began), b",")
    pieces[max(1, len(pieces) - 1) :] = [b"]\n"]
    return Page(b"".join(pieces), cursor, incomplete)
