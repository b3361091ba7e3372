"""The console in Chromium, over a real server's log."""

import json
import shutil

import pytest

import sufficio
from sufficio.console.visits import link
from sufficio.log.database import LogDatabase
from sufficio.log.labels import how_chosen
from tests.support.browser import HOSTILE
from tests.support.cameras import FIRST, LABELS, SECOND, THIRD, frame, inspection_model
from tests.support.in_process import metric, until
from tests.support.lines import line_of
from tests.support.logs import rows_of


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def click(page, selector):
    with page.expect_navigation():
        page.locator(selector).first.click()


def words(text):
    return " ".join(text.split())


def test_every_page_shows_its_pictures_keeps_text_as_text_and_fits_a_phone(console, stage_faults, page, log):
    stage_faults(log)
    own = [{"model": "parts", "source": source} for source in (FIRST, SECOND, THIRD, HOSTILE, "")]
    paths = [link(name, **query) for name in ("incident", "source", "label") for query in own]
    paths += [
        "",
        "requests",
        "compare",
        link("find", q=HOSTILE),
        link("find", q="known"),
        link("requests", source=HOSTILE),
    ]
    page.set_viewport_size({"width": 360, "height": 740})
    with console(log) as url:
        for path in paths:
            assert page.goto(url + path).status == 200, path
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
            assert page.evaluate(
                "[...document.images].every(image => image.loading == 'lazy' || image.naturalWidth)"
            ), path
            assert (page.title().endswith(" · Sufficio"), page.locator("[onerror]").count()) == (True, 0), path
        assert HOSTILE in page.inner_text("table")


def test_the_fleet_leads_to_the_reports_own_incidents(console, faults_log, page, tmp_path):
    incidents = sufficio.report(log=faults_log, output=tmp_path / "report.html").incidents
    assert [(each.sources, each.kind) for each in incidents] == [((SECOND,), "shortcut"), ((THIRD,), "harm")]
    with console(faults_log) as url:
        page.goto(url)
        assert page.locator(".summary").all_inner_texts() == [words(each.summary) for each in incidents]
        assert page.locator(".sources .badge").all_inner_texts() == ["Shortcut", "Harmed", "Normal", "Normal", "Normal"]
        click(page, ".summary a")
        assert page.locator(".recurring .crops img").count() >= 10
        page.goto(url + link("incident", model="parts", source=THIRD))
        assert page.inner_text("h1") == words(incidents[1].summary)
        shown = (".before img", ".after img", ".evidence img.passed", ".plot", ".ways > li")
        assert [page.locator(each).count() for each in shown] == [4, 4, 4, 3, 3]
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.locator(".command button").first.click()
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == incidents[1].ways_out[0].commands[0]
        page.goto(url + link("incident", model="parts", source=FIRST))
        assert page.inner_text("h1") == f"{FIRST} Normal"


def test_labelling_by_keyboard_hides_the_prediction_and_says_when_it_is_enough(console, faults_log, page):
    with console(faults_log) as url:
        page.goto(url + link("label", model="parts", source=THIRD))
        # Every speckled part is called defective, and only its button may say that word.
        assert (page.content().count("defective"), "Start labelling" in page.inner_text("#verdict")) == (1, True)
        first, widths = page.input_value("[name=id]"), []
        press(page, "s")
        press(page, "2")
        assert "you said defective, and the model said defective" in page.inner_text("#last")
        press(page, "u")
        for _ in range(10):
            press(page, "1")
            widths.append(page.locator(".range i").bounding_box()["width"])
        assert widths == sorted(set(widths), reverse=True)
        assert "0 right of 10 random labels" in page.inner_text("#measured")
        assert "enough: accuracy has fallen" in page.inner_text("#verdict")
        click(page, "text=What to do next")
        assert "10 random labels put accuracy at 0%" in page.inner_text("h1")
    labelled = [row for row in rows_of(faults_log) if row.true_label]
    assert ({(row.source, row.true_label) for row in labelled}, len(labelled)) == ({(THIRD, "good")}, 10)
    assert first not in [row.id for row in labelled]


def test_the_queue_goes_to_label_studio_and_back(console, faults_log, page, tmp_path):
    with console(faults_log) as url:
        page.goto(url + link("label", model="parts", source=THIRD))
        with page.expect_download() as download:
            page.get_by_text("the next 100 tasks").click()
        result = [{"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": ["good"]}}]
        tasks = [task | {"annotations": [{"result": result}]} for task in json.loads(download.value.path().read_text())]
        (tmp_path / "export.json").write_text(json.dumps(tasks[:12]))
        page.set_input_files("[type=file]", tmp_path / "export.json")
        click(page, ".upload button")
        assert ("Stored 12 labels" in page.inner_text("#imported"), "of 12 random" in page.inner_text("#measured")) == (
            True,
            True,
        )


