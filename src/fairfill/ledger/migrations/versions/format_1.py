"""The first format."""

from alembic import op

from fairfill.ledger.schema import metadata

revision = "1"
down_revision = None


def upgrade() -> None:
    metadata.create_all(op.get_bind())
    op.execute("INSERT INTO head VALUES (0, 0, 0, '{}')")
