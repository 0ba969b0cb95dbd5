"""`fairfill queues` and `fairfill nodes`: who may use what, and where there is room."""

from collections.abc import Iterator, Mapping

from fairfill.cli.connect import Json, Server, reads_server
from fairfill.cli.output import amounts, note, print_json, print_table
lazy from fairfill.client.wire.cluster import Node, Queue
lazy from fairfill.client.wire.monitoring import QUEUE_FILE_CHECK
lazy from fairfill.model.resources import BATCH_CPU, BATCH_MEMORY, GPU, MEMORY, VCORE, format_plainly, total


@reads_server
def queues(server: Server, as_json: Json = False) -> None:
    """Show the queue tree, with what each queue uses beside its guarantee and maximum.

    Example: fairfill queues
    """
    client = server.connect()
    root = client.queues()
    if as_json:
        print_json(root)
    else:
        headers = ("QUEUE", "RUNNING APPS", "WAITING TASKS", "USING", "WAITING FOR", "GUARANTEED", "MAXIMUM")
        print_table(headers, _queue_rows(root))
    for check in client.health().health_checks:
        if check.name == QUEUE_FILE_CHECK and not check.succeeded:
            note("The latest change to the queue file was refused, so these queues are from the one before.")
            for line in check.diagnosis_message.splitlines():
                note(line)


@reads_server
def nodes(server: Server, as_json: Json = False) -> None:
    """List the nodes, with what is requested of each and what is really used.

    Example: fairfill nodes --server https://fairfill.example:9080 --token-file token
    """
    listed = server.connect().nodes(brief=not as_json)
    if as_json:
        return print_json(listed)
    if not listed:
        return note("There are no nodes yet.")
    columns = {
        "CORES": VCORE,
        "MEMORY": MEMORY,
        "GPUS": GPU,
        "LENT CORES": BATCH_CPU,
        "LENT MEMORY": BATCH_MEMORY,
    }
    columns = {
        title: name for title, name in columns.items() if any(node.capacity.get(name) for node in listed)
    }
    rows = [
        (
            node.node_id,
            node.tasks,
            *(_share(node, name) for name in columns.values()),
            _use(node),
            _status(node),
        )
        for node in listed
    ]
    return print_table(("NODE", "TASKS", *columns, "REALLY USED", "STATUS"), rows)


def _queue_rows(queue: Queue) -> Iterator[tuple[object, ...]]:
    parts: tuple[Mapping[str, int], ...] = (
        queue.allocated_resource,
        queue.pending_resource,
        queue.guaranteed_resource,
        queue.max_resource,
    )
    yield (
        "  " * queue.path.count(".") + queue.path + (" (draining)" if queue.status == "Draining" else ""),
        f"{queue.running_apps}/{queue.max_running_apps}" if queue.max_running_apps else queue.running_apps,
        queue.waiting_tasks,
        *map(amounts, parts),
    )
    for child in sorted(queue.children, key=lambda child: child.path):
        yield from _queue_rows(child)


def _share(node: Node, name: str) -> str:
    taken, capacity = node.allocated.get(name, 0) + node.occupied.get(name, 0), node.capacity.get(name, 0)
    return f"{format_plainly(name, taken)}/{format_plainly(name, capacity)}" if taken or capacity else ""


def _use(node: Node) -> str:
    if node.agent is None or node.agent.quiet:
        return ""
    return amounts(total((node.agent.status.online, node.agent.status.offline)))


def _status(node: Node) -> str:
    remarks = ["ready" if node.schedulable else "cordoned", "reserved" if node.is_reserved else ""]
    if node.agent and node.agent.quiet:
        remarks.append("its agent is quiet")
    elif node.agent:
        remarks += [f"{control.name} {control.state}" for control in node.agent.status.controls]
        remarks.append(node.agent.status.paused and f"lends nothing: {node.agent.status.paused}")
    return ", ".join(filter(None, remarks))
