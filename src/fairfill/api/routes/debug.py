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
from msgspec import Raw

from fairfill.api import nodes, partition
from fairfill.api.listing import Search
from fairfill.api.queues import QueueWriter, placement_rules, root_queue
from fairfill.api.responses import AnyRequest, encode, encoded
from fairfill.api.routes.config import config_as_json
from fairfill.api.routes.options import EARLY, OPERATORS, PUBLIC, TheBackend, TheCaller
from fairfill.client.wire import PARTITION
from fairfill.model.search import AppFilter


@get("/debug/fullstatedump", opt=OPERATORS)
async def get_state_dump(backend: TheBackend, caller: TheCaller) -> Response[dict[str, Any]]:
    """The answers of the other routes together, with the latest 1,000 finished applications."""
    engine = backend.engine
    applications = await backend.listing.find(Search(AppFilter()))
    all_nodes = await nodes.encode_nodes(
        engine, backend.agents, caller, sorted(backend.surveyor.nodes), False
    )
    dump = {
        "timestamp": engine.now(),
        "partitions": [await partition.partition(backend)],
        "applications": Raw(applications.body),
        "moreApplications": bool(applications.next or applications.incomplete),
        "appHistory": backend.history.app_counts(),
        "containerHistory": backend.history.container_counts(),
        "nodes": [{"partitionName": PARTITION, "nodesInfo": Raw(all_nodes)}],
        "clusterInfo": [partition.cluster(backend)],
        "queues": [QueueWriter(engine, caller).queue(root_queue(engine), subtree=True)],
        "placementRules": [{"partition": PARTITION, "rules": placement_rules(engine.scheduler.config)}],
        "config": config_as_json(backend),
        "logLevel": logging.getLevelName(logging.getLogger("fairfill").getEffectiveLevel()).lower(),
        "rmDiagnostics": {check.name: check.diagnosis_message for check in backend.health(caller)},
        "eventStreams": [{"Name": user} for user in backend.events.streams],
    }
    return encoded(encode(dump) + b"\n")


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
