"""One machine, through the installed command: how soon it answers, and how soon a job runs."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from bench._report import report
from tests.support.server import FAIRFILL, Server, eventually, running_server

REPEATS = 20
MANY_TASKS = 1000
BACKLOG = 10_000


def help_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([FAIRFILL, "--help"], capture_output=True, check=True)
    return time.perf_counter() - began


def start_seconds(server: Server) -> float:
    """From before `fairfill submit` is run until the job's own program reads the clock."""
    began = time.time()
    job = server.run("submit", "--", "date", "+%s.%N").stdout.strip()
    time.sleep(0.2)  # Polling would compete with the start that is being timed.
    server.wait_for(job)
    return float(server.run("logs", job).stdout) - began


def report_times(work: str, seconds: list[float], target: float) -> None:
    median = statistics.median(seconds)
    report(f"{work}, median (worst)", f"{median:.3f} s ({max(seconds):.3f})", f"{target} s", median <= target)


@contextmanager
def timed(work: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    report(work, f"{time.perf_counter() - began:.2f} s")


def main() -> None:
    report_times("fairfill --help", [help_seconds() for _ in range(REPEATS)], 0.25)
    with running_server() as server:
        report_times("Submit to started", [start_seconds(server) for _ in range(REPEATS)], 0.4)

        began = time.perf_counter()
        server.run("submit", "--tasks", MANY_TASKS, "--wait", "--", "true").check_returncode()
        rate = MANY_TASKS / (time.perf_counter() - began)
        report(f"{MANY_TASKS} tasks that end at once, four at a time", f"{rate:.0f} tasks/s")

        with timed("A task writes 1 GiB of output"):
            job = server.submit("yes 'a line of about fifty characters, as logs have' | head -c 1G", "--wait")
        with timed("fairfill logs reads it"):
            subprocess.run([FAIRFILL, "logs", job], env=server.env, stdout=subprocess.DEVNULL, check=True)

        server.submit("touch held; sleep 600", "--cpu", 3)
        eventually((server.folder / "held").exists)
        (spawner,) = psutil.Process(server.process.pid).children()
        (supervisor,) = spawner.children()
        report("A task's supervisor, private memory", f"{supervisor.memory_full_info().uss / 2**20:.1f} MiB")

        backlog = server.submit("true", "--cpu", 2, "--tasks", BACKLOG)
        seconds = [start_seconds(server) for _ in range(REPEATS // 4)]
        report_times(f"Submit to started, past {BACKLOG:,} waiting tasks", seconds, 0.4)

        server.kill()
        with timed("Restart after kill -9, with those tasks"):
            server.start()
        with timed("Cancel them"):
            server.run("cancel", backlog).check_returncode()


if __name__ == "__main__":
    main()
