"""Turns a supervisor's child into the task: confined, as its owner, in the submitter's surroundings."""

import ctypes
import errno
import marshal
import os
import resource
import signal
import time
from contextlib import suppress
from typing import NoReturn

from fairfill.local.supervision.plan import Command, Plan

PR_SET_PDEATHSIG = 1
HANDLED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)  # By the supervisor.
# Python ignores some, and so may whatever started the server. An ignored signal stays so across exec.
_TO_RESET = {*HANDLED, *(each for each in signal.valid_signals() if signal.getsignal(each) is signal.SIG_IGN)}

libc = ctypes.CDLL(None, use_errno=True)


def become_task(plan: Plan, output: int) -> NoReturn:
    status, step = 126, "cannot set up the job"
    try:
        for number in _TO_RESET:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        with open(plan["job_file"], "rb") as file:
            marshal.load(file)
            job: Command = marshal.load(file)
        confine(plan)
        if os.geteuid() == 0:
            os.fchown(output, job["uid"], job["gid"])  # Or the task could not open /dev/stdout.
            os.setgroups(job["groups"])
            os.setgid(job["gid"])
            os.setuid(job["uid"])
        libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)

        os.umask(job["umask"])
        step = f"cannot enter {os.fsdecode(job['folder'])}"
        os.chdir(job["folder"])
        step = f"cannot run {os.fsdecode(job['command'][0])}"
        arguments = (ctypes.c_char_p * (len(job["command"]) + 1))(*job["command"], None)
        libc.clearenv()
        for name, value in (job["environment"] | plan["variables"]).items():
            libc.setenv(name, value, 1)
        take_limits(job["limits"])
        libc.execvp(arguments[0], arguments)  # Unlike Python's, it runs a script that has no `#!` line.
        code = ctypes.get_errno()
        status = 127 if code == errno.ENOENT else 126
        if code == errno.ENOENT and os.path.isfile(job["command"][0]) and b"/" in job["command"][0]:
            raise OSError(
                code, "its interpreter is not found; check the #! line, and for Windows line endings"
            )
        raise OSError(code, os.strerror(code))
    except OSError as error:
        os.write(2, os.fsencode(f"fairfill: {step}: {error.strerror}\n"))
    finally:
        os._exit(status)


def confine(plan: Plan) -> None:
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


def take_limits(limits: dict[int, tuple[int, int]]) -> None:
    """The submitter's `ulimit`s, as far as the server's own reach."""

    def size(limit: int) -> float:
        return float("inf") if limit < 0 else limit

    for kind, (soft, hard) in limits.items():
        with suppress(ValueError, OverflowError, OSError):
            hard = min(hard, resource.getrlimit(kind)[1], key=size)
            resource.setrlimit(kind, (min(soft, hard, key=size), hard))
