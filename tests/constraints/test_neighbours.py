import pytest

from tests.support.constrained import Scene
from tests.support.kube_objects import container, node, pod
from tests.support.random_clusters import (
    HOST,
    NAMESPACES,
    PREFERRED,
    REQUIRED,
    ZONE,
    RandomCluster,
    expression,
)

WEB = {"app": "web"}


@pytest.fixture
def scene():
    return Scene(*(node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1", "c1")))


def near(key, labels=WEB, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **more}


def spread(when="DoNotSchedule", **more):
    return {"topologySpreadConstraints": [near(ZONE, maxSkew=1, whenUnsatisfiable=when, **more)]}


def preferring(kind, key):
    return {"affinity": {kind: {PREFERRED: [{"weight": 10, "podAffinityTerm": near(key)}]}}}


def test_a_plain_pod_needs_no_judge_and_shares_its_rules(scene):
    scene.place(pod("loner", labels=WEB, affinity={"podAntiAffinity": {REQUIRED: [near(HOST)]}}), "a1")
    tasks = [
        scene.task(pod(name, labels={"index": name}, volumes=[{"name": f"token-{name}", "projected": {}}]))
        for name in "xy"
    ]

    assert [scene.constraints.judge(task) for task in tasks] == [None, None]
    assert tasks[0].node_filter is tasks[1].node_filter
    assert tasks[0].neighbour_rules is tasks[1].neighbour_rules


def test_judges_are_equal_only_if_no_selector_tells_the_pods_apart(scene):
    def judge(**labels):
        return scene.constraints.judge(scene.task(pod("p", labels=labels, **spread())))

    assert len({judge(app="web", index="1"), judge(app="web", index="2")}) == 1
    assert judge(app="web") != judge(app="db")


def test_a_judge_follows_pods_that_come_and_go(scene):
    ports = [container(ports=[{"hostPort": 80}])]
    judge = scene.constraints.judge(scene.task(pod("new", labels=WEB, containers=ports)))
    hermit = scene.place(pod("hermit", affinity={"podAntiAffinity": {REQUIRED: [near(ZONE)]}}), "a1")
    scene.place(pod("server", containers=ports), "b1")

    assert {name: judge.rejects(spec) for name, spec in scene.nodes.items()} == {
        "a1": "break the anti-affinity of another pod",
        "a2": "break the anti-affinity of another pod",
        "b1": "have host port 80/TCP in use",
        "c1": None,
    }
    scene.constraints.remove(hermit, "a1")
    assert judge.rejects(scene.nodes["a2"]) is None


def test_a_pod_that_is_leaving_no_longer_counts_for_spread_but_still_repels(scene):
    leaving = pod("old", labels=WEB)
    leaving["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    leaving["spec"]["nodeName"] = "b1"
    scene.place(leaving, "b1")

    assert "b1" in scene.accepting(scene.task(pod("new", labels=WEB, **spread())))
    assert "b1" not in scene.accepting(
        scene.task(pod("new", affinity={"podAntiAffinity": {REQUIRED: [near(HOST)]}}))
    )


def test_preferred_pod_affinity_works_in_both_directions(scene):
    scene.place(pod("web", labels=WEB), "a1")

    assert scene.best(scene.task(pod("fan", **preferring("podAffinity", ZONE)))) == {"a1", "a2"}
    assert scene.best(scene.task(pod("shy", **preferring("podAntiAffinity", HOST)))) == {"a2", "b1", "c1"}
    scene.place(pod("fan", **preferring("podAffinity", HOST)), "c1")
    assert scene.best(scene.task(pod("web2", labels=WEB))) == {"c1"}


def test_a_soft_spread_fills_the_emptiest_zone_and_refuses_nothing(scene):
    scene.set_node(node("nowhere"))
    for index, name in enumerate(["a1", "a2", "b1", "c1", "c1"]):
        scene.place(pod(f"web{index}", labels=WEB), name)
    task = scene.task(pod("next", labels=WEB, **spread("ScheduleAnyway")))

    assert scene.accepting(task) == scene.nodes.keys()
    assert scene.best(task) == {"b1"}


def test_an_unwelcoming_taint_outweighs_preferred_nodes_unless_it_is_tolerated(scene):
    scene.set_node(node("b1", labels={ZONE: "b"}, taints=[{"key": "draining", "effect": "PreferNoSchedule"}]))
    zones = [
        {"weight": w, "preference": {"matchExpressions": [expression(ZONE, "In", z)]}}
        for z, w in [("b", 9), ("c", 1)]
    ]
    affinity = {"nodeAffinity": {PREFERRED: zones}}

    assert scene.best(scene.task(pod("plain"))) == {"a1", "a2", "c1"}
    assert scene.best(scene.task(pod("picky", affinity=affinity))) == {"c1"}
    assert scene.best(scene.task(pod("hardy", affinity=affinity, tolerations=[{"operator": "Exists"}]))) == {
        "b1"
    }


def test_only_a_daemon_sets_pod_requires_its_node(scene):
    terms = [{"matchFields": [expression("metadata.name", "In", "b1")]}]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}

    assert scene.task(pod("daemon", owners=[{"kind": "DaemonSet"}], affinity=affinity)).required_node == "b1"
    assert scene.task(pod("pinned", affinity=affinity)).required_node == ""


def test_a_pod_that_cannot_be_checked_is_held_back_with_the_reason(scene):
    odd = {"topologyKey": HOST, "labelSelector": {"matchExpressions": [expression("app", "Near", "web")]}}

    assert "default-scheduler" in scene.task(pod("gpu", resourceClaims=[{"name": "gpu"}])).held_back
    assert "'Near'" in scene.task(pod("odd", affinity={"podAffinity": {REQUIRED: [odd]}})).held_back


@pytest.mark.parametrize("seed", range(5))
def test_counts_that_were_kept_up_equal_counts_made_afresh(seed, monkeypatch):
    monkeypatch.setattr("fairfill.kube.constraints.census.READS_BETWEEN_SWEEPS", 8)
    world, kept = RandomCluster(seed), Scene()
    world.claims = {namespace: ["one", "two"] for namespace in NAMESPACES}
    nodes, tiers, placed = {}, {}, {}

    def new_task(name):
        namespace, body = world.pod(name, None, chance=0.35)
        return kept.task(body, namespace)

    def opinions(scene, task):
        judge = scene.constraints.judge(task)
        liking = judge and judge.preferences()
        penalties = [round(liking.penalty(scene.nodes[name]), 6) if liking else 0 for name in nodes]
        return scene.verdicts(task), penalties

    probes = [new_task(f"probe{index}") for index in range(25)]
    for step in range(300):
        name, namespace = world.choice(world.names), world.choice(list(NAMESPACES))
        match world.choice(["add", "add", "add", "remove", "remove", "node", "node", "drop", "namespace"]):
            case "add":
                task = new_task(f"pod{step}")
                placed[task.id] = task, name
                kept.constraints.add(task, name)
            case "remove" if placed:
                kept.constraints.remove(*placed.pop(world.choice(list(placed))))
            case "node":
                nodes[name] = world.node(name)
                kept.set_node(nodes[name])
            case "drop" if name in nodes:
                del nodes[name], kept.nodes[name]
                kept.constraints.remove_node(name)
            case "namespace":
                tiers[namespace] = {"tier": world.choice(["front", "back"])}
                kept.constraints.set_namespace(namespace, tiers[namespace])
        if step % 10 == 0:
            fresh = Scene(*nodes.values())
            for namespace, labels in tiers.items():
                fresh.constraints.set_namespace(namespace, labels)
            for task, name in placed.values():
                fresh.constraints.add(task, name)
            for task in world.sample(probes, 15):
                assert opinions(kept, task) == opinions(fresh, task)
