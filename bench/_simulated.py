"""A real server whose nodes, jobs and agents are made up, for timing the pages and for looking at them.

`python -m bench._simulated STATE [NODES [HOURS]]` lives through the past hours, and then prints its address.
"""

import asyncio
import heapq
import math
import random
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from fairfill.api.access import TokenFile
from fairfill.cli.server import open_server, run_until_signalled
from fairfill.cli.server_options import ServerOptions
from fairfill.model.colocation import AgentReport, ControlState, ControlStatus, NodeStatus, Watermarks
from fairfill.model.decisions import Evict, Place
from fairfill.model.durations import DAY, HOUR, MINUTE, SECOND
from fairfill.model.events import Ended, NodeChanged, Started, Submitted
from fairfill.model.records import Measurement, Outcome
from fairfill.model.resources import BATCH_CPU, BATCH_MEMORY, GPU, MEMORY, PODS, VCORE
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec

GIB = 2**30
OWN = {VCORE: 32_000, MEMORY: 128 * GIB}
LENDABLE = {BATCH_CPU: 10_000, BATCH_MEMORY: 32 * GIB}
WATERMARKS = {VCORE: Watermarks(30, 80), MEMORY: Watermarks(30, 60)}
CONTROLS = [ControlStatus(name, ControlState.ENFORCED) for name in ("cpu-qos", "memory-qos", "eviction")]
PRICES = "currency: USD\nperHour: {vcore: 0.04, memory: 0.005, gpu: 2.5}\n"
# Each queue's job name, task size, and how many such tasks it wants for each node.
TEAMS = {
    "research.training": ("train", {VCORE: 8000, MEMORY: 32 * GIB, GPU: 2}, 0.42),
    "research.notebooks": ("notebook", {VCORE: 2000, MEMORY: 16 * GIB}, 1),
    "data.pipelines": ("etl", {VCORE: 4000, MEMORY: 16 * GIB}, 2.6),
    "data.reports": ("report", {VCORE: 2000, MEMORY: 4 * GIB}, 1.3),
    "builds": ("build", {VCORE: 4000, MEMORY: 8 * GIB}, 1.5),
    "rendering": ("render", {BATCH_CPU: 4000, BATCH_MEMORY: 8 * GIB}, 1.2),
}
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: research
            resources: {{guaranteed: {{vcore: {8}}}}}
            queues: [{{name: training}}, {{name: notebooks}}]
          - name: data
            resources: {{guaranteed: {{vcore: {12}}}, max: {{vcore: {20}}}}}
            queues: [{{name: pipelines, resources: {{guaranteed: {{vcore: {8}}}}}}}, {{name: reports}}]
          - {{name: builds, resources: {{guaranteed: {{vcore: {4}}}, max: {{vcore: {6}}}}}}}
          - {{name: rendering}}
"""


class Cluster:
    def __init__(self, server, nodes, now):
        self.engine, self.backend, self.now = server.engine, server.backend, now
        self.engine.now = lambda: self.now or time.time_ns()
        self.random = random.Random(1)
        self.names = [f"node-{number}" for number in range(nodes)]
        self.endings, self.live, self.jobs = [], {queue: set() for queue in TEAMS}, 0
        for number, name in enumerate(self.names):
            gpus = {GPU: 8} if number < nodes / 10 else {}
            self.engine.send(NodeChanged(NodeSpec(name, {**OWN, **LENDABLE, **gpus, PODS: 110})))

    async def run(self):
        self.engine.resume()

    def act(self, decisions):
        now = self.engine.now()
        for decision in decisions:
            if isinstance(decision, Place):
                self.engine.send(Started(decision.task.id, decision.node, now))
                minutes = 10 + self.random.expovariate(1 / 30)
                heapq.heappush(self.endings, (now + int(minutes * MINUTE), decision.task.id))
            elif isinstance(decision, Evict):
                self.engine.send(Ended(decision.task.id, now, Outcome.PREEMPTED, requeue=True))

    async def live_a_minute(self):
        now = self.engine.now()
        while self.endings and self.endings[0][0] <= now:
            task_id = heapq.heappop(self.endings)[1]
            outcome = Outcome.FAILED if self.random.random() < 0.01 else Outcome.SUCCEEDED
            self.engine.send(Ended(task_id, now, outcome))
            for tasks in self.live.values():
                tasks.discard(task_id)
        for order, (queue, (_, _, each_node)) in enumerate(TEAMS.items()):
            tide = 1 + 0.3 * math.sin(now % DAY / HOUR * (1 + order / 3)) + self.random.gauss(0, 0.05)
            while len(self.live[queue]) < each_node * len(self.names) * tide:
                self._submit(queue, now)
        self.engine.apply()
        while decisions := self.engine.scheduler.schedule(now):
            self.act(decisions)
            self.engine.apply()
        self.report()
        return await self.backend.survey()

    def report(self):
        now = self.engine.now()
        for name in self.names:
            view = self.engine.scheduler.views.node(name)
            busy = self.random.uniform(0.2, 0.6)
            online = {resource: int(view.allocated.get(resource, 0) * busy) for resource in OWN}
            offline = {
                VCORE: view.allocated.get(BATCH_CPU, 0),
                MEMORY: view.allocated.get(BATCH_MEMORY, 0) // 2,
            }
            status = NodeStatus(name, now, OWN, online, offline, LENDABLE, WATERMARKS, CONTROLS)
            measured = [
                Measurement(run.task.id, now, int((now - run.start) * 1.5), 3 * GIB)
                for _, run in view.running
            ]
            self.backend.agents.report(AgentReport(status, measured))

    def _submit(self, queue, now):
        kind, size, _ = TEAMS[queue]
        self.jobs += 1
        name, user = f"{kind}-{self.jobs}", f"user-{self.random.randrange(12)}"
        tasks = [TaskSpec(f"{name}-{n}", {**size, PODS: 1}, now) for n in range(self.random.randint(1, 12))]
        self.live[queue].update(task.id for task in tasks)
        self.engine.send(Submitted(AppSpec(name, user, now, queue=f"root.{queue}", sealed=True), tasks))


async def serve(state, nodes=200, hours=0):
    state.mkdir(0o700, exist_ok=True)
    queues, prices = state / "queues.yaml", state / "prices.yaml"
    queues.write_text(QUEUES.format(*(cores * nodes for cores in range(21))))
    prices.write_text(PRICES)
    options = ServerOptions(queues, state, "127.0.0.1:0", None, None, [], False, None, prices, None)
    async with open_server(options, "", TokenFile(state / "api-token"), kubernetes=False) as server:
        cluster = Cluster(server, nodes, time.time_ns() - hours * HOUR)
        await server.take_over()
        for _ in range(hours * 60):
            server.backend.history.add(await cluster.live_a_minute())
            cluster.now += MINUTE
        if not hours:  # The overview should still have a whole day of samples to fetch and draw.
            sample = await cluster.live_a_minute()
            for ago in range(DAY, 0, -10 * SECOND):
                server.backend.history.add(replace(sample, timestamp=sample.timestamp - ago))
        cluster.now = None
        cluster.report()
        await server.engine.flush()
        print(server.url, flush=True)
        async with asyncio.TaskGroup() as group:
            group.create_task(server.engine.run(cluster))
            while True:
                await asyncio.sleep(100)
                cluster.report()


if __name__ == "__main__":
    run_until_signalled(serve(Path(sys.argv[1]), *map(int, sys.argv[2:])))
