"""Searches the applications' names for a piece of text, through the index of each database."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, column, func, select, table, text

from fairfill.ledger.schema import TRIGRAMS

_LAST_CHARACTER = "\U0010ffff"


def holds(connection: Connection, name: ColumnElement[str], wanted: str) -> ColumnElement[bool]:
    position = func.instr if connection.dialect.name == "sqlite" else func.strpos
    return position(name, wanted) > 0


def candidates(connection: Connection, wanted: str) -> Select[*tuple[Any, ...]]:
    """Runs among which are all whose names hold the text. One may come more than once."""
    wanted = wanted[:100]
    pieces = {wanted[start : start + 3] for start in range(len(wanted) - 2)}
    if connection.dialect.name == "postgresql":
        terms = ["'" + each.replace("\\", "\\\\").replace("'", "''") + "'" for each in pieces or [wanted]]
        found = text("name @@ CAST(:terms AS tsquery)").bindparams(
            terms=" & ".join(terms) + ("" if pieces else ":*")
        )
        return select(column("run")).select_from(table(TRIGRAMS)).where(found)
    if not pieces:
        listed = table(f"{TRIGRAMS}_listed", column("term"), column("doc"))
        return select(listed.c.doc).where(listed.c.term.between(wanted, wanted + 2 * _LAST_CHARACTER))
    all_of = " ".join('"' + each.replace('"', '""') + '"' for each in pieces)
    return select(column("rowid")).select_from(text(f"{TRIGRAMS}(:all_of)").bindparams(all_of=all_of))
