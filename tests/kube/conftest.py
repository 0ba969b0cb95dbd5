import pytest

from tests.support.kube_objects import NODES, eventually, node
from tests.support.kube_server import KubeServer, Workloads

QUEUES = """
partitions:
  - name: default
    placementrules:
      - name: provided
      - name: tag
        value: namespace
        create: true
        parent: {name: tag, value: namespace.parentqueue, create: true}
      - {name: tag, value: namespace, create: true}
    queues:
      - name: root
        submitacl: '*'
        queues:
          - {name: two-gpus, resources: {max: {nvidia.com/gpu: 2}}}
          - {name: two-cores, resources: {max: {vcore: 2}}}
          - {name: borrower}
          - name: owner
            resources: {guaranteed: {vcore: 2}}
            properties: {preemption.delay: 100ms}
"""


@pytest.fixture
def work(cluster):
    return Workloads(cluster)


@pytest.fixture(scope="module")
def module_scheduler(control_plane, tmp_path_factory):
    control_plane.empty()
    with KubeServer(tmp_path_factory.mktemp("scheduler"), control_plane.kubeconfig, queues=QUEUES) as server:
        yield server


@pytest.fixture
def scheduler(module_scheduler, cluster):
    """One server for all the tests of a module, which therefore use different application ids."""

    def has_caught_up():
        apps = module_scheduler.get("/ws/v1/apps")
        busy = [app for app in apps if app.get("allocations") or app.get("requests")]
        return not any(not each.get("placeholder") for app in busy for each in tasks_of(app))

    Workloads(cluster).add_nodes(node("latest", cpu=0))  # So that an empty list below is no stale one.
    cluster.delete(f"{NODES}/latest")
    eventually(lambda: not module_scheduler.get("/ws/v1/partition/default/nodes"))
    eventually(has_caught_up)
    return module_scheduler


def tasks_of(app):
    return [*app.get("allocations", ()), *app.get("requests", ())]
