"""No client can make the server hold much, or for long."""

import gzip
import random
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from urllib.parse import quote

import httpx
import psutil
import pytest

from fairfill.api.routes import usage
from fairfill.model.colocation import AgentReport, NodeStatus
from tests.api.test_access import make_certificate
from tests.support.api_site import P, running_site
from tests.support.needs import needs_programs
from tests.support.server import eventually, running_server

PROBE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
UPLOAD = b"POST /ws/v1/validate-conf HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("limits"), address="0.0.0.0:0", anonymous=True) as running:
        running.submit("job")
        yield running


def connect(site):
    return socket.create_connection(("127.0.0.1", site.http.base_url.port), timeout=60)


def until_closed(peer):
    received = b""
    with suppress(ConnectionError):
        while piece := peer.recv(65536):
            received += piece
    return received


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"GET /", b"a"),
        (PROBE + b"X: ", b"a"),
        (PROBE, b"X: a\r\n"),
        (UPLOAD + b"Transfer-Encoding: chunked\r\n\r\n0\r\n", b"X: a\r\n"),
        (b"", PROBE + b"\r\n"),
    ],
    ids=["URL", "header", "headers", "trailers", "pipelined requests"],
)
def test_a_request_without_end_is_cut_off(site, caplog, start, repeated):
    with connect(site) as peer, pytest.raises(ConnectionError):
        peer.sendall(start)
        for _ in range(1000):
            peer.sendall(repeated * (65536 // len(repeated)))
    assert site.ids() == ["job"]
    assert not [record for record in caplog.records if record.exc_info]


def test_long_urls_and_headers_are_taken_up_to_the_limits(site):
    assert site.http.get("/healthz", headers={"Cookie": "a" * 60_000}).status_code == 200
    assert "64 KiB" in site.http.get("/healthz", headers={"Cookie": "a" * 70_000}).text
    assert site.ask(f"{P}/application/{'a' * 8000}").status_code == 404
    for path in f"{P}/application/{'a' * 8200}", "/ws/v1/apps?" + "&".join(f"x{n}=" for n in range(101)):
        assert "8192 bytes and 100 parameters" in site.ask(path).text


@pytest.mark.parametrize("sent", [b"", PROBE, UPLOAD + b"Content-Length: 9\r\n\r\nhalf"])
def test_a_peer_that_never_finishes_its_request_is_dropped(site, monkeypatch, caplog, sent):
    monkeypatch.setattr("fairfill.api.connections.SLOW_PEER_SECONDS", 0.05)
    with connect(site) as peer:
        peer.sendall(sent)
        assert until_closed(peer) == b""
    eventually(lambda: not site.backend.validating.locked())
    assert not [record for record in caplog.records if record.exc_info]


def test_a_stream_ends_with_its_connection_even_if_another_request_follows_it(site):
    with connect(site) as peer:
        peer.sendall(PROBE.replace(b"/healthz", b"/ws/v1/events/stream") + b"\r\n" + PROBE + b"\r\n")
        eventually(lambda: site.backend.events.streams)
    eventually(lambda: not site.backend.events.streams)


def test_idle_connections_make_room_for_a_probe(site, monkeypatch):
    monkeypatch.setattr("fairfill.api.connections.MAX_CONNECTIONS", 3)
    with ExitStack() as stack:
        *idlers, probe = [stack.enter_context(connect(site)) for _ in range(8)]
        probe.sendall(PROBE + b"\r\n")
        assert probe.recv(100).startswith(b"HTTP/1.1 200")
        assert until_closed(idlers[0]) == b""


@needs_programs("openssl")
def test_unfinished_handshakes_are_few_and_do_not_last(tmp_path, monkeypatch, caplog):
    make_certificate(pair := tmp_path / "tls.pem")
    monkeypatch.setattr("fairfill.api.connections.MAX_CONNECTIONS", 8)
    monkeypatch.setattr("fairfill.api.connections.SLOW_PEER_SECONDS", 600)
    with running_site(tmp_path, tls_cert=pair) as site, ExitStack() as stack:
        silent = [stack.enter_context(connect(site)) for _ in range(6)]
        for peer in silent[:4]:
            peer.settimeout(50)  # The loop would give a handshake 60 s by itself.
            assert until_closed(peer) == b""
        assert site.ask("/healthz").status_code == 200

        monkeypatch.setattr("fairfill.api.connections.SLOW_PEER_SECONDS", 0.05)
        with connect(site) as peer:
            peer.settimeout(50)
            assert until_closed(peer) == b""
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize(
    ("limit", "path", "refusal"),
    [
        ("pacing.MAX_REQUESTS_OF_A_CALLER", "/ws/v1/apps", 429),
        ("routes.usage.PLACES_OF_A_CALLER", "/ws/v1/usage", 429),
        ("routes.events.MAX_STREAMS_OF_A_USER", "/ws/v1/events/stream", 503),
    ],
)
def test_an_anonymous_reader_uses_up_only_its_own_share(site, monkeypatch, limit, path, refusal):
    monkeypatch.setattr(f"fairfill.api.{limit}", 1)
    monkeypatch.setattr("fairfill.api.archive.PATIENCE_SECONDS", 60)
    asked, may_answer = threading.Event(), threading.Event()

    def slow_once(read):
        def slow(*arguments):
            if not asked.is_set():
                asked.set()
                may_answer.wait(60)
            return read(*arguments)

        return slow

    def status_from(address):
        transport = httpx.HTTPTransport(local_address=address)
        with (
            httpx.Client(transport=transport, timeout=60) as http,
            http.stream("GET", site.url + path) as answer,
        ):
            return answer.status_code

    for name in "find", "report":
        monkeypatch.setattr(site.ledger, name, slow_once(getattr(site.ledger, name)))
    loud, quiet = f"127.0.{len(path)}.2", f"127.0.{len(path)}.3"  # The last case's requests may still count.
    with socket.create_connection(("127.0.0.1", site.http.base_url.port), 60, (loud, 0)) as noisy:
        eventually(lambda: not site.backend.events.streams)
        noisy.sendall(PROBE.replace(b"/healthz", path.encode()) + b"Connection: close\r\n\r\n")
        eventually(lambda: asked.is_set() or site.backend.events.streams)
        statuses = status_from(loud), status_from(quiet)
        may_answer.set()
        assert (statuses, noisy.recv(12)) == ((refusal, 200), b"HTTP/1.1 200")


def test_one_caller_has_only_so_many_requests_in_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("fairfill.api.pacing.MAX_REQUESTS_OF_A_CALLER", 2)
    monkeypatch.setattr("fairfill.api.pacing.ANSWERED_AT_ONCE", 1)
    monkeypatch.setattr("fairfill.api.archive.PATIENCE_SECONDS", 60)
    asked, may_answer = threading.Semaphore(0), threading.Event()

    def slow_find(*_):
        asked.release()
        may_answer.wait(60)
        return []

    with running_site(tmp_path, address="0.0.0.0:0") as site, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(site.ledger, "find", slow_find)
        ann, bob = map(site.tokens.token_for, ("ann", "bob"))
        lists = [pool.submit(site.ask, "/ws/v1/apps", ann) for _ in range(3)]
        assert next(as_completed(lists, timeout=60)).result().status_code == 429
        assert (asked.acquire(timeout=60), site.ask("/ws/v1/whoami", bob).status_code) == (True, 200)
        assert not asked.acquire(blocking=False), "the second must wait for the first"
        may_answer.set()
        assert sorted(each.result().status_code for each in lists) == [200, 200, 429]
        eventually(lambda: site.ask("/ws/v1/whoami", ann).status_code == 200)


def test_an_agents_report_is_limited_in_size_and_depth(site):
    def post(body):
        headers = {"Authorization": f"Bearer {site.tokens.token}"}
        return site.http.post("/ws/v1/agent/reports", content=body, headers=headers).status_code

    assert post(b" " * (2**20 + 1)) == 413
    assert post(b'{"x":' + b"[" * 500_000) == 400
    assert site.report(AgentReport(NodeStatus("node-1", 0, {}, {}, {}, {}, {}, [], "x" * 33_000))) == 400


def test_huge_deep_and_compressed_bodies_are_refused_under_a_memory_cap():
    mebibyte = b" " * 2**20
    bomb = gzip.compress(mebibyte) * 900
    aliases = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    bodies = [bomb, b"[" * 10**6, b'{"a":' * 200_000, f"{aliases}partitions: *a60".encode()]

    with running_server() as server, httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
        http.headers["Authorization"] = f"Bearer {server.token}"
        cap = psutil.Process(server.process.pid).memory_info().data + 256 * 2**20
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        for body in bodies:
            sent = {"content": body, "headers": {"Content-Encoding": "gzip"} if body is bomb else {}}
            assert http.post("/ws/v1/validate-conf", **sent).json()["allowed"] is False
            assert http.post("/ws/v1/agent/reports", **sent).status_code == 400

        # The answer comes while most of the terabyte is still to be sent.
        for path, answer in ("validate-conf", b'"allowed":false'), ("agent/reports", b" 413 "):
            head = f"POST /ws/v1/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**40}\r\n"
            with socket.create_connection(("127.0.0.1", http.base_url.port), timeout=60) as peer:
                peer.sendall(f"{head}Authorization: Bearer {server.token}\r\n\r\n".encode() + mebibyte * 17)
                received = b""
                while answer not in received and (piece := peer.recv(65536)):
                    received += piece
                assert answer in received
        assert http.get("/readyz").status_code == 200


def test_no_odd_name_parameter_or_header_is_a_server_error(site):
    chance = random.Random(7)
    pieces = [*"%/._-+,;=*\0\xe9\udcff", "%00", "%25", "root", "9" * 19, "1", "q=", "gzip", "[", "Bearer "]
    names = [
        "cursor",
        "sort",
        "since",
        "timeZone",
        "queue",
        "search",
        "user",
        "run",
        "skip",
        "count",
        "start",
    ]
    places = ["/ws/v1/apps", "/ws/v1/events/batch", "/ws/v1/config", P + "/queue/{}/applications"]
    places += [P + f"/{kind}/{{}}" for kind in ("application", "node", "queue", "usage/user")]
    for _ in range(200):
        name, value, header = (
            "".join(chance.choices(pieces, k=chance.randint(1, 5))).encode(errors="surrogateescape")
            for _ in range(3)
        )
        path = f"{chance.choice(places).format(quote(name, safe='%'))}?{chance.choice(names)}={quote(value)}"
        headers = {chance.choice(["Accept", "Accept-Encoding", "Host"]): header.replace(b"\0", b"").strip()}
        assert site.http.get(path, headers=headers).status_code < 500, (path, headers)


def test_one_readers_many_reports_do_not_all_go_before_anothers(site, monkeypatch):
    begun, may_answer, report = [], threading.Semaphore(0), site.ledger.report

    def slow(query, now):
        begun.append(query.by)
        may_answer.acquire(timeout=60)
        return report(query, now)

    def ask(address, by):
        with httpx.Client(transport=httpx.HTTPTransport(local_address=address), timeout=60) as http:
            return http.get(f"{site.url}/ws/v1/usage", params={"by": by}).status_code

    monkeypatch.setattr(site.ledger, "report", slow)
    with ThreadPoolExecutor(9) as pool:
        asked = [pool.submit(ask, "127.0.1.2", "queue") for _ in range(8)]
        eventually(lambda: (len(usage._in_line), len(begun)) == (8, 2))
        asked.append(pool.submit(ask, "127.0.1.3", "user"))
        eventually(lambda: len(usage._in_line) == 9 and usage._REPORTERS._work_queue.qsize())
        may_answer.release()
        eventually(lambda: len(begun) == 3)
        may_answer.release(8)

    assert (begun[2], {each.result() for each in asked}) == (["user"], {200})
