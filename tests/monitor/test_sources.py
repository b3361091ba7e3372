"""The signals of each source, on a real server."""

import asyncio
import shutil
import subprocess
import time

import numpy as np
import pytest
from PIL import PngImagePlugin
from prometheus_client import generate_latest

import sufficio
from sufficio.audit.image_properties import PROPERTY_NAMES
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, read_audits
from sufficio.monitor.sources import source_monitor
from tests.support.cameras import FIRST, LABELS, SECOND, THIRD, frame, inspection_model
from tests.support.images import encode
from tests.support.in_process import until
from tests.support.lines import line_of
from tests.support.servers import program


async def test_the_broken_camera_is_named_with_its_cause_and_its_harm_until_it_recovers(watched):
    async with line_of(watched) as line:
        await line.send_all(40)
        assert line.alarms == line.causes == {}
        assert line.value("estimated_accuracy") > 0.9

        await line.send(8, SECOND, "blur")
        assert ("input" in line.alarms[SECOND], line.causes) == (True, {SECOND: "blur"})
        await line.send(40, SECOND, "blur")
        await line.send(10, FIRST)
        assert line.alarms == {SECOND: {"input", "harm"}}
        # Blur erases every speckle, so half of the answers are wrong.
        low, estimate, high = (line.value(f"estimated_accuracy{end}", SECOND) for end in ("_low", "", "_high"))
        assert (low < 0.5 < high, estimate) == (True, pytest.approx(0.5, abs=0.12))

        await line.send(30, SECOND)
        assert line.alarms == line.causes == {}
        assert line.value("estimated_accuracy", SECOND) > 0.9


async def test_each_fault_gets_its_own_cause(watched):
    async with line_of(watched) as line:
        for fault in ("noise", "dark", "bright", "contrast", "colour", "compression", "size", "blank"):
            await line.send(15, fault=fault)
            assert (line.causes, "input" in line.alarms[FIRST]) == ({FIRST: fault}, True)
            await line.send(45)
            assert line.alarms == {}, fault


async def test_a_harmless_change_is_no_harm_when_the_mix_of_classes_moves_later_but_a_worse_one_is(watched):
    async with line_of(watched) as line:
        await line.send(110, fault="colour")
        assert line.alarms == {FIRST: {"input"}}
        await line.send(100, fault="colour", defective=True)
        assert line.alarms == {FIRST: {"input"}}
        await line.send(100, fault="colour")
        await line.send(80, fault="dark")
        assert line.alarms == {FIRST: {"input", "harm"}}


async def test_lots_daylight_one_odd_frame_and_one_part_seen_many_times_raise_nothing(watched):
    async with line_of(watched) as line:
        seen = []
        for lot in range(8):
            await line.send(10, defective=lot % 4)
            seen.append(line.alarms)
        await line.send(1, fault="blank")
        seen.append(line.alarms)
        for seed, gain in enumerate(1 + 0.1 * np.sin(np.arange(150) / 20)):
            await line.client.audit((gain * frame(seed)).clip(0, 255).astype(np.uint8), source=FIRST, budget=0)
            seen.append(line.alarms)
        for part in range(4):
            for jitter in np.random.default_rng(part).integers(-1, 2, (30, 64, 64, 3)):
                await line.client.audit((frame(part) + jitter).clip(0, 255).astype(np.uint8), source=FIRST, budget=0)
            seen.append(line.alarms)
    assert not any(seen)


async def test_the_harm_threshold_is_a_setting(watched):
    async with line_of(watched, harm_threshold=0.7) as line:
        await line.send(60, fault="blur")
        assert (line.alarms, line.samples("harm_threshold")[0].value) == ({FIRST: {"input"}}, 0.7)


async def test_requests_count_whatever_their_search_unless_unmonitored(watched):
    async with line_of(watched) as line:
        await line.send(10, FIRST, "dark", budget=0)
        await line.send(10, SECOND, "dark", budget=7, sample_rate=1)
        await line.send(10, THIRD, "dark", unmonitored=True)
        assert line.causes == {FIRST: "dark", SECOND: "dark"}


async def test_areas_drift_for_one_source(watched):
    async with line_of(watched) as line:
        await line.send(30, SECOND, sample_rate=None)
        await line.send(60, FIRST, "size", defective=True, sample_rate=None)
        assert ("mps_area" in line.alarms[FIRST], SECOND in line.alarms) == (True, False)
        counts = {each.labels["class"]: each.value for each in line.samples("class_area_rank_count")}
        assert (set(counts), sum(counts.values())) == (set(LABELS), 90)


@pytest.mark.parametrize("bundle", ["inspection", "watched"])
async def test_a_repeated_frame_is_frozen_with_or_without_a_reference(bundle, request):
    def with_a_clock(seconds):
        (info := PngImagePlugin.PngInfo()).add_text("time", str(seconds))
        return encode(frame(1), pnginfo=info)

    async with line_of(request.getfixturevalue(bundle)) as line:
        for attempt in range(10):
            await line.client.audit(frame(1), source="retries", request_id="one")
            await line.client.audit(frame(1), source="tries budgets", budget=attempt)
            await line.client.audit(frame(1), source=f"camera {attempt}")
            await line.client.audit(with_a_clock(attempt), source="stuck")
            await line.client.audit(frame(attempt % 3), source="loops")
        assert line.alarms == {"stuck": {"frozen"}, "loops": {"frozen"}}
        assert set(line.causes.values()) == {"frozen"}
        await line.send(1, source="stuck")
        assert "stuck" not in line.alarms


