"""What constraints cost the core: 20,000 pods of 200 templates on 5,000 nodes, with no API server."""

import time

from bench._report import report
from fairfill.config.builtin import KUBERNETES
from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.model.events import NodeChanged, Submitted
from fairfill.model.specs import AppSpec
from tests.support.constrained import Scene
from tests.support.kube_objects import container, node, pod
from tests.support.random_clusters import HOST, PREFERRED, REQUIRED, ZONE, expression

NODES, APPS, PODS_EACH = 5000, 200, 100


def mixes(index: int) -> dict[str, dict[str, object]]:
    def own_pods(key: str) -> dict[str, object]:
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": f"app{index}"}}}

    def spread(key: str, when: str) -> dict[str, object]:
        return {"topologySpreadConstraints": [{**own_pods(key), "maxSkew": 1, "whenUnsatisfiable": when}]}

    apart = {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": own_pods(HOST)}]}}
    together = {"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": own_pods(HOST)}]}}
    zone = {"weight": 1, "preference": {"matchExpressions": [expression(ZONE, "In", f"z{index % 3}")]}}
    return {
        "no constraints": {},
        "a host port": {"containers": [container(cpu=1, ports=[{"hostPort": 8000 + index}])]},
        "anti-affinity by node": {"affinity": {"podAntiAffinity": {REQUIRED: [own_pods(HOST)]}}},
        "affinity by zone": {"affinity": {"podAffinity": {REQUIRED: [own_pods(ZONE)]}}},
        "affinity by rack": {"affinity": {"podAffinity": {REQUIRED: [own_pods("rack")]}}},
        "spread over zones": spread(ZONE, "DoNotSchedule"),
        "spread over nodes": spread(HOST, "DoNotSchedule"),
        "preferred spread over zones": spread(ZONE, "ScheduleAnyway"),
        "preferred anti-affinity": {"affinity": apart},
        "preferred affinity by node": {"affinity": together},
        "a preferred zone": {"affinity": {"nodeAffinity": {PREFERRED: [zone]}}},
    }


def measure(mix: str) -> None:
    scene = Scene(
        *(node(f"n{i}", 32, labels={ZONE: f"z{i % 3}", "rack": f"r{i // 50}"}) for i in range(NODES))
    )
    core = Scheduler(parse_config(KUBERNETES).partition, scene.constraints)
    core.apply(map(NodeChanged, scene.nodes.values()), 0)
    for index in range(APPS):
        name, spec = f"app{index}", mixes(index)[mix]
        tasks = [scene.task(pod(f"{name}-{i}", labels={"app": name}, **spec)) for i in range(PODS_EACH)]
        core.apply([Submitted(AppSpec(name, "ann", 0, tags={"namespace": "all"}), tasks)], 0)
    placed, start = 0, time.process_time()
    while core.wake_at <= 0:
        placed += len(core.schedule(0))
    seconds = time.process_time() - start
    assert placed == APPS * PODS_EACH
    report(f"Core with {mix}", f"{placed / seconds:,.0f} pods/s")


def main() -> None:
    for mix in mixes(0):
        measure(mix)


if __name__ == "__main__":
    main()
