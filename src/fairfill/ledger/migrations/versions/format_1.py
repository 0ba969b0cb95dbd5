"""The first format. It stays as it is when `fairfill.ledger.schema` changes."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, Text, text

revision = "1"
down_revision = None

_TYPES: dict[str, Any] = {
    "key": BigInteger().with_variant(Integer, "sqlite"),
    "textkey": Text,
    "number": BigInteger,
    "optional": BigInteger,
    "flag": Boolean,
    "text": Text,
}


def _table(name: str, /, rowid: bool = True, **kinds: str) -> None:
    columns: list[Column[Any]] = [
        Column(
            column, _TYPES[kind], primary_key="key" in kind, nullable=kind == "optional", autoincrement=False
        )
        for column, kind in kinds.items()
    ]
    op.create_table(name, *columns, sqlite_with_rowid=rowid)


def upgrade() -> None:
    _table("head", epoch="key", last_seen="number", longest_life="number", counts="text")
    op.execute("INSERT INTO head VALUES (0, 0, 0, '{}')")
    _table("accounts", id="key", account="text")
    _table("account_terms", rowid=False, term="key", account="key")

    _table(
        "applications",
        run="key",
        account="number",
        state="text",
        submitted="number",
        first_start="optional",
        finished="optional",
        wait="optional",
        elapsed="optional",
        rolled="flag",
        app="number",
        name="text",
        record="text",
    )
    op.create_index("applications_app", "applications", ["app"])
    op.create_index("applications_rolled", "applications", ["rolled", "first_start", "account"])
    finished = text("finished IS NOT NULL")
    for name, columns in {
        "applications_submitted": "state submitted run finished account name",
        "applications_finished": "state finished run submitted account name",
        "applications_wait": "state wait run submitted finished account name",
        "applications_elapsed": "state elapsed run submitted finished account name",
        "applications_account_submitted": "account state submitted run finished",
        "applications_account_finished": "account state finished run submitted",
    }.items():
        op.create_index(
            name, "applications", columns.split(), sqlite_where=finished, postgresql_where=finished
        )

    _table(
        "intervals",
        rowid=False,
        run="key",
        number="key",
        account="number",
        task="number",
        started="number",
        ended="optional",
        estimated="flag",
        time_limit="optional",
        rolled="flag",
        shape="text",
    )
    op.create_index("intervals_task", "intervals", ["task"])
    op.create_index("intervals_started", "intervals", ["rolled", "started", "account"])
    op.create_index("intervals_ended", "intervals", ["rolled", "ended", "started", "account"])
    _table("details", run="key", number="key", ended="optional", detail="text")
    op.create_index("ix_details_ended", "details", ["ended"])
    _table(
        "measurements",
        rowid=False,
        run="key",
        number="key",
        measured_at="number",
        cpu_time="number",
        peak_memory="number",
    )
    for name in "rollups", "pooled_rollups":
        _table(
            name,
            rowid=False,
            hours="key",
            hour="key",
            account="key",
            instance_type="textkey",
            lasting="flag",
            tally="text",
        )
