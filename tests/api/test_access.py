"""Who may read what."""

import re
import socket
import subprocess

import pytest

from fairfill.api.access import TokenFile
from fairfill.api.server import locate
from fairfill.client.api import ApiError, Client
from fairfill.model.access import AccessUnavailable, Caller
from fairfill.model.colocation import AgentReport, NodeStatus
from fairfill.model.errors import UserError
from fairfill.model.events import ForeignChanged
from fairfill.model.records import Measurement
from fairfill.model.specs import TaskSpec
from tests.support.api_site import ON_DEMAND, P, Site, running_site, size
from tests.support.needs import needs_programs
from tests.support.server import eventually

EVERYWHERE = "0.0.0.0:0"
OPEN_TO_ALL = {"/healthz", "/readyz"}
WITH_LIMITS = ON_DEMAND + "            limits: [{users: [secret-bob], maxapplications: 9}]\n"


class Accounts:
    """Tokens as a cluster might give them."""

    async def identify(self, token):
        if token == "unreachable":
            raise AccessUnavailable
        return Caller(token, reports_for=token.removeprefix("agent-")) if token.startswith("agent-") else None


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Everything of Bob's has `secret` in its name."""
    with running_site(tmp_path_factory.mktemp("shared"), queues=WITH_LIMITS, address=EVERYWHERE) as site:
        bobs = {"user": "secret-bob", "groups": ("secret-club",), "namespace": "secret-space"}
        site.finish("secret-stored", queue="root.secret-gone", **bobs)
        site.finish("mine-done")
        site.save()
        site.finish("secret-done", **bobs)
        site.submit("secret-running", queue="root.secret-queue", cores=3, **bobs)
        site.submit("mine-running", cores=3)
        site.submit("secret-waiting", cores=6, **bobs)
        site.submit("mine-waiting", cores=6)
        site.submit("secret-rejected", queue="root.eng", **bobs)
        site.send(ForeignChanged(TaskSpec("secret-foreign", size(1), site.now, "secret-space/pod"), "node-1"))
        site.advance(600)
        site.wait(site.backend.survey())
        yield site


def every_path(site, **names):
    names = {"partition": "default", "node": "node-1", "stage": "active", **names}
    paths = site.get("/ws/v1/openapi.json")["paths"]
    return [path.format(**names) for path in paths if "get" in paths[path] and "stream" not in path]


def test_off_loopback_every_route_needs_a_token_even_from_this_machine(shared):
    paths = every_path(shared, queue="root", application="x", user="x", group="x")
    assert len(paths) > 30
    for path in [*paths, "/ws/v1/events/stream"]:
        for token in None, "guess", shared.tokens.token_for("alice") + "0":
            response = shared.ask(path, token)
            assert response.status_code == (200 if path in OPEN_TO_ALL else 401), path
            assert "access-control-allow-origin" not in response.headers
    assert shared.http.post("/ws/v1/validate-conf").status_code == 401


@pytest.mark.parametrize(
    ("queue", "application"),
    [("root", "secret-running"), ("root.ops", "secret-done"), ("root.ops", "mine-waiting")],
)
def test_no_route_shows_a_person_anything_of_anothers(shared, queue, application):
    alice = shared.tokens.token_for("alice")
    seen_by_operator = 0
    for path in every_path(
        shared, queue=queue, application=application, user="secret-bob", group="secret-club"
    ):
        for query in "", "?subtree&by=user,queue,group,application&waste=9", "?user=secret-bob":
            response = shared.ask(path + query, alice)
            assert response.status_code < 500
            assert response.status_code == 403 or "secret" not in response.text, path + query
        seen_by_operator += "secret" in shared.ask(path, shared.tokens.token).text
    assert seen_by_operator >= 12


def test_anothers_work_cannot_be_told_from_work_that_does_not_exist(shared):
    alice = shared.tokens.token_for("alice")
    for path in (
        "application/secret-running",
        "application/secret-stored",
        "queue/root.secret-queue",
        "queue/root.secret-queue/applications",
        "queue/root.secret-gone/applications?applicationState=completed",
        "usage/user/secret-bob",
    ):
        hidden, absent = (shared.ask(f"{P}/{each}", alice) for each in (path, path.replace("secret", "no")))
        assert (hidden.status_code, hidden.text) == (404, absent.text)
        assert shared.ask(f"{P}/{path}", shared.tokens.token).status_code == 200


def test_a_person_sees_all_of_their_own(shared):
    alice = shared.tokens.token_for("alice")
    assert shared.ids(token=alice) == ["mine-waiting", "mine-running", "mine-done"]
    assert shared.get("/ws/v1/whoami", alice) == {"user": "alice", "seesAll": False}
    assert shared.app("mine-waiting", token=alice)["waiting"]
    node = shared.get(f"{P}/node/node-1", alice)
    assert ([each["applicationId"] for each in node["allocations"]], node["tasks"]) == (["mine-running"], 2)
    with shared.http.stream(
        "GET", "/ws/v1/events/stream?count=1000", headers={"Authorization": f"Bearer {alice}"}
    ) as stream:
        for line in stream.iter_lines():
            assert "secret" not in line
            if "mine-waiting-0" in line:
                break


