"""Connections, transactions and errors: all that differs between SQLite and PostgreSQL."""

import fcntl
import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
lazy from alembic import command, config  # It is slow to import, and most starts have no use for it.

from fairfill.ledger.schema import FORMAT, VERSION_TABLE, head
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

FILE_NAME = "ledger.sqlite"

# A server that vanishes without closing its connections is noticed within about ten seconds.
_POSTGRES_DEFAULTS = {
    "application_name": "fairfill",
    "client_encoding": "UTF8",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_END_OTHER_WRITERS = """
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE relation = 'head'::regclass AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_DAMAGE_CODES = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002")
_FULL_CODES = ("SQLITE_FULL", "53100")
_RESTORE = "restore a sound backup with `fairfill ledger restore`"


class LedgerError(UserError):
    """The ledger is away, full, damaged or not ours to write."""


class _HintingCompiler(SQLiteCompiler):
    """SQLAlchemy leaves out table hints for SQLite."""

    def get_from_hint_text(self, table: object, text: str | None) -> str | None:
        return text


class Database:
    def __init__(self, engine: Engine, name: str, path: Path | None = None) -> None:
        self.engine = engine
        self.name = name  # Safe to show: it holds no password.
        self.path = path
        self.format = FORMAT
        self.damage: str | None = None  # Stays set, since other reads and writes may well succeed.
        self._held = ExitStack()
        self._inode = path and path.stat().st_ino

    @classmethod
    def at(cls, state: Path, url: str | None = None, create: bool = True) -> Database:
        """The ledger at a PostgreSQL URL, or else in a state folder, or else in the file that `state` is.

        One in an older format is left so, until `migrate`.
        """
        if url is None:
            with explained(state):
                return cls.in_file(state if state.is_file() else state / FILE_NAME, create)
        return cls._in_postgres(url)._checked(create)

    @classmethod
    def in_file(cls, path: Path, create: bool) -> Database:
        with explained(path):
            if create and not path.exists():
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                path.touch(0o600)  # SQLite gives its side files the same mode.
            try:
                path.stat()  # `exists` would take a lack of permission for absence.
            except FileNotFoundError, NotADirectoryError:
                raise LedgerError(
                    f"there is no ledger at {path}; `fairfill serve` starts one, "
                    "and --database names one in PostgreSQL"
                ) from None
            if not os.access(path, os.R_OK):
                raise LedgerError(f"the ledger at {path} belongs to another user")
            return cls(_sqlite_engine(path), str(path), path)._checked(create)

    @classmethod
    def _in_postgres(cls, text: str) -> Database:
        try:
            url = make_url(text.strip())
        except ArgumentError, ValueError:
            url = None
        if url is None or url.get_backend_name() not in ("postgres", "postgresql") or "@" in (url.host or ""):
            raise LedgerError(
                "the database must be given as postgresql://USER:PASSWORD@HOST:PORT/NAME,"
                " with %40 for any @ in the password"
            )
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query}),
            pool_pre_ping=True,
            pool_timeout=10,
        )
        return cls(engine, url.set(query={}).render_as_string(hide_password=True))

    def close(self) -> None:
        self.engine.dispose()
        self._held.close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Every query inside sees the same moment."""
        with self.explained(), self.engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.explained(), self.engine.begin() as connection:
            # SQLite would go on writing to a deleted file, and all of it would be lost at the next start.
            if self.path and not (self.path.exists() and self.path.stat().st_ino == self._inode):
                raise LedgerError(f"the ledger at {self.name} was deleted or replaced; restart the server")
            yield connection

    def prepare_to_serve(self) -> None:
        with self.explained():
            if self.path:
                self._held.enter_context(locked(self.path, fcntl.LOCK_SH))
                self.outside_transaction("PRAGMA journal_mode = WAL")
            else:
                # A leader that was paused in the middle of a write would hold up its successor.
                with self.writing() as connection:
                    connection.exec_driver_sql(_END_OTHER_WRITERS)

    def outside_transaction(self, statement: str, *parameters: object) -> None:
        with self.engine.connect() as connection:
            connection.connection.cursor().execute(statement, parameters)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            with explained(self.name):
                yield
        except DamagedError as error:
            self.damage = str(error)
            raise

    def migrate(self) -> None:
        if self.format == FORMAT:
            return
        with ExitStack() as held:
            if self.format:
                log.warning("Migrating the ledger at %s to format %d", self.name, FORMAT)
            if self.format and self.path:
                held.enter_context(self.explained())
                held.enter_context(locked(self.path, fcntl.LOCK_EX))
            connection = held.enter_context(self.writing())
            if connection.dialect.name == "postgresql":  # Replicas may start together.
                connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('fairfill'))")
            if 0 < self._format(connection) < FORMAT:  # A server of the older release must write no more.
                connection.execute(head.update().values(epoch=head.c.epoch + 1))
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "fairfill.ledger:migrations")
            command.upgrade(settings, "head")
        self.format = FORMAT

    def _checked(self, create: bool) -> Database:
        try:
            with self.reading() as connection:
                self._check_encoding(connection)
                self.format = self._format(connection)
            if self.format == 0 and not create:
                raise LedgerError(f"there is no ledger at {self.name}; `fairfill serve` starts one")
            if self.format == 0:
                self.migrate()
        except BaseException:
            self.close()
            raise
        return self

    def _check_encoding(self, connection: Connection) -> None:
        if not self.path and (found := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            raise LedgerError(
                f"the database {self.name} has the encoding {found}, which cannot hold every name; "
                "make one with `createdb --encoding UTF8 --template template0 NAME`"
            )

    def _format(self, connection: Connection) -> int:
        tables = inspect(connection).get_table_names()
        if VERSION_TABLE not in tables:
            if tables and self.path:
                raise LedgerError(f"{self.name} is a database, but not a Fairfill ledger")
            return 0
        found = str(connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar())
        if not found.isdecimal() or int(found) > FORMAT:
            raise LedgerError(
                f"the ledger at {self.name} has format {found[:20]}, from a newer release; this one reads"
                f" up to format {FORMAT}. Nothing was changed. Upgrade Fairfill, or restore an older backup"
            )
        return int(found)


class DamagedError(LedgerError):
    def __init__(self, name: object, cause: str) -> None:
        super().__init__(f"the ledger at {name} is damaged ({cause}); {_RESTORE}")


@contextmanager
def explained(name: object) -> Iterator[None]:
    """Turn whatever the database or the file system raises into a `LedgerError`."""
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedError(name, f"a row cannot be read: {error}") from error
    except (DBAPIError, sqlite3.Error, PoolTimeoutError, OSError) as error:
        cause = getattr(error, "orig", error)
        code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""
        message = getattr(cause, "strerror", None) or str(cause).partition("\n")[0]
        if code.startswith(_DAMAGE_CODES):
            raise DamagedError(name, message) from error
        if code in _FULL_CODES:
            raise LedgerError(f"the disk that holds {name} is full; free some space") from error
        raise LedgerError(f"the ledger at {name} cannot be used: {message}") from error


@contextmanager
def locked(path: Path, how: int) -> Iterator[None]:
    """Servers share this lock, and a command that replaces or moves the ledger holds it alone."""
    with open(os.open(f"{path}-lock", os.O_CREAT | os.O_RDONLY, 0o600)) as file:
        try:
            fcntl.flock(file, how | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LedgerError(f"the ledger at {path} is in use; stop the server first") from None
        yield


def _sqlite_engine(path: Path) -> Engine:
    # Python's own transaction handling would leave reads and migrations outside any transaction.
    arguments = {"isolation_level": None, "timeout": 10, "check_same_thread": False}
    url = URL.create("sqlite", database=str(path.absolute()))
    engine = create_engine(url, connect_args=arguments, max_overflow=-1)
    engine.dialect.statement_compiler = _HintingCompiler

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA cache_size = -8000; PRAGMA journal_size_limit = 33554432"
        )

    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine
