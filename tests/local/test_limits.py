"""The socket's limits, on a server that has little memory."""

import random
import resource
import select
from contextlib import ExitStack

import pytest
from msgspec import msgpack

from fairfill.client import jobs
from fairfill.client.jobs import LENGTH, Accepted, Await, AwaitOutput, Cancel, Done, Program, Submit, ask
from fairfill.client.state import ServerSocket
from fairfill.local.desk import MAX_OPEN_BYTES, MAX_OPEN_TASKS
from fairfill.local.listener import MAX_CONNECTIONS_PER_USER, MAX_WAITING_PER_USER
from fairfill.local.runner import JOBS_PER_STEP
from fairfill.model.errors import UserError
from tests.support.needs import needs_programs
from tests.support.server import PATIENCE, eventually, running_server

pytestmark = needs_programs("prlimit")

TRUE = Program([b"true"], b"/")
MEMORY_CAP = 500 * 1024**2  # Threads' stacks count too.


@pytest.fixture(scope="module")
def server():
    with running_server(prefix=["prlimit", f"--data={MEMORY_CAP}:"]) as running:
        running.socket = ServerSocket(running.state)
        yield running


@pytest.fixture
def blocker(server):
    """Keeps all other jobs waiting. They are cancelled with it."""
    job = ask(server.socket, Submit(Program([b"sleep", b"600"], b"/"), millicores=4000), Accepted).id
    yield job
    assert server.run("cancel", job, *server.open_jobs()).returncode == 0


@pytest.fixture
def connect(server):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with ExitStack() as connections:
        yield lambda: connections.enter_context(server.socket.connect())
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def with_length(body):
    return LENGTH.pack(len(body)) + body


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        (lambda: LENGTH.pack(jobs.MAX_REQUEST_BYTES + 1), b"the limit is"),
        (lambda: with_length(b"\xc1\xc1\xc1"), b"cannot read"),
        (lambda: with_length(b"\x81\xa1x" + b"\x91" * 100_000), b"cannot read"),
        (lambda: with_length(b"\x82\xa4type\xa6Cancel\xa3ids\xdd\xff\xff\xff\xff"), b"cannot read"),
        (lambda: jobs.framed(Submit(Program([b"xy"] * 2_000_000, b"/"))), b"length <= 250000"),
        (lambda: jobs.framed(Submit(TRUE, tasks=jobs.MAX_TASKS + 1)), b"<= 10000"),
    ],
    ids=["too large", "garbage", "too deep", "false length", "too many arguments", "too many tasks"],
)
def test_a_malformed_request_is_refused(connect, sent, told):
    connect().send(b"\0")  # One that falls silent holds nobody up.
    connection = connect()

    connection.sendall(sent())

    assert told in connection.recv(1000)


def test_a_corrupted_request_is_answered_and_never_blamed_on_the_server(server):
    chance = random.Random(1)
    requests = [
        jobs.ReadLogs("job-1", 0, {0: 1}),
        Cancel(["job-0"]),
        Await("../open"),
        Submit(TRUE, gpus=999),
    ]
    for _ in range(300):
        body = bytearray(msgpack.encode(chance.choice(requests)))
        body[chance.randrange(len(body))] = chance.randrange(256)
        with server.socket.connect() as connection:
            connection.sendall(with_length(body))
            answer = connection.recv(10_000)
        assert answer and b"failed to answer" not in answer


def test_a_users_waiting_tasks_are_limited_until_some_end(server, blocker):
    large = Submit(TRUE, tasks=jobs.MAX_TASKS)
    first, *_ = (ask(server.socket, large, Accepted).id for _ in range(MAX_OPEN_TASKS // large.tasks - 1))

    with pytest.raises(UserError, match="may have 100,000 tasks"):
        ask(server.socket, large, Accepted)

    server.run("cancel", first)
    assert ask(server.socket, large, Accepted).id


def test_a_users_waiting_commands_are_limited_and_take_none_of_the_servers_memory(server, blocker):
    large = Submit(Program([b"true"], b"/", {b"LARGE": bytes(jobs.MAX_REQUEST_BYTES - 1000)}))
    for _ in range(MAX_OPEN_BYTES // jobs.MAX_REQUEST_BYTES - 1):
        ask(server.socket, large, Accepted)

    with pytest.raises(UserError, match="may take 512Mi"):
        for _ in range(2):
            ask(server.socket, large, Accepted)


def test_a_user_with_too_many_waiters_and_followers_can_still_cancel(server, blocker, connect):
    answered = select.poll()
    waiters = {}
    for number in range(MAX_WAITING_PER_USER + 1):
        waiter = connect()
        waiter.sendall(jobs.framed(Await(blocker) if number % 2 else AwaitOutput(blocker, "+")))
        waiters[waiter.fileno()] = waiter
        answered.register(waiter, select.POLLIN)

    ((refused, _),) = answered.poll(PATIENCE * 1000)
    assert b"1,024 commands waiting" in waiters.pop(refused).recv(1000)

    ask(server.socket, Cancel([blocker]), Done)
    assert not any(b"Failure" in waiter.recv(1000) for waiter in waiters.values())


def test_a_users_connections_are_limited_until_some_close(server, connect):
    idle = [connect() for _ in range(MAX_CONNECTIONS_PER_USER)]

    assert b"2,048 connections" in connect().recv(1000)

    for connection in idle:
        connection.close()
    eventually(lambda: server.run("submit", "--wait", "true").returncode == 0)


def test_more_jobs_than_one_step_takes_are_cancelled_together_and_none_starts(server, blocker):
    touch = Submit(Program([b"touch", b"started"], bytes(server.folder)))
    waiting = [ask(server.socket, touch, Accepted).id for _ in range(JOBS_PER_STEP + 10)]

    done = server.run("cancel", blocker, *waiting)

    assert done.stdout.splitlines() == [f"{job} is cancelled" for job in (blocker, *waiting)]
    assert (server.open_jobs(), (server.folder / "started").exists()) == ([], False)
