"""Drives the real core on a fake clock, as a well-behaved driver would, and audits it after each step."""

from itertools import count

import yaml

from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.model.decisions import Evict, Place, Refuse
from fairfill.model.durations import DAY, parse_duration
from fairfill.model.events import Ended, NodeChanged, Reconfigured, Restored, Started, Submitted
from fairfill.model.records import Outcome
from fairfill.model.resources import GPU, MEMORY, VCORE, parse_amount
from fairfill.model.specs import AppSpec, GangSpec, NodeSpec, TaskGroup, TaskSpec

EPOCH = 20_000 * DAY
_NAMES = {"cpu": VCORE, "memory": MEMORY, "gpus": GPU}


def amounts(**sizes):
    sizes = {_NAMES.get(name, name): size for name, size in sizes.items() if size}
    return {name: parse_amount(name, str(size)) for name, size in sizes.items()}


def queue_file(queues, properties=None, **partition):
    """`queues` maps names to their keys; `max`, `guaranteed` and `queues` may be given directly."""

    def entries(queues):
        for name, keys in queues.items():
            keys = dict(keys)
            resources = {key: keys.pop(key) for key in ("max", "guaranteed") if key in keys}
            children = list(entries(keys.pop("queues", {})))
            yield {"name": name, "resources": resources, "queues": children, **keys}

    root = {"name": "root", "submitacl": "*", "properties": properties, "queues": list(entries(queues))}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root], **partition}]})


class Job:
    def __init__(self, cluster, spec):
        self.cluster, self.spec, self.id = cluster, spec, spec.id
        self.tasks = []

    @property
    def record(self):
        return self.cluster.records[self.id]

    @property
    def state(self):
        return self.record.state

    @property
    def nodes(self):
        return [self.cluster.running[task.id] for task in self.tasks if task.id in self.cluster.running]

    @property
    def running(self):
        return len(self.nodes)

    @property
    def held(self):
        view = self.cluster.core.views.app(self.id)
        return sum(interval.task.placeholder for interval in view.running) if view else 0

    @property
    def evicted(self):
        return sum(eviction.task in self.tasks for eviction in self.cluster.evictions)

    @property
    def intervals(self):
        return [interval for interval in self.cluster.intervals.values() if interval.run == self.record.run]

    @property
    def waits(self):
        return self.cluster.core.why(self.id, self.cluster.now)

    @property
    def why_waiting(self):
        return " | ".join(wait.message for wait in self.waits)

    def new_tasks(
        self, tasks=1, cpu=None, memory=None, gpus=None, limit=None, runs=None, resources=None, **spec
    ):
        resources = resources or amounts(cpu=cpu, memory=memory, gpus=gpus) or amounts(cpu=1)
        made = [
            TaskSpec(
                f"{self.id}-{len(self.tasks) + index}",
                resources,
                self.cluster.now,
                time_limit=limit and parse_duration(limit),
                **spec,
            )
            for index in range(tasks)
        ]
        self.tasks += made
        if runs or limit:
            self.cluster.run_times.update({task.id: parse_duration(runs or limit) for task in made})
        return Submitted(self.spec, made)

    def add(self, *args, **kwargs):
        self.cluster.send(self.new_tasks(*args, **kwargs))

    def end(self, which=slice(None), outcome=Outcome.SUCCEEDED, **event):
        tasks = self.tasks[which] if isinstance(which, slice) else [self.tasks[which]]
        self.cluster.send(*(Ended(task.id, self.cluster.now, outcome, **event) for task in tasks))


