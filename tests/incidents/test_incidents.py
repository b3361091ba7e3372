"""Incidents, from a real server's log of three cameras."""

import json
import shlex
import shutil
import subprocess
import uuid
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import sufficio
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import reference_files, references_for
from sufficio.incidents.finding import find_incidents
from sufficio.incidents.ways_out import command_line
from sufficio.log.database import LogDatabase
from sufficio.log.labels import Chosen, Label, store_labels
from sufficio.log.queries import AuditQuery
from sufficio.log.schema import audits
from sufficio.log.summaries import model_windows
from sufficio.reporting.fleet import Health, source_rows
from sufficio.reporting.traffic import read_traffic
from tests.support.cameras import FIRST, LABELS, LOOKS, SECOND, THIRD, frame, inspection_model
from tests.support.lines import line_of
from tests.support.logs import rows_of


def incidents_in(log, **filters):
    with closing(LogDatabase.open(log)) as database:
        return find_incidents(database, model_windows(database, AuditQuery(**filters)))


def told(log, **filters):
    return [(each.sources, each.kind, each.causes[0], each.open) for each in incidents_in(log, **filters)]


def insert(log, rows):
    with closing(LogDatabase.open(log)) as database, database.transaction() as connection:
        values = [{name: getattr(row, name) for name in audits.c.keys()} | {"id": uuid.uuid4().hex} for row in rows]  # noqa: SIM118
        connection.execute(audits.insert(), values)


def label(log, rows, *, right, chosen=Chosen.RANDOM):
    labels = [Label(row.request_id, row.model, LABELS[row.class_index ^ (not right)], chosen) for row in rows]
    with closing(LogDatabase.open(log)) as database:
        store_labels(database, labels)


@pytest.fixture
def bundle(watched, tmp_path):
    return shutil.copytree(watched, tmp_path / "parts")


async def test_clean_traffic_has_none_whatever_its_mix_of_classes(watched, cli, log, tmp_path):
    async with line_of(watched, log) as line:
        await line.send_all(40, sample_rate=None)
        await line.send(60, SECOND, defective=True)
    printed = json.loads(cli("report", "--log", log, "--json", "-o", page := tmp_path / "page.html").out)
    assert printed["incidents"] == []
    assert (
        "No incident." in page.read_text(),
        'class="shifted"' in page.read_text().split('id="classes"')[1].split("</section>")[0],
    ) == (True, False)


async def test_each_fault_is_one_incident_worst_first_and_dated_before_its_alarm(watched, cli, log, tmp_path):
    async with line_of(watched, log) as line:
        await line.send_all(30)
        await line.send(40, FIRST, "noise")
        await line.send(40, THIRD, "green speckles")
        for _ in range(10):
            await line.client.audit(frame(1, SECOND), source=SECOND, sample_rate=0)
    printed = json.loads(cli("report", "--log", log, "--json", "-o", tmp_path / "page.html").out)["incidents"]
    assert [(each["sources"], each["kind"]) for each in printed] == [
        ([SECOND], "frozen"),
        ([THIRD], "harm"),
        ([FIRST], "input"),
    ]
    assert [printed[0]["causes"], printed[2]["causes"][0]] == [["frozen"], "noise"]
    assert [each["ways_out"][0]["name"] for each in printed[::2]] == ["fix", "fix"]
    for each in printed:
        own = sorted(row.time for row in rows_of(log) if row.source == each["sources"][0])
        assert abs(own.index(datetime.fromisoformat(each["since"])) - 30) <= 2
    # A window that opens in the middle of an incident still says when it began.
    later = incidents_in(log, source=FIRST, since=own[50])
    assert [each.since for each in later] == [datetime.fromisoformat(printed[2]["since"])]


async def test_equally_blurred_cameras_are_one_incident_that_closes_by_itself(watched, log):
    async with line_of(watched, log) as line:
        await line.send_all(20)
        await line.send_all(30, fault="blur")
        await line.send(60, FIRST)
    (incident,) = incidents_in(log)
    assert (set(incident.sources), incident.causes[0], incident.open) == (set(LOOKS), "blur", True)
    assert [each.source for each in incident.by_source if not each.open] == [FIRST]
    async with line_of(watched, log) as line:
        await line.send_all(15)
    (incident,) = incidents_in(log)
    assert (incident.open, incident.ways_out, "normal again" in incident.summary) == (False, (), True)


