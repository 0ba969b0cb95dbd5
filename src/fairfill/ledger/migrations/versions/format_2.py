"""Sums by label and by the half hour, idle use, an index of names, and the overview's samples.

The old sums are dropped, and the server makes the new ones from the intervals, a few at a time.
"""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "2"
down_revision = "1"


def _keys(*names: str) -> list[Column[Any]]:
    kind = BigInteger().with_variant(Integer, "sqlite")
    return [Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def upgrade() -> None:
    op.drop_table("rollups")
    op.drop_table("pooled_rollups")
    op.create_table(
        "sums",
        *_keys("series", "ticks", "tick", "account", "value"),
        Column("instance_type", Text, primary_key=True),
        Column("lasting", Boolean, nullable=False),
        Column("tally", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table("label_keys", *_keys("id"), Column("summed", Boolean, nullable=False))
    op.create_table(
        "label_values", *_keys("label", "id"), Column("value", Text, nullable=False), sqlite_with_rowid=False
    )
    op.create_table("label_sets", *_keys("id"), Column("labels", Text, nullable=False))
    op.create_table("samples", *_keys("at"), Column("body", LargeBinary, nullable=False))

    op.drop_index("applications_rolled")
    op.add_column("applications", Column("label_set", BigInteger))
    for name, kind in ("label_set", BigInteger), ("idle_cpu", Double), ("idle_memory", Double):
        op.add_column("intervals", Column(name, kind))
    op.execute("UPDATE applications SET rolled = false")
    op.execute("UPDATE intervals SET rolled = false")
    longest = "(SELECT max(ended - started) FROM intervals)"
    op.execute(f"UPDATE head SET longest_life = {longest} WHERE longest_life < {longest}")
    op.execute("UPDATE head SET counts = '{}'")
    columns = ["rolled", "first_start", "account", "submitted", "label_set"]
    op.create_index("applications_rolled", "applications", columns)
    idle = text("idle_cpu + idle_memory > 0")
    columns = ["ended", "started", "account", "idle_cpu", "idle_memory"]
    op.create_index("intervals_idle", "intervals", columns, sqlite_where=idle, postgresql_where=idle)

    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE trigrams USING fts5"
            "(name, content = '', detail = none, columnsize = 0, tokenize = 'trigram case_sensitive 1')"
        )
        op.execute("INSERT INTO trigrams (rowid, name) SELECT run, name FROM applications ORDER BY run")
        op.execute(
            "CREATE TRIGGER trigrams_of_name AFTER INSERT ON applications"
            " BEGIN INSERT INTO trigrams (rowid, name) VALUES (new.run, new.name); END"
        )
