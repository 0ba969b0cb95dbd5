import msgspec
import pytest

from fairfill.kubeclient.objects import Pod
from fairfill.kubeclient.sizing import pod_requests
from tests.support.kube_objects import container, pod


def size(manifest, **status):
    return pod_requests(msgspec.json.decode(msgspec.json.encode({**manifest, "status": status}), type=Pod))


def test_a_sidecar_counts_once_beside_the_init_container_that_follows_it():
    starting = [container("sidecar", cpu=1, restartPolicy="Always"), container("init", cpu=4)]
    assert size(pod("p", cpu=1, initContainers=starting, overhead={"cpu": "250m"}))["vcore"] == 5250


def test_a_sidecar_declared_after_the_init_container_does_not_run_beside_it():
    starting = [container("init", cpu=4), container("sidecar", cpu=1, memory="1Gi", restartPolicy="Always")]
    assert size(pod("p", cpu=1, memory="1Gi", initContainers=starting)) == {
        "vcore": 4000,
        "memory": 2 << 30,
        "pods": 1,
    }


def test_a_best_effort_pod_keeps_its_gpu():
    assert size(pod("p", cpu=None, extra={"nvidia.com/gpu": "1"})) == {"nvidia.com/gpu": 1, "pods": 1}


def test_pod_level_requests_replace_the_containers_for_cpu_and_memory_only():
    manifest = pod(
        "p", cpu=1, memory="1Gi", extra={"nvidia.com/gpu": "2"}, resources={"requests": {"cpu": "3"}}
    )
    assert size(manifest) == {"vcore": 3000, "memory": 1 << 30, "nvidia.com/gpu": 2, "pods": 1}


@pytest.mark.parametrize(
    ("wanted", "held", "reason", "expected"),
    [(4, 2, "Deferred", 4000), (1, 2, "Deferred", 2000), (4, 2, "Infeasible", 2000)],
)
def test_a_resize_counts_the_larger_size_unless_it_is_infeasible(wanted, held, reason, expected):
    status = {"name": "main", "resources": {"requests": {"cpu": str(held)}}}
    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    assert size(pod("p", cpu=wanted), containerStatuses=[status], conditions=[pending])["vcore"] == expected


def test_fractions_round_up_and_absurd_sizes_do_not_overflow():
    assert size(pod("p", cpu="100u", memory="1500m")) == {"vcore": 1, "memory": 2, "pods": 1}
    assert size(pod("p", cpu="9E"))["vcore"] == 2**63 - 1
