"""`sufficio repair refit`."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import sufficio
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.reference_history import history_files
from sufficio.bundle.references import references_for
from sufficio.bundle.versions import ServedName
from sufficio.repair.adaptation import adapt
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import LinearHead
from sufficio.repair.refit_rows import RefitRows
from tests.support.biased import CLASSES, SIDE, SOUND, tinted_model, write_rows
from tests.support.few_classes import TAGS, tagger
from tests.support.lines import line_of
from tests.support.models import LABELS, colour_model


def picture(label, changed, rng):
    """Red gives the class. A changed lamp adds red and blue alike, so that everything looks deep."""
    colour = np.array([0.38 + 0.24 * label, 0.5, 0.3]) + changed * np.array([0.25, 0, 0.4]) + rng.normal(0, 0.03, 3)
    return (255 * (colour + rng.normal(0, 0.03, (SIDE, SIDE, 3))).clip(0, 1)).astype(np.uint8)


def write_images(folder, count, seed, *, changed, sources=("east",)):
    folder.mkdir()
    rng, rows = np.random.default_rng(seed), []
    for index in range(count):
        Image.fromarray(picture(index % 2, changed, rng)).save(file := folder / f"{index}.png")
        rows.append({"file": str(file), "label": CLASSES[index % 2], "source": sources[index // 2 % len(sources)]})
    return rows


@pytest.fixture(scope="module")
def sound(make_bundle):
    return make_bundle(tinted_model(SOUND), "sound", labels=CLASSES)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("data") / "home", 160, 0, changed=False, sources=("east", "west"))


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("data") / "changed", 60, 1, changed=True)


@pytest.fixture(scope="module")
def watched(sound, home, tmp_path_factory):
    """Calibrated on both cameras, with a short search and a baseline that is not the default."""
    folder = shutil.copytree(sound, tmp_path_factory.mktemp("served") / "tiles")
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"budget": null', '"budget": 2'))
    sufficio.calibrate(folder, write_rows(folder.parent / "normal.csv", home[:80]), baseline="rival", threads=1)
    return folder


@pytest.fixture
def refit(cli, sound, home, changed, tmp_path, monkeypatch):
    """Refits into `new`. With --json, the run gets its `figures`."""
    monkeypatch.chdir(tmp_path)

    def run(*options, bundle=sound, new=changed, old=home):
        dataset = new if isinstance(new, Path) else write_rows(tmp_path / "new.csv", new)
        given = ["--home", write_rows(tmp_path / "home.csv", old), "-o", "new", "--threads", 1, *options]
        done = cli("repair", "refit", bundle, dataset, *given)
        done.figures = json.loads(done.out) if "--json" in options and done.out else None
        return done

    return run


def accuracy(bundle, *, changed):
    auditor, rng = sufficio.Auditor.load(bundle, threads=1), np.random.default_rng(9)
    answers = [auditor.audit(picture(at % 2, changed, rng), budget=0).prediction.index for at in range(100)]
    return np.mean(answers == np.arange(100) % 2)


def edited(rows, **cells):
    return [row | cells for row in rows]


def flipped(rows):
    return [row | {"label": CLASSES[row["label"] == CLASSES[0]]} for row in rows]


async def test_from_an_exported_log_to_a_bundle_that_is_right_and_watched(refit, cli, watched, tmp_path):
    log, rng = tmp_path / "log.db", np.random.default_rng(2)

    async def send(line, source, *, changed):
        for at in range(60):
            image, name = picture(at % 2, changed, rng), f"{source}-{at}"
            await line.client.audit(image, source=source, request_id=name, sample_rate=0)

    async with line_of(watched, log, log_images="originals") as line:
        await send(line, "east", changed=True)
        assert "input" in line.alarms["east"]
    labels = [{"request_id": f"east-{at}", "label": CLASSES[at % 2]} for at in range(40)]
    cli("log", "feedback", write_rows(tmp_path / "labels.csv", labels), "--log", log)
    cli("log", "export", "--log", log, "-o", "incident")

    done = refit(bundle=watched, new=tmp_path / "incident")
    assert done.status == 0, done.err
    assert done.out.splitlines()[-1].strip() == f"sufficio version try {watched} {tmp_path / 'new'}"
    assert accuracy(watched, changed=True) < 0.6
    assert min(accuracy("new", changed=True), accuracy("new", changed=False)) > 0.9
    ((search_id, stored),) = references_for(open_bundle("new")).items()
    assert ("-b2-w1-rival-" in search_id, "also has a reference" in done.out, ".partial" in done.out) == (
        True,
        False,
        False,
    )
    assert {name: normal.rows for name, normal in stored.reference.inputs.sources.items()} == {"east": 60, "west": 80}
    assert not history_files(tmp_path / "new")
    async with line_of(tmp_path / "new") as line:
        await send(line, "east", changed=True)
        await send(line, "west", changed=False)
        assert not line.alarms
        await send(line, "east", changed=False)
        assert "input" in line.alarms["east"]


@pytest.mark.parametrize(("new_source", "unnamed_is_changed"), [("", True), ("east", False)])
async def test_traffic_with_no_source_is_held_to_one_look(
    new_source, unnamed_is_changed, refit, watched, home, changed
):
    old, rng = edited(home[:80], source=""), np.random.default_rng(3)
    assert refit("--budget", 0, bundle=watched, new=edited(changed, source=new_source), old=old).status == 0
    async with line_of(Path("new")) as line:
        for is_changed in (unnamed_is_changed, not unnamed_is_changed):
            assert not line.alarms
            for at in range(60):
                await line.client.audit(picture(at % 2, is_changed, rng), sample_rate=0)
        assert "input" in line.alarms[""]


def test_it_runs_where_torch_cannot_be_imported(watched, home, changed, tmp_path):
    old = write_rows(tmp_path / "home.csv", home[:40])
    script = """
