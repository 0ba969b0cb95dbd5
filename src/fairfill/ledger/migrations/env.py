"""Alembic runs this, on the connection that `Database` hands it."""

from alembic import context

from fairfill.ledger.schema import VERSION_TABLE, metadata

context.configure(
    context.config.attributes["connection"], target_metadata=metadata, version_table=VERSION_TABLE
)
context.run_migrations()
