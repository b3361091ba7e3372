"""`sufficio report`, in Chromium."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from sufficio.errors import InvalidInputError
from sufficio.log.times import parse_time
from sufficio.reporting.likeness import group_by_likeness
from sufficio_client import Client
from tests.support.browser import HOSTILE
from tests.support.images import PHOTOS, encode
from tests.support.servers import running_server
from tests.support.traffic import scenes


@pytest.fixture
def report(cli, open_page, tmp_path):
    def open_report(log, *arguments):
        result = cli("report", "--log", log, "-o", tmp_path / "report.html", *arguments)
        assert result.status == 0, result.err
        return open_page(tmp_path / "report.html")

    return open_report


def stamped(seed):
    """A dull picture with a small, vivid stamp, which alone decides it."""
    pixels = np.random.default_rng(seed).integers(60, 120, (48, 48, 3), np.uint8)
    pixels[28:40, 28:40] = (255, 0, 0)
    pixels[28:40:2, 28:40:2] = (255, 0, 120)
    pixels[32:36, 32:36] = (255, 255, 255)
    return encode(pixels)


def send(bundle, log, *arguments):
    images = scenes(1000, 100), scenes(2000, 40, "faded"), scenes(3000, 90)
    with running_server(bundle, "--log", log, *arguments) as server, Client(server.address) as client:
        for part, source in zip(images, ("dock", HOSTILE, "dock"), strict=True):
            for image in part:
                last = client.audit(image, source=source)
        client.feedback(last.request_id, last.prediction.label)
        client.audit(images[0][0], budget=3)
    return [image for part in images for image in part]


def test_it_shows_the_alarm_and_its_source_and_keeps_text_as_text(report, calibrated, log):
    send(calibrated, log, "--log-images", "originals")
    page = report(log)
    findings = page.inner_text("#drift")
    assert ("mps_area larger" in findings, "lasted until" in findings) == (True, True)
    assert f"Pictures from {HOSTILE} " in page.locator("#incidents .summary").first.inner_text()
    assert page.locator("#sources td").first.inner_text() == HOSTILE
    assert page.locator("#sources tr", has_text="dock").locator(".badge").inner_text() == "Normal"
    assert page.title() == "colours: Sufficio report"
    parts = (".chart", "#riskiest img:not(.passed)", "#riskiest img.passed", "#regions tr", "#no-images")
    assert [page.locator(part).count() for part in parts] == [2, 12, 12, 10, 0]
    assert "1 audits of version" in page.inner_text("footer")
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert "Areas are larger" in report(log, "--source", HOSTILE).inner_text("#drift")


def test_with_no_images_it_names_the_setting_and_finds_the_users_copies(report, calibrated, tmp_path):
    images = send(calibrated, log := tmp_path / "log.db")
    page = report(log)
    assert ("--log-images" in page.inner_text("#no-images"), page.locator("#riskiest img").count()) == (True, 0)
    (tmp_path / "mine").mkdir()
    for index, image in enumerate(images):
        (tmp_path / f"mine/{index}.png").write_bytes(image)
    page = report(log, "--images", tmp_path / "mine")
    assert (page.locator("#no-images").count(), page.locator("#riskiest img").count()) == (0, 12)


def test_a_recurring_stamp_is_the_first_group_from_crops_alone(report, calibrated, tmp_path):
    log = tmp_path / "log.db"
    with running_server(calibrated, "--log", log, "--log-images", "crops") as server, Client(server.address) as client:
        for index, image in enumerate(scenes(1000, 120)):
            client.audit(image if index % 4 else stamped(index), request_id="plain" if index % 4 else "stamp")
    page = report(log)
    members = page.locator(".group").first.locator(".crops img").evaluate_all("all => all.map(i => i.dataset.request)")
    assert members.count("stamp") >= 0.9 * len(members) >= 15
    assert "shortcut" in page.inner_text("#incidents")


def test_it_works_before_calibration_on_one_audit_of_each_model(report, colours, black_box, tmp_path):
    log = tmp_path / "log.db"
    with running_server(colours, black_box, "--log", log) as server, Client(server.address) as client:
        client.audit(stamped(0), model="colours")
        client.audit(stamped(0), model="black-box", budget=0)
    assert report(log).locator("h1.model").all_inner_texts() == ["black-box", "colours"]
    assert "sufficio calibrate" in report(log, "--model", "colours").inner_text("#no-reference")
    assert "No audit in this window has an area" in report(log, "--model", "black-box").inner_text("#areas")


def test_a_see_through_watermark_on_real_photos_is_grouped():
    rng, crops = np.random.default_rng(0), []
    photos = [Image.open(PHOTOS / name).convert("RGB") for name in ("coffee.png", "chelsea.png", "astronaut.png")]
    for index in range(60):
        left, top = rng.integers(0, 200, 2)
        crops.append(photos[index % 3].crop((left, top, left + 96, top + 96)))
        if index < 15:
            place = tuple(48 + rng.integers(-6, 7, 2))
            ImageDraw.Draw(crops[-1], "RGBA").text(
                place, "©AB", "#ffffffb0", ImageFont.load_default(26), "mm", stroke_width=1
            )
    first = group_by_likeness(crops)[0]
    assert len(first) >= 10
    assert max(first) < 15


def test_times_are_read_in_the_forms_that_people_write():
    noon = datetime(2026, 5, 1, 12, tzinfo=UTC)
    forms = ("2026-05-01T12:00", "2026-05-01 12:00:00 UTC", "2026-05-01T14:00+02:00", "1777636800", "1777636800000")
    assert set(map(parse_time, forms)) == {noon}
    for form in ("90m", "1h30m", "now-1.5h"):
        assert abs(datetime.now(UTC) - parse_time(form) - timedelta(minutes=90)) < timedelta(minutes=1)
    for form in ("yesterday", "", "01/02/2026", "9" * 30 + "w"):
        with pytest.raises(InvalidInputError, match="not a time"):
            parse_time(form)
