"""The Unix socket: one request for each connection, within limits so that no user starves the rest."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import DecodeError, Struct, msgpack

from fairfill.client.jobs import LENGTH, MAX_REQUEST_BYTES, Await, AwaitOutput, Failure, Request, framed
from fairfill.local.owners import Owner, peer_of
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

MAX_WAITING_PER_USER = 1024
MAX_CONNECTIONS_PER_USER = 2 * MAX_WAITING_PER_USER  # So one who waits for many jobs can still cancel them.
# Requests and answers are held in memory only for these, so the others wait their turn.
MAX_TRANSFERS_PER_USER = 4
TRANSFER_SECONDS = 30

_decoder: msgpack.Decoder[Request] = msgpack.Decoder(Request)


class Listener:
    def __init__(
        self, answer: Callable[[Request, Owner], Awaitable[Struct]], work: asyncio.TaskGroup
    ) -> None:
        self._answer = answer
        self._work = work
        self._connections: Counter[int] = Counter()
        self._waiting: Counter[int] = Counter()
        self._transfers: dict[int, asyncio.Semaphore] = {}

    async def accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                log.error("Cannot accept a connection: %s", error)
                await asyncio.sleep(1)
            else:
                self._work.create_task(self._attend(connection))

    async def _attend(self, connection: socket.socket) -> None:
        with connection, suppress(ConnectionError, TimeoutError):
            peer = peer_of(connection)
            self._connections[peer.uid] += 1
            try:
                await self._converse(connection, peer)
            except UserError as error:
                await _send(connection, Failure(str(error)))
            except ConnectionError, TimeoutError:
                raise
            except Exception:
                log.exception("A request failed")
                await _send(connection, Failure("the server failed to answer; its log says why"))
            finally:
                self._connections[peer.uid] -= 1

    async def _converse(self, connection: socket.socket, peer: Owner) -> None:
        if self._connections[peer.uid] > MAX_CONNECTIONS_PER_USER:
            raise UserError(f"a user may have {MAX_CONNECTIONS_PER_USER:,} connections to the server at once")
        async with self._transfers.setdefault(peer.uid, asyncio.Semaphore(MAX_TRANSFERS_PER_USER)):
            request = await _receive(connection)
            if not isinstance(request, Await | AwaitOutput):
                await _send(connection, await self._answer(request, peer))
                return
        await _send(connection, await self._answer_unless_gone(connection, request, peer))

    async def _answer_unless_gone(self, connection: socket.socket, request: Request, peer: Owner) -> Struct:
        """A job may take days, and a client that stopped waiting must not count against its user."""
        if self._waiting[peer.uid] >= MAX_WAITING_PER_USER:
            raise UserError(f"a user may have {MAX_WAITING_PER_USER:,} commands waiting for jobs at once")
        self._waiting[peer.uid] += 1
        answer = asyncio.ensure_future(self._answer(request, peer))
        gone = asyncio.ensure_future(asyncio.get_running_loop().sock_recv(connection, 1))
        try:
            await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                raise ConnectionResetError
            return answer.result()
        finally:
            self._waiting[peer.uid] -= 1
            gone.cancel()
            answer.cancel()
            await asyncio.gather(gone, answer, return_exceptions=True)


async def _receive(connection: socket.socket) -> Request:
    async with asyncio.timeout(TRANSFER_SECONDS):
        (length,) = LENGTH.unpack(await _read(connection, LENGTH.size))
        if length > MAX_REQUEST_BYTES:
            raise UserError(f"the request has {length:,} bytes; the limit is {MAX_REQUEST_BYTES:,}")
        body = await _read(connection, length)
    try:
        return _decoder.decode(body)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"the server cannot read the request: {error}") from None


async def _read(connection: socket.socket, size: int) -> bytearray:
    received = bytearray()
    while len(received) < size:
        piece = await asyncio.get_running_loop().sock_recv(connection, size - len(received))
        if not piece:
            raise ConnectionResetError
        received += piece
    return received


async def _send(connection: socket.socket, answer: Struct) -> None:
    async with asyncio.timeout(TRANSFER_SECONDS):
        await asyncio.get_running_loop().sock_sendall(connection, framed(answer))
