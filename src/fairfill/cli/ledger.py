"""`fairfill ledger`: looking after the record of all applications."""

import time
from contextlib import closing
from datetime import UTC
from pathlib import Path
from typing import Annotated

import typer

from fairfill.cli.submit import StateOption
from fairfill.model.errors import UserError
from fairfill.model.text import plural
lazy from fairfill.client.state import state_folder
lazy from fairfill.ledger import upkeep
lazy from fairfill.ledger.database import Database
lazy from fairfill.ledger.store import Ledger
lazy from fairfill.model.moments import parse_span

DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        envvar="FAIRFILL_DATABASE",
        help="Keep the ledger in this PostgreSQL database, instead of the state folder.",
    ),
]

app = typer.Typer(
    help="Check, back up, restore, move or prune the ledger.\n\n"
    "\b\nExample:\n  fairfill ledger backup january.sqlite",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _existing(state: Path | None, database: str | None) -> Ledger:
    """In whatever format it has, so that it can be backed up before it is migrated."""
    return Ledger(Database.at(state_folder(state), database, create=False))


def _backup(file: Path) -> Ledger:
    return Ledger(upkeep.open_backup(file))


def _finished(ledger: Ledger) -> str:
    return plural(sum(ledger.counts().values()), "finished application")


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="A backup to check instead.")] = None,
    state: StateOption = None,
    database: DatabaseOption = None,
) -> None:
    """Look for damage in the ledger, or in a backup.

    \b
    Example:
      fairfill ledger check /backups/fairfill-2027-01.sqlite
    """
    with _backup(file) if file else _existing(state, database) as ledger:
        upkeep.check(ledger.database)
        verdict = "is sound" if ledger.database.path else "answers (its pages are PostgreSQL's to check)"
        print(f"The ledger at {ledger.database.name} {verdict}, with {_finished(ledger)}.")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="A new file.")],
    state: StateOption = None,
    database: DatabaseOption = None,
) -> None:
    """Copy the ledger to a SQLite file. The server may go on running.

    \b
    Example:
      fairfill ledger backup /backups/fairfill-2027-01.sqlite
    """
    with _existing(state, database) as ledger:
        upkeep.back_up(ledger.database, file)
    with _backup(file) as copy:
        print(f"Saved {_finished(copy)} to {file}.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="What `fairfill ledger backup` wrote.")],
    state: StateOption = None,
    database: DatabaseOption = None,
) -> None:
    """Put a backup in place. Stop the server first.

    A ledger in the state folder is set aside, not deleted. A PostgreSQL database must be empty.

    \b
    Example:
      fairfill ledger restore /backups/fairfill-2027-01.sqlite
    """
    folder = state_folder(state)
    with _backup(file) as source:
        if database is not None:
            with closing(Database.at(folder, database)) as target:
                upkeep.copy(source.database, target)
        elif aside := upkeep.restore_file(source.database, folder):
            print(f"The ledger that was there is now {aside}.")
    with _existing(state, database) as ledger:
        print(f"Restored {_finished(ledger)} to {ledger.database.name}.")


@app.command()
def move(state: StateOption = None, database: DatabaseOption = None) -> None:
    """Copy the state folder's ledger into an empty PostgreSQL database. Stop the server first.

    \b
    Example:
      fairfill ledger move --database postgresql://fairfill@db.example.com/fairfill
    """
    if database is None:
        raise UserError("say where to, with --database URL or FAIRFILL_DATABASE")
    with _existing(state, None) as source, Ledger.open(Path(), database) as target:
        upkeep.move(source.database, target.database)
        print(f"Copied {_finished(target)} to {target.database.name}. Start the server with --database.")


@app.command()
def prune(
    before: Annotated[str, typer.Option(metavar="DATE", help="Such as 2027-01 or 90d, in UTC.")],
    state: StateOption = None,
    database: DatabaseOption = None,
) -> None:
    """Drop the details of tasks that ended before a date. Applications and totals stay.

    \b
    Example:
      fairfill ledger prune --before 90d
    """
    now = time.time_ns()
    cutoff, _ = parse_span(before, UTC, now)
    if cutoff > now:
        raise UserError(f"{before!r} is in the future, so that would drop the details of every task")
    dropped = 0
    with _existing(state, database) as ledger:
        ledger.database.migrate()
        while count := ledger.prune(cutoff):
            dropped += count
            time.sleep(0.1)  # SQLite has no queue for its lock, so leave a running server a gap.
    print(f"Dropped the details of {dropped:,} task intervals.")
