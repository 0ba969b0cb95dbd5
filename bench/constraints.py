"""What constraints cost the core: 20,000 pods on 5,000 nodes, with no API server. Times are CPU times."""

import time
from collections.abc import Callable
from functools import partial

from bench._report import report
from fairfill.kube.constraints.storage_objects import Claim, PersistentVolume, StorageClass
from fairfill.model.events import ForeignChanged, ForeignEnded, NodeChanged, Submitted
from fairfill.model.specs import AppSpec
from tests.support.constrained import Scene
from tests.support.kube_objects import container, node, pod
from tests.support.random_clusters import (
    DRIVER,
    HOST,
    PREFERRED,
    REQUIRED,
    ZONE,
    claim,
    expression,
    mounting,
    on_nodes,
    storage_class,
    volume,
)

NODES, PODS = 5000, 20_000
Json = dict[str, object]


def machine(index: int, rack: int | None = None) -> Json:
    return node(f"n{index}", 32, labels={ZONE: f"z{index % 3}", "rack": f"r{rack or index // 50}"})


def pods_of(app: str, key: str) -> Json:
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def required(kind: str, key: str, app: str) -> Json:
    return {"affinity": {kind: {REQUIRED: [pods_of(app, key)]}}}


def preferred(kind: str, key: str, app: str) -> Json:
    return {"affinity": {kind: {PREFERRED: [{"weight": 1, "podAffinityTerm": pods_of(app, key)}]}}}


def spread(when: str, key: str, app: str) -> Json:
    return {"topologySpreadConstraints": [{**pods_of(app, key), "maxSkew": 1, "whenUnsatisfiable": when}]}


def preferred_zone(app: str) -> Json:
    zone = {"weight": 1, "preference": {"matchExpressions": [expression(ZONE, "In", "z2")]}}
    return {"affinity": {"nodeAffinity": {PREFERRED: [zone]}}}


apart = partial(required, "podAntiAffinity", HOST)
MIXES: dict[str, Callable[[str], Json]] = {
    "no constraints": lambda app: {},
    "a host port": lambda app: {"containers": [container(cpu=1, ports=[{"hostPort": 8000 + int(app)}])]},
    "anti-affinity by node": apart,
    "affinity by zone": partial(required, "podAffinity", ZONE),
    "affinity by rack": partial(required, "podAffinity", "rack"),
    "spread over zones": partial(spread, "DoNotSchedule", ZONE),
    "spread over nodes": partial(spread, "DoNotSchedule", HOST),
    "preferred spread over zones": partial(spread, "ScheduleAnyway", ZONE),
    "preferred anti-affinity": partial(preferred, "podAntiAffinity", HOST),
    "preferred affinity by node": partial(preferred, "podAffinity", HOST),
    "a preferred zone": preferred_zone,
}


class Cluster(Scene):
    def __init__(self, bin_packing: bool = False) -> None:
        super().__init__(*map(machine, range(NODES)), bin_packing=bin_packing)
        self.schedule([])

    def submit(self, app: str, count: int, spec: Json, namespace: str = "default") -> None:
        app_id = f"{namespace}-{app}"
        tasks = [
            self.task(pod(f"{app_id}-{i}", labels={"app": app}, **spec), namespace) for i in range(count)
        ]
        self.core.apply([Submitted(AppSpec(app_id, "ann", 0, tags={"namespace": "all"}), tasks)], 0)

    def settle(self) -> int:
        placed = 0
        while self.core.wake_at <= 0:
            placed += len(self.core.schedule(0))
        return placed

    def place_all(self, work: str, pods: int = PODS) -> None:
        start = time.process_time()
        assert self.settle() == pods
        report(f"Core with {work}", f"{pods / (time.process_time() - start):,.0f} pods/s")

    def time_each(self, work: str, events: Callable[[int], list[object]], count: int = 50) -> None:
        self.settle()
        start = time.process_time()
        for index in range(count):
            self.core.apply(events(index), 0)
            self.settle()
        report(work, f"{(time.process_time() - start) / count * 1000:.2f} ms")


