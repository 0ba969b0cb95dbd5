"""Statements on many rows at once, sent in whichever way takes least from the scheduler's thread."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Connection, CursorResult, LargeBinary, Table

from fairfill.ledger.rows import encode, in_chunks

Rows = Sequence[Sequence[Any]]


def upsert(connection: Connection, table: Table, rows: Rows, replace_if: str) -> None:
    """Insert whole rows. One with the same key is replaced where the SQL condition `replace_if` holds."""
    names, keys = table.columns.keys(), table.primary_key.columns.keys()
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    action = f"UPDATE SET {changes} WHERE {replace_if}" if changes else "NOTHING"
    start = f"INSERT INTO {table.name} ({', '.join(names)})"
    for source, values in _sources(connection, table, names, rows):
        connection.exec_driver_sql(f"{start} {source} ON CONFLICT ({', '.join(keys)}) DO {action}", values)


def update(connection: Connection, table: Table, names: Sequence[str], rows: Rows) -> None:
    """Each row is a key, and then new values for the named columns."""
    changes = ", ".join(f"{name} = given.{name}" for name in names)
    list(_matched(connection, table, names, rows, f"UPDATE {table.name} SET {changes} FROM given"))


def look_up(connection: Connection, table: Table, name: str, keys: Rows) -> dict[tuple[Any, ...], Any]:
    """The named column by key, for those of the keys that the table holds."""
    results = _matched(
        connection, table, (), keys, f"SELECT given.*, {name} FROM given CROSS JOIN {table.name}"
    )
    return {row[:-1]: row[-1] for found in results for row in found.all()}


def _matched(
    connection: Connection, table: Table, names: Sequence[str], rows: Rows, statement: str
) -> Iterator[CursorResult[Any]]:
    keys = table.primary_key.columns.keys()
    match = " AND ".join(f"{table.name}.{key} = given.{key}" for key in keys)
    start = f"WITH given ({', '.join([*keys, *names])}) AS"
    for source, values in _sources(connection, table, [*keys, *names], rows):
        yield connection.exec_driver_sql(f"{start} ({source}) {statement} WHERE {match}", values)


def _sources(
    connection: Connection, table: Table, names: Sequence[str], rows: Rows
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Queries that together give the rows, each with its parameters."""
    if connection.dialect.name == "postgresql":
        # psycopg spends microseconds of Python on each parameter, so the rows go as one.
        cells = (
            f"decode(cells ->> {index}, 'base64')"
            if isinstance(column.type, LargeBinary)
            else f"(cells ->> {index})::{column.type.compile(connection.dialect)}"
            for index, column in enumerate(table.c[name] for name in names)
        )
        source = f"SELECT {', '.join(cells)} FROM jsonb_array_elements(%s::jsonb) AS cells"
        yield from ((source, (encode(chunk),)) for chunk in in_chunks(rows))
        return
    # `executemany` gives up the GIL for each row, and waits up to 5 ms for a busy scheduler to hand it back.
    # So rows go many to a statement, in a few fixed sizes that stay prepared.
    done = 0
    while left := len(rows) - done:
        size = min(512, 1 << left.bit_length() - 1)
        places = ",".join([f"({','.join('?' * len(names))})"] * size)
        yield f"VALUES {places}", tuple(chain.from_iterable(rows[done : done + size]))
        done += size
