"""Whose memory the kernel really takes, and whom it kills."""

import mmap
import subprocess
from contextlib import ExitStack

import pytest

from fairfill.model.resources import MEMORY
from tests.support.cgroups import BATCH_MEMORY, sized_pod
from tests.support.guest import IN_GUEST
from tests.support.kube_objects import eventually
from tests.support.needs import needs_root

pytestmark = needs_root

MIB = 2**20


@pytest.fixture
def read_a_file(scratch, tmp_path):
    """Fills a group's page cache, each time from another part of a large empty file."""
    if IN_GUEST:  # Its files are all in memory, which is not cache.
        subprocess.run(["modprobe", "brd", "rd_nr=1", "rd_size=2097152"], check=True)
    path, offset = "/dev/ram0" if IN_GUEST else tmp_path / "sparse", 0

    def read(group, mebibytes, times=1):
        nonlocal offset
        script = f"dd if={path} of=/dev/null bs=1M skip={offset} count={mebibytes} status=none\n" * times
        assert scratch.start(group, script).wait() == 0
        if not IN_GUEST:
            # Some hosts drop the whole page cache now and then. That spares mapped pages; reclaim does not.
            view = mmap.mmap(file.fileno(), mebibytes * MIB, prot=mmap.PROT_READ, offset=offset * MIB)
            assert not any(views.enter_context(view)[:: mmap.PAGESIZE])
        offset += 2 * mebibytes

    # A device's cache lasts only while it is open.
    with open(path, "rb" if IN_GUEST else "w+b") as file, ExitStack() as views:
        if not IN_GUEST:
            file.truncate(2**31)
        yield read


def hold(scratch, group, mebibytes, oom_score=None):
    before = scratch.tree.memory_use(group).total
    scratch.start(group, f"dd if=/dev/zero bs={mebibytes}M count=1 | sleep 1000", oom_score)
    eventually(lambda: scratch.tree.memory_use(group).total >= before + mebibytes * MIB)


def cache_of(node, pod):
    return node.scratch.tree.memory_use(pod.group).cache // MIB


@pytest.mark.both_kernels
def test_cold_file_cache_is_neither_pressure_nor_kept_from_the_loan(node, read_a_file):
    """Known fault 16, at a thousandth of the size."""
    node.capacity[MEMORY] = 100 * MIB
    service = node.add(sized_pod("service", "Burstable"))
    node.add(sized_pod("batch", "BestEffort", offline=True))
    hold(node.scratch, service.main, 30)
    read_a_file(service.main, 50)
    eventually(lambda: node.scratch.tree.memory_use(node.kubelet.top).inactive_file > 48 * MIB)
    node.switch_on()

    node.tick(5)

    assert node.evictions == []
    assert 30 * MIB <= node.status().online[MEMORY] <= 38 * MIB
    assert 18 * MIB <= node.status().lent[BATCH_MEMORY] <= 27 * MIB


@pytest.mark.both_kernels
def test_on_a_filling_node_offline_cache_is_reclaimed_and_online_cache_is_kept(node, read_a_file):
    node.capacity[MEMORY] = 100 * MIB
    service, batch = node.add(sized_pod("service", "Burstable")), node.add(sized_pod("b", "BestEffort", True))
    read_a_file(service.main, 60)
    read_a_file(batch.main, 60)
    eventually(lambda: cache_of(node, batch) >= 58)

    node.switch_on()

    node.until(lambda: cache_of(node, batch) < 35)
    assert cache_of(node, service) >= 58
    assert node.evictions == []


@pytest.mark.guest
@pytest.mark.parametrize("protected", [True, False])
def test_a_services_requested_memory_survives_an_offline_scan(node, read_a_file, protected):
    node.scratch.set_memory_limit("", 50 * MIB)
    service = node.add(sized_pod("service", "Burstable", requests={"memory": "30Mi"}))
    batch = node.add(sized_pod("batch", "BestEffort", offline=True))
    node.switch_on(memoryQosConfig={"enable": protected})
    read_a_file(service.main, 20)

    read_a_file(batch.main, 120)

    eventually(lambda: (cache_of(node, service) >= 19) == protected, seconds=10)