async def test_a_dead_camera_is_never_green_even_with_no_reference_and_each_model_is_covered(
    inspection, watched, tmp_path
):
    log = tmp_path / "log.db"
    for bundle in (shutil.copytree(inspection, tmp_path / "uncalibrated"), watched):
        async with line_of(bundle, log) as line:
            await line.send(10, FIRST)
            await line.send(12, SECOND, "blank")
    with closing(LogDatabase.open(log)) as database:
        windows = model_windows(database, AuditQuery())
        incidents = find_incidents(database, windows)
        rows = [[(row.totals.source, row.health) for row in source_rows(database, each, incidents)] for each in windows]
    assert {(each.model, each.causes[0]) for each in incidents} == {("parts", "blank"), ("uncalibrated", "blank")}
    assert rows == [[(SECOND, Health.FROZEN), (FIRST, health)] for health in (Health.NORMAL, Health.UNWATCHED)]


async def test_sources_that_share_one_monitor_are_not_blamed_for_each_other(watched, tmp_path):
    async with line_of(watched, log := tmp_path / "log.db", max_sources=1) as line:
        await line.send(5, FIRST)
        for _ in range(20):
            await line.send(3, SECOND, "dark", source="broken")
            await line.send(1, SECOND, source="sound")
        assert "(other)" in line.alarms
    assert told(log) == []


async def test_a_brief_alarm_counts_for_less_the_more_audits_there_are(watched, tmp_path):
    async with line_of(watched, log := tmp_path / "log.db") as line:
        await line.send(30, FIRST)
    calm = rows_of(log, with_inputs=True)[0]
    weak = {"signal": "input", "source_alarms": ["input"], "cause": "dark", "input_shift": 1.2}
    insert(log, [replace(calm, time=datetime.now(UTC) + timedelta(seconds=step), **weak) for step in range(10)])
    assert len(incidents_in(log)) == 1
    insert(log, [replace(calm, source=f"other-{index % 50}") for index in range(3000)])
    assert incidents_in(log) == []


