"""Beside another scheduler that has the same name."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from fairfill.model.durations import SECOND
from tests.support.faulty_proxy import FaultyProxy
from tests.support.kube_objects import eventually, member, node
from tests.support.kube_server import KubeServer
from tests.support.queue_files import queue_file

Y = "yunikorn.apache.org/"
HARD_GANG = {
    Y + "task-group-name": "all",
    Y + "task-groups": '[{"name": "all", "minMember": 9, "minResource": {"cpu": 1}}]',
    Y + "schedulingPolicyParameters": "placeholderTimeoutInSeconds=1 gangSchedulingStyle=Hard",
}


@contextmanager
def yunikorn_api(queues):
    """The one route of YuniKorn's that a shadow asks."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            app_id = self.path.removeprefix("/ws/v1/partition/default/application/")
            self.send_response(200 if app_id in queues else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"applicationID": app_id, "queueName": queues.get(app_id)}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_shadow_keeps_the_ledger_shows_differences_and_writes_nothing(work, tmp_path):
    work.add_nodes(node("n"))
    with (
        FaultyProxy(work.cluster) as proxy,
        yunikorn_api({"same": "root.a", "moved": "root.b"}) as url,
        KubeServer(
            tmp_path, proxy.kubeconfig, "--shadow", "--yunikorn-url", url, queues=queue_file("- {name: a}")
        ) as shadow,
    ):
        asked = {"same": "root.a", "moved": "root.a", "refused": "root.missing", "waits": "root.a"}
        work.create(*(member(name, name, queue, schedulerName="yunikorn") for name, queue in asked.items()))
        work.create(member("gang", "gang", "root.a", annotations=HARD_GANG, schedulerName="yunikorn"))
        eventually(lambda: shadow.app("gang")["waitTime"] > 1.2 * SECOND)
        assert shadow.app("gang")["applicationState"] == "Accepted"  # Only YuniKorn may time it out.
        for name in ("same", "moved", "refused"):
            work.bind(name, "n")
        work.finish("same")

        eventually(lambda: shadow.get("/ws/v1/shadow")["compared"] == 3)
        differences = shadow.get("/ws/v1/shadow")["differences"]
        assert [(each["applicationId"], each["ourQueue"], each["theirQueue"]) for each in differences] == [
            ("moved", "root.a", "root.b"),
            ("refused", None, "root.missing"),
        ]
        eventually(lambda: shadow.app("same")["tasks"][0].get("outcome") == "succeeded")
        assert "waits" not in work.bound()
        assert {method for method, _ in proxy.requests} == {"GET"}


def test_a_name_that_another_scheduler_binds_is_left_to_it(work, tmp_path):
    work.add_nodes(node("n"))
    names = ("--scheduler-name", "fairfill", "--scheduler-name", "yunikorn")
    with KubeServer(tmp_path, work.cluster.kubeconfig, *names) as server:
        for name in ("a", "b", "c"):
            assert server.health()["Scheduler names"]["Succeeded"]
            work.create(member("theirs", name, cpu="100m", schedulerName="yunikorn", nodeSelector={"x": "y"}))
            work.bind(name, "n")
        eventually(lambda: "refuses to share" in server.health()["Scheduler names"]["DiagnosisMessage"])

        work.create(member("theirs", "left", schedulerName="yunikorn"), member("ours", "ours"))
        assert "left" not in work.until_bound("ours")
        assert server.app("theirs")["waiting"][0]["cause"] == "held back"