@pytest.mark.both_kernels
@pytest.mark.parametrize(("memory_qos", "victim"), [(True, "batch"), (False, "service")])
def test_out_of_memory_kills_offline_work_before_a_larger_service(node, memory_qos, victim):
    scratch = node.scratch
    scratch.set_memory_limit(node.kubelet.top, 50 * MIB)
    pods = {name: node.add(sized_pod(name, "Burstable", name == "batch")) for name in ("service", "batch")}
    hold(scratch, pods["service"].main, 24, oom_score=990)
    hold(scratch, pods["batch"].main, 14, oom_score=900)
    node.switch_on(memoryQosConfig={"enable": memory_qos})

    assert (
        scratch.start(pods["service"].main, "dd if=/dev/zero of=/dev/null bs=16M count=1 status=none").wait()
        == 0
    )

    assert [name for name, pod in pods.items() if scratch.tree.oom_kills(pod.main)] == [victim]


@pytest.mark.both_kernels
def test_a_borrower_is_killed_at_its_batch_memory_limit(node):
    batch = node.add(sized_pod("batch", "BestEffort", offline=True, limits={BATCH_MEMORY: "10Mi"}))
    node.switch_on()

    assert node.scratch.start(batch.main, "exec dd if=/dev/zero of=/dev/null bs=20M count=1").wait() == -9


@pytest.mark.both_kernels
def test_when_memory_is_about_to_run_out_the_one_pod_that_frees_enough_goes_at_once(node):
    node.capacity[MEMORY] = 50 * MIB
    for name, size in (("service", 20), ("small", 1), ("large", 28)):
        hold(node.scratch, node.add(sized_pod(name, "BestEffort", offline=name != "service")).main, size)
    node.switch_on()

    node.tick(2)

    assert [(each.workload.name, each.urgent) for each in node.evictions] == [("default/large", True)]


@pytest.mark.both_kernels
def test_a_spike_between_readings_is_in_the_peak_but_cache_is_not(node, read_a_file):
    pod = node.add(sized_pod("a", "BestEffort"))
    node.switch_on()
    read_a_file(pod.main, 40)
    node.scratch.start(pod.main, "dd if=/dev/zero of=/dev/null bs=20M count=1 status=none").wait()
    eventually(lambda: cache_of(node, pod) >= 39)

    node.tick()

    [measured] = node.keeper.measurements()
    assert 15 * MIB < measured.peak_memory < 30 * MIB
    assert measured.cpu_time == node.scratch.tree.cpu_time(pod.group) > 0


@pytest.mark.guest
def test_memory_ratios_reach_the_ancestors_and_a_missing_high_ratio_throttles_nothing(node):
    def ratios(name, text):
        size = {"requests": {"memory": "100Mi"}, "limits": {"memory": "200Mi"}}
        return node.add(
            sized_pod(name, "Burstable", annotations={"volcano.sh/colocation-config": text}, **size)
        )

    full = ratios("full", '{"memoryQos": {"highRatio": 80, "lowRatio": 50, "minRatio": 10}}')
    partial = ratios("partial", '{"memoryQos": {"minRatio": 20}}')
    node.switch_on(memoryQosV2Config={"enable": True})

    def settings(group):
        return [node.scratch.read(group, f"memory.{name}") for name in ("high", "low", "min")]

    assert settings(full.main) == [str(160 * MIB), str(50 * MIB), str(10 * MIB)]
    assert settings(partial.main) == ["max", "0", str(20 * MIB)]
    assert (
        settings(node.kubelet.top)
        == settings(node.kubelet.burstable)
        == ["max", str(50 * MIB), str(30 * MIB)]
    )