async def test_a_black_camera_pages_whether_or_not_its_sensor_is_noisy(watched):
    async with line_of(watched) as line:
        await line.send(6, FIRST, "blank")
        for _ in range(6):
            await line.client.audit(np.zeros((64, 64, 3), np.uint8), source=SECOND)
        assert line.alarms == {FIRST: {"input", "frozen"}, SECOND: {"input", "frozen"}}
        assert line.causes == {FIRST: "blank", SECOND: "blank"}


async def test_a_new_source_is_new_and_not_broken_unless_it_hurts_or_changes(watched):
    async with line_of(watched) as line:
        await line.send(60, fault="size", source="sharper")
        await line.send(60, fault="blur", source="blurred")
        await line.send(60, source="usual")
        await line.send(1)
        assert line.alarms == {"blurred": {"input", "harm"}}
        assert [line.value("new", source) for source in ("sharper", "usual", FIRST)] == [1, 1, 0]
        assert line.value("input_shift", "sharper") > 1
        await line.send(15, fault="size", source="usual")
        assert line.alarms["usual"] == {"input"}


async def test_neither_a_reload_nor_a_restart_hides_a_fault(watched, tmp_path):
    bundle = shutil.copytree(watched, tmp_path / "parts")
    async with line_of(bundle) as line:
        await line.send(40, fault="blur")
        (bundle / "manifest.json").touch()
        line.server.engine.repository.reload_now()
        await until(lambda: any(each.value for each in line.samples("reloads_total")))
        assert line.alarms == {FIRST: {"input", "harm"}}
    async with line_of(bundle) as line:
        await line.send(300, fault="blur")
        assert line.alarms == {FIRST: {"input", "harm"}}


async def test_sources_are_bounded_and_expire_and_known_ones_keep_their_place(watched, monkeypatch):
    def sources():
        return {each.labels["source"]: each.value for each in line.samples("source_requests_total")}

    async with line_of(watched, max_sources=3) as line:
        for number in range(10):
            await line.send(1, source=f"stranger {number}")
        await line.send(10, THIRD, "dark")
        assert sources() == {"stranger 1": 1, "stranger 2": 1, "(other)": 7, THIRD: 10}
        assert line.causes == {THIRD: "dark"}

        an_hour_on = time.monotonic() + 3601
        monkeypatch.setattr(source_monitor, "monotonic", lambda: an_hour_on)
        assert sources() == line.alarms == {}
        await line.send(1, source="")
        assert sources() == {"": 1}


@pytest.mark.external
async def test_a_sources_text_stays_text(watched):
    async with line_of(watched) as line:
        await line.send(10, THIRD, "dark")
        await line.send(1, source='x\0"} 1\nsufficio_forged{a="')
        line.server.engine.repository.get("").sources.state_of("half of a pair \ud83d")
        text = generate_latest(line.server.engine.registry)
    command = [program("promtool"), "check", "metrics"]
    check = await asyncio.to_thread(subprocess.run, command, input=text, capture_output=True)
    assert (check.returncode, b"\nsufficio_forged" in text) == (0, False), check.stderr


async def test_a_black_box_is_watched_by_its_images_properties(make_bundle, camera_images):
    bundle = make_bundle(inspection_model(), labels=LABELS, black_box=True)
    assert "watched by their image properties" in sufficio.calibrate(bundle, camera_images, budget=0).summary
    async with line_of(bundle) as line:
        await line.send_all(30)
        await line.send(50, SECOND, "blur")
        assert (line.alarms, line.causes) == ({SECOND: {"input", "harm"}}, {SECOND: "blur"})


async def test_a_bundle_that_lost_its_early_layers_is_still_watched(watched, tmp_path, caplog):
    bundle = shutil.copytree(watched, tmp_path / "parts", ignore=shutil.ignore_patterns("early-layers-*"))
    async with line_of(bundle) as line:
        await line.send(15, fault="dark")
        assert (line.causes, "copy the whole bundle" in caplog.text) == ({FIRST: "dark"}, True)


async def test_the_log_has_the_properties_and_the_report_names_the_sources(watched, log, tmp_path):
    async with line_of(watched, log) as line:
        await line.send_all(5)
        await line.send(40, THIRD, "blur")
        for _ in range(8):
            await line.client.audit(frame(1), source=SECOND)
    rows = list(read_audits(LogDatabase.open(log), AuditQuery(source=THIRD), with_inputs=True))
    blurred, sharp = rows[0], rows[-1]
    assert (blurred.source_alarms, blurred.cause, sharp.source_alarms, sharp.cause) == (
        ["input", "harm"],
        "blur",
        [],
        None,
    )
    assert (set(sharp.properties), sharp.properties["size"]) == (set(PROPERTY_NAMES), 64)
    assert blurred.properties["sharpness"] < 0.8 * sharp.properties["sharpness"]

    result = sufficio.report(log=log, output=tmp_path / "report.html")
    assert result.findings[0].startswith(f"Pictures from {SECOND} froze on one frame")
    assert result.findings[1].startswith(f"Pictures from {THIRD} became blurred")
    assert ("probably fallen" in result.findings[1], "<b>{x}" in result.file.read_text()) == (True, False)
    assert not any(FIRST in finding for finding in result.findings)
