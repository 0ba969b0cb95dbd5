"""Routes for a bug report."""

import asyncio
import io
import logging
import sys
import threading
import traceback
from typing import Any

from litestar import Response, get
from litestar.response import Redirect

from fairfill.api import nodes, partition
from fairfill.api.listing import Search, find
from fairfill.api.queues import QueueWriter, placement_rules, root_queue
from fairfill.api.responses import AnyRequest
from fairfill.api.routes.config import config_as_json
from fairfill.api.routes.options import EARLY, OPERATORS, PUBLIC, TheBackend, TheCaller
from fairfill.api.streaming import Extended, streamed
from fairfill.client.wire import PARTITION
from fairfill.model.search import EVERYTHING


@get("/debug/fullstatedump", opt=OPERATORS)
async def get_state_dump(backend: TheBackend, caller: TheCaller) -> Response[dict[str, Any]]:
    """The answers of the other routes together, with the latest 1,000 finished applications."""
    engine = backend.engine
    page = await find(backend, Search(EVERYTHING))
    root = await root_queue(engine)
    all_nodes = {"nodesInfo": nodes.all_nodes(engine, backend.agents, caller, brief=False)}
    short = {
        "timestamp": engine.now(),
        "partitions": [await partition.partition(backend)],
        "moreApplications": bool(page.next or page.incomplete),
        "appHistory": backend.history.app_counts(),
        "containerHistory": backend.history.container_counts(),
        "clusterInfo": [partition.cluster(backend)],
        "placementRules": [{"partition": PARTITION, "rules": placement_rules(engine.scheduler.config)}],
        "config": config_as_json(backend),
        "logLevel": logging.getLevelName(logging.getLogger("fairfill").getEffectiveLevel()).lower(),
        "rmDiagnostics": {check.name: check.diagnosis_message for check in await backend.health(caller)},
        "eventStreams": [{"Name": user} for user in backend.events.streams],
    }
    long = {
        "applications": page.applications,
        "nodes": [Extended({"partitionName": PARTITION}, all_nodes)],
        "queues": [QueueWriter(engine, caller).tree(root)],
    }
    return await streamed(Extended(short, long))


@get("/debug/stack", opt=OPERATORS | EARLY, media_type="text/plain")
async def get_stacks() -> str:
    """Where each of the server's threads and tasks is."""
    text, frames = io.StringIO(), sys._current_frames()
    for thread in threading.enumerate():
        if thread.ident in frames:
            print(f"\nThread {thread.name}:", file=text)
            traceback.print_stack(frames[thread.ident], file=text)
    # A task's repr can hold its arguments, so only its frames are printed.
    for task in asyncio.all_tasks():
        print(f"\n{task.get_name()}:", file=text)
        text.writelines(traceback.StackSummary.extract((f, f.f_lineno) for f in task.get_stack()).format())
    return text.getvalue()


@get(["/ws/v1/fullstatedump", "/ws/v1/stack"], status_code=301, opt=PUBLIC, include_in_schema=False)
async def redirect_to_debug(request: AnyRequest) -> Redirect:
    return Redirect(request.scope["path"].replace("/ws/v1", "/debug"), status_code=301)
