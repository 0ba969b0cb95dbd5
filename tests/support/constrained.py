"""Drives `Constraints` with objects written as the API server would send them."""

import asyncio
from contextlib import asynccontextmanager

import msgspec
from msgspec.structs import replace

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

    def __init__(self, *nodes, api=None, bin_packing=False):
        self.woken = []
        self._partition = replace(parse_config(KUBERNETES).partition, bin_packing=bin_packing)
        self.core = None  # Made when first needed.
        self.constraints = Constraints(api, self.woken.extend)
        self._reader = PodReader(["fairfill"], self.constraints)
        self._nodes = Nodes(lambda _, spec: self.constraints.set_node(spec))
        self.nodes = self._nodes.specs
        for each in nodes:
            self.set_node(each)

    def set_node(self, body):
        self._nodes.take(decoded(body, Node))

    def store(self, kind, body):
        """As if the API server had sent this claim, volume or other storage object."""
        (shelf,) = (watch for watch in self.constraints.watches if watch.kind is kind)
        shelf.put(decoded(body, kind))

    def task(self, body, namespace="default"):
        metadata = {"namespace": namespace, "uid": body["metadata"]["name"], **body["metadata"]}
        return self._reader.read(decoded({**body, "metadata": metadata}, Pod), None, 0).task

    def place(self, body, node, namespace="default"):
        self.constraints.add(task := self.task(body, namespace), node)
        return task

    def schedule(self, tasks):
        """The node of each pod that the core places, in the order of its decisions."""
        if self.core is None:
            self.core = Scheduler(self._partition, self.constraints)
            self.core.apply(map(NodeChanged, self.nodes.values()), 0)
        apps = [Submitted(AppSpec(task.id, "ann", 0, tags={"namespace": "all"}), [task]) for task in tasks]
        self.core.apply(apps, 0)
        decisions = []
        while self.core.wake_at <= 0:
            decisions += self.core.schedule(0)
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
        for region in judge.confinements() if judge else ():
            assert all(region.has(self.nodes[name]) for name in names)
        return names

    def best(self, task):
        preferences = self.constraints.judge(task).preferences()
        penalties = {name: preferences.penalty(self.nodes[name]) for name in self.accepting(task)}
        assert min(penalties.values()) >= preferences.least_penalty() - 1e-9
        return {name for name, penalty in penalties.items() if penalty < min(penalties.values()) + 1e-9}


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
