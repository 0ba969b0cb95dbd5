"""What travels over a server's Unix socket: one request and one answer, each MessagePack after its length."""

import os
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from fairfill.client.state import NoServer, ServerSocket, peer_ids
from fairfill.model.errors import UserError
from fairfill.model.resources import LARGEST_AMOUNT

LENGTH = struct.Struct("!I")
MAX_REQUEST_BYTES = 8 * 1024 * 1024  # Linux gives a new program at most 6 MiB of arguments and environment.
MAX_ARGUMENTS = 250_000
MAX_VARIABLES = 50_000
MAX_TASKS = 10_000
MAX_CANCELLED = 100_000
MAX_QUEUE_NAME = 4096
MAX_GPUS = 1024
MAX_RERUNS = 100
MAX_LABELS = 64
MAX_TEXT = 253
MAX_PRIORITY = 2**31 - 1
RECONNECT_SECONDS = 0.2

Amount = Annotated[int, Meta(ge=0, le=LARGEST_AMOUNT)]
Positive = Annotated[int, Meta(ge=1, le=LARGEST_AMOUNT)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]


class Program(Struct, frozen=True):
    """What to run, and the submitter's surroundings. Only the job's own processes ever see it."""

    command: Annotated[list[bytes], Meta(min_length=1, max_length=MAX_ARGUMENTS)]
    folder: bytes
    environment: Annotated[dict[bytes, bytes], Meta(max_length=MAX_VARIABLES)] = {}
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    limits: Annotated[dict[int, tuple[int, int]], Meta(max_length=64)] = {}  # Soft and hard, by RLIMIT_*.


class JobOptions(Struct, frozen=True, kw_only=True):
    """Sizes are for each task."""

    queue: Annotated[str, Meta(max_length=MAX_QUEUE_NAME)] = ""
    millicores: Positive = 1000
    memory: Amount = 0
    gpus: Annotated[int, Meta(ge=0, le=MAX_GPUS)] = 0
    tasks: Annotated[int, Meta(ge=1, le=MAX_TASKS)] = 1
    gang: bool = False
    time_limit: Positive | None = None
    offline: bool = False
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0
    reruns: Annotated[int, Meta(ge=0, le=MAX_RERUNS)] = 5
    labels: Annotated[dict[Text, Text], Meta(max_length=MAX_LABELS)] = {}


class Submit(JobOptions, frozen=True, tag=True, forbid_unknown_fields=True):
    """Names no user: the owner is the socket's peer."""

    program: Program
    explain: bool = False  # Why it waits, which costs more the longer the queue is.


class Accepted(Struct, frozen=True, tag=True):
    id: str
    waits_because: str = ""
    detour: str = ""


class Await(Struct, frozen=True, tag=True):
    id: Text


class Cancel(Struct, frozen=True, tag=True):
    """Answered once the peer's own among them are told to stop. `Await` tells what became of each."""

    ids: Annotated[list[Text], Meta(max_length=MAX_CANCELLED)]


class Done(Struct, frozen=True, tag=True):
    pass


class Finished(Struct, frozen=True, tag=True):
    exit_status: int
    message: str
    cancelled: bool = False


class ReadLogs(Struct, frozen=True, tag=True):
    id: Text
    task: Amount | None = None
    offsets: Annotated[dict[int, Amount], Meta(max_length=MAX_TASKS)] = {}  # What the client has, by task.
    first: Amount = 0  # The task to begin with.


class Logs(Struct, frozen=True, tag=True):
    pieces: dict[int, bytes]
    tasks: int
    more_from: int | None  # The task at which the answer was full.
    mark: str  # For `AwaitOutput`; empty once the job has finished.
    dropped_bytes: int


class AwaitOutput(Struct, frozen=True, tag=True):
    """Answered when the job has finished, or has written more since the `Logs` with this mark."""

    id: Text
    mark: Text


class Locate(Struct, frozen=True, tag=True):
    pass


class ApiAddress(Struct, frozen=True, tag=True):
    url: str
    token: str | None = None
    certificate: str | None = None  # In PEM, when the server has one of its own.


class Failure(Struct, frozen=True, tag=True):
    message: str


Request = Submit | Await | Cancel | ReadLogs | AwaitOutput | Locate
Success = Accepted | Done | Finished | Logs | ApiAddress


class Interrupted(NoServer):
    """The server went away after it had been asked."""


def framed(message: Struct) -> bytes:
    body = msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


def ask[Answer: Success](server: ServerSocket, request: Request, expected: type[Answer]) -> Answer:
    with server.connect() as connection, connection.makefile("rb") as incoming:
        server_uid, _ = peer_ids(connection)
        if isinstance(request, Submit) and server_uid not in (0, os.geteuid()):
            # Checked here as well as there, so that a stranger's socket never receives the environment.
            raise UserError(f"this server belongs to user {server_uid}, and runs only that user's jobs")
        try:
            with suppress(BrokenPipeError):  # The server may refuse without reading it all.
                connection.sendall(framed(request))
            (length,) = LENGTH.unpack(incoming.read(LENGTH.size))
            body = incoming.read(length)
            if len(body) < length:
                raise ConnectionResetError
        except UnicodeEncodeError as error:
            raise UserError(f"{error.object!r} is not valid UTF-8") from None
        except OSError, struct.error:
            raise Interrupted("the server stopped before it answered") from None
    answer: Answer | Failure = msgpack.decode(body, type=expected | Failure)
    if isinstance(answer, Failure):
        raise UserError(answer.message)
    return answer


def await_server(server: ServerSocket, seconds: float) -> None:
    """One that was started a moment ago may not be listening yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(NoServer), server.connect():
            return
        time.sleep(RECONNECT_SECONDS)


def ask_patiently[Answer: Success](server: ServerSocket, request: Request, expected: type[Answer]) -> Answer:
    """For a job that is known to exist: it outlives its server, so wait for the next one."""
    told = False
    while True:
        try:
            return ask(server, request, expected)
        except NoServer:
            if not told:
                print("fairfill: the server has stopped; waiting for it to come back", file=sys.stderr)
            told = True
            time.sleep(RECONNECT_SECONDS)


def dropped_output(size: int) -> str:
    return f"{size:,} bytes of output were dropped, so as not to fill the disk"


def job_id(typed: str) -> str:
    """`17` will do for `job-17`."""
    name = typed.strip().lower()
    return f"job-{name}" if name.isdigit() else name


def find_api(state: Path | None = None) -> ApiAddress:
    """Where the server on this machine serves its API. Raises `NoServer` when there is none."""
    return ask(ServerSocket(state), Locate(), ApiAddress)
