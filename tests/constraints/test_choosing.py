"""The core and the constraints together: which node a pod gets, and how much work that takes."""

import gc

import pytest

from fairfill.kube.constraints.judge import Judge
from fairfill.kube.constraints.preferences import Preferences
from fairfill.kube.constraints.rules import PodQuery
from fairfill.kube.constraints.storage_objects import Claim, PersistentVolume, StorageClass
from fairfill.kube.constraints.tallies import Tally, Topology
from fairfill.model.events import ForeignChanged, ForeignEnded, NodeChanged, SurroundingsChanged
from tests.support.constrained import Scene
from tests.support.kube_objects import node, pod
from tests.support.random_clusters import (
    APPS,
    HOST,
    NAMESPACES,
    PREFERRED,
    REQUIRED,
    ZONE,
    ZONES,
    RandomCluster,
    claim,
    expression,
    mounting,
    on_nodes,
    storage_class,
    volume,
)

WEB = {"app": "web"}


def near(key, labels=WEB, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **more}


def shunning(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def liking(*weighted_tests):
    terms = [
        {"weight": weight, "preference": {"matchExpressions": [test]}} for weight, test in weighted_tests
    ]
    return {"nodeAffinity": {PREFERRED: terms}}


def large(cpu=4, **options):
    """The 200 nodes of zone c come last in policy order."""
    return Scene(*(node(f"n{i:03}", cpu, labels={ZONE: "abc"[i // 200]}) for i in range(600)), **options)


@pytest.fixture
def calls(monkeypatch):
    def count(owner, name):
        made, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: made.append(None) or real(*arguments))
        return made

    return count


@pytest.mark.parametrize(
    "toleration", [{"operator": "Exists"}, {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
)
def test_a_cordoned_node_takes_just_the_pods_that_tolerate_it(toleration):
    scene = Scene(node("n1", unschedulable=True))
    tasks = [scene.task(pod("plain")), scene.task(pod("hardy", tolerations=[toleration]))]

    assert scene.schedule(tasks) == {"hardy": "n1"}
    assert "cordoned" in scene.core.why("plain", 0)[0].message


@pytest.mark.parametrize("seed", range(6))
def test_in_a_small_cluster_no_node_with_room_is_better_liked_than_the_chosen_one(seed):
    world = RandomCluster(seed)
    scene = Scene(*(world.node(f"n{index}") for index in range(30)))
    free = {name: spec.capacity["vcore"] // 1000 for name, spec in scene.nodes.items()}

    def pods_term():
        term = near(world.choice([HOST, ZONE, "rack"]), {"app": world.choice(APPS)})
        return {"weight": world.randint(1, 100), "podAffinityTerm": term}

    def nodes_term():
        return world.randint(1, 100), expression(
            ZONE, world.choice(["In", "In", "NotIn"]), *world.some(ZONES)
        )

    for index in range(80):
        affinity = world.sometimes(
            0.5,
            podAffinity=lambda: {PREFERRED: world.several(pods_term)},
            podAntiAffinity=lambda: {PREFERRED: world.several(pods_term)},
            nodeAffinity=lambda: liking(*world.several(nodes_term, 3))["nodeAffinity"],
        )
        spreads = [near(ZONE, maxSkew=1, whenUnsatisfiable="ScheduleAnyway")] * world.randint(0, 1)
        labels = {"app": world.choice(APPS)}
        task = scene.task(
            pod(f"p{index}", labels=labels, affinity=affinity, topologySpreadConstraints=spreads)
        )
        judge = scene.constraints.judge(task)
        preferences = judge and judge.preferences()
        penalties = {
            name: preferences.penalty(scene.nodes[name]) if preferences else 0
            for name in scene.accepting(task)
            if free[name]
        }
        if penalties:
            chosen = scene.schedule([task])[task.id]
            assert penalties[chosen] == pytest.approx(min(penalties.values()))
            free[chosen] -= 1


@pytest.mark.parametrize("seed", range(6))
def test_under_churn_no_pod_waits_while_a_node_would_take_it(seed, monkeypatch):
    monkeypatch.setattr("fairfill.kube.constraints.census.READS_BETWEEN_SWEEPS", 8)
    world = RandomCluster(seed)
    world.claims = {namespace: ["one", "two"] for namespace in NAMESPACES}
    scene, waiting, others = Scene(*map(world.node, world.names)), {}, []
    scene.schedule([])

    def new_task(name, chance):
        namespace, body = world.pod(name, None, chance)
        return scene.task({**body, "spec": {**body["spec"], "volumes": []}}, namespace)

    for step in range(200):
        name, events, tasks = world.choice(world.names), [], []
        match world.choice(["ours", "theirs", "theirs", "exit", "exit", "node", "namespace"]):
            case "ours":
                tasks.append(waiting.setdefault(f"ours{step}", new_task(f"ours{step}", 0.45)))
            case "theirs":
                others.append(new_task(f"theirs{step}", 0.2))
                events.append(ForeignChanged(others[-1], name))
            case "exit" if others:
                events.append(ForeignEnded(others.pop(world.randrange(len(others))).id))
            case "node":
                scene.set_node(world.node(name))
                events.append(NodeChanged(scene.nodes[name]))
            case "namespace":
                scene.constraints.set_namespace("shop", {"tier": world.choice(["front", "back"])})
                events.append(SurroundingsChanged())
        scene.core.apply(events, 0)
        for placed in scene.schedule(tasks):
            del waiting[placed]
        assert {name: nodes for name, task in waiting.items() if (nodes := scene.accepting(task))} == {}
    assert waiting


def test_a_preferred_zone_is_filled_first_without_scoring_the_other_nodes(calls):
    scene, scored = large(cpu=1), calls(Preferences, "penalty")
    affinity = liking((9, expression(ZONE, "In", "c")), (1, expression(ZONE, "In", "b")))

    chosen = scene.schedule([scene.task(pod(f"p{index}", affinity=affinity)) for index in range(450)])

    assert [scene.nodes[name].labels[ZONE] for name in chosen.values()] == [*"c" * 200, *"b" * 200, *"a" * 50]
    assert len(scored) < 3 * 450


def test_pods_that_like_each_other_fill_one_node_after_another(calls):
    scene, scored = large(), calls(Preferences, "penalty")
    affinity = {"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": near(HOST)}]}}

    chosen = scene.schedule([scene.task(pod(f"p{i}", labels=WEB, affinity=affinity)) for i in range(800)])

    assert len(set(chosen.values())) == 200
    assert len(scored) < 3 * 800


@pytest.mark.parametrize("where", [on_nodes(ZONE, "c"), None], ids=["zonal", "local"])
def test_free_volumes_are_found_without_judging_every_node(calls, where):
    scene, judged, tasks = large(), calls(Judge, "rejects"), []
    scene.store(StorageClass, storage_class("disks", "kubernetes.io/no-provisioner"))
    for index in range(101):
        name = f"data{index}"
        made = volume(name, storageClassName="disks", nodeAffinity=where or on_nodes(HOST, f"n{500 + index}"))
        if index < 100:
            scene.store(PersistentVolume, {**made, "status": {"phase": "Available"}})
        asked = claim(name, storageClassName="disks")
        scene.store(Claim, {**asked, "metadata": {"name": name, "namespace": "default"}})
        tasks.append(scene.task(pod(name, volumes=mounting(name))))

    assert len(set(scene.schedule(tasks).values())) == 100
    assert len(judged) < 10 * 100


def test_a_pod_that_no_node_accepts_is_not_tried_again_for_a_change_elsewhere(calls):
    scene = large()
    scene.schedule([scene.task(pod("lonely", affinity={"podAffinity": {REQUIRED: [near(HOST)]}}))])
    tries = calls(Judge, "choose")

    scene.core.apply([ForeignChanged(scene.task(pod("stranger")), "n001"), ForeignEnded("stranger")], 0)
    assert (scene.schedule([]), tries) == ({}, [])
    scene.core.apply([ForeignChanged(scene.task(pod("friend", labels=WEB)), "n321")], 0)
    assert scene.schedule([]) == {"lonely": "n321"}


def test_bin_packing_does_not_walk_past_every_earlier_pod_of_a_large_group(calls):
    scene, judged = large(bin_packing=True), calls(Judge, "rejects")
    first = scene.task(pod("first", labels=WEB, affinity=shunning(near(HOST))))
    scene.schedule([])
    scene.core.apply([ForeignChanged(first, "n000")], 0)
    tasks = [scene.task(pod(f"p{i}", labels=WEB, affinity=shunning(near(HOST)))) for i in range(600)]

    assert len(set(scene.schedule(tasks).values())) == 599
    assert len(judged) < 50 * 600
    scene.core.apply([ForeignEnded("first")], 0)
    assert list(scene.schedule([]).values()) == ["n000"]


def test_a_pod_of_hundreds_of_terms_is_obeyed_and_costs_the_others_little(calls):
    scene = Scene(node("n1"), node("n2", cpu=100))
    tests = [{"matchExpressions": [expression("app", "NotIn", f"x{index}")]} for index in range(500)]
    terms = [{"topologyKey": HOST, "labelSelector": test} for test in tests]
    assert scene.schedule([scene.task(pod("odd", affinity=shunning(*terms)))]) == {"odd": "n1"}
    matched = calls(PodQuery, "matches")

    chosen = scene.schedule([scene.task(pod(f"p{i}", labels={**WEB, "index": str(i)})) for i in range(100)])

    assert list(chosen.values()) == ["n2"] * 100
    assert len(matched) == 500


def test_a_rule_in_one_namespace_is_not_tried_on_the_pods_of_others(calls):
    scene, matched = large(), calls(PodQuery, "matches")
    body = {"labels": WEB, "affinity": shunning(near(HOST))}

    assert len(scene.schedule([scene.task(pod(f"p{i}", **body), f"team{i}") for i in range(300)])) == 300
    assert len(matched) < 10 * 300


def test_a_long_list_of_node_terms_selects_the_same_nodes():
    scene = large()
    terms = [{"matchExpressions": [expression(HOST, "In", f"n{index:03}")]} for index in range(0, 400, 2)]
    terms += [{"matchFields": [expression("metadata.name", "In", "n401")]}, {}]
    terms += [{"matchExpressions": [expression(ZONE, "Exists"), expression(ZONE, "NotIn", "a", "b", "c")]}]
    task = scene.task(pod("picky", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}))

    assert scene.accepting(task) == {f"n{index:03}" for index in (*range(0, 400, 2), 401)}


@pytest.mark.parametrize(
    ("terms", "complaint"),
    [([near(f"key{index}") for index in range(9)], "8 topology keys"), ([near(HOST)] * 4000, "256 KiB")],
    ids=["keys", "size"],
)
def test_a_pod_past_a_limit_is_held_back_with_the_reason(terms, complaint):
    assert complaint in Scene().task(pod("odd", affinity=shunning(*terms))).held_back


def test_counts_are_released_once_their_pods_have_gone():
    def alive():
        gc.collect()
        return sum(isinstance(each, Tally | Topology) for each in gc.get_objects())

    scene, before = Scene(node("n1")), alive()
    for index in range(200):
        term = near(f"key{index}", {f"label{index}": "x"})
        task = scene.place(pod(f"p{index}", affinity=shunning(term)), "n1")
        scene.constraints.judge(task)
        scene.constraints.remove(task, "n1")
    assert alive() >= before + 400

    plain = pod("plain")
    for _ in range(5000):
        scene.task(plain)
    assert alive() <= before
