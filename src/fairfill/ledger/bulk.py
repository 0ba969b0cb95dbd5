"""Statements on many rows at once.

`executemany` gives up the GIL for each row, and waits up to 5 ms for a busy scheduler to hand it back.
So rows go many to a statement, in a few fixed sizes that stay prepared.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Connection, CursorResult, Table

Rows = Sequence[Sequence[Any]]


def upsert(connection: Connection, table: Table, rows: Rows, replace_if: str) -> None:
    """Insert whole rows. One with the same key is replaced where the SQL condition `replace_if` holds."""
    names, keys = table.columns.keys(), table.primary_key.columns.keys()
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    action = f"UPDATE SET {changes} WHERE {replace_if}" if changes else "NOTHING"
    start = f"INSERT INTO {table.name} ({', '.join(names)})"
    list(_run(connection, start, rows, f"ON CONFLICT ({', '.join(keys)}) DO {action}"))


def update(connection: Connection, table: Table, names: Sequence[str], rows: Rows) -> None:
    """Each row is a key, and then new values for the named columns."""
    changes = ", ".join(f"{name} = given.{name}" for name in names)
    start, match = _given(table, names)
    list(_run(connection, start, rows, f") UPDATE {table.name} SET {changes} FROM given WHERE {match}"))


def look_up(connection: Connection, table: Table, name: str, keys: Rows) -> dict[tuple[Any, ...], Any]:
    """The named column by key, for those of the keys that the table holds."""
    start, match = _given(table, ())
    end = f") SELECT given.*, {name} FROM given CROSS JOIN {table.name} WHERE {match}"
    return {row[:-1]: row[-1] for found in _run(connection, start, keys, end) for row in found.all()}


def _given(table: Table, names: Sequence[str]) -> tuple[str, str]:
    keys = table.primary_key.columns.keys()
    match = " AND ".join(f"{table.name}.{key} = given.{key}" for key in keys)
    return f"WITH given ({', '.join([*keys, *names])}) AS (", match


def _run(connection: Connection, start: str, rows: Rows, end: str) -> Iterator[CursorResult[Any]]:
    marker = "?" if connection.dialect.name == "sqlite" else "%s"
    done = 0
    while left := len(rows) - done:
        size = min(512, 1 << left.bit_length() - 1)
        places = ",".join([f"({','.join([marker] * len(rows[0]))})"] * size)
        values = tuple(chain.from_iterable(rows[done : done + size]))
        yield connection.exec_driver_sql(f"{start} VALUES {places} {end}", values)
        done += size
