"""Checks, backs up, restores and moves whole ledgers."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import select

from fairfill.ledger.bulk import upsert
from fairfill.ledger.database import FILE_NAME, DamagedError, Database, LedgerError, explained, locked
from fairfill.ledger.schema import FORMAT, applications, head, metadata

_NAME_ONE = "name a file that `fairfill ledger backup` wrote"


def check(database: Database) -> None:
    """Read every page of a file. PostgreSQL looks after its own."""
    if database.path:
        with database.reading() as connection:
            verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
        if verdict != "ok":
            raise DamagedError(database.name, verdict.splitlines()[-1])


def back_up(source: Database, path: Path) -> None:
    """Write one moment of the ledger to a new SQLite file, while a server goes on writing."""
    if path.exists():
        raise LedgerError(f"{path} exists already; name a new file for the backup")
    if not path.parent.is_dir():
        raise LedgerError(f"{path}: there is no folder {path.parent}")
    with _draft_of(source, path.parent) as draft:
        _put_in_place(draft, path)


def open_backup(path: Path) -> Database:
    with explained(path):
        with suppress(FileNotFoundError):
            path.stat()  # `is_file` would take any error for absence.
        if not path.is_file():
            raise LedgerError(
                f"{path}: {'is a folder' if path.is_dir() else 'there is no such file'}; {_NAME_ONE}"
            )
        with path.open("rb") as file:
            if not file.read(16).startswith(b"SQLite format 3"):
                raise LedgerError(f"{path}: is not a backup, or is damaged or compressed; {_NAME_ONE}")
    return Database.in_file(path, create=False)


def restore_file(backup: Database, state: Path) -> Path | None:
    """Returns where the ledger that was there has been set aside."""
    path = state / FILE_NAME
    with explained(path):
        state.mkdir(0o700, parents=True, exist_ok=True)
        with locked(path, fcntl.LOCK_EX), _draft_of(backup, state) as draft:
            aside = state / f"replaced-{time.time_ns()}.sqlite"
            # An old log would be applied to the new file, and ruin it.
            for suffix in ("-wal", "-shm", "-journal", ""):
                if (old := Path(f"{path}{suffix}")).exists():
                    old.rename(f"{aside}{suffix}")
            _put_in_place(draft, path)
            return aside if aside.exists() else None


def move(source: Database, target: Database) -> None:
    """Copy a ledger that no server is writing to into an empty one."""
    with ExitStack() as held:
        if source.path:
            held.enter_context(explained(source.path))
            held.enter_context(locked(source.path, fcntl.LOCK_EX))
        copy(source, target)


def copy(source: Database, target: Database) -> None:
    """All of it arrives or none."""
    if source.format < FORMAT:
        if source.path is None:
            raise LedgerError(
                f"the ledger at {source.name} is from an older release; upgrade its server first"
            )
        with (
            _draft_of(source, Path(tempfile.gettempdir())) as draft,
            closing(Database.in_file(draft, create=False)) as newer,
        ):
            newer.migrate()
            copy(newer, target)
        return
    check(source)
    target.migrate()
    with target.writing() as writer:
        # Raising the epoch stops a server that has started on the empty ledger.
        epoch = writer.execute(
            head.update().values(epoch=head.c.epoch + 1).returning(head.c.epoch)
        ).scalar_one()
        if writer.execute(select(applications.c.run).limit(1)).first():
            raise LedgerError(f"the ledger at {target.name} is not empty; make a new database for the copy")
        writer.execute(head.delete())
        for table_name, part in _contents(source):
            upsert(writer, metadata.tables[table_name], part, "false")
        writer.execute(head.update().values(epoch=head.c.epoch + epoch))


def _contents(source: Database) -> Iterator[tuple[str, list[tuple[object, ...]]]]:
    with source.reading() as reader:
        for table in metadata.sorted_tables:
            for part in reader.execute(select(table), execution_options={"yield_per": 4096}).partitions():
                yield table.name, list(map(tuple, part))


@contextmanager
def _draft_of(source: Database, folder: Path) -> Iterator[Path]:
    """A checked copy that is removed unless it is renamed, so that half a backup never looks like one."""
    with explained(folder), tempfile.TemporaryDirectory(prefix=".ledger-", dir=folder) as private:
        draft = Path(private, FILE_NAME)
        draft.touch(0o600)
        if source.path:
            check(source)
            source.outside_transaction("VACUUM INTO CAST(? AS TEXT)", bytes(draft.absolute()))
        else:
            with closing(Database.in_file(draft, create=True)) as duplicate:
                copy(source, duplicate)
        yield draft


def _put_in_place(draft: Path, path: Path) -> None:
    _sync(draft)
    draft.rename(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
