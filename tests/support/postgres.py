"""A real PostgreSQL on loopback. Import both fixtures where a test needs `postgres_url`."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from tests.support.needs import needs_programs
from tests.support.ports import free_port

# Debian keeps the server's programs off the PATH.
_FOLDERS = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)), os.environ["PATH"]]
_INITDB = shutil.which("initdb", path=os.pathsep.join(_FOLDERS)) or "initdb"

needs_postgres = needs_programs(_INITDB)


class Postgres:
    def __init__(self, folder):
        self._folder = folder
        self._names = (f"ledger{number}" for number in itertools.count())
        # It refuses to run as root.
        self._account = (
            {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        )
        if self._account:
            shutil.chown(folder, "postgres")
        self._port = free_port()
        self._password = os.urandom(12).hex()
        (folder / "password").write_text(self._password)
        (folder / "password").chmod(0o644)
        options = ["-U", "fairfill", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(
            [_INITDB, *options, "data"], cwd=folder, check=True, capture_output=True, **self._account
        )
        self._process = None

    def start(self):
        if self._process:
            return None
        server = Path(_INITDB).resolve().with_name("postgres")
        command = [server, "-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", "", "-F"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stderr=log, **self._account)
        while self._process.poll() is None:
            try:
                return psycopg.connect(self._url("postgres")).close()
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError((self._folder / "log").read_text())

    def stop(self):
        """As a crash would: connections are cut, and the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def new_database(self, encoding="UTF8"):
        name = next(self._names)
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://fairfill:{self._password}@127.0.0.1:{self._port}/{name}"


@pytest.fixture(scope="session")
def postgres():
    if needs_postgres.args[0]:
        pytest.skip(needs_postgres.kwargs["reason"])
    with tempfile.TemporaryDirectory(prefix="fairfill-postgres-") as folder:
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def postgres_url(postgres):
    postgres.start()  # An earlier test may have left it stopped.
    return postgres.new_database()