def with_templates(work: str, spec: Callable[[str], Json], apps: int = 200) -> Cluster:
    cluster = Cluster()
    for app in map(str, range(apps)):
        cluster.submit(app, PODS // apps, spec(app))
    cluster.place_all(work)
    return cluster


def with_namesakes() -> None:
    cluster = Cluster()
    for index in range(2000):
        cluster.submit("web", 10, apart("web"), namespace=f"team{index}")
    cluster.place_all("one anti-affinity rule in each of 2,000 namespaces")


def with_own_nodes(apps: int = 300) -> None:
    cluster = Cluster()
    for app in map(str, range(apps)):
        term = {"matchExpressions": [expression(HOST, "NotIn", f"n{app}")]}
        where = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        cluster.submit(app, 1, {**spread("DoNotSchedule", ZONE, app), "affinity": where})
    cluster.place_all("spreads of one pod, each with its own node affinity", apps)


def with_one_packed_group() -> None:
    cluster = Cluster(bin_packing=True)
    cluster.submit("all", 4000, apart("all"))
    cluster.place_all("bin-packing and one anti-affinity group of 4,000", 4000)


def with_many_groups() -> None:
    cluster = with_templates("5,000 anti-affinity groups", apart, apps=5000)

    def relabel(index: int) -> list[object]:
        cluster.set_node(machine(index, rack=99))
        return [NodeChanged(cluster.nodes[f"n{index}"])]

    cluster.time_each("A node's label changes beside them", relabel, count=1000)


def beside_a_pod_of_many_terms() -> None:
    cluster = Cluster()
    terms = [
        {"topologyKey": HOST, "namespaceSelector": {}, "labelSelector": {"matchExpressions": [test]}}
        for test in (expression("app", "NotIn", f"x{index}") for index in range(500))
    ]
    cluster.submit("odd", 1, {"affinity": {"podAntiAffinity": {REQUIRED: terms}}})
    for app in map(str, range(200)):
        cluster.submit(app, 100, {})
    cluster.place_all("plain pods beside one whose 500 terms all select them", PODS + 1)


def with_own_claims(work: str, where: Callable[[int], Json] | None, bound: bool = False) -> None:
    cluster, count = Cluster(), 5000
    cluster.store(StorageClass, storage_class("disks", "kubernetes.io/no-provisioner" if where else DRIVER))
    for index in range(count):
        name = f"data{index}"
        if where:
            made = volume(name, storageClassName="disks", nodeAffinity=where(index))
            cluster.store(PersistentVolume, {**made, "status": {"phase": "Bound" if bound else "Available"}})
        asked = claim(name, storageClassName="disks", **({"volumeName": name} if bound else {}))
        asked["metadata"]["namespace"] = "default"
        cluster.store(Claim, asked)
        cluster.submit(name, 1, {"volumes": mounting(name)})
    cluster.place_all(f"a claim each, {work}", count)


def with_stuck_pods() -> None:
    cluster = Cluster()
    filler = partial(pod, cpu=32, schedulerName="default-scheduler")
    cluster.core.apply(
        [ForeignChanged(cluster.task(filler(f"f{i}")), f"n{i}") for i in range(0, NODES, 3)], 0
    )
    for app in map(str, range(200)):
        cluster.submit(app, 10, spread("DoNotSchedule", ZONE, app))
    passer = cluster.task(pod("passer", schedulerName="default-scheduler"))
    cluster.time_each(
        "A pod comes and goes while 200 spreads wait for a full zone",
        lambda index: [ForeignChanged(passer, f"n{3 * index + 1}"), ForeignEnded(passer.id)],
        count=10,
    )


def main() -> None:
    for work, spec in MIXES.items():
        with_templates(work, spec)
    with_namesakes()
    with_many_groups()
    with_own_nodes()
    with_one_packed_group()
    beside_a_pod_of_many_terms()
    with_own_claims("to be provisioned", None)
    with_own_claims("bound in one zone", lambda index: on_nodes(ZONE, "z2"), bound=True)
    with_own_claims("on free volumes in one zone", lambda index: on_nodes(ZONE, "z2"))
    with_own_claims("on free disks in 500 nodes", lambda index: on_nodes(HOST, f"n{index % 500}"))
    with_stuck_pods()


if __name__ == "__main__":
    main()