async def test_thousands_of_alarms_are_counted_in_slices_and_a_sample_has_every_source(watched, log):
    async with line_of(watched, log) as line:
        await line.send(20, FIRST)
        await line.send(30, FIRST, "dark")
    rows = sorted(rows_of(log, with_inputs=True), key=lambda row: row.time)
    start = rows[-1].time + timedelta(seconds=1)

    def made(index):
        # Two cameras take turns, and so do the classes within each. A third sends only three frames.
        source, is_dark = "rare" if index % 4001 == 7 else "ab"[index % 2], index % 2 and index > 1000
        template = rows[-1] if is_dark and source == "b" else rows[10]
        return replace(template, source=source, class_index=index // 2 % 2, time=start + timedelta(seconds=index))

    insert(log, map(made, range(12_000)))
    (incident,) = incidents_in(log, since=start)
    assert (incident.sources, incident.causes[0], incident.by_source[0].audits) == (("b",), "dark", 5499)
    assert abs(incident.since - start - timedelta(seconds=1001)) <= timedelta(seconds=4)
    with closing(LogDatabase.open(log)) as database:
        traffic = read_traffic(database, *model_windows(database, AuditQuery(start)), 3000)
    for source in "ab":
        classes = [row.audit.class_index for row in traffic.rows if row.audit.source == source]
        assert (len(classes), sum(classes)) == (pytest.approx(1500, abs=5), pytest.approx(750, abs=30))
    assert sum(row.audit.source == "rare" for row in traffic.rows + traffic.top_up) == 3


async def test_only_random_labels_settle_whether_it_hurts(watched, tmp_path):
    async with line_of(watched, log := tmp_path / "log.db") as line:
        await line.send(20, FIRST)
        await line.send(60, FIRST, "colour")
    latest = sorted(rows_of(log), key=lambda row: row.time)[30:]
    label(log, latest[:20], right=False, chosen=Chosen.PICKED)
    (incident,) = incidents_in(log)
    assert (incident.hurts, incident.by_source[0].measured) == (False, None)
    assert (
        "0%</b>"
        not in sufficio.report(log=log, output=tmp_path / "page.html")
        .file.read_text()
        .split("Measured accuracy")[-1][:40]
    )
    label(log, latest[20:30], right=False)
    (incident,) = incidents_in(log)
    assert (incident.hurts, "10 random labels put accuracy at 0%, down from" in incident.summary) == (True, True)


async def test_the_command_for_a_harmless_change_closes_the_incident_and_can_be_undone(bundle, cli, tmp_path):
    async with line_of(bundle, log := tmp_path / "log.db") as line:
        await line.send_all(15)
        await line.send(80, SECOND, "colour")
    (incident,), before = incidents_in(log), reference_files(bundle)[0].read_text()
    (command,) = next(way.commands for way in incident.ways_out if way.name == "accept")
    done = cli(*shlex.split(command)[1:])
    assert done.status == 0, done.err
    async with line_of(bundle, log) as line:
        await line.send(40, SECOND, "colour")
    assert told(log) == [((SECOND,), "input", "colour", False)]
    assert "a new reference ended the alarm" in incidents_in(log)[0].summary
    assert cli("reference", "restore", bundle).status == 0
    assert reference_files(bundle)[0].read_text() == before


async def test_a_harmful_window_is_refused_unless_left_out_cleared_by_labels_or_forced(bundle, cli, tmp_path):
    async with line_of(bundle, log := tmp_path / "log.db") as line:
        await line.send_all(25)
        await line.send(100, FIRST, "green speckles")
    command, before = ("calibrate", bundle, "--from-log", "--log", log), reference_files(bundle)[0].read_text()
    for flags in ((), ("--source", FIRST, "--only-source")):
        refused = cli(*command, *flags)
        assert (refused.status, "seems harmful" in refused.err, FIRST in refused.err, "--force" in refused.err) == (
            1,
            True,
            True,
            True,
        )
    assert reference_files(bundle)[0].read_text() == before
    assert cli(*command, "--source", SECOND, "--only-source").status == 0
    assert cli(*command, "--source", FIRST, "--only-source", "--force").status == 0
    label(log, sorted(rows_of(log), key=lambda row: row.time)[-85:], right=True)
    assert cli(*command, "--source", FIRST, "--only-source").status == 0


def accept(incident, cli):
    commands = next(way.commands for way in incident.ways_out if way.name == "accept")
    return [cli(*shlex.split(command)[1:]).status for command in commands]


async def test_one_fault_after_another_is_its_own_incident_with_its_own_labels(bundle, cli, tmp_path):
    async with line_of(bundle, log := tmp_path / "log.db") as line:
        for frames, fault in ((20, None), (80, "noise"), (70, "blur"), (70, "size")):
            await line.send(frames, FIRST, fault)
    rows = rows_of(log)
    label(log, rows[25:95], right=True)
    size, blur, noise = incidents = incidents_in(log)
    found = [(each.causes[0], each.by_source[0].ending, each.by_source[0].labels) for each in incidents]
    assert found == [("size", None, 0), ("blur", "another fault", 0), ("noise", "another fault", 70)]
    assert (blur.hurts, noise.hurts, rows[170].time <= size.since <= rows[185].time) == (True, False, True)
    assert (
        "seems harmful" in cli("calibrate", bundle, "--from-log", "--log", log, "--source", FIRST, "--only-source").err
    )


@pytest.mark.parametrize(
    ("source", "options", "settings"), [("", {}, {}), (SECOND, {"budget": 0}, {}), (SECOND, {}, {"budget": 0})]
)
async def test_accepting_needs_no_source_and_no_search_and_leaves_the_others_alone(
    bundle, cli, tmp_path, source, options, settings
):
    async with line_of(bundle, log := tmp_path / "log.db", **settings) as line:
        await line.send(10, FIRST)
        await line.send(60, SECOND, "size", source=source, **options)
    (incident,), (before,) = incidents_in(log), references_for(open_bundle(bundle)).values()
    assert (incident.by_source[0].normal_accuracy is not None, accept(incident, cli)) == (True, [0])
    (after,) = references_for(open_bundle(bundle)).values()
    assert after.reference.inputs.sources[FIRST] == before.reference.inputs.sources[FIRST]
    assert after.reference.areas == before.reference.areas
    async with line_of(bundle, log, **settings) as line:
        await line.send(30, SECOND, "size", source=source, **options)
        assert line.alarms == {}


async def test_after_a_promotion_the_old_versions_labels_do_not_count(bundle, make_bundle, cli, tmp_path):
    new = shutil.copytree(make_bundle(inspection_model(minds_green=False), labels=LABELS), tmp_path / "parts-2")
    async with line_of(bundle, log := tmp_path / "log.db") as line:
        await line.send(40, FIRST, "green speckles")
    label(log, rows_of(log), right=False)
    assert [cli("version", *each).status for each in (("try", bundle, new), ("promote", bundle))] == [0, 0]
    async with line_of(bundle, log) as line:
        await line.send(15, FIRST, "green speckles")
    with closing(LogDatabase.open(log)) as database:
        (window,) = model_windows(database, AuditQuery())
        (incident,) = incidents = find_incidents(database, [window])
        (row,) = source_rows(database, window, incidents)
    assert (row.measured.labelled, incident.by_source[0].labels > 30, incident.by_source[0].ending) == (
        0,
        True,
        "new version",
    )
    refused = cli("repair", "refit", bundle, tmp_path, "--home", tmp_path, "-o", new)
    assert (refused.status, "name a new folder" in refused.err) == (1, True)


@pytest.mark.parametrize("name", [THIRD, "a b; $(echo c) 'd'", "\x1b[2J é"])
def test_a_shell_reads_a_sources_name_in_a_command_as_it_was(name):
    line = command_line(name)
    assert line.isprintable()
    script = f'sufficio() {{ printf %s "$1"; }}; {line}'
    assert subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout == name.encode()
