from dataclasses import dataclass

from msgspec.structs import replace

from fairfill.model.events import NodeChanged
from fairfill.model.records import Outcome
from fairfill.model.resources import BATCH_CPU
from fairfill.model.views import Cause
from tests.support.neighbours import Neighbours


@dataclass(frozen=True)
class InZone:
    zone: str

    def rejects(self, node):
        if not node.schedulable:
            return "are cordoned"
        return None if node.labels.get("zone") == self.zone else "do not match the node selector"


def test_each_node_is_counted_under_the_reason_that_it_fails(cluster):
    cluster.given(nodes=3)
    for name, cores in ("small", 1), ("busy", 4), ("cordoned", 4):
        cluster.add_node(name, {"zone": "west"}, cpu=cores)
    cluster.send(NodeChanged(replace(cluster.nodes["cordoned"], schedulable=False)))
    cluster.submit("a", cpu=3, node_filter=InZone("west"))

    assert cluster.submit("a", cpu=2, node_filter=InZone("west")).why_waiting == (
        "no node can take 2 vcore: 3 of 6 nodes do not match the node selector; 1 of 6 nodes is cordoned; "
        "1 of 6 nodes has too little vcore in all (at most 1 vcore); "
        "1 of 6 nodes has too little free vcore (at most 1 vcore)"
    )


def test_a_relabelled_node_takes_the_tasks_that_it_had_refused(cluster):
    cluster.given()
    job = cluster.submit("a", node_filter=InZone("west"))
    cluster.add_node("n0", {"zone": "west"}, cpu=4)

    assert job.running == 1


def test_a_task_that_needs_a_neighbour_starts_in_the_same_pass_as_it(cluster):
    cluster.given(nodes=2, surroundings=Neighbours())
    follower = cluster.submit("a", neighbour_rules=("need", "db"))
    assert follower.why_waiting.endswith("2 of 2 nodes have the wrong neighbours")
    assert not follower.waits[0].never_fits

    assert cluster.submit("a", labels={"app": "db"}).nodes == follower.nodes


def test_the_quota_that_stops_a_task_is_named_with_its_numbers(cluster):
    cluster.given({"p": {"max": {"memory": "4Gi"}, "queues": {"a": {}, "b": {"maxapplications": 1}}}})
    cluster.submit("root.p.b", memory="3Gi")

    assert cluster.submit("root.p.a", memory="1536Mi").why_waiting == (
        "it needs 1.5Gi memory, and queue root.p has a maximum of 4Gi, with 3Gi in use"
    )
    assert (
        cluster.submit("root.p.b").why_waiting
        == "queue root.p.b may run 1 application at once, with 1 running"
    )
    assert cluster.submit("root.p.a", memory="5Gi").waits[0].never_fits


def test_a_task_that_its_driver_holds_back_says_why_and_blocks_nobody(cluster):
    cluster.given(cpu=1)
    held = cluster.submit("a", held_back="its claim is missing")

    assert [(wait.cause, wait.message) for wait in held.waits] == [(Cause.HELD_BACK, "its claim is missing")]
    assert cluster.submit("a").running == 1


def test_borrowing_is_not_hopeless_while_nothing_is_lent(cluster):
    cluster.given()
    node = cluster.nodes["n0"]
    cluster.send(NodeChanged(replace(node, capacity={**node.capacity, BATCH_CPU: 0})))

    jobs = [cluster.submit("a", resources={BATCH_CPU: millicores}) for millicores in (4000, 4001)]
    assert [job.waits[0].never_fits for job in jobs] == [False, True]


def test_a_node_that_lacks_two_resources_is_counted_under_each(cluster):
    cluster.given(nodes=0)
    for name, cpu, memory in ("wide", 3, "1Gi"), ("tall", 1, "7Gi"), ("both", 3, "7Gi"):
        cluster.add_node(name, cpu=4, memory="8Gi")
        cluster.submit("a", cpu=cpu, memory=memory, required_node=name)

    assert cluster.submit("a", cpu=2, memory="4Gi").why_waiting == (
        "no node can take 2 vcore, 4Gi memory: 2 of 3 nodes have too little free vcore (at most 1 vcore); "
        "2 of 3 nodes have too little free memory (at most 1Gi memory)"
    )


def test_scheduling_may_go_on_between_one_reason_and_the_next(cluster):
    cluster.given()
    cluster.submit("a", cpu=2)
    too_large, gone = cluster.submit("a", cpu=3), cluster.submit("a", cpu=4)
    cluster.core.apply([cluster.job("a").new_tasks(cpu=2)], cluster.now)  # It fits, as yet.
    waits = cluster.core.waits(cluster.now)
    assert next(waits).app_id == too_large.id

    cluster.submit("a", cpu=1, priority=1)
    gone.end(outcome=Outcome.DELETED)
    assert [wait.message for wait in waits] == [
        "no node can take 2 vcore: 1 of 1 node has too little free vcore (at most 1 vcore)"
    ]
