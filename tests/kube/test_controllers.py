"""Workloads of the real controller manager, and how applications end."""

from tests.support.kube_objects import eventually, member, node, owner

COMPLETED, FAILED = "Completed", "Failed"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


def template(app_id, **spec):
    made = member(app_id, "", **spec)
    return {"metadata": {"labels": made["metadata"]["labels"]}, "spec": made["spec"]}


def test_jobs_and_deployments_run_and_applications_end_as_their_pods_say(scheduler, work):
    """One story, because an application waits half a minute for more pods before it ends."""
    work.add_nodes(node("n", cpu=16))
    driver = work.create(member("owned", "driver"))
    work.create(member("owned", "helper", owners=[owner(driver)]), member("doomed", "doomed"))
    work.create(member("mostly", "good"), member("mostly", "bad"))
    work.until_bound("driver", "helper", "doomed", "good", "bad")
    for name, exit_code in {"helper": 0, "driver": 1, "doomed": 1, "good": 0, "bad": 1}.items():
        work.finish(name, exit_code)

    # No controller minds these Jobs, so they seem to be pausing before a retry.
    for name in ("pausing", "retried"):
        spec = {"managedBy": "example.com/none", "template": template(name, restartPolicy="Never")}
        job = work.cluster.create(JOBS, {"metadata": {"name": name}, "spec": spec})
        work.create(member(name, name, owners=[owner(job)]))
        work.until_bound(name)
        work.finish(name, exit_code=1)
    work.create(member("retried", "second-try", owners=[owner(job)]))
    work.until_bound("second-try")
    work.finish("second-try")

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

        work.finish(*eventually(lambda: bound_pods_of("flaky")))

    def states():
        return {app["applicationID"]: app["applicationState"] for app in scheduler.get("/ws/v1/apps")}

    expected = {"owned": FAILED, "doomed": FAILED, "mostly": COMPLETED, "web": "Running"}
    expected |= {"hopeless": FAILED, "pausing": "Completing", "retried": COMPLETED}
    eventually(lambda: states().items() >= expected.items(), 90)
    work.cluster.delete(f"{JOBS}/pausing", propagationPolicy="Background")
    eventually(lambda: states()["pausing"] == FAILED)
    assert [task["outcome"] for task in scheduler.app("flaky")["tasks"]] == ["failed", "succeeded"]
