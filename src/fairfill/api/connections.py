"""Limits on what one connection, and all of them together, can make the server hold."""

import asyncio
import resource
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

MAX_CONNECTIONS = 2000
MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED = 16
SLOW_PEER_SECONDS = 30
_PARSED_AT_ONCE = 4096


def _most_connections() -> int:
    """Most of the process's other files are left for the ledger, the jobs and Kubernetes."""
    return min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


async def accept_tls(
    listening: socket.socket, context: ssl.SSLContext, protocol: Callable[[], asyncio.Protocol]
) -> None:
    """The loop's own server has no limit on handshakes, each of which holds a file and 256 KiB."""
    loop = asyncio.get_running_loop()
    unfinished: dict[socket.socket, None] = {}  # Oldest first.

    async def shake_hands(peer: socket.socket) -> None:
        try:
            await loop.connect_accepted_socket(
                protocol, peer, ssl=context, ssl_handshake_timeout=SLOW_PEER_SECONDS
            )
        except OSError:
            peer.close()
        finally:
            unfinished.pop(peer, None)

    listening.setblocking(False)
    async with asyncio.TaskGroup() as handshakes:
        while True:
            try:
                peer, _ = await loop.sock_accept(listening)
            except OSError:  # The peer has gone already, or the process is out of files.
                await asyncio.sleep(0.01)
                continue
            unfinished[peer] = None
            handshakes.create_task(shake_hands(peer))
            if len(unfinished) > _most_connections() // 4:
                del unfinished[oldest := next(iter(unfinished))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)


class LimitedConnection(HttpToolsProtocol):
    """Uvicorn's own has no limit on headers or pipelining, and waits for a silent peer for ever."""

    _head_bytes = 0
    _timer: asyncio.TimerHandle | None = None
    _waiting_since = 0.0
    _answering: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_timer()
        if len(self.connections) > _most_connections():
            # The longest idle one goes, which may be this one, so that idlers cannot keep a probe out.
            idle = filter(LimitedConnection._waits_for_peer, cast(set[LimitedConnection], self.connections))
            min(idle, key=lambda each: each._waiting_since)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._answering:  # Uvicorn tells only the last of several pipelined requests.
            self._answering.disconnected = True
            self._answering.message_event.set()
        if self._timer:
            self._timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        for start in range(0, len(data), _PARSED_AT_ONCE):
            if self.transport.is_closing():
                return
            piece = data[start : start + _PARSED_AT_ONCE]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The URL and headers are over {MAX_HEAD_BYTES // 1024} KiB.\n")
            elif len(self.pipeline) > MAX_PIPELINED:
                self._drop()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._restart_timer()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._restart_timer()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def _waits_for_peer(self) -> bool:
        cycle = self.cycle
        return cycle is None or cycle.more_body or cycle.response_complete or self.flow.write_paused

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._waiting_since = time.monotonic()
        self._timer = self.loop.call_later(SLOW_PEER_SECONDS, self._time_is_up)

    def _time_is_up(self) -> None:
        if self._waits_for_peer():
            self._drop()

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait until the peer had read everything.
