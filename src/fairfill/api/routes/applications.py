"""Routes that list applications, or show one."""

from typing import Annotated, Any
from urllib.parse import quote, unquote, urlencode

from litestar import Response, get
from litestar.di import NamedDependency, Provide
from litestar.params import FromPath, PathParameter, QueryParameter
from msgspec.structs import replace

from fairfill.api.backend import Backend
from fairfill.api.detail import TASKS_PER_PAGE, describe, latest_run
from fairfill.api.listing import Search, find
from fairfill.api.queues import queue_path, shown_queues
from fairfill.api.responses import AnyRequest, encoded, not_found, public_reason
from fairfill.api.routes.options import IN_PARTITION, TheBackend, TheCaller
from fairfill.api.routes.searching import Brief, read_search, write_cursor
from fairfill.api.streaming import streamed
from fairfill.client.wire import INCOMPLETE_HEADER
from fairfill.client.wire.apps import Application, ApplicationDetail
from fairfill.model.access import Caller
from fairfill.model.errors import UserError
from fairfill.model.queues import ROOT
from fairfill.model.records import FINAL_STATES, AppState
from fairfill.model.search import AppFilter
from fairfill.model.views import AppView

LIVE_STATES = frozenset(AppState) - FINAL_STATES
STATE_GROUPS = {
    "active": LIVE_STATES,
    "rejected": frozenset({AppState.REJECTED}),
    "completed": FINAL_STATES - {AppState.REJECTED},
}

_SEARCHES = {"asked": Provide(read_search)}
Asked = NamedDependency[Search]
Status = Annotated[str, QueryParameter(description="Narrows `active` to one state.")]
Run = Annotated[str, QueryParameter(pattern="^[0-9]{0,19}$", description="An earlier run of a reused id.")]
Skip = Annotated[int, QueryParameter(ge=0, le=2**31 - 1, description="How many of `tasks` to skip.")]


@get("/ws/v1/apps", dependencies=_SEARCHES)
async def list_applications(
    request: AnyRequest,
    backend: TheBackend,
    caller: TheCaller,
    asked: Asked,
    queue: Annotated[str, QueryParameter(description="A queue, with those below it, in any case.")] = "",
) -> Response[list[Application]]:
    """Live and finished applications. The `Link` header names the next page, if there is one."""
    if queue:
        path = queue_path(queue.strip())
        asked = _narrowed(asked, queue=path if path.partition(".")[0] == ROOT else f"{ROOT}.{path}")
    return await _page(request, backend, caller, asked)


@get(IN_PARTITION + "/queue/{queue:str}/applications", dependencies=_SEARCHES)
async def list_queue_applications(
    request: AnyRequest, backend: TheBackend, caller: TheCaller, asked: Asked, queue: FromPath[str]
) -> Response[list[Application]]:
    """The live applications of this very queue. A state or a time window reaches finished ones too."""
    path, where = queue_path(queue), asked.where
    looks_back = bool(where.states) or where.since is not None or where.until is not None
    if not _exists(backend, caller, path) and not (looks_back and await _was_used(backend, caller, path)):
        raise not_found("Queue")
    states = where.states if looks_back else LIVE_STATES
    return await _page(request, backend, caller, _narrowed(asked, queue=path, subtree=False, states=states))


@get(IN_PARTITION + "/queue/{queue:str}/applications/{stage:str}", dependencies=_SEARCHES)
async def list_active_queue_applications(
    request: AnyRequest,
    backend: TheBackend,
    caller: TheCaller,
    asked: Asked,
    queue: FromPath[str],
    stage: Annotated[str, PathParameter(schema_extra={"enum": ["active"]})],
    status: Status = "",
) -> Response[list[Application]]:
    """The live applications of this very queue."""
    path = queue_path(queue)
    if not _exists(backend, caller, path):
        raise not_found("Queue")
    states = _states(stage, ["active"], status, asked)
    return await _page(request, backend, caller, _narrowed(asked, queue=path, subtree=False, states=states))