import sys, sufficio.__main__
class Refuse:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("torch", "timm", "transformers"):
            sys.exit(f"{name} was imported")
sys.meta_path.insert(0, Refuse())
sufficio.__main__.main()
"""
    arguments = [watched, write_rows(tmp_path / "new.csv", changed), "--home", old, "-o", "new", "--json"]
    command = [sys.executable, "-c", script, "repair", "refit", "--threads", "1", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["calibration"]["sources"] == {"east": 60, "west": 20}


def test_the_next_command_works_on_the_name_that_a_version_is_served_under(refit, cli, sound, tmp_path):
    first, second = (shutil.copytree(sound, tmp_path / "my models" / name) for name in ("tiles", "tiles-2"))
    cli("version", "try", first, second)
    cli("version", "promote", first)
    assert f"the live version of tiles is {second}" in refit(bundle=first).out
    assert cli(*shlex.split(refit("--json", bundle=second).figures["next"])[1:]).status == 0
    assert ServedName(first).folder(ServedName(first).read().candidate) == tmp_path / "new"


def test_a_refit_that_is_no_better_is_refused_unless_forced(refit, tmp_path):
    same = write_images(tmp_path / "same", 40, 4, changed=False)
    done = refit(new=same)
    assert (done.status, "calibrate --from-log" in done.out, Path("new").exists()) == (3, True, False)
    forced = refit("--force", "--json", new=same)
    assert (forced.status, forced.figures["helps"], forced.figures["calibration"]) == (0, False, None)
    assert open_bundle("new").version == forced.figures["bundle"]["version"] != forced.figures["old_version"]


def test_a_refit_that_harms_the_home_is_refused(refit, home, tmp_path):
    # Pale images that are now called deep, against a home in which few are pale.
    relabelled = flipped(write_images(tmp_path / "same", 120, 5, changed=False)[::2])
    done = refit("--json", new=edited(relabelled, chosen="picked"), old=home[1::2] + home[:60:2])
    assert (done.status, done.figures["new"]["mended"] > 40, Path("new").exists()) == (3, True, False)
    assert "points of accuracy at home" in done.figures["refusal"]
    for note in ("No new row is labelled 'pale'", "60 new rows were picked by hand"):
        assert note in " ".join(done.figures["notes"])


def test_repeats_count_once_and_a_home_with_splits_is_judged_on_its_held_out_rows(refit, home, changed):
    plain = refit("--json").figures
    assert (plain["home"]["images"], "both home figures are too high" in " ".join(plain["notes"])) == (160, True)
    old = [{"file": row["file"], "truth": row["label"], "split": "train"} for row in home + changed[:5]]
    old[:30] = edited(old[:30], split="validation")
    done = refit("--json", "--label-column", "truth", new=changed + flipped(changed[:3]) + changed, old=old)
    assert (done.figures["new"]["images"], done.figures["home"]["images"]) == (60, 30)
    assert [note.split(",")[0] for note in done.figures["notes"][:2]] == [
        "68 rows repeat an image",
        "3 images have two labels",
    ]


def test_labels_that_can_only_be_memorised_gain_nothing_even_from_near_copies():
    rng, old = np.random.default_rng(0), LinearHead(np.eye(1, 200, dtype=np.float32), np.zeros(1, np.float32))
    distinct = rng.normal(size=(140, 200))
    places = np.concatenate([np.repeat(range(40), 3), range(40, 140)])
    vectors = (distinct[places] + rng.normal(0, 0.03, (220, 200))).astype(np.float32)
    is_new = places < 40
    classes = np.where(is_new, rng.integers(2, size=140)[places], vectors[:, 0] > 0)
    images = EmbeddedImages([Path()] * 220, [rng.bytes(8) for _ in places], classes, vectors)
    found = adapt(old, RefitRows([], images, is_new, np.zeros(220, bool), [], []))
    assert found.head.evaluate(vectors, classes).is_right[is_new].mean() > 0.9
    assert (found.new.after.value < 0.7, found.near_copies) == (True, 80)


def test_a_head_that_memorised_the_home_rows_does_not_make_a_refit_look_harmful():
    rng, is_new = np.random.default_rng(0), np.arange(400) < 100
    classes, vectors = rng.integers(2, size=400), rng.normal(size=(400, 200)).astype(np.float32)
    vectors[:, 0] += np.where(is_new, 0, classes - 0.5)
    vectors[:, 1] += np.where(is_new, 6 * classes - 3, 0)
    trained = LogisticRegression(C=0.01).fit(vectors[~is_new], classes[~is_new])
    old = LinearHead(np.float32(trained.coef_), np.float32(trained.intercept_))
    images = EmbeddedImages([Path()] * 400, [rng.bytes(8) for _ in classes], classes, vectors)
    found = adapt(old, RefitRows([], images, is_new, np.zeros(400, bool), [], []))
    assert (found.new.is_better, found.home.is_clearly_worse, found.harms_home) == (True, True, False)


def test_a_threshold_keeps_its_meaning(refit, make_bundle):
    wary = make_bundle(tinted_model(SOUND), "wary", labels=CLASSES, threshold=0.2)
    heads = []
    for options in ({}, {"bundle": wary}):
        assert refit(**options).status == 0
        heads.append(Path("new/head.safetensors").read_bytes())
    assert (heads[0], open_bundle("new").manifest.threshold) == (heads[1], 0.2)


def test_bad_rows_are_named(refit, home, changed):
    for options, rows, message in (
        ((), {"new": changed[:19] + edited(changed[19:], label="")}, "has 19 labelled rows"),
        ((), {"new": changed[:10] * 3}, "10 distinct labelled images"),
        ((), {"new": changed[:10] + edited(changed[10:], file="gone.png")}, "50 cannot be read, such as"),
        ((), {"new": edited(changed[:1], label="cracked") + changed}, "cannot add a class"),
        ((), {"old": edited(home, label="")}, "--home: "),
        ((), {"old": changed}, "--home has 0 distinct images"),
        (("--source-column", "camera"), {}, "neither data set has that column"),
    ):
        done = refit(*options, **rows)
        assert (done.status, message in done.err, Path("new").exists()) == (1, True, False), done.err


def test_models_that_cannot_be_refitted_say_why(refit, make_bundle, sound, tmp_path):
    headless = make_bundle(colour_model(tail=lambda b, scores: b.op("Tanh", scores)), labels=LABELS, black_box=True)
    assert "does not end in a plain linear layer" in refit(bundle=headless).err
    assert "is multi-label" in refit(bundle=make_bundle(tagger(), labels=TAGS, multi_label=True)).err
    manifest = json.loads((shutil.copytree(sound, tmp_path / "remote") / "manifest.json").read_text())
    manifest["graph"] = {"input": "pixels", "logits": "scores"}
    manifest["remote"] = {"connection": {"address": "127.0.0.1:1"}, "model": "m", "datatype": "FP32", "layout": "nchw"}
    Path("remote/manifest.json").write_text(json.dumps(manifest))
    assert "stays on another server" in refit(bundle="remote").err
