"""Under random gangs, preemption, reservations and lost nodes, every view of the books agrees."""

import random
from collections import Counter

import pytest

from fairfill.model.decisions import Evict
from fairfill.model.durations import SECOND
from fairfill.model.events import Aborted, NodeRemoved
from fairfill.model.records import Outcome
from fairfill.model.specs import GangSpec, TaskGroup
from tests.support.api_site import P, running_site, size

CONTESTED = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 1s, reservation.delay: 1s}
        queues:
          - {name: a, resources: {guaranteed: {vcore: 10}}}
          - {name: b, resources: {guaranteed: {vcore: 2}}, maxapplications: 4}
"""


def disturb(site, chance, step):
    tasks, roll = sorted(site.call(site.scheduler.views.task_ids)), chance.random()
    if roll < 0.5 or not tasks:
        cores, settings = chance.choice([1, 2, 6]), {"sealed": chance.random() < 0.5}
        if chance.random() < 0.35:
            group = TaskGroup("all", chance.randint(2, 3), size(cores))
            gang = GangSpec((group,), 40 * SECOND, hard=chance.random() < 0.5)
            settings |= {"gang": gang, "task": {"group": "all"}}
        queue = chance.choice(["root.a", "root.b"])
        site.submit(f"app{step}", queue, tasks=chance.randint(1, 3), cores=cores, **settings)
    elif roll < 0.85:
        site.end(chance.choice(tasks), outcome=chance.choice([Outcome.SUCCEEDED, Outcome.FAILED]))
    elif roll < 0.9:
        site.send(Aborted(chance.choice(tasks).partition("-")[0], "cancelled"))
    elif roll < 0.94:
        site.send(NodeRemoved("node-2"))
    else:
        site.add_node("node-2")


@pytest.mark.parametrize("seed", [1, 21])
def test_health_stays_good_and_applications_events_and_counts_agree(tmp_path, seed):
    chance, victims = random.Random(seed), []
    with running_site(tmp_path, queues=CONTESTED) as site:
        site.add_node("node-2")
        act = site.act

        def evict_slowly(decisions):
            victims.extend(each.task.id for each in decisions if isinstance(each, Evict))
            act([each for each in decisions if not isinstance(each, Evict)])

        site.act = evict_slowly
        for step in range(70):
            disturb(site, chance, step)
            site.advance(chance.randint(1, 9))
            if victims and chance.random() < 0.5:
                site.end(victims.pop(), outcome=Outcome.DELETED, requeue=True)

            assert site.failing_checks() == {}
            apps = site.get("/ws/v1/apps")
            states = Counter(app["applicationState"] for app in apps)
            assert site.get("/ws/v1/partitions")[0]["applications"] == {**states, "total": len(apps)}
            for app in chance.sample(apps, min(2, len(apps))):
                assert site.app(app["applicationID"])["resourceHistory"] == app["resourceHistory"]

        held = Counter()
        for event in site.get("/ws/v1/events/batch")["EventRecords"]:
            if event.get("eventChangeDetail") == 303:
                held[event["referenceID"]] += 1 if event["eventChangeType"] == 2 else -1
        assert set(held.values()) == {0, 1}
        assert set(+held) == {each["allocationKey"] for app in apps for each in app.get("allocations", ())}
        assert site.get(f"{P}/queues")["waitingTasks"] == sum(len(app.get("requests", ())) for app in apps)
