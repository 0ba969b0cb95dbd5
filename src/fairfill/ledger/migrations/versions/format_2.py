"""Sums by label, half hour and month, idle use, indexes of names and long lives, samples and notes.

The old sums are dropped, and the server makes the new ones from the intervals, a few at a time.
"""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "2"
down_revision = "1"

# Every character of a name begins a trigram, so that shorter searches can ask for how one begins.
_TRIGRAMS = {
    "sqlite": [
        "CREATE VIRTUAL TABLE trigrams USING fts5"
        "(name, content = '', detail = none, columnsize = 0, tokenize = 'trigram case_sensitive 1')",
        "CREATE VIRTUAL TABLE trigrams_listed USING fts5vocab(trigrams, instance)",
        "INSERT INTO trigrams (rowid, name) SELECT run, name || '  ' FROM applications ORDER BY run",
        "CREATE TRIGGER trigrams_of_name AFTER INSERT ON applications"
        " BEGIN INSERT INTO trigrams (rowid, name) VALUES (new.run, new.name || '  '); END",
    ],
    # pg_trgm may not be installed, and cannot search for under three characters.
    "postgresql": [
        "CREATE FUNCTION trigrams_in(name text) RETURNS tsvector LANGUAGE plpgsql AS $$ BEGIN RETURN"
        " array_to_tsvector(ARRAY(SELECT substr(name, generate_series(1, length(name)), 3))); END $$",
        "CREATE TABLE trigrams AS SELECT run, trigrams_in(name) AS name FROM applications",
        "CREATE INDEX trigrams_name ON trigrams USING gin (name) WITH (gin_pending_list_limit = 512)",
        "CREATE FUNCTION trigrams_of_name() RETURNS trigger LANGUAGE plpgsql AS $$"
        " BEGIN INSERT INTO trigrams SELECT run, trigrams_in(name) FROM added; RETURN NULL; END $$",
        "CREATE TRIGGER trigrams_of_name AFTER INSERT ON applications"
        " REFERENCING NEW TABLE AS added EXECUTE FUNCTION trigrams_of_name()",
    ],
}


def _keys(*names: str) -> list[Column[Any]]:
    kind = BigInteger().with_variant(Integer, "sqlite")
    return [Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def _partial_index(name: str, table: str, columns: str, where: str) -> None:
    op.create_index(name, table, columns.split(), sqlite_where=text(where), postgresql_where=text(where))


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
    _partial_index("sums_lasting", "sums", "series tick", "lasting AND ticks = 1488")
    op.create_table("label_keys", *_keys("id"), Column("summed", Boolean, nullable=False))
    op.create_table(
        "label_values", *_keys("label", "id"), Column("value", Text, nullable=False), sqlite_with_rowid=False
    )
    op.create_table("label_sets", *_keys("id"), Column("labels", Text, nullable=False))
    op.create_table("samples", *_keys("at"), Column("body", LargeBinary, nullable=False))
    op.create_table(
        "notes", Column("name", Text, primary_key=True), Column("body", LargeBinary, nullable=False)
    )

    op.drop_index("applications_rolled")
    op.add_column("applications", Column("label_set", BigInteger))
    for name, kind in ("label_set", BigInteger), ("idle_cpu", Double), ("idle_memory", Double):
        op.add_column("intervals", Column(name, kind))
    op.execute("UPDATE applications SET rolled = false")
    op.execute("UPDATE intervals SET rolled = false")
    longest = "(SELECT max(ended - started) FROM intervals)"
    op.execute(f"UPDATE head SET longest_life = {longest} WHERE longest_life < {longest}")
    op.execute("UPDATE head SET counts = '{}'")
    columns = "rolled first_start account submitted label_set"
    op.create_index("applications_rolled", "applications", columns.split())
    columns = "ended started account idle_cpu idle_memory"
    _partial_index("intervals_idle", "intervals", columns, "idle_cpu + idle_memory > 0")
    columns = "state submitted finished wait elapsed account name run"
    _partial_index("applications_long", "applications", columns, "finished - submitted > 86400000000000")
    for first, last in ("submitted", "finished"), ("finished", "submitted"):
        op.drop_index(name := f"applications_account_{first}")
        _partial_index(name, "applications", f"account state {first} run {last} name", "finished IS NOT NULL")
    for statement in _TRIGRAMS[op.get_bind().dialect.name]:
        op.execute(statement)
