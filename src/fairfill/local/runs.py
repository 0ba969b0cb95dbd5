"""One run of one task, as the server sees it: a supervisor's socket while it lasts, then its record.

A record has up to three lines. The server writes the `Booking`. The supervisor adds `began`, durably and
before it starts anything, and then the ending. So a run whose supervisor is gone either never began and may
be started, or began and must not be. No process id is trusted, which makes a reboot no special case.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import psutil
from msgspec import DecodeError, Struct, json

from fairfill.client.state import connect
from fairfill.local.claim import listen
from fairfill.local.launcher import Launcher
from fairfill.local.supervision.plan import Plan
from fairfill.model.durations import SECOND

METER = "logged"
RUN_VARIABLE = "FAIRFILL_RUN_ID"


class Stop(StrEnum):
    """Why a run did not end by itself."""

    NONE = ""
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    EVICTED = "evicted"
    TIMEOUT = "timeout"  # The supervisor gives this reason and the next by itself.
    SHUTDOWN = "shutdown"
    LOST = "lost"
    UNSTARTED = "unstarted"


class Booking(Struct, frozen=True):
    start: int
    node: str
    gpus: tuple[str, ...] = ()


class Ending(Struct, frozen=True):
    at: int
    stop: Stop = Stop.NONE
    detail: str = ""
    exit_code: int | None = None  # Negative for a signal.
    cpu_time: int = 0
    peak_memory: int = 0
    dropped_bytes: int = 0


def log_path(folder: Path, index: int) -> str:
    return f"{folder}/{index}.log"


class Run:
    def __init__(self, folder: Path, index: int, number: int, booking: Booking) -> None:
        self.booking = booking
        self.id = f"{folder.name}.{index}.{booking.start}"
        self.number = number  # How many runs of the task came before.
        self.stopping: tuple[Stop, str] | None = None
        self.record = folder / f"{index}.{number}.run"
        self._socket_path = folder / f"{index}.sock"
        self._connection: socket.socket | None = None
        self._orders = b""

    @classmethod
    def latest(cls, folder: Path, index: int) -> Run | None:
        """The task's last run that began or still may, connected if its supervisor lives."""
        last = None
        while True:
            number = last.number + 1 if last else 0
            try:
                first_line = (folder / f"{index}.{number}.run").read_bytes().partition(b"\n")[0]
                run = cls(folder, index, number, json.decode(first_line, type=Booking))
            except FileNotFoundError, DecodeError:
                return last
            if not run._has_ended():
                with suppress(ConnectionRefusedError, FileNotFoundError):
                    run._connection = connect(run._socket_path)
            # Read after connecting, because only a supervisor that is gone can no longer begin.
            if run.alive or run._lines():
                last = run
            if run.alive or not run._has_ended():
                return last

    @property
    def alive(self) -> bool:
        return self._connection is not None

    def launch(self, launcher: Launcher, plan: Plan) -> None:
        """Blocks for a moment, so it belongs in a thread."""
        self.record.write_bytes(json.encode(self.booking) + b"\n")
        with listen(self._socket_path) as listener:
            connection = connect(self._socket_path)
            launcher.launch(plan, listener)
        self._connection = connection

    def stop(self, reason: Stop, detail: str, grace: int) -> None:
        """SIGTERM now, SIGKILL after the grace. The first reason stands, and the shortest grace."""
        self.stopping = self.stopping or (reason, detail)
        self._orders += f"{grace / SECOND}\t{reason}\t{' '.join(detail.split())[:1000]}\n".encode()
        self._send_orders()

    def _send_orders(self) -> None:
        if self._connection:
            with suppress(OSError):
                self._connection.send(self._orders, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            self._orders = b""

    async def follow(self, on_running: Callable[[int], None]) -> None:
        """Return once the supervisor is gone. It tells its process id when the task is running."""
        if self._connection is None:
            return
        self._send_orders()
        with self._connection as connection, suppress(ConnectionError):
            connection.setblocking(False)
            while pid := await asyncio.get_running_loop().sock_recv(connection, 32):
                on_running(int(pid))
        self._connection = None

    def ending(self, last_seen: int) -> Ending | None:
        """How it ended, now that the supervisor is gone; None if it never began."""
        if not (lines := self._lines()):
            return None
        if len(lines) == 1:
            return Ending(max(last_seen, self.record.stat().st_mtime_ns), Stop.LOST)
        at, code, cpu_time, peak_memory, dropped, stop, detail = lines[1].split("\t")
        return Ending(int(at), Stop(stop), detail, int(code), int(cpu_time), int(peak_memory), int(dropped))

    def clear_up(self, kill_strays: bool) -> None:
        """A killed supervisor leaves orphans, which only their environment tells from other processes."""
        self._socket_path.unlink(missing_ok=True)
        if not kill_strays or self.booking.start < psutil.boot_time() * SECOND:
            return
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(RUN_VARIABLE) == self.id:
                    process.kill()

    def _has_ended(self) -> bool:
        return len(self._lines()) > 1

    def _lines(self) -> list[str]:
        """The whole lines that the supervisor wrote."""
        try:
            return self.record.read_bytes().decode(errors="replace").split("\n")[1:-1]
        except FileNotFoundError:
            return []
