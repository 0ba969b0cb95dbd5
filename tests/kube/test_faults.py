"""Under churn, no fault may cause an overcommitted node, a stuck pod, or lost or doubled usage."""

import signal

import pytest

from tests.support.churn import Churn
from tests.support.faulty_proxy import FaultyProxy
from tests.support.kube_objects import eventually, member, node
from tests.support.kube_server import KubeServer
from tests.support.postgres import needs_postgres, postgres, postgres_url  # noqa: F401

LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/fairfill"


@pytest.fixture
def proxy(cluster):
    with FaultyProxy(cluster) as running:
        yield running


def test_a_misbehaving_api_server(work, proxy, tmp_path):
    with KubeServer(tmp_path, proxy.kubeconfig) as server, Churn(work) as churn:
        churn.until_more_have_run()

        proxy.error_rate = 0.3
        churn.until_more_have_run(20)
        eventually(lambda: proxy.faults.keys() >= {429, 500})
        proxy.error_rate = 0
        proxy.rotate_token()
        churn.until_more_have_run()
        proxy.silence_watches()
        churn.until_more_have_run(20)

        # A pod that is bound and deleted while no word of either reaches us leaves no trace to bill.
        churn.deletes = False
        proxy.lost_answer_rate = 0.5
        churn.until_more_have_run(20)
        eventually(lambda: proxy.faults["lost answer"])
        proxy.expire_watches()
        churn.until_more_have_run()
        proxy.lost_answer_rate = 0
        work.cluster.restart_apiserver()
        churn.until_more_have_run(20)

        churn.drain()
        churn.check_the_bill(server)
        assert "object at 0x" not in server.log
        assert server.log.count("cannot watch the cluster") == server.log.count("answers again")
        assert proxy.faults.keys() == {401, 429, 500, "expired", "lost answer"}


def test_a_pod_whose_binding_is_refused_gives_up_its_room_and_is_tried_again(work, proxy, tmp_path):
    work.add_nodes(node("n", cpu=1))
    proxy.refuse = lambda _, path: 403 if path.endswith("/denied/binding") else None
    with KubeServer(tmp_path, proxy.kubeconfig):
        work.create(member("first", "denied"))
        assert "403" in eventually(lambda: work.events("denied").get("PodBindFailure"))
        work.create(member("second", "next"))
        work.until_bound("next")

        proxy.refuse = lambda *_: None
        work.finish("next")
        work.until_bound("denied")


@needs_postgres
def test_leaders_and_their_database_come_and_go(work, tmp_path, postgres, postgres_url):  # noqa: F811
    def replica(name):
        return KubeServer(tmp_path / name, work.cluster.kubeconfig, "--database", postgres_url)

    def standing_by(server):
        before = server.launch().log.count("Standing by")
        eventually(lambda: server.log.count("Standing by") > before)
        return server

    with replica("a") as a, Churn(work) as churn:
        churn.until_more_have_run()
        churn.deletes = False  # With the ledger away or its writer dead, only the pods themselves remember.
        eventually(lambda: a.health()["Ledger"]["Succeeded"] and a.get("/ws/v1/apps"))
        b = replica("b")
        try:
            standing_by(b)
            postgres.stop()
            churn.until_more_have_run(20)
            postgres.start()

            a.process.send_signal(signal.SIGSTOP)
            b.until_ready()
            a.process.send_signal(signal.SIGCONT)
            assert a.process.wait(60) == 1
            assert "lost the lease" in a.log or "taken over" in a.log
            churn.until_more_have_run()

            b.kill()
            b.start()  # The same state folder, so it does not wait for its own lease to run out.
            assert b.log.count("Standing by") == 1
            standing_by(a)
            assert b.stop() == 0
            assert not work.cluster.get(LEASE)["spec"].get("holderIdentity", "").startswith(identity(b))
            a.until_ready()
            churn.until_more_have_run()
        finally:
            b.kill()
            print(b.log)
        churn.drain()
        churn.check_the_bill(a)


def identity(server):
    return (server.state / "identity").read_text()
