"""Workloads of the real controller manager, and how applications end."""

import sys

import pytest

from tests.support.kube_objects import eventually, member, node, owner
from tests.support.kube_server import KubeServer

COMPLETED, FAILED = "Completed", "Failed"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


@pytest.fixture
def scheduler(cluster, tmp_path):
    """Its applications wait two seconds for more pods or word of a Job, so only a Job can keep one open."""
    hasty = "import fairfill.core.applications as a, fairfill.cli.main as m\n"
    hasty += "a.COMPLETING_FOR = 2 * 10**9; m.main()"
    with KubeServer(tmp_path, cluster.kubeconfig, program=(sys.executable, "-c", hasty)) as server:
        yield server


def template(app_id, **spec):
    made = member(app_id, "", **spec)
    return {"metadata": {"labels": made["metadata"]["labels"]}, "spec": made["spec"]}


def test_jobs_and_deployments_run_and_applications_end_as_their_pods_say(scheduler, work):
    """One story, because a Job pauses for ten seconds before it retries."""
    work.add_nodes(node("n", cpu=16))
    driver = work.create(member("owned", "driver"))
    work.create(member("owned", "helper", owners=[owner(driver)]), member("doomed", "doomed"))
    work.create(member("mostly", "good"), member("mostly", "bad"))
    work.until_bound("driver", "helper", "doomed", "good", "bad")
    for name, exit_code in {"helper": 0, "driver": 1, "doomed": 1, "good": 0, "bad": 1}.items():
        work.finish(name, exit_code)

    # No controller minds this Job, so it seems to be pausing before a retry.
    spec = {"managedBy": "example.com/none", "template": template("pausing", restartPolicy="Never")}
    job = work.cluster.create(JOBS, {"metadata": {"name": "pausing"}, "spec": spec})
    work.create(member("pausing", "pausing", owners=[owner(job)]))
    work.until_bound("pausing")
    work.finish("pausing", exit_code=1)

    def bound_pods_of(app_id):
        pods = work.all(labelSelector=f"applicationId={app_id}", fieldSelector="status.phase=Pending")
        return [name for name, each in pods.items() if "nodeName" in each["spec"]]

    with work.cluster.controller_manager("job,deployment,replicaset"):
        job = {"metadata": {"name": "flaky"}, "spec": {"template": template("flaky", restartPolicy="Never")}}
        work.cluster.create(JOBS, job)
        work.finish(*eventually(lambda: bound_pods_of("flaky")), exit_code=1)

        hopeless = {"backoffLimit": 0, "template": template("hopeless", restartPolicy="Never")}
        work.cluster.create(JOBS, {"metadata": {"name": "hopeless"}, "spec": hopeless})
        work.finish(*eventually(lambda: bound_pods_of("hopeless")), exit_code=1)

        deployments = "/apis/apps/v1/namespaces/default/deployments"
        web = {
            "replicas": 3,
            "selector": {"matchLabels": {"applicationId": "web"}},
            "template": template("web"),
        }
        work.cluster.create(deployments, {"metadata": {"name": "web"}, "spec": web})
        eventually(lambda: scheduler.app("web")["usedResource"].get("pods") == 3)
        work.cluster.patch(f"{deployments}/web", {"spec": {"replicas": 1}})
        eventually(lambda: scheduler.app("web")["usedResource"].get("pods") == 1)

        assert scheduler.stop() == 0
        scheduler.start()
        work.finish(*eventually(lambda: bound_pods_of("flaky")))

    def states():
        return {app["applicationID"]: app["applicationState"] for app in scheduler.get("/ws/v1/apps")}

    expected = {"owned": FAILED, "doomed": FAILED, "mostly": COMPLETED, "web": "Running"}
    expected |= {"hopeless": FAILED, "pausing": "Completing", "flaky": COMPLETED}

    def have_ended():
        assert states() == expected
        return True

    eventually(have_ended)
    work.cluster.delete(f"{JOBS}/pausing", propagationPolicy="Background")
    eventually(lambda: states()["pausing"] == FAILED)
    assert [task["outcome"] for task in scheduler.app("flaky")["tasks"]] == ["failed", "succeeded"]
