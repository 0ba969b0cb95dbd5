"""The agent finds every cgroup, heals what others undo, and leaves nothing behind, however it ends."""

import itertools
import os
import random
import signal
from pathlib import Path

import pytest

from fairfill.agent.enforcer import JOURNAL
from fairfill.linux.settings import Settings
from fairfill.model.resources import MEMORY, VCORE
from tests.support.cgroups import BATCH_CPU, BATCH_MEMORY, sized_pod
from tests.support.guest import IN_GUEST
from tests.support.needs import needs_root

pytestmark = needs_root
both_kernels = pytest.mark.both_kernels

KILLS = int(os.environ.get("FAIRFILL_TEST_KILLS", 4 if IN_GUEST else 12))
BATCH = {BATCH_CPU: "1500", BATCH_MEMORY: "100M"}
SWITCHES = ("cpuQosConfig", "cpuBurstConfig", "memoryQosConfig", "memoryQosV2Config")
EXTRAS = {
    "volcano.sh/enable-quota-burst": "true",
    "volcano.sh/colocation-config": '{"memoryQos": {"highRatio": 90, "lowRatio": 50, "minRatio": 10}}',
}


@pytest.fixture
def full_node(node):
    pods = [
        sized_pod("web", "Guaranteed", annotations=EXTRAS),
        sized_pod("api", "Burstable", requests={"cpu": "1", "memory": "100Mi"}),
        sized_pod("native", "Burstable", True, EXTRAS, requests={"cpu": "1"}, limits={"cpu": "2"}),
        sized_pod("borrower", "BestEffort", True, EXTRAS, requests=BATCH, limits=BATCH),
    ]
    for pod in pods:
        node.scratch.start(node.add(pod).main, "sleep 1000 & echo; wait", oom_score=800).stdout.readline()
    return node


@both_kernels
@pytest.mark.parametrize(
    ("layout", "path"),
    [
        ({}, "/kubepods/besteffort/poduid-a/ID"),
        (
            {"systemd": True, "root": "kubelet"},
            "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice"
            "/kubelet-kubepods-besteffort-poduid_a.slice/cri-containerd-ID.scope",
        ),
        (
            {"systemd": True, "runtime": "crio"},
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-poduid_a.slice/crio-ID.scope",
        ),
    ],
    ids=["cgroupfs", "known-fault-17", "cri-o"],
)
def test_a_borrower_without_a_limit_is_found_and_weighed_by_its_request(make_node, layout, path):
    node = make_node(**layout)
    pod = node.add(sized_pod("a", "BestEffort", offline=True, requests={BATCH_CPU: "1000"}))
    runtime_id = pod.pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    container, one_core = path.replace("ID", runtime_id), 39 if node.scratch.v2 else 1024

    node.switch_on(cpuQosConfig={"enable": False})

    assert node.scratch.weight(container) == node.scratch.weight(container.rpartition("/")[0]) == one_core
    assert node.scratch.quota(container) is None


@both_kernels
def test_an_unlabelled_node_is_left_alone_and_switching_off_restores_every_file(full_node):
    node, before = full_node, full_node.scratch.snapshot()
    node.switch_off()
    node.tick(2)
    assert node.scratch.snapshot() == before
    assert set(node.states().values()) == {"off"}

    node.switch_on(memoryQosV2Config={"enable": True})
    assert len(node.scratch.snapshot().items() - before.items()) >= 20
    assert "failed" not in node.states().values()
    assert node.states()["memory-ratios"] == ("enforced" if node.scratch.v2 else "unsupported")

    node.switch_off()
    assert node.scratch.snapshot() == before


def test_a_setting_that_someone_undoes_is_made_again_and_theirs_is_the_one_restored(full_node):
    node, borrower = full_node, full_node.pods[-1]
    node.switch_on()
    node.tick(3)

    node.scratch.set_weight(borrower.main, 700)
    node.tick()
    assert node.scratch.weight(borrower.main) == node.scratch.weight_of(1500)

    node.switch_off()
    assert node.scratch.weight(borrower.main) == node.scratch.weight_of(700)


def test_a_write_that_the_kernel_refuses_is_shown_as_failed_until_it_works(node):
    pod = node.add(sized_pod("a", "BestEffort", offline=True, limits={BATCH_CPU: "100"}))
    burst = "cpu.max.burst" if node.scratch.v2 else "cpu.cfs_burst_us"
    node.scratch.write(pod.group, burst, 50_000)  # No quota below it is accepted.
    node.switch_on()
    [limits] = [each for each in node.keeper.cgroup_controls() if each.state == "failed"]
    assert limits.name == "limits"
    assert pod.group in limits.detail
    assert "Invalid argument" in limits.detail

    node.scratch.write(pod.group, burst, 0)
    node.tick()
    assert node.states()["limits"] == "enforced"


def test_nothing_is_changed_that_could_not_be_put_on_record(full_node):
    node, before = full_node, full_node.scratch.snapshot()
    (node.state / JOURNAL).with_suffix(".new").mkdir()

    node.switch_on()
    node.tick()

    assert node.scratch.snapshot() == before
    assert node.states()["cpu-qos"] == "failed"


