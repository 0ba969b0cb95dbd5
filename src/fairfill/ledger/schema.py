"""The tables. A change here needs a migration, a higher FORMAT and a stored ledger in the tests."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from fairfill.model.durations import DAY

FORMAT = 2
VERSION_TABLE = "fairfill_version"
# An index of the trigrams in each application's name, of each database's own kind. A trigger fills it.
TRIGRAMS = "trigrams"
MONTH = 1488  # The coarsest level of `sums`.
LONG_LIFE = DAY
# A partial index serves only those queries that spell its condition as it does.
IS_IDLE = text("idle_cpu + idle_memory > 0")
OUTLASTS_MONTH = text(f"lasting AND ticks = {MONTH}")
LIVED_LONG = text(f"finished - submitted > {LONG_LIFE}")

metadata = MetaData()


def _key(name: str) -> Column[int]:
    # SQLite keeps a table in the order of its key only if the key's type is spelt INTEGER.
    return Column(name, BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False)


def search_index(sorted_by: str, by_account: bool) -> str:
    return f"applications_{'account_' if by_account else ''}{sorted_by}"


def _search_index(sorted_by: str, by_account: bool = False) -> Index:
    """It also holds the columns that filters test, so that entries are skipped without reading their rows."""
    order = ("account", "state", sorted_by, "run") if by_account else ("state", sorted_by, "run")
    columns = dict.fromkeys((*order, "submitted", "finished", "account", "name"))
    finished = text("finished IS NOT NULL")
    return Index(
        search_index(sorted_by, by_account), *columns, sqlite_where=finished, postgresql_where=finished
    )


# One row. Every write begins by updating it, which makes writers take turns.
head = Table(
    "head",
    metadata,
    _key("epoch"),  # Raised by each server that takes over.
    Column("last_seen", BigInteger, nullable=False),
    Column("longest_life", BigInteger, nullable=False),  # Of any application or interval; bounds searches.
    Column("counts", Text, nullable=False),  # Rolled-up applications by state.
)

# Each combination of user, groups, queue and namespace that has been seen, and the pools of these.
accounts = Table("accounts", metadata, _key("id"), Column("account", Text, nullable=False))

# The accounts by what a filter can ask for, such as one group or a queue above theirs.
account_terms = Table("account_terms", metadata, _key("term"), _key("account"), sqlite_with_rowid=False)

applications = Table(
    "applications",
    metadata,
    _key("run"),
    Column("account", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("submitted", BigInteger, nullable=False),
    Column("first_start", BigInteger),
    Column("finished", BigInteger),
    Column("wait", BigInteger),
    Column("elapsed", BigInteger),
    Column("rolled", Boolean, nullable=False),  # Whether `sums` includes it.
    Column("app", BigInteger, nullable=False),  # A digest of its id.
    Column("name", Text, nullable=False),  # What a search looks through.
    Column("record", Text, nullable=False),
    Column("label_set", BigInteger),  # Set by rolling up.
    Index("applications_app", "app"),
    Index("applications_rolled", "rolled", "first_start", "account", "submitted", "label_set"),
    *(_search_index(column) for column in ("submitted", "finished", "wait", "elapsed")),
    *(_search_index(column, by_account=True) for column in ("submitted", "finished")),
    Index(
        "applications_long",
        *("state", "submitted", "finished", "wait", "elapsed", "account", "name", "run"),
        sqlite_where=LIVED_LONG,
        postgresql_where=LIVED_LONG,
    ),
)

# All that usage is worked out from. Never deleted.
intervals = Table(
    "intervals",
    metadata,
    _key("run"),
    _key("number"),
    Column("account", BigInteger, nullable=False),
    Column("task", BigInteger, nullable=False),  # A digest of the task's id.
    Column("started", BigInteger, nullable=False),
    Column("ended", BigInteger),
    Column("estimated", Boolean, nullable=False),
    Column("time_limit", BigInteger),
    Column("rolled", Boolean, nullable=False),
    Column("shape", Text, nullable=False),  # Kind of usage, instance type and resources.
    # Rolling up sets these. What lay idle is in resource-nanoseconds, and only ranks.
    Column("label_set", BigInteger),
    Column("idle_cpu", Double),
    Column("idle_memory", Double),
    Index("intervals_task", "task"),
    Index("intervals_started", "rolled", "started", "account"),
    Index("intervals_ended", "rolled", "ended", "started", "account"),
    Index(
        "intervals_idle",
        *("ended", "started", "account", "idle_cpu", "idle_memory"),
        sqlite_where=IS_IDLE,
        postgresql_where=IS_IDLE,
    ),
    sqlite_with_rowid=False,
)

# The rest of each interval: its task's name, labels, node and outcome. Retention deletes these.
details = Table(
    "details",
    metadata,
    _key("run"),
    _key("number"),
    Column("ended", BigInteger, index=True),
    Column("detail", Text, nullable=False),
)

measurements = Table(
    "measurements",
    metadata,
    _key("run"),
    _key("number"),
    Column("measured_at", BigInteger, nullable=False),
    Column("cpu_time", BigInteger, nullable=False),
    Column("peak_memory", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# The label keys and values that have sums of their own, and each combination of these. Keys are digests.
label_keys = Table("label_keys", metadata, _key("id"), Column("summed", Boolean, nullable=False))
label_values = Table(
    "label_values",
    metadata,
    _key("label"),
    _key("id"),
    Column("value", Text, nullable=False),
    sqlite_with_rowid=False,
)
label_sets = Table("label_sets", metadata, _key("id"), Column("labels", Text, nullable=False))

# Sums over buckets of time, as JSON since no integer column holds a month of byte-nanoseconds.
sums = Table(
    "sums",
    metadata,
    _key("series"),
    _key("ticks"),  # The bucket's level, which is about its length.
    _key("tick"),  # Its first, counted from the Unix epoch.
    _key("account"),  # 0 where the series does not tell these apart, and likewise the label's value or set.
    _key("value"),
    Column("instance_type", Text, primary_key=True),
    Column("lasting", Boolean, nullable=False),  # Whether it affects later buckets.
    Column("tally", Text, nullable=False),
    Index("sums_lasting", "series", "tick", sqlite_where=OUTLASTS_MONTH, postgresql_where=OUTLASTS_MONTH),
    sqlite_with_rowid=False,
)

# The last day of the overview's charts, which no interval could give.
samples = Table("samples", metadata, _key("at"), Column("body", LargeBinary, nullable=False))

# What a server must still know when it starts with an empty state folder.
notes = Table(
    "notes", metadata, Column("name", Text, primary_key=True), Column("body", LargeBinary, nullable=False)
)


def same_interval(table: Table) -> ColumnElement[bool]:
    return (table.c.run == intervals.c.run) & (table.c.number == intervals.c.number)
