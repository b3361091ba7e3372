"""Alembic runs this file to migrate. The caller holds the transaction, and the lock that keeps other replicas out."""

from alembic import context

from sufficio.log.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
