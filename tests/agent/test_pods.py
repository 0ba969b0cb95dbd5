import json

import msgspec
import pytest

from fairfill.agent.pods import read_pod
from fairfill.colocation.knobs import UNLIMITED
from fairfill.colocation.workloads import Size
from fairfill.kubeclient.objects import Pod
from fairfill.linux.kubepods import container_id
from tests.support.cgroups import BATCH_CPU, BATCH_MEMORY, sized_pod


def read(annotations=None, size=None, **spec):
    pod = sized_pod("a", "BestEffort", annotations=annotations, **(size or {}))
    pod["spec"] |= spec
    return read_pod(msgspec.json.decode(json.dumps(pod), type=Pod))


def batch(name, cpu, limited=True, **fields):
    resources = {"requests": {BATCH_CPU: cpu}, "limits": {BATCH_CPU: cpu} if limited else {}}
    return {"name": name, "resources": resources, **fields}


@pytest.mark.parametrize(
    ("level", "offline", "limited"),
    [
        ("BE", True, True),
        ("be", False, True),
        ("LS", False, True),
        ("LC", False, False),
        ("HLS", False, False),
    ],
)
def test_the_qos_level_decides_who_is_evictable_and_who_gets_batch_limits(level, offline, limited):
    pod = read({"volcano.sh/qos-level": level}, {"limits": {BATCH_MEMORY: "1Ki"}})
    assert (pod.offline, pod.evictable) == (offline, offline)
    assert pod.enforce.limits == ({"memory": 1024} if limited else {})


def test_batch_cpu_is_a_count_of_millicores():
    assert read(containers=[batch("a", "2000"), batch("b", "2000m")]).enforce.requests == {"vcore": 2002}


def test_a_pod_is_sized_as_the_scheduler_sizes_it():
    """Known fault 1."""
    inits = [batch("sidecar", "1000", restartPolicy="Always"), batch("init", "4000")]
    pod = read(containers=[batch("main", "1000")], initContainers=inits, overhead={"cpu": "250m"})
    assert pod.enforce == Size({"vcore": 5250}, {"vcore": 5250})
    assert [each.enforce.limits["vcore"] for each in pod.containers] == [1000, 4000, 1000]


def test_a_pod_has_no_limit_unless_each_container_has_and_a_zero_is_none():
    assert read(containers=[batch("a", "500"), batch("b", "500", limited=False)]).enforce.limits == {}
    assert read(containers=[batch("a", "0")]).enforce == Size()


def test_critical_and_static_pods_are_never_evicted_and_a_static_pods_cgroup_has_another_name():
    offline = {"volcano.sh/qos-level": "BE"}
    assert not read(offline, priority=2_000_000_000).evictable
    static = read({**offline, "kubernetes.io/config.mirror": "abc123"})
    assert (static.evictable, static.cgroup_id) == (False, "abc123")


@pytest.mark.parametrize(
    ("text", "burst"), [("5000", 5000), ("", UNLIMITED), ("-1", UNLIMITED), ("9" * 99, UNLIMITED)]
)
def test_a_bad_burst_time_means_the_whole_quota(text, burst):
    assert read({"volcano.sh/enable-quota-burst": "true", "volcano.sh/quota-burst-time": text}).burst == burst
    assert read({"volcano.sh/quota-burst-time": text}).burst is None


@pytest.mark.parametrize(
    "text", ["{", '{"memoryQos": {"lowRatio": 101}}', '{"x":' + "[" * 100_000], ids=range(3)
)
def test_a_bad_memory_annotation_is_ignored(text):
    assert read({"volcano.sh/colocation-config": text}).memory_ratios is None


def test_each_runtimes_container_cgroups_are_recognised():
    names = ["ab12", "crio-ab12", "crio-ab12.scope", "docker-ab12.scope", "cri-containerd-ab12.scope"]
    assert {container_id(f"/kubepods/pod1-2/{name}") for name in names} == {"ab12"}
    assert container_id("/kubepods/pod1/crio-conmon-ab12.scope") == ""


@pytest.mark.parametrize("claimed", ["abc123", "7b0a52c4-8a52-4d3c-9f0e-6d1c2b3a4f50", "../x", "a\0"])
def test_a_pod_cannot_have_another_restrained_by_posing_as_its_mirror(claimed):
    notes = {"volcano.sh/qos-level": "BE", "kubernetes.io/config.mirror": claimed}
    pod = read(notes | {"volcano.sh/colocation-config": "{}"}, {"limits": {BATCH_MEMORY: "1"}})
    assert (pod.offline, pod.enforce, pod.memory_ratios) == (False, Size(), None)
    assert pod.cgroup_id == ("abc123" if claimed == "abc123" else "uid-a")


def test_a_borrower_with_malformed_parts_is_still_offline():
    pod = sized_pod("a", "Odd", offline=True, limits={"ephemeral-storage": "100e198"})
    pod["status"]["podIPs"] = [{"ip": "010.0.0.1"}, {"ip": "fd00::1"}]
    found = read_pod(msgspec.json.decode(json.dumps(pod), type=Pod))
    assert (found.evictable, found.addresses) == (True, ("fd00::1",))
