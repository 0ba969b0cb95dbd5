"""Recounts every cached total from the tasks themselves."""

from collections import Counter
from collections.abc import Iterator

from fairfill.core.books import Books
from fairfill.core.holds import Holds
from fairfill.core.promises import Promises
from fairfill.core.spaces import Quota, Space


def audit(books: Books, promises: Promises, holds: Holds) -> Iterator[str]:
    used: Counter[Space] = Counter()
    promised: Counter[Space] = Counter()
    on_nodes = 0
    for name, node in books.nodes.by_name.items():
        used[node] = sum(books.lanes.pack(task.resources) for task in node.foreign.values())
        if used[node] != node.occupied:
            yield f"node {name}: the total of foreign tasks is wrong"
        for task in node.tasks:
            is_promised = task in promises.by_member
            on_nodes += not (is_promised and task.spec.placeholder)
            if task.node is not node or books.apps.get(task.app.record.spec.id) is not task.app:
                yield f"node {name}: task {task.spec.id} is an orphan"
            for space in (node, *task.app.quotas):
                used[space] += task.shape.vector
                if is_promised:
                    promised[space] += task.shape.vector
    if books.nodes.capacity != sum(node.limit for node in books.nodes.by_name.values()):
        yield "the cluster's capacity is not the sum of its nodes'"

    slots: Counter[Quota] = Counter()
    for name, app in books.apps.items():
        booked = app.booked_tasks()
        on_nodes -= len(booked)
        real = [task for task in booked if not task.spec.placeholder and task not in promises.by_member]
        if app.booked != sum(task.shape.vector for task in real):
            yield f"application {name}: its total is not the sum of its tasks"
        if app.running + app.held != sum(task.shape.vector for task in booked if task.interval):
            yield f"application {name}: its usage is not the sum of its open intervals"
        for task in app.tasks:
            waits = task.batch or task.spec.held_back or (app.gang and task in app.gang.waiting)
            if (
                books.tasks.get(task.spec.id) is not task
                or not (task.node or waits)
                or (task.node and task.batch)
            ):
                yield f"application {name}: task {task.spec.id} is an orphan"
        if app.has_slot:
            slots.update(app.quotas)
    if on_nodes:
        yield "the nodes and the applications disagree on how many tasks are placed"

    claims = {claim for hold in holds.active.values() for claim in hold.claims.values()}
    quotas = [quota for queue in books.tree.by_path.values() for quota in (queue, *queue.accounts.values())]
    nodes = {node: f"node {name}" for name, node in books.nodes.by_name.items()}
    for space, label in (*nodes.items(), *((quota, quota.label) for quota in quotas)):
        if space.used != used[space] or space.promised != promised[space]:
            yield f"{label}: its total is not the sum of its tasks"
        if not claims.issuperset(space.claims):
            yield f"{label}: room is reserved for nobody"
    for quota in quotas:
        if quota.running_apps != slots[quota]:
            yield f"{quota.label}: the count of running applications is wrong"
