"""Runs one task, outlives the server, and records how and when the task ended.

`runs.py` starts this file with `python -I -S`, a bare environment and the plan on standard input. There is
one for each task, so it imports few modules and none of Fairfill's. It keeps the server's privileges, which
puts it out of the task's reach; only its forked child touches what the submitter supplied.
"""

import ctypes
import errno
import marshal
import os
import resource
import select
import signal
import socket
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
HEARTBEAT_SECONDS = 30
KILL_AGAIN_SECONDS = 0.05
HANDLED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
PIPE_BYTES = 1024 * 1024
# Output is dropped before it fills the disk, so that everybody's jobs and usage can still be recorded.
RESERVED_BYTES = 64 * 1024 * 1024

libc = ctypes.CDLL(None, use_errno=True)


class Supervisor:
    def __init__(self, plan: "dict[str, Any]") -> None:
        self.plan = plan
        self.listener = socket.socket(fileno=plan["listener"])
        self.listener.set_inheritable(False)
        self.record = os.open(plan["record"], os.O_WRONLY | os.O_APPEND)
        self.log = os.open(plan["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self.servers: dict[int, socket.socket] = {}
        self.leader = 0
        self.exit_code: int | None = None
        self.stopped = "\t"  # Why the task was stopped: a reason and its detail.
        self.dropped_bytes = 0
        self.stop_at = self.kill_at = float("inf")

    def run(self) -> None:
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
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_time = int((usage.ru_utime + usage.ru_stime) * 1e9)
        facts = (ended, self.exit_code, cpu_time, usage.ru_maxrss * 1024, self.dropped_bytes, self.stopped)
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
        piece = os.read(output, PIPE_BYTES)
        written = 0
        with suppress(OSError):
            disk = os.fstatvfs(self.log)
            if disk.f_bavail * disk.f_frsize >= min(RESERVED_BYTES, disk.f_blocks * disk.f_frsize // 10):
                written = os.write(self.log, piece)
        self.dropped_bytes += len(piece) - written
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


def become_task(plan: "dict[str, Any]", output: int) -> "NoReturn":
    status, step = 126, "cannot set up the job"
    try:
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        confine(plan)
        if os.geteuid() == 0:
            os.fchown(output, plan["uid"], plan["gid"])  # Or the task could not open /dev/stdout.
            os.setgroups(plan["groups"])
            os.setgid(plan["gid"])
            os.setuid(plan["uid"])
        libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)

        os.umask(plan["umask"])
        step = f"cannot enter {os.fsdecode(plan['folder'])}"
        os.chdir(plan["folder"])
        step = f"cannot run {os.fsdecode(plan['command'][0])}"
        arguments = (ctypes.c_char_p * (len(plan["command"]) + 1))(*plan["command"], None)
        libc.clearenv()
        for name, value in plan["environment"].items():
            libc.setenv(name, value, 1)
        take_limits(plan["limits"])
        libc.execvp(arguments[0], arguments)  # Unlike Python's, it runs a script that has no `#!` line.
        code = ctypes.get_errno()
        status = 127 if code == errno.ENOENT else 126
        raise OSError(code, os.strerror(code))
    except OSError as error:
        os.write(2, os.fsencode(f"fairfill: {step}: {error.strerror}\n"))
    finally:
        os._exit(status)


def confine(plan: "dict[str, Any]") -> None:
    for path, value in plan["writes"]:
        with open(path, "wb", buffering=0) as control:
            control.write(value.encode())
    if plan["nice"]:
        os.nice(plan["nice"])
        renice_session(plan["nice"])
    if plan["sched_idle"]:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def renice_session(nice: int) -> None:
    """Where the kernel shares CPU between sessions first, a process's own priority counts only inside one."""
    for _ in range(100):
        try:
            with open("/proc/self/autogroup", "wb", buffering=0) as control:
                control.write(b"%d" % nice)
            return
        except BlockingIOError:  # The kernel takes ten such writes a second from ordinary users.
            time.sleep(0.1)
        except OSError:
            return


def take_limits(limits: "dict[int, tuple[int, int]]") -> None:
    """The submitter's `ulimit`s, as far as the server's own reach."""

    def size(limit: int) -> float:
        return float("inf") if limit < 0 else limit

    for kind, (soft, hard) in limits.items():
        with suppress(ValueError, OverflowError, OSError):
            hard = min(hard, resource.getrlimit(kind)[1], key=size)
            resource.setrlimit(kind, (min(soft, hard, key=size), hard))


if __name__ == "__main__":
    Supervisor(marshal.loads(sys.stdin.buffer.read())).run()
    os._exit(0)
