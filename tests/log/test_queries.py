"""The paged query, and reading and writing the log at the same time."""

import random
import shutil
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from sufficio.inputs.datasets import read_dataset
from sufficio.log import export, schema
from sufficio.log.database import LogDatabase
from sufficio.log.labels import Label, store_labels
from sufficio.log.queries import AuditQuery, Order, read_audits, read_page, series_in
from tests.compatibility.copies import copy_sqlite_log
from tests.support.images import patch_image
from tests.support.in_process import metric, served, until
from tests.support.logs import rows_of
from tests.support.traffic import scenes, write_dataset

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)
KEYS = {
    Order.NEWEST: lambda row: row.time,
    Order.RISKIEST: lambda row: -1 if row.error_risk is None else row.error_risk,
    Order.SMALLEST_MARGIN: lambda row: -row.margin,
    Order.SMALLEST_AREA: lambda row: -2 if row.area is None else -row.area,
}


def add_rows(database, rows):
    with database.transaction() as connection:
        connection.execute(
            schema.audits.insert(), [{each.name: getattr(row, each.name) for each in schema.audits.c} for row in rows]
        )


@pytest.fixture
def filled(log, tmp_path):
    """Sixty audits with many ties and gaps, and a label on every fifth."""
    (tmp_path / "sample").mkdir()
    template, rng = rows_of(copy_sqlite_log(tmp_path / "sample"))[0], random.Random(0)
    rows = [
        replace(
            template,
            id=f"{rng.getrandbits(64):016x}",
            request_id=f"r{index}",
            time=NOON + timedelta(seconds=rng.randrange(6)),
            source=rng.choice(["", "dock"]),
            flagged=rng.random() < 0.5,
            extra_search=rng.random() < 0.2,
            margin=rng.choice([0.0, 0.1, 1 / 3]),
            area=rng.choice([None, 0.0, 0.7]),
            error_risk=rng.choice([None, 0.0, 0.3]),
            true_label=None if index % 5 else "red",
        )
        for index in range(60)
    ]
    with closing(LogDatabase(log)) as database:
        database.prepare()
        add_rows(database, rows)
        store_labels(database, [Label(row.request_id, row.model, "red") for row in rows if row.true_label])
        yield database, rows


def test_pages_of_any_size_give_each_row_once_and_in_order(filled, monkeypatch):
    database, rows = filled
    for order, size in product(Order, (1, 7, 60, 61)):
        monkeypatch.setattr("sufficio.log.queries._PAGE_ROWS", size)
        expected = sorted(rows, key=lambda row: (KEYS[order](row), row.id), reverse=True)
        assert list(read_audits(database, AuditQuery(), order, with_evidence=True)) == expected
        assert [row.id for row in read_audits(database, AuditQuery(), order, limit=9)] == [
            row.id for row in expected[:9]
        ]


def test_each_filter_and_its_opposite(filled):
    database, rows = filled
    for query, holds in (
        (AuditQuery(source=""), lambda row: row.source == ""),
        (AuditQuery(flagged=False), lambda row: not row.flagged),
        (AuditQuery(labelled=True), lambda row: row.true_label),
        (AuditQuery(labelled=False), lambda row: not row.true_label),
        (AuditQuery(has_fair_area=True), lambda row: row.area is not None and not row.extra_search),
        (AuditQuery(has_fair_area=False), lambda row: row.area is None or row.extra_search),
        (AuditQuery(min_risk=0), lambda row: row.error_risk is not None),
        (AuditQuery(until=NOON), lambda row: row.time == NOON),
        (AuditQuery(ids=[rows[3].id]), lambda row: row is rows[3]),
    ):
        expected = {row.id for row in rows if holds(row)}
        assert {row.id for row in read_audits(database, query)} == expected
        assert 0 < sum(series.count for series in series_in(database, query)) == len(expected) < len(rows)


def test_rows_written_meanwhile_do_not_shift_a_page(filled):
    database, rows = filled
    first = read_page(database, AuditQuery(), size=25)
    add_rows(database, [replace(rows[0], id="new", time=NOON + timedelta(days=1))])
    rest = read_page(database, AuditQuery(), after=first.next)
    assert (sorted(row.id for row in first.audits + rest.audits), rest.next) == (sorted(row.id for row in rows), None)


async def test_an_export_keeps_its_images_while_the_log_is_written(colours, log, cli, tmp_path, monkeypatch):
    async with served([colours], log) as (client, _):
        for image in scenes(0, 6):
            await client.audit(image)
    database, rows, find_images = LogDatabase.open(log), rows_of(log), export.LoggedImages

    def find_images_as_a_server_writes(*arguments):
        add_rows(database, [replace(row, id=f"new-{row.id}", time=datetime.now(UTC)) for row in rows[:3]])
        return find_images(*arguments)

    monkeypatch.setattr(export, "LoggedImages", find_images_as_a_server_writes)
    done = cli(
        "log",
        "export",
        "--log",
        log,
        "--limit",
        3,
        "--images",
        write_dataset(tmp_path / "mine", 6),
        "-o",
        tmp_path / "out",
    )
    assert "3 audits with their images" in done.out
    assert [row.file.read_bytes() for row in read_dataset(tmp_path / "out")] == scenes(0, 6)[:2:-1]


@pytest.mark.parametrize("table", ["sufficio_audits (request_id)", "sufficio_models (version)"])
async def test_a_row_that_breaks_a_constraint_does_not_block_the_log(colours, log, tmp_path, table):
    with closing(LogDatabase(log)) as database:
        database.prepare()
        with database.transaction() as connection:
            connection.exec_driver_sql(f"CREATE UNIQUE INDEX theirs ON {table}")
    async with served([colours, shutil.copytree(colours, tmp_path / "twin")], log) as (client, server):
        for request_id in ("first", "first", "last"):
            await client.audit(patch_image(), model="colours", request_id=request_id, budget=0)
        await until(lambda: not metric(server, "sufficio_log_buffered") or not metric(server, "sufficio_log_up"))
        assert metric(server, "sufficio_log_up") == 1
    kept = [row.request_id for row in rows_of(log)]
    assert kept == (["first", "last"] if "audits" in table else ["first", "first", "last"])
    assert metric(server, "sufficio_log_dropped_total") == 3 - len(kept)
