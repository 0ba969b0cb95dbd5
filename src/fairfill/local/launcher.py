"""The server's end of the spawner, the process that forks supervisors."""

import fcntl
import marshal
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, cast

import fairfill
from fairfill.linux.files import write
from fairfill.linux.job_groups import JobGroups
from fairfill.local.supervision.plan import Plan

_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from fairfill.local.supervision.spawner import main; main(*sys.argv[2:])"
)


def await_last_spawner(state: Path) -> int:
    """A killed server's spawner tidies up after it. Returns a lock for the next one to hold."""
    lock = os.open(state / "spawner.lock", os.O_RDONLY | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


class Launcher:
    def __init__(self, lock: int, groups: JobGroups | None) -> None:
        self._lock = lock
        self._home, self._tidy = (groups.supervisors, groups.parents) if groups else (None, [])
        self._turn = threading.Lock()
        self._closed = False
        self._start()

    def launch(self, plan: Plan, listener: socket.socket) -> None:
        """May block, so it belongs in a thread."""
        with self._turn:
            if self._process.poll() is not None and not self._closed:
                self._socket.close()
                self._start()
            socket.send_fds(self._socket, [marshal.dumps(cast(Any, plan))], [listener.fileno()])

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._socket.close()
            self._process.wait()
            os.close(self._lock)

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        packages = str(Path(fairfill.__file__).parents[1])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START, packages, str(self._lock), *self._tidy],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[self._lock],
                cwd="/",
                # Some builds of Python cannot start without this. It is the server's, never the submitter's.
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
        if self._home:
            try:
                write(f"{self._home}/cgroup.procs", self._process.pid)
            except OSError:
                self._process.kill()
                self._process.wait()
                raise
