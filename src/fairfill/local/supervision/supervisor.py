"""Runs one task, outlives the server, and records how and when the task ended.

It keeps the server's privileges, which puts it out of the task's reach; only its forked child touches what
the submitter supplied.
"""

import os
import resource
import select
import signal
import socket
import time
from contextlib import suppress

from fairfill.local.supervision.output import Log
from fairfill.local.supervision.plan import Plan
from fairfill.local.supervision.task import HANDLED, become_task, libc

PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
HEARTBEAT_SECONDS = 30
KILL_AGAIN_SECONDS = 0.05
PIPE_BYTES = 1024 * 1024


class Supervisor:
    def __init__(self, plan: Plan, listener: int) -> None:
        self.plan = plan
        self.listener = socket.socket(fileno=listener)
        self.listener.set_inheritable(False)
        self.record = os.open(plan["record"], os.O_WRONLY | os.O_APPEND)
        self.log = Log(plan["log"], plan["meter"])
        self.servers: dict[int, socket.socket] = {}
        self.leader = 0
        self.exit_code: int | None = None
        self.stopped = "\t"  # Why the task was stopped: a reason and its detail.
        self.stop_at = self.kill_at = float("inf")

    def run(self) -> None:
        libc.prctl(PR_SET_NAME, self.plan["task"].encode(), 0, 0, 0)  # For `ps` and `top`.
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans come here, so none leaves the tree.
        signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in HANDLED:
            signal.signal(number, lambda *_: None)

        # From here on the task counts as having run, whatever crashes.
        self.write_record("began")
        os.fsync(os.open(os.path.dirname(self.plan["record"]), os.O_RDONLY))
        output = self.start()
        self.watch(signals, output)
        ended = time.time_ns()
        with suppress(BlockingIOError):
            self.copy(output)
        self.log.flush()
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_time = int((usage.ru_utime + usage.ru_stime) * 1e9)
        peak_memory = usage.ru_maxrss * 1024
        facts = (ended, self.exit_code, cpu_time, peak_memory, self.log.dropped_bytes, self.stopped)
        self.write_record("\t".join(map(str, facts)))

    def write_record(self, line: str) -> None:
        os.write(self.record, f"{line}\n".encode())
        os.fsync(self.record)

    def start(self) -> int:
        # A pipe, because `echo > /dev/stderr` would empty a log file that the task held directly.
        output, task_output = os.pipe()
        # Held until the child has dropped our handlers, which would swallow an early SIGTERM.
        signal.pthread_sigmask(signal.SIG_SETMASK, HANDLED)
        self.leader = os.fork()
        if not self.leader:
            become_task(self.plan, task_output)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.close(task_output)
        os.set_blocking(output, False)
        self.stop_at = time.monotonic() + self.plan["time_limit"]
        return output

    def watch(self, signals: int, output: int) -> None:
        """Return once the task's last process is gone."""
        poller = select.poll()
        for descriptor in (signals, output, self.listener.fileno()):
            poller.register(descriptor, select.POLLIN)
        while self.reap():
            now = time.monotonic()
            if now >= self.stop_at:
                self.stop("timeout\t", self.plan["grace"])
            if now >= self.kill_at:
                signal_tree(signal.SIGKILL)
                self.kill_at = now + KILL_AGAIN_SECONDS
            ready = poller.poll(1000 * min(HEARTBEAT_SECONDS, self.stop_at - now, self.kill_at - now))
            with suppress(OSError):
                os.utime(self.record)  # After a power cut, this is when the task was last seen.
            for descriptor, _ in ready:
                if descriptor == signals:
                    if set(os.read(signals, 4096)) - {signal.SIGCHLD}:
                        self.stop("shutdown\t", self.plan["grace"])
                elif descriptor == self.listener.fileno():
                    server, _ = self.listener.accept()
                    self.servers[server.fileno()] = server
                    poller.register(server, select.POLLIN)
                    with suppress(OSError):
                        server.send(b"%d" % os.getpid())
                elif not (self.copy if descriptor == output else self.obey)(descriptor):
                    poller.unregister(descriptor)

    def reap(self) -> bool:
        """Whether any process is left. Those that outlast the command itself are stopped."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.leader and self.exit_code is None:
                    self.exit_code = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            return False
        if self.exit_code is not None and self.kill_at == float("inf"):
            self.stop(self.stopped, self.plan["grace"])
        return True

    def stop(self, why: str, grace: float) -> None:
        self.stop_at = float("inf")
        if self.kill_at == float("inf"):
            if self.exit_code is None:
                self.stopped = why
            signal_tree(signal.SIGTERM, signal.SIGCONT)
        self.kill_at = min(self.kill_at, time.monotonic() + grace)

    def obey(self, descriptor: int) -> bool:
        """Whether that server is still there."""
        try:
            order = self.servers[descriptor].recv(65536).decode()
        except OSError:
            order = ""
        if not order:
            self.servers.pop(descriptor).close()
            return False
        for line in order.split("\n")[:-1]:
            grace, why = line.split("\t", 1)
            self.stop(why, float(grace))
        return True

    def copy(self, output: int) -> bool:
        """Whether more may come."""
        if piece := os.read(output, PIPE_BYTES):
            self.log.add(piece)
        return bool(piece)


def signal_tree(*numbers: int) -> None:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    tree = children.pop(os.getpid(), [])
    for pid in tree:
        tree += children.pop(pid, [])
        for number in numbers:
            with suppress(OSError):
                os.kill(pid, number)
