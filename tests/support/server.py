"""A real `fairfill serve`, with its own state and port, driven through the installed command."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from fairfill.client.jobs import find_api
from fairfill.client.state import NoServer

FAIRFILL = str(Path(sys.executable).with_name("fairfill"))
PATIENCE = 60
FINAL_STATES = ("Completed", "Failed", "Rejected")


def eventually(condition, what="the condition"):
    """Poll until `condition()` is true, and return it."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


class Server:
    """`folder` is for the test's own files, and is where jobs run; the state is inside it."""

    def __init__(self, folder, *flags, queues=None, env=None, prefix=()):
        self.folder = folder
        self.state = folder / "state"
        self.log = folder / "server.log"
        self.queue_file = folder / "queues.yaml"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("FAIRFILL_")}
        self.env = {**inherited, "FAIRFILL_STATE": str(self.state), **(env or {})}
        self.command = [*prefix, FAIRFILL, "serve", "--private", "--listen", "127.0.0.1:0"]
        self.command += ["--cpu", "4", "--memory", "8Gi", *map(str, flags)]
        if queues is not None:
            self.queue_file.write_text(queues)
            self.command += ["--queues", str(self.queue_file)]
        self.process = None

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log)

    def start(self):
        """Return once it schedules. The port is a new one each time."""
        self.launch()
        address = eventually(self._address, "the server to start")
        self.url, self.token = address.url, address.token

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(NoServer):
            return find_api(self.state)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def run(self, *arguments, env=None, prefix=(), **options):
        """Run a `fairfill` command against this server, and return the finished process."""
        options = {"cwd": self.folder, "text": True, "timeout": PATIENCE, **options}
        command = [*prefix, FAIRFILL, *map(str, arguments)]
        return subprocess.run(command, env={**self.env, **(env or {})}, capture_output=True, **options)

    def submit(self, script, *flags, **options):
        """Submit a shell script, and return the job's id."""
        done = self.run("submit", *flags, "--", "sh", "-c", script, **options)
        assert done.stdout, done.stderr
        return done.stdout.strip()

    def get(self, path):
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {self.token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def app(self, job):
        return self.get(f"/ws/v1/partition/default/application/{job}")

    def wait_for(self, job, *states):
        """The application, once it is in one of these states; by default, once it has finished."""

        def arrived():
            app = self.app(job)
            return app if app["applicationState"] in (states or FINAL_STATES) else None

        return eventually(arrived, f"{job} to be {' or '.join(states or FINAL_STATES)}")

    def close(self):
        """Jobs outlive a server, so cancel them first. Only a clean stop removes the cgroups."""
        try:
            status = self.process.poll()
            if status == -signal.SIGKILL or (status is not None and self.open_jobs()):
                self.start()
            if jobs := self.open_jobs():
                self.run("cancel", *jobs)
            self.stop()
        finally:
            self.kill()

    def open_jobs(self):
        return [path.name for path in (self.state / "jobs" / "open").glob("job-*")]


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def shared_folder():
    """Unlike pytest's own, other accounts can enter it."""
    with tempfile.TemporaryDirectory(prefix="fairfill-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@contextmanager
def running_server(*flags, **options):
    """It offers 4 cores and 8Gi unless the flags say otherwise. `queues` is the text of a queue file."""
    with shared_folder() as folder:
        server = Server(folder, *flags, **options)
        try:
            server.start()
            yield server
        finally:
            server.close()
        assert "Traceback" not in server.log.read_text(), server.log.read_text()


@pytest.fixture(scope="module")
def server():
    """One for all the tests of a module."""
    with running_server() as running:
        yield running
