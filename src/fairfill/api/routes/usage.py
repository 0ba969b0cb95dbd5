"""The route for usage reports."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal
from weakref import WeakValueDictionary

import msgspec
from litestar import Response, get
from litestar.exceptions import HTTPException
from litestar.params import QueryParameter

from fairfill.api.responses import AnyRequest, encoded
from fairfill.api.routes.options import OWN_LIMITS, TheBackend, TheCaller
from fairfill.api.usage import Question, answer
from fairfill.client.usage_csv import to_csv
from fairfill.client.wire.usage import UsageReport
from fairfill.config.prices import parse_prices
from fairfill.model.access import Caller
from fairfill.model.errors import UserError
from fairfill.model.moments import Step
from fairfill.model.queues import ROOT
from fairfill.model.usage import DIMENSIONS, LABEL

MOST_WASTEFUL = 1000
PLACES_IN_LINE = 64
PLACES_OF_A_CALLER = 16

# Reports have threads of their own, so that a few long ones hold up nothing but other reports.
# The largest takes half a GiB.
_AT_ONCE = 2
_REPORTERS = ThreadPoolExecutor(_AT_ONCE, "usage")
# A caller's further reports wait outside the threads' own line, so that others get in between.
_turns: WeakValueDictionary[Caller, asyncio.Semaphore] = WeakValueDictionary()
_in_line: list[Caller] = []
_FILTERS = ("user", "group", "namespace", "queue", "application")
_REPEATABLE = ("by", "user", "group", "namespace", "queue")
_PARAMETERS = ("by", "period", "since", "until", "step", "timeZone", *_FILTERS, "waste", "prices", "format")


def _about(description: str, **options: Any) -> Any:
    return QueryParameter(description=description, **options)


@get("/ws/v1/usage", opt=OWN_LIMITS)
async def get_usage(
    request: AnyRequest,
    backend: TheBackend,
    caller: TheCaller,
    by: Annotated[list[str] | None, _about(f"Any of {', '.join(DIMENSIONS)} and {LABEL}KEY.")] = None,
    period: Annotated[str, _about("Such as 2027-01, yesterday or 7d. This month by default.")] = "",
    since: Annotated[str, _about("The window's start, in place of `period`.")] = "",
    until: Annotated[str, _about("The first moment after the window. Now by default.")] = "",
    step: Annotated[Step | None, _about("Cuts the window into periods.")] = None,
    zone: Annotated[str, _about("Of the dates and periods.", name="timeZone")] = "UTC",
    user: Annotated[list[str] | None, _about("Only these users'.")] = None,
    group: Annotated[list[str] | None, _about("Only of these groups' members.")] = None,
    namespace: Annotated[list[str] | None, _about("Only in these namespaces.")] = None,
    queue: Annotated[list[str] | None, _about("Only in these queues or below them.")] = None,
    application: Annotated[str, _about("Only the runs of this id; for all time by default.")] = "",
    waste: Annotated[int, _about("List this many of the most wasteful.", ge=0, le=MOST_WASTEFUL)] = 0,
    prices: Annotated[str, _about("Prices as JSON, in place of the server's.")] = "",
    form: Annotated[Literal["json", "csv"], _about("CSV is in hours.", name="format")] = "json",
) -> Response[UsageReport]:
    """What was used in a window, with its cost. A caller who may not see everything gets their own use."""
    # Ignoring a misspelt filter would give a bill that looks right and is not.
    for name in request.query_params:
        if name not in _PARAMETERS:
            raise UserError(f"there is no parameter {name[:40]!r}; choose from {', '.join(_PARAMETERS)}")
        if name not in _REPEATABLE and len(request.query_params.getall(name)) > 1:
            raise UserError(f"{name} may be given only once")
        if name in _FILTERS and not all(map(str.strip, request.query_params.getall(name))):
            raise UserError(f"{name} is empty; leave it out to count everything")
    if not all(map(caller.sees, user or ())):
        raise HTTPException("You may see only your own usage", status_code=403)
    paths = [each.strip().lower() for each in queue or ()]
    filters = {
        "user": user if caller.sees_all else [caller.user],
        "group": group,
        "namespace": namespace,
        "queue": [path if path.partition(".")[0] == ROOT else f"{ROOT}.{path}" for path in paths],
    }
    where = {name: values for name, values in filters.items() if values}
    window = (period or None, since or None, until or None)
    now = backend.engine.now()

    def respond() -> Response[Any]:
        given = parse_prices(prices.encode(errors="replace"), "prices") if prices else None
        question = Question(where, by or [], *window, step, zone or "UTC", application or None, waste, given)
        report = answer(backend.ledger, question, backend.prices, now)
        if form == "json":
            return encoded(msgspec.json.encode(report) + b"\n")
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return Response(to_csv(report), media_type="text/csv", headers=headers)

    if len(_in_line) >= PLACES_IN_LINE or _in_line.count(caller) >= PLACES_OF_A_CALLER:
        raise HTTPException(
            "Too many usage reports are waiting", status_code=429, headers={"Retry-After": "5"}
        )
    _in_line.append(caller)
    try:
        await backend.engine.flush()
        async with _turns.setdefault(caller, asyncio.Semaphore(_AT_ONCE)):
            return await asyncio.get_running_loop().run_in_executor(_REPORTERS, respond)
    finally:
        _in_line.remove(caller)
