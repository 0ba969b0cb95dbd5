import asyncio

import pytest

from fairfill.kube.access import ClusterAccess
from fairfill.kubeclient.api import connect
from fairfill.model.access import AccessUnavailable
from tests.support.kube_objects import PODS, eventually, pod
from tests.support.ports import free_port


def with_access(kubeconfig, use):
    async def run():
        async with connect(str(kubeconfig)) as api:
            return await use(ClusterAccess(api))

    return asyncio.run(run())


def reviews_so_far(plane):
    lines = plane.get("/metrics").splitlines()
    counted = [
        line for line in lines if line.startswith("apiserver_request_total") and "tokenreviews" in line
    ]
    return sum(float(line.split()[-1]) for line in counted)


@pytest.fixture
def scheduler(installed):
    return installed.plane.kubeconfig_for("fairfill", "fairfill-scheduler")


def test_a_pod_that_is_no_agent_cannot_report_for_its_node(installed, scheduler):
    plane = installed.plane
    plane.create(
        PODS, pod("tenant", schedulerName="default-scheduler", nodeName="n1", serviceAccountName="bob")
    )
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "tenant"}}}
    token = plane.create("/api/v1/namespaces/default/serviceaccounts/bob/token", request)["status"]["token"]

    caller = with_access(scheduler, lambda access: access.identify(token))

    assert (caller.user, caller.sees_all, caller.reports_for) == (
        "system:serviceaccount:default:bob",
        False,
        "",
    )


@pytest.mark.parametrize("token", ["", " ", "made-up", "\ud800", "x" * 100_000], ids=len)
def test_a_bad_token_is_nobodys(scheduler, token):
    assert with_access(scheduler, lambda access: access.identify(token)) is None


def test_many_requests_with_one_token_cost_one_review(installed, scheduler):
    token, before = installed.plane.token_for("default", "auditor"), reviews_so_far(installed.plane)

    async def crowd(access):
        return [
            *await asyncio.gather(*(access.identify(token) for _ in range(200))),
            await access.identify(token),
        ]

    assert all(caller.sees_all for caller in with_access(scheduler, crowd))
    assert eventually(lambda: reviews_so_far(installed.plane) - before) == 1


def test_a_right_that_is_taken_away_stops_working(installed, scheduler, monkeypatch):
    monkeypatch.setattr("fairfill.kube.access.REMEMBER_SECONDS", 0.1)
    plane = installed.plane
    token = plane.token_for("default", "hub")
    plane.kubectl(
        "create",
        "clusterrolebinding",
        "brief",
        "--clusterrole=fairfill-viewer",
        "--serviceaccount=default:hub",
    )

    async def follow(access):
        while not (await access.identify(token)).sees_all:
            await asyncio.sleep(0.05)
        plane.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/brief")
        while (caller := await access.identify(token)).sees_all:
            await asyncio.sleep(0.05)
        return caller

    assert not with_access(scheduler, follow).sees_all


def test_a_flood_of_made_up_tokens_does_not_shut_out_a_known_caller(installed, scheduler, monkeypatch):
    monkeypatch.setattr("fairfill.kube.access.REMEMBER_SECONDS", 0)
    monkeypatch.setattr("fairfill.kube.access.MOST_REMEMBERED", 10)
    token = installed.plane.token_for("default", "auditor")

    async def flood(access):
        await access.identify(token)
        for wave in "ab":
            tokens = [*(f"{wave}{index}" for index in range(100)), token]
            answers = await asyncio.gather(*map(access.identify, tokens), return_exceptions=True)
        return answers

    *_, last_made_up, known = with_access(scheduler, flood)

    assert isinstance(last_made_up, AccessUnavailable)
    assert known.sees_all


def test_nobody_is_let_in_while_the_api_server_is_away(installed):
    away = installed.plane.write_kubeconfig("away", {"token": "t"}, server=f"https://127.0.0.1:{free_port()}")

    with pytest.raises(AccessUnavailable):
        with_access(away, lambda access: access.identify(installed.plane.token))
