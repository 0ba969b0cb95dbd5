"""The route for usage reports."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal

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
from fairfill.model.errors import UserError
from fairfill.model.moments import Step
from fairfill.model.queues import ROOT
from fairfill.model.search import AppFilter
from fairfill.model.usage import DIMENSIONS, LABEL

MOST_WASTEFUL = 1000

# Reports have threads of their own, so that a few long ones hold up nothing but other reports.
# The largest takes half a GiB.
_REPORTERS = ThreadPoolExecutor(2, "usage")
_PLACES_IN_LINE = asyncio.Semaphore(32)
_FILTERS = ("user", "group", "namespace", "queue", "application")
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
    user: Annotated[str, _about("Only this user's.")] = "",
    group: Annotated[str, _about("Only of this group's members.")] = "",
    namespace: Annotated[str, _about("Only in this namespace.")] = "",
    queue: Annotated[str, _about("Only in this queue or below it.")] = "",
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
        if name != "by" and len(request.query_params.getall(name)) > 1:
            raise UserError(f"{name} may be given only once")
        if name in _FILTERS and not request.query_params[name].strip():
            raise UserError(f"{name} is empty; leave it out to count everything")
    if user and not caller.sees(user):
        raise HTTPException("You may see only your own usage", status_code=403)
    if (queue := queue.strip().lower()) and queue.partition(".")[0] != ROOT:
        queue = f"{ROOT}.{queue}"
    where = AppFilter(
        user=(user or None) if caller.sees_all else caller.user,
        group=group or None,
        namespace=namespace or None,
        queue=queue or None,
    )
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

    if _PLACES_IN_LINE.locked():
        raise HTTPException(
            "Too many usage reports are waiting", status_code=429, headers={"Retry-After": "5"}
        )
    async with _PLACES_IN_LINE:
        await backend.engine.flush()
        return await asyncio.get_running_loop().run_in_executor(_REPORTERS, respond)
