"""The query parameters that every list of applications takes."""

import re
from difflib import get_close_matches
from typing import Annotated

from litestar.params import QueryParameter

from fairfill.api.listing import MAX_LIMIT, Cursor, Search
from fairfill.api.responses import AnyRequest
from fairfill.api.routes.options import TheBackend
from fairfill.model.errors import UserError
from fairfill.model.moments import parse_window, parse_zone
from fairfill.model.records import AppState
from fairfill.model.resources import LARGEST_AMOUNT
from fairfill.model.search import AppFilter, Sort

_STATES = {state.lower(): state for state in AppState}
_SORTS = {sort.lower(): sort for sort in Sort}
_CURSOR = re.compile(r"(-?[0-9]{1,19})_([0-9]{1,19})_([0-9]{1,19})")
_PARAMETERS = (
    *("applicationState", "user", "group", "namespace", "search", "since", "until", "timeZone"),
    *("sort", "limit", "cursor", "brief"),
)
_OTHER_WORDS = {"state": "applicationState", "username": "user", "queuename": "queue, on /ws/v1/apps"}
_MOMENT = "Such as 2027-01, 2027-01-31T09:00Z or 7d."

Brief = Annotated[bool, QueryParameter(description="Leaves out `allocations` and `requests`.")]


async def read_search(
    request: AnyRequest,
    backend: TheBackend,
    states: Annotated[
        list[str] | None,
        QueryParameter(name="applicationState", description=f"Any of {', '.join(AppState)}, in any case."),
    ] = None,
    user: Annotated[str, QueryParameter(description="The owner's exact name.")] = "",
    group: Annotated[str, QueryParameter(description="One of the owner's groups.")] = "",
    namespace: Annotated[str, QueryParameter(description="The Kubernetes namespace.")] = "",
    text: Annotated[str, QueryParameter(name="search", description="Part of the id or name.")] = "",
    since: Annotated[str, QueryParameter(description=f"It had not finished before this. {_MOMENT}")] = "",
    until: Annotated[str, QueryParameter(description=f"It was submitted before this. {_MOMENT}")] = "",
    zone: Annotated[str, QueryParameter(name="timeZone", description="Of `since` and `until`.")] = "UTC",
    sort: Annotated[
        str, QueryParameter(description=f"One of {', '.join(Sort)}; a leading - is highest first.")
    ] = "-submissionTime",
    limit: Annotated[
        int | None, QueryParameter(ge=1, le=MAX_LIMIT, description="Page size, live ones included.")
    ] = None,
    cursor: Annotated[str, QueryParameter(description="From the previous page's Link header.")] = "",
    brief: Brief = False,
) -> Search:
    _refuse_near_misses(request)
    window = parse_window(since or None, until or None, parse_zone(zone or "UTC"), backend.engine.now())
    where = AppFilter(
        states=frozenset(_state(name) for each in states or () for name in each.split(",") if name.strip()),
        user=user or None,
        group=group or None,
        namespace=namespace or None,
        since=window[0],
        until=window[1],
        search=text or None,
    )
    order = _SORTS.get(sort.strip().lstrip("+-").lower())
    if order is None:
        raise UserError(f"sort: {sort[:40]!r} is not one of {', '.join(Sort)}, with or without a leading -")
    return Search(
        where, order, sort.strip().startswith("-"), limit, _cursor(cursor) if cursor else None, brief
    )


def write_cursor(cursor: Cursor) -> str:
    return f"{cursor.after[0]}_{cursor.after[1]}_{cursor.at}"


def _cursor(text: str) -> Cursor:
    match = _CURSOR.fullmatch(text)
    if match is None or any(abs(int(part)) > LARGEST_AMOUNT for part in match.groups()):
        raise UserError("cursor: this is not from a Link header of this server")
    value, run, at = map(int, match.groups())
    return Cursor((value, run), at)


def _state(name: str) -> AppState:
    if state := _STATES.get(name.strip().lower()):
        return state
    raise UserError(f"applicationState: {name[:40]!r} is not one of {', '.join(AppState)}")


def _refuse_near_misses(request: AnyRequest) -> None:
    """Ignoring a misspelt, misplaced or repeated filter would give an answer that looks right and is not."""
    taken = [*_PARAMETERS]
    if "stage" in request.path_params:
        taken.append("status")
    elif not request.path_params:
        taken.append("queue")
    meant = {name.lower(): name for name in taken} | _OTHER_WORDS
    for given in set(request.query_params):
        if given not in taken:
            for close in get_close_matches(given[:40].lower(), meant, n=1, cutoff=0.7):
                raise UserError(f"there is no parameter {given[:40]!r}; did you mean {meant[close]}?")
        elif given != "applicationState" and len(request.query_params.getall(given)) > 1:
            raise UserError(f"{given} may be given only once")
