"""Use outside the pods, and cores that the kubelet's static CPU manager has given away."""

from pathlib import Path

import pytest

from fairfill.linux import machine
from fairfill.model.resources import MEMORY, VCORE
from tests.support.cgroups import BATCH_CPU, BATCH_MEMORY, SPIN, sized_pod
from tests.support.needs import needs_root

pytestmark = needs_root

GIB = 2**30
ONE_CORE = {"cpu": "1", "memory": "64Mi"}


def test_work_outside_the_pods_is_online_only_when_asked(node):
    node.scratch.start(node.scratch.make("/system"), SPIN)
    node.switch_on()
    node.until(lambda: True)
    assert node.status().online == {VCORE: 0, MEMORY: pytest.approx(0, abs=2**22)}

    node.restart(system_usage=True)
    node.switch_on()
    node.until(lambda: node.status().online[VCORE] > 300)
    assert node.status().online[MEMORY] > 2**24


def test_system_use_lowers_the_loan_but_is_no_emergency_while_the_pods_have_room(node, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: [8 * GIB, 4 * GIB, GIB])  # Half is allocatable.
    node.add(sized_pod("batch", "BestEffort", offline=True))
    node.restart(system_usage=True)
    node.switch_on(evictingConfig={"evictingMemoryHighWatermark": 110})
    node.until(lambda: True)
    node.tick(3)
    assert node.status().online[MEMORY] == pytest.approx(4 * GIB, rel=0.01)
    assert (node.status().lent[BATCH_MEMORY], node.evictions) == (0, [])

    monkeypatch.setattr(machine, "memory", lambda: [8 * GIB, GIB // 10, 0])
    node.until(lambda: node.evictions)
    assert node.evictions[0].urgent


@pytest.mark.guest
def test_an_idle_pinned_core_is_not_lent_and_the_margin_stays(node):
    def pin(groups, cpus):
        parents = Path(groups.main).parents
        for parent in reversed(parents):
            Path(f"{node.scratch.tree.cpu}{parent}/cgroup.subtree_control").write_text("+cpuset")
        node.scratch.write(groups.main, "cpuset.cpus", cpus)

    node.capacity[VCORE] = 10_000
    pinned, shared = (
        node.add(sized_pod(name, "Guaranteed", requests=ONE_CORE, limits=ONE_CORE)) for name in "ab"
    )
    node.switch_on()
    node.until(lambda: node.status().lent[BATCH_CPU] == 9000)

    pin(pinned, "1"), pin(shared, "0-1")
    node.restart()
    node.switch_on()
    node.until(lambda: True)
    assert node.status().lent[BATCH_CPU] == 8000
