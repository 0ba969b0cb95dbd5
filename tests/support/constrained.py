"""Drives `Constraints` with objects written as the API server would send them."""

import asyncio
from contextlib import asynccontextmanager

import msgspec

from fairfill.config.builtin import KUBERNETES
from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.kube.constraints.cluster import Constraints
from fairfill.kube.nodes import Nodes
from fairfill.kube.pods import PodReader
from fairfill.kubeclient.api import connect
from fairfill.kubeclient.objects import Node, Pod
from fairfill.model.events import NodeChanged, Submitted
from fairfill.model.specs import AppSpec


def decoded(body, kind):
    return msgspec.json.decode(msgspec.json.encode(body), type=kind)


class Scene:
    """Without an API server it has no storage, which only volumes need."""

    def __init__(self, *nodes, api=None):
        self.woken = []
        self.constraints = Constraints(api, self.woken.extend)
        self._reader = PodReader(["fairfill"], self.constraints)
        self._nodes = Nodes(lambda _, spec: self.constraints.set_node(spec))
        self.nodes = self._nodes.specs
        for each in nodes:
            self.set_node(each)

    def set_node(self, body):
        self._nodes.take(decoded(body, Node))

    def task(self, body, namespace="default"):
        metadata = {"namespace": namespace, "uid": body["metadata"]["name"], **body["metadata"]}
        return self._reader.read(decoded({**body, "metadata": metadata}, Pod), None, 0).task

    def place(self, body, node, namespace="default"):
        self.constraints.add(task := self.task(body, namespace), node)
        return task

    def schedule(self, tasks):
        """The node of each pod that the core places, in the order of its decisions."""
        core = Scheduler(parse_config(KUBERNETES).partition, self.constraints)
        apps = [Submitted(AppSpec(task.id, "ann", 0, tags={"namespace": "all"}), [task]) for task in tasks]
        core.apply([*map(NodeChanged, self.nodes.values()), *apps], 0)
        decisions = []
        while core.wake_at <= 0:
            decisions += core.schedule(0)
        return {place.task.name.partition("/")[2]: place.node for place in decisions}

    def verdicts(self, task):
        """Each node's reason for refusing the task, or None."""
        judge = self.constraints.judge(task)
        return {
            name: task.held_back or task.node_filter.rejects(node) or (judge and judge.rejects(node))
            for name, node in self.nodes.items()
        }

    def accepting(self, task):
        names = {name for name, reason in self.verdicts(task).items() if not reason}
        judge = self.constraints.judge(task)
        shortlist = judge and judge.shortlist()
        assert shortlist is None or names <= set(shortlist)
        return names

    def best(self, task):
        judge = self.constraints.judge(task)
        assert judge.has_preferences
        scores = {name: judge.preference(self.nodes[name]) for name in self.accepting(task)}
        assert max(scores.values()) <= 0
        return {name for name, score in scores.items() if score == max(scores.values())}


@asynccontextmanager
async def watching(plane, *nodes):
    async with connect(str(plane.kubeconfig)) as api, asyncio.TaskGroup() as group:
        scene = Scene(*nodes, api=api)
        running = [group.create_task(watch.run()) for watch in scene.constraints.watches]
        for watch in scene.constraints.watches:
            await watch.synced.wait()
        yield scene
        for task in running:
            task.cancel()
