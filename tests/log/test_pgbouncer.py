"""The log behind a real PgBouncer in transaction mode, where nothing of a session outlives its transaction."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from sufficio.log.database import LogDatabase
from tests.compatibility.copies import copy_postgres_log
from tests.support.images import patch_image
from tests.support.in_process import served, until
from tests.support.logs import rows_of
from tests.support.postgres import running_pgbouncer

LEFT_IN_A_SESSION = """
SELECT name FROM pg_prepared_statements
UNION ALL SELECT name FROM pg_cursors WHERE is_holdable
UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN
    ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't'
UNION ALL SELECT pg_listening_channels()
"""


@pytest.fixture(scope="module")
def pooled(postgres):
    with running_pgbouncer(postgres) as port:
        yield lambda url: url.replace(f":{postgres.port}/", f":{port}/")


def session_state(url):
    """What both of the pool's connections hold, but for the settings that PgBouncer itself keeps for each client."""
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        return [row for each in (first, second) for row in each.execute(LEFT_IN_A_SESSION).fetchall()]


async def test_two_replicas_write_and_the_commands_read(postgres, pooled, colours, cli, tmp_path, caplog):
    log = pooled(postgres.new_database())
    async with served([colours], log) as (first, _), served([colours], log) as (second, _):
        # Each is a transaction, and psycopg would prepare a statement that it has run five times.
        for number in range(8):
            client = (first, second)[number % 2]
            await client.audit(patch_image(), request_id=f"r{number}", budget=0)
            await until(lambda number=number: len(rows_of(log)) > number)
            await asyncio.gather(*(each.feedback(f"r{number}", "red") for each in (first, second)))
    assert [row.request_id for row in rows_of(log)] == [f"r{number}" for number in range(8)]
    assert [each.message for each in caplog.records if each.name.startswith("sufficio.log")] == []
    for command in (["report", "-o", tmp_path / "report.html"], ["log", "show", "r3"]):
        result = cli(*command, "--log", log)
        assert result.status == 0, result.err
    assert session_state(log) == []


def test_replicas_migrate_a_released_log_at_once(postgres, pooled):
    log = pooled(copy_postgres_log(postgres))

    def is_behind_once_opened(_):
        with closing(LogDatabase.open(log)) as database:
            return database.is_behind

    with ThreadPoolExecutor(4) as replicas:
        assert not any(replicas.map(is_behind_once_opened, range(4)))
    assert session_state(log) == []
