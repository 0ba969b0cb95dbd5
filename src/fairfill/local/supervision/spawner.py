"""Forks a supervisor for each plan that the server sends, which is far cheaper than starting a Python."""

import marshal
import os
import signal
import socket
from contextlib import suppress

from fairfill.local.supervision.supervisor import Supervisor

LARGEST_PLAN = 128 * 1024


def main(lock: str, *cgroups: str) -> None:
    """Standard input is a socket. Each message on it is a plan, with the supervisor's listening socket."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Supervisors record their own ends.
    server = socket.socket(fileno=0)
    while True:
        plan, listeners, _, _ = socket.recv_fds(server, LARGEST_PLAN, 1)
        if not plan:
            break
        for listener in listeners:
            with suppress(OSError):  # The server sees the socket close before the run began.
                if not os.fork():
                    try:
                        os.close(int(lock))
                        os.dup2(1, 0)  # From here on /dev/null.
                        Supervisor(marshal.loads(plan), listener).run()
                    finally:
                        os._exit(0)
            os.close(listener)
    # The server has gone, perhaps by SIGKILL. A cgroup that still has tasks cannot be removed.
    for folder in cgroups:
        with suppress(OSError):
            os.rmdir(folder)