class Cluster:
    def __init__(self):
        self.now = EPOCH
        self.grace = 0
        self.requeue_victims = False
        self.nodes, self.running, self.run_times, self.endings = {}, {}, {}, {}
        self.records, self.intervals, self.jobs = {}, {}, []
        self.evictions, self.refusals = [], []
        self._ids = count(1)

    def given(
        self, queues=None, nodes=1, cpu=4, memory="16Gi", gpus=0, grace="0s", surroundings=None, **partition
    ):
        text = queues if isinstance(queues, str) else queue_file(queues or {"a": {}, "b": {}}, **partition)
        self.core = Scheduler(parse_config(text).partition, surroundings)
        self.grace = parse_duration(grace)
        for index in range(nodes):
            self.add_node(f"n{index}", cpu=cpu, memory=memory, gpus=gpus)

    def add_node(self, name, labels=None, **sizes):
        self.nodes[name] = NodeSpec(name, amounts(**sizes), labels or {})
        self.send(NodeChanged(self.nodes[name]))

    def reload(self, queues, **partition):
        self.send(Reconfigured(parse_config(queue_file(queues, **partition)).partition))

    def job(self, queue, user="ann", **spec):
        job = Job(self, AppSpec(f"app{next(self._ids)}", user, self.now, queue=queue, **spec))
        self.jobs.append(job)
        return job

    def submit(self, queue, tasks=1, gang=None, user="ann", sealed=False, timeout=None, hard=True, **task):
        """With `gang`, that many members of the task's size must start together; `tasks` of them exist."""
        if gang:
            size = amounts(**{name: task.get(name) for name in _NAMES}) or amounts(cpu=1)
            task["group"] = "workers"
            gang = GangSpec((TaskGroup("workers", gang, size),), timeout and parse_duration(timeout), hard)
        job = self.job(queue, user, gang=gang, sealed=sealed)
        job.add(tasks, **task)
        return job

    def send(self, *events):
        while True:
            for event in events:
                if isinstance(event, Ended):
                    self.running.pop(event.task_id, None)
                    self.endings.pop(event.task_id, None)
            self.core.apply(events, self.now)
            decisions = self.core.schedule(self.now)
            self.keep(self.core.take_journal(self.now))
            assert not (faults := [fault for step in self.core.audit() for fault in step]), faults
            self.decided(decisions)
            events = [event for decision in decisions if (event := self.carry_out(decision))]
            events += [ending for ending in self.endings.values() if ending.at <= self.now]
            if not events:
                assert self.core.wake_at > self.now
                return

    def decided(self, decisions):
        """Called before they are carried out."""

    def carry_out(self, decision):
        task = decision.task
        match decision:
            case Place():
                self.running[task.id] = decision.node
                if task.id in self.run_times:
                    self.endings[task.id] = Ended(
                        task.id, self.now + self.run_times[task.id], Outcome.SUCCEEDED
                    )
                return Started(task.id, decision.node, self.now)
            case Evict():
                self.evictions.append(decision)
                at = self.now + self.grace
                self.endings[task.id] = Ended(task.id, at, Outcome.DELETED, requeue=self.requeue_victims)
            case Refuse():
                self.refusals.append(decision)
        return None

    def keep(self, journal):
        self.records.update({record.spec.id: record for record in journal.apps})
        self.intervals.update({(interval.run, interval.number): interval for interval in journal.intervals})

    def advance(self, duration):
        until = self.now + (parse_duration(duration) if isinstance(duration, str) else duration)
        while self.now < until:
            self.advance_to(min(until, self.core.wake_at, *(ending.at for ending in self.endings.values())))

    def advance_to(self, moment):
        self.now = moment
        self.send()

    def restart(self, queues=None):
        """Lose everything but the journals, and report the present state again."""
        live = set(self.core.views.task_ids())
        config = parse_config(queue_file(queues)).partition if queues else self.core.config
        surroundings = self.core.surroundings
        self.core = Scheduler(config, surroundings and type(surroundings)())
        events = [
            Restored(
                record,
                [each for each in self.intervals.values() if each.run == record.run and not each.outcome],
            )
            for record in self.records.values()
            if record.finished is None
        ]
        events += map(NodeChanged, self.nodes.values())
        for job in self.jobs:
            if tasks := [task for task in job.tasks if task.id in live]:
                events.append(Submitted(job.spec, tasks, any(task.id in self.running for task in tasks)))
        self.send(*events, *(Started(task, node, self.now) for task, node in self.running.items()))
