"""`--log-images sample`: what is chosen, what is thinned, and what a real server keeps."""

import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sql
from PIL import Image

from sufficio.log import sample_thinning, schema
from sufficio.log.database import LogDatabase
from sufficio.log.label_queue import draw_queue
from sufficio.log.labels import Chosen
from sufficio.log.lead_up import LeadUpFrames
from sufficio.log.picture_files import for_the_sample
from sufficio.log.picture_sample import PictureSampler, hash_fraction
from sufficio.log.pictured import pictured_audits
from sufficio.log.queries import AuditQuery, read_image
from sufficio.log.retention import Retention, prune
from sufficio.log.writer import PendingImage
from tests.log.made_up import DOCK, add_audits, at, frame, hash_of, insert, label, new_log
from tests.support.images import encode
from tests.support.in_process import served
from tests.support.logs import rows_of
from tests.support.traffic import scenes

SIZE = 100


def send(database, sampler, rows, signal=None):
    """Logs the audits, and the pictures that the sampler chooses."""
    chosen = []
    for row in rows:
        if sampled := sampler.choose(row["model"], row["source"], row["image_hash"], signal, row["time"].timestamp()):
            chosen.append((row, {"hash": row["image_hash"], "time": row["time"], "size": SIZE, **vars(sampled)}))
    add_audits(database, rows, pictured=[row for row, _ in chosen], picture=bytes(SIZE))
    insert(database, schema.sampled_images, [kept for _, kept in chosen])


def thin(database, pictures, **bounds):
    keep = replace(Retention(days=1, audits=10**6, image_bytes=pictures * SIZE), **bounds)
    while prune(database, keep):
        pass


def held(database):
    """The sample's rows. It also checks that they and the images agree."""
    with database.transaction() as connection:
        rows = connection.execute(schema.sampled_images.select()).all()
        assert set(connection.scalars(sql.select(schema.images.c.hash))) == {row.hash for row in rows}
    return rows


def counts(database):
    return Counter((row.source, row.pool) for row in held(database))


def test_a_long_run_keeps_few_pictures_but_always_recent_ones_and_most_of_a_short_incident():
    sampler = PictureSampler()

    def kept(numbers, signal=None):
        return [n for n in numbers if sampler.choose("parts", "dock", hash_of(n), signal, n / 10)]

    normal = kept(range(100_000))
    assert (normal[:100], len(normal) < 1300) == (list(range(100)), True)
    assert sum(n > 94_000 for n in normal) >= 10
    assert len(kept(range(100_000, 100_150), "harm")) > 140


def test_a_frozen_cameras_picture_is_kept_once_and_a_flood_of_names_is_slowed():
    sampler = PictureSampler()
    assert sum(bool(sampler.choose("parts", "dock", hash_of(0), "frozen", n / 10)) for n in range(5000)) == 1
    assert sum(bool(sampler.choose("parts", f"{n}", hash_of(n), None, 500 + n / 1000)) for n in range(20_000)) < 2300
    assert all(sampler.choose("parts", "gate", hash_of(n), "input", 520) for n in range(100))


def test_the_frames_held_for_an_alarm_are_the_last_ones_and_bounded_in_all():
    frames = LeadUpFrames()
    for number in range(100):
        frames.add("parts", "dock", PendingImage(f"{number}", at(number), 10, bytes))
    assert [each.hash for each in frames.take("parts", "dock")] == [f"{number}" for number in range(84, 100)]
    for number in range(100):
        frames.add("parts", f"{number}", PendingImage("", at(number), 2**20, bytes))
    assert [number for number in range(100) if frames.take("parts", f"{number}")] == list(range(69, 100))


def test_neither_a_busy_source_nor_an_alarm_evicts_the_others_pictures(log):
    database, sampler = new_log(log), PictureSampler()
    send(database, sampler, [frame(n, "gate") for n in range(10)] + [frame(n) for n in range(1000)])
    thin(database, 200)
    before = {row.hash for row in held(database)}
    assert counts(database) == {("gate", "normal"): 10, ("dock", "normal"): pytest.approx(80, abs=1)}
    send(database, sampler, [frame(n) for n in range(1000, 2000)], "harm")
    thin(database, 200)
    assert before < {row.hash for row in held(database)}
    assert len(held(database)) <= 200
    assert pictured_audits(database, replace(DOCK, until=at(999)), 1, newest=True)[0].time > at(950)


def test_restarts_stay_within_a_sources_bound_and_what_is_left_is_a_random_sample(log, monkeypatch):
    monkeypatch.setattr(sample_thinning, "MOST_FOR_A_SOURCE", 400)
    database = new_log(log)
    for start in range(0, 4000, 500):
        send(database, PictureSampler(), [frame(n) for n in range(start, start + 500)])
        thin(database, 10**6)
        assert len(held(database)) <= 400
    rows = held(database)
    assert all(hash_fraction(row.hash) <= row.chance for row in rows)
    assert sum(1 / row.chance for row in rows) == pytest.approx(4000, rel=0.2)
    # The newest half has most of the pictures, and half of the queue.
    assert np.mean([row.time >= at(2000) for row in rows]) > 0.75
    queue = [audit.time >= at(2000) for audit in draw_queue(database, DOCK, 1000)]
    assert (len(queue) > 60, np.mean(queue)) == (True, pytest.approx(0.5, abs=0.12))