def test_a_vanished_cgroup_is_no_failure_and_is_forgotten(full_node):
    node = full_node
    node.switch_on()
    for pod in node.pods:
        node.kubelet.remove(pod)
    node.tick()
    assert "failed" not in node.states().values()

    for pod in node.pods:
        node.keeper.depart(pod.pod["metadata"]["uid"])
    node.tick(2)
    assert node.keeper.tenants == {}
    assert Settings(node.scratch.tree, node.state / JOURNAL).scopes == set()
    assert len(node.keeper.measurements()) == 4, "their last measurements are still reported"


def test_failed_readings_lend_nothing(node):
    node.switch_on()
    node.until(lambda: node.status().lent[BATCH_CPU] > 0)

    node.scratch.remove(node.kubelet.top)
    node.tick()

    assert node.status().lent == {BATCH_CPU: 0, BATCH_MEMORY: 0}
    assert "cannot be read" in node.status().paused


def run_until_killed(node, chance):
    """A new agent changes its mind without end, and gets SIGKILL just before or after some write."""
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        return
    try:
        moments, fatal = itertools.count(), chance.randrange(250)

        def perilous(write):
            def wrapped(*arguments):
                if next(moments) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)
                result = write(*arguments)
                if next(moments) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)
                return result

            return wrapped

        os.write, Path.write_bytes, Path.replace = map(perilous, (os.write, Path.write_bytes, Path.replace))
        node.restart()
        enforcer = node.keeper._enforcer
        while True:
            node.switch_on(**{name: {"enable": chance.random() < 0.6} for name in SWITCHES})
            offline = [tenant for tenant in node.keeper.tenants.values() if tenant.workload.offline]
            for tenant in offline:
                tenant.cpu.value = 5000
            enforcer.caps = {"squeezing": 1}
            enforcer.squeeze(1, offline, chance.randrange(3000), 1)
            if chance.random() < 0.5:
                node.switch_off()
    finally:
        os._exit(1)


@both_kernels
def test_kill_9_at_any_write_leaves_no_setting_wrong(full_node):
    node, untouched = full_node, full_node.scratch.snapshot()
    node.switch_on()
    enforced = node.scratch.snapshot()
    halfway = 0
    for seed in range(KILLS):
        chance = random.Random(seed)
        run_until_killed(node, chance)
        halfway += node.scratch.snapshot() not in (untouched, enforced)
        if seed % 3 == 0:
            Settings(node.scratch.tree, node.state / JOURNAL).restore_all()
            assert node.scratch.snapshot() == untouched, f"after reset, with seed {seed}"
        elif seed % 3 == 2:  # This follows two kills in a row.
            node.restart()
            node.switch_on()
            assert node.scratch.snapshot() == enforced, f"after a restart, with seed {seed}"
    assert halfway > KILLS / 2


def test_a_class_weight_that_the_kubelet_lowers_is_not_restored_to_an_older_one(node):
    node.add(sized_pod("service", "Burstable"))
    batch = node.add(sized_pod("batch", "Burstable", offline=True))
    node.switch_on()

    node.kubelet.remove(batch)
    node.switch_off()

    assert node.scratch.weight(node.kubelet.burstable) == node.scratch.weight_of(1000)


def test_garbled_kernel_files_stop_nothing_and_lose_no_record(full_node, monkeypatch):
    node, untouched, chance = full_node, full_node.scratch.snapshot(), random.Random(0)
    node.switch_on()
    enforced, read = node.scratch.snapshot(), os.read

    def garbled(descriptor, size):
        return chance.choice([b"", b"\n", b"\xff x\n", b"some avg10=0", *[read(descriptor, size)] * 8])

    with monkeypatch.context() as patch:
        patch.setattr(os, "read", garbled)
        for _ in range(25):
            node.restart()
            chance.choice([node.switch_on, node.switch_off])()
            node.keeper.tick(), node.keeper.tick()

    node.restart()
    node.switch_on()
    assert node.scratch.snapshot() == enforced
    node.switch_off()
    assert node.scratch.snapshot() == untouched


def test_a_node_without_allocatable_amounts_evicts_nobody(full_node):
    full_node.capacity = {VCORE: 0, MEMORY: 0}
    full_node.switch_on()
    full_node.tick(2)
    assert (full_node.evictions, "are not known" in full_node.status().paused) == ([], True)


def test_a_change_to_every_pod_is_made_in_steps_and_a_stop_finishes_it(node, monkeypatch):
    monkeypatch.setattr("fairfill.agent.keeper.CHANGES_PER_STEP", 2)
    pods = [node.add(sized_pod(f"batch-{n}", "BestEffort", offline=True)) for n in range(7)]

    def idle():
        return sum(node.scratch.read(pod.group, "cpu.idle") == "1" for pod in pods)

    node.switch_on()
    assert (idle(), node.keeper.is_settled) == (2, False)
    node.keeper.settle()
    assert (idle(), node.keeper.is_settled) == (4, False)
    node.keeper.stop()
    assert (idle(), node.keeper.is_settled) == (7, True)