def test_a_request_is_found_by_id_or_hash_and_a_label_given_there_is_not_accuracy(
    console, faults_log, page, cli, tmp_path
):
    audit = next(row for row in rows_of(faults_log) if row.request_id == "known")
    with console(faults_log) as url:
        for key in (" known ", audit.image_hash[:10].upper()):
            page.goto(url)
            page.keyboard.press("/")
            page.keyboard.type(key)
            press(page, "Enter")
            assert (page.locator(".views img").count(), audit.image_hash in page.inner_text("dl")) == (3, True)
        click(page, ".choices button")
        assert "good (picked by hand)" in page.inner_text("dl")
        page.goto(url + link("source", source=""))
        assert "1 label, not drawn at random" in page.inner_text(".tiles")
    assert how_chosen(LogDatabase.open(faults_log), ["known"]) == {("known", "parts"): "picked"}
    shown = cli("log", "show", "known", "--log", faults_log, "--evidence", tmp_path / "pictures").out
    assert (f"{audit.area:.1%} of the image" in shown, "good (picked by hand)" in shown) == (True, True)
    assert {file.name for file in (tmp_path / "pictures").iterdir()} == {f"{audit.id}.png", f"{audit.id}-passed.png"}
    assert json.loads(cli("log", "show", audit.image_hash, "--log", faults_log, "--json").out)["chosen"] == "picked"
    assert "no audit" in cli("log", "show", "unknown", "--log", faults_log).err


def test_the_list_is_filtered_and_paged_as_log_show_lists(console, faults_log, page, cli):
    wanted = [
        row for row in rows_of(faults_log) if row.source == SECOND and row.label == "defective" and not row.flagged
    ]
    with console(faults_log) as url:
        page.goto(url + "requests")
        count = page.locator("td a").count()
        while page.locator("[rel=next]").count():
            click(page, "[rel=next]")
            count += page.locator("td a").count()
        assert count == len(rows_of(faults_log))
        for name, value in (("source", SECOND), ("class", "Defective"), ("since", "1h")):
            page.fill(f"[name={name}]", value)
        page.select_option("[name=band]", "out")
        click(page, ".filters button")
        assert 0 < page.locator("td a").count() == len(wanted)
        page.wait_for_function("document.querySelector('td img').naturalWidth > 0")
        page.fill("[name=risk]", "100")
        click(page, ".filters button")
        assert "No request matches" in page.inner_text("#empty")
    listed = cli("log", "show", "--log", faults_log, "--source", SECOND, "--class", "defective", "--limit", 100).out
    assert all(row.request_id in listed for row in wanted)
    assert (FIRST in listed, "good" in listed) == (False, False)


def test_with_no_log_no_audits_or_no_pictures_it_says_what_to_do(console, watched, run_async, page, tmp_path):
    async def send(frames):
        async with line_of(watched, tmp_path / "log.db") as line:
            await line.send(frames, FIRST, "dark")

    with console(tmp_path / "log.db") as url:
        assert (page.goto(url).status, "give --log as the server had it" in page.inner_text("#error")) == (409, True)
        run_async(send(0))
        page.goto(url)
        assert "No audits yet" in page.inner_text("#empty")
        run_async(send(30))
        for name in ("incident", "source", "label"):
            page.goto(url + link(name, source=FIRST))
            assert "--log-images sample" in page.inner_text(".no-pictures")
        page.goto(url + "compare")
        assert f"sufficio version try {watched} " in page.inner_text("#empty")


def test_a_candidate_is_compared_on_the_same_requests(console, watched, make_bundle, run_async, page, cli, tmp_path):
    served = shutil.copytree(watched, tmp_path / "models/parts")
    candidate = shutil.copytree(
        make_bundle(inspection_model(minds_green=False), labels=LABELS), tmp_path / "models/parts-2"
    )
    assert cli("version", "try", served, candidate, "--share", 1).status == 0

    async def send():
        async with line_of(served, tmp_path / "log.db", log_images="sample") as line:
            for seed in range(24):
                image = frame(seed, FIRST, "stamp" if seed % 2 else None, defective=False)
                await line.client.audit(image, source=FIRST, request_id=str(seed), sample_rate=0)
                await line.client.feedback(str(seed), "good", random=seed < 20)
            await until(lambda: metric(line.server, "sufficio_candidate_requests_total") == 24)

    run_async(send())
    with console(tmp_path / "log.db") as url:
        page.goto(url)
        click(page, "text=Compare versions")
        assert (
            page.inner_text("h1")
            == "The candidate disagrees on 50.0% of requests, and 20 random labels show that it is better."
        )
        cells = page.locator(".versions td:not(:first-child)").all_inner_texts()
        assert [cell.split()[0] for cell in cells[:4]] == ["50%", "100%", "0", "12"]
        first = page.locator(".disagreement").first
        assert (first.locator("figcaption b").all_inner_texts(), first.locator("img.passed").count()) == (
            ["defective", "good"],
            2,
        )
        click(page, ".disagreement button:has-text('defective')")
        assert page.locator(".versions td:not(:first-child)").all_inner_texts()[2:4] == ["1", "11"]
        assert f"sufficio version promote {served}" in page.inner_text("main")


@pytest.mark.parametrize(("options", "keys", "stored"), [
    ({"labels": ("a; b", "c"), "multi_label": True}, ["1", "2", "Enter"], "0; 1"),
    ({"labels": ("a", "b"), "multi_label": True}, ["Enter"], "none"),
    ({"labels": ("crane", "crane")}, ["2"], "1"),
])  # fmt: skip
def test_a_label_means_the_class_that_was_pressed(
    console, make_bundle, run_async, page, tmp_path, options, keys, stored
):
    async def send(bundle):
        async with line_of(bundle, tmp_path / "log.db", log_images="sample") as line:
            await line.send(1, FIRST)

    run_async(send(make_bundle(inspection_model(), **options)))
    with console(tmp_path / "log.db") as url:
        page.goto(url + link("label", source=FIRST))
        for key in keys[:-1]:
            page.keyboard.press(key)
        press(page, keys[-1])
        assert "Nothing is left" in page.inner_text("#empty")
    assert rows_of(tmp_path / "log.db")[0].true_label == stored