def test_anonymous_reading_is_an_option_but_reports_always_need_a_token(tmp_path):
    with running_site(tmp_path, address=EVERYWHERE, anonymous=True) as site:
        assert site.ids() == []
        assert site.http.post("/ws/v1/agent/reports", json={}).status_code == 401


def test_the_host_header_must_name_this_server(tmp_path):
    with Site(tmp_path, allowed_hosts=["Fairfill.example"]) as site:

        def status(host):
            return site.http.get("/ws/v1/apps", headers={"Host": host}).status_code

        good = ["localhost:9080", "127.0.0.1", "[::1]:9080", "fairfill.EXAMPLE.:443", socket.gethostname()]
        assert {status(host) for host in good} == {200}
        assert {status(host) for host in ("other.example", "localhost.other.example", "127.0.0.1.x.io")} == {
            400
        }


def test_an_agent_reports_only_for_its_own_node_and_the_tasks_on_it(tmp_path):
    with running_site(tmp_path, access=Accounts()) as site:
        site.submit("here", cores=8)
        site.add_node("node-2")
        site.submit("there")

        def report(node, token, cpu_time=5):
            measurements = [Measurement(task, site.now, cpu_time, 7) for task in ("here-0", "there-0")]
            return site.report(AgentReport(NodeStatus(node, 0, {}, {}, {}, {}, {}, []), measurements), token)

        assert report("node-2", "agent-node-1") == 403
        assert report("node-1", "stranger") == 401
        assert report("node-1", "unreachable") == 503
        assert report("node-9", "agent-node-9") == 404
        assert report("node-1", "agent-node-1", cpu_time=-1) == 400
        assert report("node-1", "agent-node-1") == 204
        assert ("measured" in site.app("here"), "measured" in site.app("there")) == (True, False)

        site.end("here-0")
        assert report("node-1", "agent-node-1", cpu_time=6) == 204
        assert site.app("here")["measured"]["cpuTime"] == 6


def test_no_token_crosses_a_network_in_the_clear(shared, monkeypatch):
    for module in (
        "client.addresses",
        "api.access",
    ):  # Now 127.0.0.2 is another machine, called from 127.0.0.1.
        monkeypatch.setattr(f"fairfill.{module}.is_loopback", lambda _: False)
    far, token = shared.url.replace("127.0.0.1", "127.0.0.2"), shared.tokens.token

    def status(**headers):
        return shared.http.get(f"{far}/ws/v1/whoami", headers={"Authorization": f"Bearer {token}", **headers})

    assert (status().status_code, "--tls-cert" in status().text) == (401, True)
    assert status(**{"X-Forwarded-Proto": "https"}).status_code == status(Host="localhost").status_code == 200
    with pytest.raises(ApiError, match="not sent to another machine in the clear"):
        Client(far, token).overview()
    assert Client(shared.url, token).overview().nodes == 1


def make_certificate(path, name="fairfill.example"):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    request += f" -addext subjectAltName=DNS:localhost,DNS:{name}"
    subprocess.run(
        [*request.split(), "-keyout", path, "-out", f"{path}.crt"], check=True, capture_output=True
    )
    path.write_text(path.read_text() + path.with_suffix(".pem.crt").read_text())
    return path.with_suffix(".pem.crt")


@needs_programs("openssl")
def test_tls_is_verified_and_a_renewed_certificate_is_picked_up(tmp_path, monkeypatch):
    monkeypatch.setattr("fairfill.api.server.CERTIFICATE_CHECK_SECONDS", 0.05)
    pair = tmp_path / "tls.pem"
    authority = make_certificate(pair)
    with Site(tmp_path, address=EVERYWHERE, tls_cert=pair) as site:
        by_name = site.url.replace("127.0.0.1", "localhost")
        assert Client(by_name, site.tokens.token, authority).apps() == []
        assert site.http.get("/readyz", headers={"Host": "fairfill.example"}).status_code == 200
        with pytest.raises(ApiError, match=r"authority with Client\(ca=...\)$"):
            Client(by_name, site.tokens.token).apps()

        make_certificate(pair, "renamed.example")
        address = locate(site.listener, site.url, "ann", privileged=False)
        assert "PRIVATE" not in address.certificate

        def renewed():
            try:
                return Client(address.url, address.token, pinned=address.certificate).get(
                    "/ws/v1/whoami", dict
                )
            except ApiError:
                return None

        assert eventually(renewed) == {"user": "ann", "seesAll": False}
        assert site.http.get("/readyz", headers={"Host": "renamed.example"}).status_code == 200


def test_a_taken_port_a_bad_address_and_a_bad_certificate_are_explained(site, tmp_path):
    (tmp_path / "other").mkdir()
    for listening, words in [
        ({"address": site.url}, "another program is using that port; choose another with --listen"),
        ({"address": "localhost"}, "write HOST:PORT"),
        ({"address": "localhost:99999"}, "write HOST:PORT"),
        ({"tls_cert": tmp_path / "api-token"}, "not a PEM certificate"),
        ({"tls_cert": tmp_path / "missing"}, "No such file"),
    ]:
        with pytest.raises(UserError, match=re.escape(words)), Site(tmp_path / "other", **listening):
            pass


def test_the_token_file_is_private_and_survives_a_restart(tmp_path):
    path = tmp_path / "api-token"
    assert TokenFile(path).token == TokenFile(path).token
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    with pytest.raises(UserError, match="other users can read it"):
        TokenFile(path)
