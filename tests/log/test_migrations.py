"""The log's migrations, on SQLite and PostgreSQL, starting from what the first release stored."""

import asyncio
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

import sufficio
from sufficio.errors import UnavailableError
from sufficio.log import migrations, schema
from sufficio.log.database import LogDatabase
from tests.compatibility.copies import copy_bundle, copy_postgres_log, copy_sqlite_log
from tests.support.images import patch_image
from tests.support.in_process import served
from tests.support.logs import rows_of

NEXT_REVISION = """
import sqlalchemy as sql
from alembic import op

revision, down_revision = "next", "{head}"


def upgrade():
    op.add_column("sufficio_audits", sql.Column("sharpness", sql.Double))
    op.execute("{then}")
"""
REPLICA = """
import pathlib, sys
from sufficio.errors import UnavailableError
from sufficio.log import migrations
from sufficio.log.database import LogDatabase

migrations.REVISION_FOLDERS.append(pathlib.Path(sys.argv[2]))
print(flush=True)
sys.stdin.read()
LogDatabase(sys.argv[1]).prepare()
"""


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.external)])
def released_log(request, tmp_path):
    if request.param == "sqlite":
        return copy_sqlite_log(tmp_path)
    return copy_postgres_log(request.getfixturevalue("postgres"))


def write_revision(folder, then="SELECT 1"):
    folder.mkdir()
    head = max(file.name[1:5] for file in migrations.REVISION_FOLDERS[0].glob("r*.py"))
    (folder / "next.py").write_text(NEXT_REVISION.format(head=head, then=then))
    return folder


def reflect(log):
    with closing(LogDatabase(log)) as database, database.transaction() as connection:
        tables = sql.MetaData()
        tables.reflect(connection)
        return tables.tables


def differences_from_schema(log):
    with closing(LogDatabase(log)) as database, database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE})
        return compare_metadata(context, schema.metadata)


def test_the_revisions_lead_to_the_schema_and_only_add(released_log):
    before = reflect(released_log)
    LogDatabase.open(released_log).close()
    assert differences_from_schema(released_log) == []
    for name, table in reflect(released_log).items():
        old = {column.name: (str(column.type), column.nullable) for column in before[name].c} if name in before else {}
        new = {column.name: (str(column.type), column.nullable) for column in table.c}
        assert old.items() <= new.items()
        assert not old or all(
            table.c[added].nullable or table.c[added].server_default for added in new.keys() - old.keys()
        )
    # The first release refuses any other number.
    assert schema.SCHEMA_VERSION == 1


async def test_replicas_migrate_at_once_and_an_earlier_release_goes_on_writing(released_log, tmp_path):
    before, bundle = rows_of(released_log), copy_bundle("calibrated", tmp_path)
    command = [sys.executable, "-c", REPLICA, released_log, write_revision(tmp_path / "revisions")]
    # This server knows nothing of the new revision.
    async with served([bundle], released_log) as (client, _):
        await client.audit(patch_image(), request_id="before")
        replicas = [
            await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            for _ in range(3)
        ]
        for replica in replicas:
            await replica.stdout.readline()
        for replica in replicas:
            replica.stdin.close()
        assert [await replica.wait() for replica in replicas] == [0] * 3
        await client.audit(patch_image(), request_id="after")
    async with served([bundle], released_log) as (client, _):
        await client.audit(patch_image(), request_id="restarted")
    assert [change[0] for change in differences_from_schema(released_log)] == ["remove_column"]
    rows = rows_of(released_log)
    assert [row for row in rows if row in before] == before
    assert [row.request_id for row in rows if row not in before] == ["before", "after", "restarted"]


def test_a_revision_that_fails_changes_nothing(released_log, tmp_path, monkeypatch):
    LogDatabase.open(released_log).close()
    broken = write_revision(tmp_path / "revisions", then="SELECT * FROM no_such_table")
    monkeypatch.setattr(migrations, "REVISION_FOLDERS", [*migrations.REVISION_FOLDERS, broken])
    with pytest.raises(UnavailableError, match="no_such_table"):
        LogDatabase.open(released_log)
    assert differences_from_schema(released_log) == []


def test_a_new_log_starts_at_the_newest_revision(log, tmp_path, monkeypatch):
    failing = write_revision(tmp_path / "100% of a folder", then="SELECT * FROM no_such_table")
    monkeypatch.setattr(migrations, "REVISION_FOLDERS", [*migrations.REVISION_FOLDERS, failing])
    with closing(LogDatabase(log)) as database:
        database.prepare()
        database.prepare()
        with database.transaction() as connection:
            assert connection.scalar(sql.text(f"SELECT version_num FROM {migrations.VERSION_TABLE}")) == "next"


def test_a_released_log_that_may_not_be_changed_is_still_read(released_log, tmp_path):
    if str(released_log).startswith("postgresql"):
        read_only = f"{released_log}?options=-cdefault_transaction_read_only%3Don"
        guard = nullcontext()
    else:
        # Root may write to any file, so its mode would not do.
        read_only, guard = released_log, refusing_writes()
    with guard:
        rows = rows_of(read_only)
        assert sufficio.report(log=read_only, model="calibrated", output=tmp_path / "report.html").audits
    assert differences_from_schema(released_log)
    assert rows == rows_of(released_log)


@contextmanager
def refusing_writes():
    def on_connect(connection, _):
        connection.execute("PRAGMA query_only = 1")

    sql.event.listen(sql.Engine, "connect", on_connect)
    try:
        yield
    finally:
        sql.event.remove(sql.Engine, "connect", on_connect)