@get(IN_PARTITION + "/applications/{stage:str}", dependencies=_SEARCHES)
async def list_partition_applications(
    request: AnyRequest,
    backend: TheBackend,
    caller: TheCaller,
    asked: Asked,
    stage: Annotated[str, PathParameter(schema_extra={"enum": list(STATE_GROUPS)})],
    status: Status = "",
) -> Response[list[Application]]:
    """Applications that are active, rejected or completed. Failed ones count as completed."""
    states = _states(stage, list(STATE_GROUPS), status, asked)
    return await _page(request, backend, caller, _narrowed(asked, states=states))


@get(IN_PARTITION + "/application/{application:str}")
async def get_application(
    request: AnyRequest,
    backend: TheBackend,
    caller: TheCaller,
    application: FromPath[str],
    run: Run = "",
    skip: Skip = 0,
    brief: Brief = False,
) -> Response[ApplicationDetail]:
    """A live or finished application, with its tasks and why it waits."""
    view = await latest_run(backend, caller, unquote(application), None, int(run) if run else None)
    return await _detail(request, backend, caller, view, skip, brief)


@get(IN_PARTITION + "/queue/{queue:str}/application/{application:str}")
async def get_queue_application(
    request: AnyRequest,
    backend: TheBackend,
    caller: TheCaller,
    queue: FromPath[str],
    application: FromPath[str],
    run: Run = "",
    skip: Skip = 0,
    brief: Brief = False,
) -> Response[ApplicationDetail]:
    """The same, if the application is or was in this very queue."""
    path = queue_path(queue)
    if not _exists(backend, caller, path) and not await _was_used(backend, caller, path):
        raise not_found("Queue")
    view = await latest_run(backend, caller, unquote(application), path, int(run) if run else None)
    return await _detail(request, backend, caller, view, skip, brief)


async def _detail(
    request: AnyRequest, backend: Backend, caller: Caller, view: AppView, skip: int, brief: bool
) -> Response[ApplicationDetail]:
    record, following = view.record, skip + TASKS_PER_PAGE
    # A large application's allocations are not worth sending again with every page.
    onward = _link(request, run=str(record.run), skip=str(following), brief="true")
    headers = onward if following < record.intervals else {}
    return await streamed(await describe(backend, caller, view, skip, brief), headers)


async def _page(request: AnyRequest, backend: Backend, caller: Caller, search: Search) -> Response[Any]:
    if not caller.sees_all:
        if search.where.user not in (None, caller.user):
            return encoded(b"[]\n")
        search = _narrowed(search, user=caller.user)
    page = await find(backend, search)
    headers = _link(request, cursor=write_cursor(page.next)) if page.next else {}
    if page.incomplete:
        headers[INCOMPLETE_HEADER] = quote(public_reason(page.incomplete, caller), safe=" /:;,()'")
    return await streamed(page.applications, headers)


def _link(request: AnyRequest, **changed: str) -> dict[str, str]:
    kept = [(name, value) for name, value in request.query_params.multi_items() if name not in changed]
    query = urlencode([*kept, *changed.items()])
    return {"Link": f'<{quote(request.scope["path"], safe="/%")}?{query}>; rel="next"'}


def _narrowed(search: Search, **conditions: object) -> Search:
    return replace(search, where=replace(search.where, **conditions))


def _states(group: str, allowed: list[str], status: str, asked: Search) -> frozenset[AppState]:
    if group.lower() not in allowed:
        raise UserError(f"Only following application states are allowed: {', '.join(allowed)}")
    states = STATE_GROUPS[group.lower()]
    if status and states is LIVE_STATES:
        states = frozenset(state for state in states if state.lower() == status.lower())
        if not states:
            raise UserError(
                "Only following active statuses are allowed: failing,resuming,new,accepted,running,completing"
            )
    # No states at all would mean any, so a contradiction asks for the one that is never reached.
    return states & (asked.where.states or states) or frozenset({AppState.EXPIRED})


def _exists(backend: Backend, caller: Caller, path: str) -> bool:
    view = backend.engine.scheduler.views.queue(path)
    return view is not None and shown_queues(backend.engine, caller)(view)


async def _was_used(backend: Backend, caller: Caller, path: str) -> bool:
    where = AppFilter(queue=path, user=None if caller.sees_all else caller.user)
    unsaved = any(map(where.matches, backend.archive.unsaved.values()))
    return unsaved or bool(await backend.archive.ask(lambda ledger: ledger.find(where, limit=1)))