@pytest.mark.parametrize("seed", range(4))
def test_the_queue_of_a_window_with_an_alarm_is_as_its_traffic(tmp_path, seed):
    database, sampler = new_log(tmp_path / "log.db"), PictureSampler()
    rows = [frame(n / 10, image_hash=hash_of((seed, n))) for n in range(5000)]
    send(database, sampler, rows[:4700])
    send(database, sampler, rows[4700:], "harm")
    queue = draw_queue(database, replace(DOCK, since=at(200)), 1000)
    assert (len(queue) > 50, np.mean([each.time >= at(470) for each in queue])) == (True, pytest.approx(0.1, abs=0.07))


def test_thousands_of_source_names_stay_within_the_room(log):
    send(database := new_log(log), PictureSampler(), [frame(n, f"name {n}") for n in range(900)])
    thin(database, 200)
    assert sorted(row.source for row in held(database)) == [f"name {n}" for n in range(800, 900)]


def test_a_labelled_picture_stays_until_its_audit_expires_and_out_of_the_queue(log):
    database, sampler, rows = new_log(log), PictureSampler(), [frame(n) for n in range(1000)]
    send(database, sampler, rows)
    label(database, rows[:20], chosen=Chosen.PICKED)
    thin(database, 100)
    assert all(read_image(database, row["image_hash"]) for row in rows[:20])
    assert len(draw_queue(database, replace(DOCK, until=at(19)), 100)) < 3
    # Only a check of everything is more than the room can hold, and its pictures go first.
    label(database, rows[20:])
    thin(database, 60)
    thin(database, 60)
    assert (all(read_image(database, row["image_hash"]) for row in rows[:20]), len(held(database)) <= 60) == (
        True,
        True,
    )
    thin(database, 60, audits=990)
    assert [bool(read_image(database, row["image_hash"])) for row in rows[:20]] == [False] * 10 + [True] * 10


def test_a_drawn_original_outlasts_the_others_and_candidates_audits_expire(log):
    rows = [frame(n) for n in range(30)]
    add_audits(database := new_log(log), rows, pictured=rows, picture=bytes(SIZE))
    insert(database, schema.candidate_audits, [frame(-(10**6)), *rows])
    label(database, rows[:2], chosen=Chosen.RANDOM)
    for most in 100, 30, 30:
        thin(database, 10, audits=most, keeps_originals=True)
    assert [n for n, row in enumerate(rows) if read_image(database, row["image_hash"])] == [0, 1, *range(22, 30)]
    for most, left in (100, 30), (4, 4):
        thin(database, 10, audits=most)
        with database.transaction() as connection:
            assert len(connection.execute(schema.candidate_audits.select()).all()) == left


def test_the_largest_bounds_that_a_server_takes_delete_nothing(log):
    add_audits(database := new_log(log), rows := [frame(0)], pictured=rows)
    prune(database, Retention(days=36_500, audits=10**12, image_bytes=10**9 * 2**20))
    assert len(pictured_audits(database, DOCK, 1, newest=True)) == 1


def test_a_large_image_is_kept_whole_upright_and_smaller():
    pixels = np.random.default_rng(0).integers(0, 40, (1200, 1600, 3), np.uint8)
    pixels[:, :100] += 200
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(pixels).save(turned := io.BytesIO(), "JPEG", quality=95, exif=exif)
    kept = np.asarray(Image.open(io.BytesIO(for_the_sample(turned.getvalue(), 224))))
    assert (kept.shape, kept[:20].mean() > 200, kept[40:].mean() < 30) == ((512, 384, 3), True, True)
    deep = encode(pixels[..., 0].astype(np.uint16) * 257)
    assert Image.open(io.BytesIO(for_the_sample(deep, 512))).size == (1024, 768)
    assert np.array_equal(Image.open(io.BytesIO(for_the_sample(pixels[:99, :99], 224))), pixels[:99, :99])


async def test_a_server_keeps_pictures_from_before_an_alarm_its_lead_up_and_the_alarm(calibrated, log, cli, tmp_path):
    blank, ordinary = np.zeros((48, 48, 3), np.uint8), scenes(1000, 500)
    async with served([calibrated], log, log_images="sample") as (client, _):
        for number, image in enumerate(ordinary):
            await client.audit(image, source="dock", budget=0 if number else None)
        for _ in range(30):
            await client.audit(blank, source="dock", budget=0)
        await client.audit(ordinary[0], source="probe", unmonitored=True)
    database, rows = LogDatabase.open(log), rows_of(log)
    kept = [read_image(database, row.image_hash) for row in rows]
    assert (kept[:100], kept[490:500]) == (ordinary[:100], ordinary[490:])
    assert sum(map(bool, kept[400:470])) < 35
    assert (bool(rows[0].crop), bool(rows[0].evidence), rows[-1].signal) == (True, True, "frozen")
    window = AuditQuery(rows[500].time, model="colours", source="dock")
    (frozen,) = pictured_audits(database, window, 9, newest=True)
    assert np.array_equal(Image.open(io.BytesIO(read_image(database, frozen.image_hash))), blank)
    assert {row.source for row in held(database)} == {"dock"}
    assert cli("log", "export", "--log", log, "-o", tmp_path / "out", "--limit", 40).status == 0


async def test_a_server_keeps_within_its_megabytes(colours, tmp_path):
    rng = np.random.default_rng(0)
    async with served([colours], log := tmp_path / "log.db", log_images="sample", log_image_megabytes=1) as (client, _):
        for number in range(60):
            await client.audit(rng.integers(0, 256, (120, 120, 3), np.uint8), source=f"{number % 3}", budget=0)
    rows = held(LogDatabase.open(log))
    assert (sum(row.size for row in rows) <= 2**19, {row.source for row in rows}) == (True, {"0", "1", "2"})
