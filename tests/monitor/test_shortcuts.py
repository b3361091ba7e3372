"""The shortcut signal, on a model that calls a part defective for a real defect, and also for a stamp."""

import numpy as np
import pytest

import sufficio
from tests.support.cameras import FIRST, LABELS, SECOND, frame, inspection_model, write_cameras
from tests.support.images import encode
from tests.support.lines import line_of

SEARCHED = {"sample_rate": None}


def shortcuts(line):
    return {source for source, signals in line.alarms.items() if "shortcut" in signals}


async def stamp_one_in_ten(line, stamps=8):
    for _ in range(stamps):
        await line.send(5, FIRST, **SEARCHED)
        await line.send(4, SECOND, **SEARCHED)
        await line.send(1, SECOND, "stamp", defective=False, **SEARCHED)


async def test_a_stamp_that_moves_names_its_source_and_the_alarm_clears(watched):
    async with line_of(watched) as line:
        await line.send(1, SECOND, "stamp", defective=False, **SEARCHED)
        assert line.alarms == {}
        await stamp_one_in_ten(line)
        assert (line.alarms, line.causes) == ({SECOND: {"shortcut"}}, {SECOND: "shortcut"})
        await line.send(50, SECOND, **SEARCHED)
        assert shortcuts(line) == {SECOND}
        await line.send(120, SECOND, **SEARCHED)
        assert shortcuts(line) == set()


async def test_a_run_of_the_usual_defect_is_the_model_working(watched):
    async with line_of(watched) as line:
        await line.send(20, **SEARCHED)
        await line.send(150, defective=True, **SEARCHED)
        assert line.alarms == {}


async def test_a_fault_all_over_the_frame_is_no_shortcut(watched):
    async with line_of(watched) as line:
        await line.send(20, **SEARCHED)
        await line.send(40, fault="green speckles", **SEARCHED)
        assert (shortcuts(line), "harm" in line.alarms[FIRST]) == (set(), True)


@pytest.mark.parametrize("fault", ["size", "light compression"])
async def test_real_defects_that_a_slight_fault_softens_are_no_shortcut(watched, fault):
    async with line_of(watched) as line:
        await line.send(60, fault=fault, **SEARCHED)
        assert (shortcuts(line), "input" in line.alarms[FIRST]) == (set(), True)


async def test_a_stamp_on_every_frame_is_a_shortcut_though_the_input_has_changed(watched):
    async with line_of(watched) as line:
        await line.send(20, fault="stamp")
        await line.send(20, fault="stamp", **SEARCHED)
        assert line.alarms[FIRST] >= {"input", "shortcut"}


async def test_one_stamped_part_seen_many_times_has_not_come_back(watched):
    async with line_of(watched) as line:
        await line.send(20, **SEARCHED)
        for jitter in np.random.default_rng(0).integers(-1, 2, (20, 64, 64, 3)):
            await line.client.audit((frame(0, fault="stamp") + jitter).clip(0, 255).astype(np.uint8), source=FIRST)
        await line.send(1)
        assert shortcuts(line) == set()


@pytest.mark.parametrize(("black_box", "stamped_in_reference"), [(True, False), (False, True)])
async def test_a_black_box_shows_it_too_but_not_a_reference_that_had_it(
    make_bundle, tmp_path, black_box, stamped_in_reference
):
    bundle, images = make_bundle(inspection_model(), labels=LABELS, black_box=black_box), tmp_path / "images"
    write_cameras(images, 120)
    for seed in range(0, 40 * stamped_in_reference, 2):
        (images / f"{seed}.png").write_bytes(encode(frame(seed, fault="stamp")))
    sufficio.calibrate(bundle, images, baseline="rival", threads=1)
    async with line_of(bundle) as line:
        await stamp_one_in_ten(line, 10)
        assert shortcuts(line) == (set() if stamped_in_reference else {SECOND})
