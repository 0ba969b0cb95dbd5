"""The real core, engine, recorder, ledger and API, against a log that the test keeps by itself."""

import random
from collections import Counter
from decimal import Decimal

import pytest
from msgspec.structs import replace

from fairfill.model.decisions import Place
from fairfill.model.durations import HOUR, SECOND
from fairfill.model.events import Aborted, Ended, NodeChanged, Started, Submitted
from fairfill.model.records import Outcome
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec
from tests.support.api_site import GIB, NOON, Site, size

NODES = [NodeSpec(name, size(6, 2**20) | {"pods": 110}, instance_type=name) for name in ("small", "large")]


class World(Site):
    """A driver that outlives its server: it knows what runs, and notes each span of use as it happens."""

    def __init__(self, folder, database, before=None):
        super().__init__(folder, database=database, now=before.now if before else NOON)
        self.specs, self.running, self.spans = (
            (before.specs, before.running, before.spans) if before else ({}, {}, [])
        )

    def act(self, decisions):
        for decision in decisions:
            if isinstance(decision, Place):
                self.running[decision.task.id] = (decision.node, self.now)
        super().act(decisions)
        self.engine.send()  # `send` waits for a step with no decisions, and a refusal would bring none.

    def report_the_present(self):
        """Tasks that vanished meanwhile end when they were last seen."""
        events = list(map(NodeChanged, NODES))
        for task_id, (app, task) in self.specs.items():
            events.append(Submitted(app, [task], already_running=task_id in self.running))
            events += [Started(task_id, *self.running[task_id])] if task_id in self.running else []
        gone = set(self.scheduler.views.task_ids()) - self.specs.keys()
        self.send(
            *events,
            *(Ended(task_id, self.engine.last_seen, Outcome.LOST, estimated=True) for task_id in gone),
        )

    def span_of(self, task_id):
        (app, task), (node, start) = self.specs[task_id], self.running[task_id]
        return app.id, node, task.resources, start, self.now

    def forget(self, task_id):
        if task_id in self.running:
            self.spans.append(self.span_of(task_id))
            del self.running[task_id]
        del self.specs[task_id]

    def do_something(self, rng):
        task_id = rng.choice([*self.specs, None])
        action = rng.choice(["submit", "end", "end", "resize", "abort"]) if task_id else "submit"
        if action == "submit":
            app = AppSpec(
                f"app-{rng.randrange(6)}", "ann", self.now, queue=rng.choice(["ops", "eng.batch", "eng"])
            )
            app = replace(app, queue=f"root.{app.queue}")
            tasks = [
                TaskSpec(f"task-{rng.random()}", size(rng.randint(1, 3), rng.choice([1, 2**17])), self.now)
                for _ in range(rng.randint(1, 4))
            ]
            self.specs.update({task.id: (app, task) for task in tasks})
            self.send(Submitted(app, tasks))
        elif action == "resize" and task_id in self.running:
            self.spans.append(self.span_of(task_id))
            app, task = self.specs[task_id]
            task = replace(task, resources={**task.resources, "memory": rng.randrange(GIB)})
            self.specs[task_id], self.running[task_id] = (app, task), (self.running[task_id][0], self.now)
            self.send(Submitted(app, [task]))
        elif action == "abort":
            self.send(Aborted(self.specs[task_id][0].id, "cancelled"))
        else:
            self.forget(task_id)
            self.end(task_id, outcome=rng.choice([Outcome.SUCCEEDED, Outcome.FAILED, Outcome.DELETED]))
        for refused in self.specs.keys() - self.running.keys() - set(self.scheduler.views.task_ids()):
            self.forget(refused)

    def check_the_books(self):
        """Returns the states that applications are in."""
        expected, on_node = Counter(), Counter()
        for app_id, node, resources, start, end in [*self.spans, *map(self.span_of, self.running)]:
            expected.update(
                {(app_id, node, name): amount * (end - start) for name, amount in resources.items()}
            )
        for task_id, (node, _) in self.running.items():
            on_node[node] += self.specs[task_id][1].resources["vcore"]
        assert max(on_node.values(), default=0) <= 6000

        by_run = {}
        for row in self.get("/ws/v1/usage", by="application,instanceType", since="2027")["rows"]:
            key = row["key"]
            for name, seconds in row.get("requested", {}).items():
                whole, _, part = seconds.partition(".")
                by_run[key["application"], key["instanceType"], name, key["run"]] = int(
                    whole + part.ljust(9, "0")
                )
        reported = Counter()
        for (*key, _), amount in by_run.items():
            reported[tuple(key)] += amount
        assert reported == +expected

        total = self.get("/ws/v1/usage", since="2027")["total"].get("requested", {})
        assert Decimal(total.get("vcore", 0)) * SECOND == sum(
            n for key, n in expected.items() if key[2] == "vcore"
        )

        apps = self.get("/ws/v1/apps")
        shown = {
            (app["applicationID"], node, name, app["run"]): seconds
            for app in apps
            for node, sums in app["resourceHistory"].get("resourceUsage", {}).items()
            for name, seconds in sums.items()
        }
        assert +Counter(shown) == +Counter({key: amount // SECOND for key, amount in by_run.items()})
        return {app["applicationState"] for app in apps}


@pytest.mark.parametrize("seed", [1, 2])
def test_reported_usage_equals_an_independent_sum_in_every_state_and_across_restarts(place, seed):
    rng, world, states = random.Random(seed), None, set()
    place[0].mkdir()
    for _ in range(3):
        with World(*place, before=world) as world:
            world.report_the_present()
            for _ in range(20):
                world.do_something(rng)
                world.now += rng.choice([0, rng.randrange(20 * SECOND), rng.randrange(30 * HOUR)])
                world.send()
                if rng.random() < 0.2:
                    world.ledger.roll_up()
                states |= world.check_the_books()
            world.advance(1)
        for task_id in rng.sample(sorted(world.running), len(world.running) // 3):
            world.forget(task_id)
        world.now += rng.randrange(HOUR)

    assert states >= {"Running", "Completed", "Failed", "Rejected", "Failing"}
