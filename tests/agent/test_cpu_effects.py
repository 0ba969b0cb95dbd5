"""What the kernel really does with CPU once the agent has spoken."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from fairfill.model.durations import MILLISECOND
from fairfill.model.resources import VCORE
from tests.support.cgroups import BATCH_CPU, SPIN, sized_pod
from tests.support.kube_objects import eventually
from tests.support.needs import needs_root

pytestmark = [needs_root, pytest.mark.both_kernels, pytest.mark.alone]

BURST = {"volcano.sh/enable-quota-burst": "true"}
HELD = {"evictingConfig": {"evictingCPUHighWatermark": 80}}


def spin_on_one_cpu(scratch, *groups):
    for group in groups:
        os.sched_setaffinity(scratch.start(group, SPIN).pid, [max(os.sched_getaffinity(0))])


def share_of(scratch, group, among, over=250 * MILLISECOND):
    start = {each: scratch.tree.cpu_time(each) for each in among}

    def used(each):
        return scratch.tree.cpu_time(each) - start[each]

    eventually(lambda: sum(map(used, among)) > over)
    return used(group) / sum(map(used, among))


@pytest.mark.parametrize(
    ("online", "offline", "quiet_neighbours"),
    [
        ("Guaranteed", "Guaranteed", 0),
        ("Guaranteed", "Burstable", 0),
        ("Guaranteed", "Burstable", 3),
        ("Burstable", "Guaranteed", 0),
        ("Burstable", "Burstable", 0),
        ("BestEffort", "Guaranteed", 0),
        ("BestEffort", "Burstable", 0),
        ("BestEffort", "BestEffort", 0),
    ],
)
def test_online_work_wins_the_cpu_that_kubernetes_would_share(node, online, offline, quiet_neighbours):
    for index in range(quiet_neighbours):
        node.add(sized_pod(f"quiet-{index}", "Burstable"))
    service, batch = (
        node.add(sized_pod("service", online)),
        node.add(sized_pod("batch", offline, offline=True)),
    )
    spin_on_one_cpu(node.scratch, batch.main, service.main)
    both = [service.group, batch.group]
    assert share_of(node.scratch, batch.group, both, 120 * MILLISECOND) > 0.15

    node.switch_on()

    eventually(lambda: share_of(node.scratch, batch.group, both) < 0.04, seconds=20)


def test_the_kubelet_can_always_write_the_weights_that_it_writes_at_start(node):
    """An idle class cgroup refuses them, and the kubelet then exits."""
    for kind in ("Guaranteed", "Burstable", "BestEffort"):
        node.add(sized_pod(kind.lower(), kind, offline=True))
    node.switch_on()

    node.scratch.set_weight(node.kubelet.top, 2000)
    node.kubelet.update_classes()

    assert node.scratch.weight(node.kubelet.burstable) == node.scratch.weight_of(1000)
    node.tick()
    assert node.scratch.weight(node.kubelet.burstable) == node.scratch.weight_of(0)


def test_a_pod_that_is_not_ready_is_throttled_at_its_batch_limit_and_then_in_long_periods(node):
    batch = node.add(sized_pod("batch", "BestEffort", offline=True, limits={BATCH_CPU: "100"}))
    before, groups = node.scratch.snapshot(), (batch.group, batch.main)

    def limits():
        return {(node.scratch.quota(group), node.scratch.period(group)) for group in groups}

    node.switch_on()
    assert limits() == {(100, 100_000)}
    hog = node.scratch.start(batch.main, SPIN)

    node.until(lambda: limits() == {(100, 500_000)})
    assert any(node.scratch.stat(group)["nr_throttled"] for group in groups)
    hog.kill()
    node.switch_off()
    hog.wait()
    assert node.scratch.snapshot() == before


def is_held_under_the_watermark(node, pod):
    """That is 80% of a node of 200 millicores."""
    return any(140 < (node.scratch.quota(group) or 0) < 160 for group in (pod.group, pod.main))


@pytest.mark.parametrize("kind", ["BestEffort", "Guaranteed"])
def test_busy_offline_work_is_squeezed_and_is_evicted_only_when_online_work_needs_the_node(node, kind):
    node.capacity[VCORE] = 200
    service, batch = (
        node.add(sized_pod("service", "Burstable")),
        node.add(sized_pod("batch", kind, offline=True)),
    )
    node.switch_on(**HELD)
    node.scratch.start(batch.main, SPIN)

    node.until(lambda: sum(node.scratch.stat(g)["nr_throttled"] for g in (batch.group, batch.main)) >= 5)
    node.until(lambda: is_held_under_the_watermark(node, batch))
    assert node.evictions == []
    node.until(lambda: node.status().lent[BATCH_CPU] > 160)  # Offline use is not subtracted from the loan.

    node.scratch.start(service.main, SPIN)
    node.until(lambda: node.evictions)
    assert [(each.workload.name, each.resource) for each in node.evictions] == [("default/batch", "cpu")]
    assert node.status().lent[BATCH_CPU] == 0
    assert node.scratch.quota(batch.group) in (None, 2000), "it has the CPU to shut down"


def test_by_default_offline_work_has_a_quota_only_while_priorities_are_not_enough(node):
    node.capacity[VCORE] = 200
    service, batch = (node.add(sized_pod(name, "Burstable", name == "batch")) for name in ("web", "batch"))
    node.switch_on()
    node.scratch.start(batch.main, SPIN)
    node.until(lambda: node.status().offline[VCORE] > 200)
    node.tick(3)  # Longer than use may stay over the watermark.
    assert (node.scratch.quota(batch.group), node.evictions, node.status().paused) == (None, [], "")

    unrankable = node.add(sized_pod("proxy", "BestEffort"))
    node.until(lambda: node.scratch.quota(batch.group))
    node.keeper.forget(unrankable.pod["metadata"]["uid"])
    node.until(lambda: node.scratch.quota(batch.group) is None)

    node.scratch.start(service.main, SPIN)
    node.until(lambda: node.scratch.quota(batch.group) or node.evictions)


def test_a_container_can_start_and_a_stopping_agent_lets_go_while_the_pod_is_squeezed(node):
    node.capacity[VCORE] = 200
    batch = node.add(sized_pod("batch", "Guaranteed", offline=True))
    node.switch_on(**HELD)
    node.scratch.start(batch.main, SPIN)
    node.until(lambda: is_held_under_the_watermark(node, batch))

    node.scratch.set_quota(node.scratch.make(f"{batch.group}/restarted"), 2000)

    node.keeper.stop()
    assert node.scratch.quota(batch.group) == node.scratch.quota(batch.main) == 2000


def test_pressure_squeezes_where_weights_cannot_protect_a_service(node):
    """With both kinds of work in both classes, no weights can put a BestEffort service first."""
    node.capacity[VCORE] = 2000
    node.add(sized_pod("quiet", "Burstable"))
    node.add(sized_pod("borrower", "BestEffort", offline=True))
    service = node.add(sized_pod("service", "BestEffort"))
    batch = node.add(sized_pod("batch", "Burstable", offline=True))
    node.switch_on()
    spin_on_one_cpu(node.scratch, service.main, batch.main)

    node.until(lambda: (node.scratch.quota(batch.group) or 2000) < 450)

    assert share_of(node.scratch, service.group, [service.group, batch.group], 400 * MILLISECOND) > 0.25


@contextmanager
def spiky(scratch, group):
    """Works for 30 ms, three times a second."""
    if not (child := os.fork()):
        try:
            for root in scratch.roots:
                (root / group[1:] / "cgroup.procs").write_text("0")
            while True:
                time.sleep(0.3)
                until = time.thread_time() + 0.03
                while time.thread_time() < until:
                    pass
        finally:
            os._exit(1)
    try:
        yield
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def test_burst_spares_a_spiky_service_its_throttling(node):
    size = {"requests": {"cpu": "200m"}, "limits": {"cpu": "200m"}}
    plain = node.add(sized_pod("plain", "Burstable", **size))
    bursting = node.add(sized_pod("bursting", "Burstable", annotations=BURST, **size))
    node.switch_on()

    def throttled(pod):
        return max(node.scratch.stat(group)["nr_throttled"] for group in (pod.group, pod.main))

    with spiky(node.scratch, plain.main), spiky(node.scratch, bursting.main):
        eventually(lambda: throttled(plain) >= 3 + 2 * throttled(bursting))

    assert node.scratch.stat(bursting.group)["nr_bursts"] > 0 == node.scratch.stat(plain.group)["nr_bursts"]


def test_neither_burst_nor_idleness_blocks_an_in_place_resize(node):
    scratch, before, after = node.scratch, {"cpu": "2"}, {"cpu": "500m"}
    pod = node.add(
        sized_pod("a", "Burstable", offline=True, annotations=BURST, requests=before, limits=before)
    )
    node.switch_on()
    for write in (scratch.set_quota, scratch.set_weight):
        with pytest.raises(OSError, match="Invalid argument"):
            write(pod.group, 500)

    pod.pod["spec"]["containers"][0]["resources"] = {"requests": after, "limits": after}
    pod.pod["status"]["containerStatuses"][0]["resources"] = {"requests": before, "limits": before}
    node.tell(pod.pod)
    node.keeper.settle()
    for group in (pod.main, pod.group):
        scratch.set_quota(group, 500)
        scratch.set_weight(group, 500)
    pod.pod["status"]["containerStatuses"][0]["resources"] = {"requests": after, "limits": after}
    node.tell(pod.pod)
    node.tick()
    assert scratch.read(pod.group, "cpu.idle") == "1"

    node.switch_off()
    assert (scratch.quota(pod.group), scratch.weight(pod.group)) == (500, scratch.weight_of(500))
