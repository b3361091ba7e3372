"""Brings a log's tables up to date with Alembic. `docs/development.md` says how to add a revision.

Revisions only add tables and optional columns. So an earlier release goes on writing during a rollout, and this one
writes to a log that a later release has migrated.
"""

import threading
from pathlib import Path

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from sufficio.log import schema

# A name of our own, since the database may hold another program's tables too.
VERSION_TABLE = "sufficio_revision"
REVISION_FOLDERS = [Path(__file__).with_name("versions")]

_FIRST_REVISION = "0001"
# Alembic keeps the migration under way in a module's globals.
_one_at_a_time = threading.Lock()


def is_behind(connection: sql.Connection) -> bool:
    """Whether a log that has tables lacks some of our revisions. One that we do not know is a later release's."""
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    _newest, *earlier = (
        script.revision for script in ScriptDirectory.from_config(_config(connection)).walk_revisions()
    )
    # The first release recorded no revision.
    return (context.get_current_revision() or _FIRST_REVISION) in earlier


def create(connection: sql.Connection) -> None:
    schema.metadata.create_all(connection)
    connection.execute(schema.versions.insert(), {"version": schema.SCHEMA_VERSION})
    with _one_at_a_time:
        command.stamp(_config(connection), "head")


def upgrade(connection: sql.Connection) -> None:
    with _one_at_a_time:
        command.upgrade(_config(connection), "head")


def _config(connection: sql.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "sufficio.log:migrations")
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", "\n".join(map(str, REVISION_FOLDERS)).replace("%", "%%"))
    return config
