"""`make demo`: two teams share this machine for a few seconds, on a throwaway server."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Table

from fairfill.client.api import Client
from fairfill.client.jobs import find_api
from fairfill.client.state import NoServer
from fairfill.client.wire.apps import ApplicationDetail
from fairfill.model.durations import format_duration
from fairfill.model.resources import MEMORY, format_amount

FAIRFILL = [sys.executable, "-c", "from fairfill.cli.main import main; main()"]
PROGRAMS = {
    "pi.py": """
import random, time
began, darts, hits = time.monotonic(), 0, 0
while time.monotonic() - began < 1.5:
    darts += 1
    hits += random.random() ** 2 + random.random() ** 2 < 1
print(f"pi is about {4 * hits / darts:.3f}")
""",
    "idle.py": "import time; rows = list(range(1_000_000)); time.sleep(2); print(len(rows), 'rows')",
}
# Research fills the machine first. Analytics comes later, and gets its turn as tasks end.
JOBS = [
    "--queue research  --name pi     --cpu 0.5 --tasks 8 -- python pi.py",
    "--queue analytics --name report --cpu 0.5 --memory 256Mi -- python idle.py",
    "--queue analytics --name join   --cpu 0.5 --memory 256Mi --tasks 2 --gang -- python idle.py",
]

console = Console(highlight=False, markup=False, soft_wrap=True)


def fairfill(arguments: str) -> str:
    """Run a command as a user would, and show it."""
    console.print(f"$ fairfill {arguments}", style="bold")
    words = [sys.executable if word == "python" else word for word in shlex.split(arguments)]
    done = subprocess.run([*FAIRFILL, *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    console.print(done.stdout, end="")
    return done.stdout.strip()


@contextmanager
def throwaway_server() -> Iterator[Client]:
    with tempfile.TemporaryDirectory(prefix="fairfill-demo-") as folder:
        os.chdir(folder)
        for name in [name for name in os.environ if name.startswith("FAIRFILL_")]:
            del os.environ[name]
        os.environ["FAIRFILL_STATE"] = f"{folder}/state"
        command = [*FAIRFILL, "serve", "--private", "--listen", "127.0.0.1:0", "--cpu", "2"]
        with open("server.log", "w") as log:
            # In a session of its own, so that after Ctrl-C it is still there to cancel the jobs.
            server = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            client = connect(server)
            try:
                yield client
            finally:
                if live := [app.application_id for app in client.apps() if not app.finished_time]:
                    subprocess.run([*FAIRFILL, "cancel", *live], capture_output=True)
        finally:
            server.terminate()
            server.wait()


def connect(server: subprocess.Popen[bytes]) -> Client:
    while server.poll() is None:
        with suppress(NoServer):
            address = find_api()
            return Client(address.url, address.token)
        time.sleep(0.05)
    sys.exit(Path("server.log").read_text())


def progress(app: ApplicationDetail) -> tuple[str, str, str, str]:
    runs = Counter("#" if run.end else ">" for run in app.tasks if not run.placeholder)
    tasks = "#" * runs["#"] + ">" * runs[">"] + "." * len(app.requests)
    return f"{app.application_id} {app.labels['name']}", app.queue_name, app.application_state, tasks


def table(*headers: str) -> Table:
    return Table(*headers, box=None, pad_edge=False)


def watch(client: Client, jobs: list[str]) -> list[ApplicationDetail]:
    """Redraws a table on a terminal, and prints each change anywhere else."""
    console.print("\nTasks: # done  > running  . waiting")
    shown = set()
    with Live(console=console, auto_refresh=False) as live:
        while True:
            apps = [client.app(job) for job in jobs]
            now = table("JOB", "QUEUE", "STATE", "TASKS", "WAITED")
            for app in apps:
                row = progress(app)
                now.add_row(*row, format_duration(app.wait_time))
                if not console.is_terminal and row not in shown:
                    shown.add(row)
                    console.print("{:<14}{:<16}{:<11}{}".format(*row))
            if console.is_terminal:
                live.update(now, refresh=True)
            if all(app.finished_time for app in apps):
                return apps
            time.sleep(0.2)


def show_use(apps: list[ApplicationDetail]) -> None:
    console.print("\nWhat each job asked for, and what it really used:")
    used = table("JOB", "WAITED", "RAN", "CPU ASKED", "CPU USED", "MEMORY ASKED", "MEMORY USED")
    for app in apps:
        assert app.measured
        times = (app.wait_time, app.elapsed_time, app.measured.requested_cpu_time, app.measured.cpu_time)
        sizes = (app.measured.requested_memory, app.measured.peak_memory)
        memory = (format_amount(MEMORY, size) if size else "-" for size in sizes)
        used.add_row(progress(app)[0], *map(format_duration, times), *memory)
    console.print(used)


def main() -> None:
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), throwaway_server() as client:
        console.print(f"Two teams share 2 cores of this machine. Watch at {client.url}\n")
        for name, program in PROGRAMS.items():
            Path(name).write_text(program)
        jobs = [fairfill(f"submit {' '.join(job.split())}") for job in JOBS]
        apps = watch(client, jobs)
        show_use(apps)
        for arguments in (f"logs {jobs[0]} --task 0", "usage --by queue"):
            console.print()
            fairfill(arguments)
        if any(app.application_state != "Completed" for app in apps):
            sys.exit("A job failed.")
        if sys.stdin.isatty() and sys.stdout.isatty():
            console.print(f"\nThe pages stay up at {client.url} until you press Ctrl-C. In another terminal:")
            console.print(f"  export FAIRFILL_STATE={os.environ['FAIRFILL_STATE']}")
            console.print(f"  {Path(sys.executable).with_name('fairfill')} submit -- sleep 60")
            signal.pause()


if __name__ == "__main__":
    main()
