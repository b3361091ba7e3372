"""What `repair mid` and `repair sage` share, and MID's own options."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.repair.encoding import BundleEncoder
from sufficio.repair.head import read_head
from sufficio_client import Client
from tests.support.biased import CLASSES, GROUPS, SOUND, tinted_model, write_rows
from tests.support.browser import HOSTILE
from tests.support.models import colour_model
from tests.support.servers import running_server, wait_until


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def weights(folder):
    return Path(folder, "head.safetensors").read_bytes()


@pytest.mark.parametrize("method", ["mid", "sage"])
def test_a_repair_writes_a_better_calibrated_bundle_and_leaves_the_old_one(method, repair, leaning, rows):
    before, done = contents(leaning), repair(method, "--group-column", "ground", calibrate=True)
    assert done.status == 0, done.err
    assert contents(leaning) == before
    new, test = Auditor.load("new", threads=1), [row for row in rows if row["split"] == "test"]
    assert len(done.figures["groups"]) == 4
    for group in done.figures["groups"]:
        own = [row for row in test if (row["label"], row["ground"]) == (group["label"], group["group"])]
        assert group["after"]["value"] == np.mean([new.predict(row["file"]).label == row["label"] for row in own])
        assert group["after"]["low"] <= group["after"]["value"] <= group["after"]["high"]
    assert done.figures["worst_group"]["before"] < 0.1 < 0.85 < done.figures["worst_group"]["after"]
    assert "deep, dry" in done.out
    audit, head = new.audit(rows[0]["file"]), safetensors.numpy.load_file("new/head.safetensors")
    assert head["weight"] @ audit.embedding + head["bias"] == pytest.approx(audit.logits, abs=1e-4)
    assert done.figures["calibration"] == {"search_id": audit.model.search_id, "images": 120}
    assert audit.band.width != 0.5
    assert done.figures["new_model"] == {"name": "new", "version": audit.model.version}


@pytest.mark.parametrize("method", ["mid", "sage"])
def test_neither_groups_nor_test_labels_reach_the_weights(method, repair, rows):
    assert repair(method, "--group-column", "ground", output="with").status == 0
    without = [{key: row[key] for key in ("file", "label", "split")} for row in rows]
    without = [row | {"label": "pale"} if row["split"] == "test" else row for row in without]
    assert repair(method, "--cache", "another", data=without, output="without").status == 0
    assert contents(Path("with")) == contents(Path("without"))


@pytest.mark.parametrize("method", ["mid", "sage"])
def test_a_sound_model_gets_no_bundle_unless_forced(method, repair, make_bundle):
    sound = make_bundle(tinted_model(SOUND), labels=CLASSES)
    done = repair(method, bundle=sound)
    assert (done.status, done.figures["helps"], Path("new").exists()) == (3, False, False)
    assert "does not help" in done.out
    assert "--force" in done.err
    forced = repair(method, "--force", "--json", bundle=sound)
    assert (forced.status, json.loads(forced.out)["new_model"]["name"]) == (0, "new")


def test_the_band_holds_the_errors_and_the_rare_groups(repair):
    mid = repair("mid", "--group-column", "ground").figures["mid"]
    assert mid["share_of_rows"] == pytest.approx(0.2)
    assert mid["share_of_errors"]["value"] > 0.6
    enrichments = {(each["label"], each["group"]): each["enrichment"] for each in mid["enrichment"]}
    assert enrichments["deep", "dry"]["low"] > 1.5 > 1 > enrichments["deep", "lush"]["value"]


def test_a_person_can_choose_the_cluster_and_nothing_is_embedded_again(repair, monkeypatch):
    automatic = repair("mid").figures["mid"]
    monkeypatch.setattr(BundleEncoder, "encode", None)
    same = repair("mid", "--clusters", automatic["k"], "--cluster", automatic["cluster"], output="same")
    other = repair("mid", "--clusters", 3, "--cluster", 2, "--force", output="other")
    assert (same.status, other.figures["mid"]["cluster"]) == (0, 2)
    assert [each["rows"] for each in other.figures["candidates"] if each["chosen"]] == ["cluster 2 of 3"]
    assert weights("same") == weights("new") != weights("other")


def test_an_interrupted_repair_resumes(repair, monkeypatch):
    encode, batches = BundleEncoder.encode, []

    def stopping(self, prepared):
        batches.append(len(prepared))
        if len(batches) == 4:
            raise KeyboardInterrupt
        return encode(self, prepared)

    monkeypatch.setattr(BundleEncoder, "encode", stopping)
    assert "Repeat the command" in repair("mid").err
    assert not Path("new").exists()
    assert "Reused 96 of 540" in repair("mid").err
    repair("mid", "--cache", "fresh", output="unbroken")
    assert weights("new") == weights("unbroken")


def test_from_a_servers_log_to_its_reload(repair, cli, leaning, rows, tmp_path, monkeypatch):
    served, log = tmp_path / "model", tmp_path / "log.db"
    served.symlink_to(leaning)
    traffic = [row for row in rows if row["split"] == "train"]
    options = ["--threads", 1, "--log", log, "--log-images", "originals", "--reload-seconds", 0.1]
    with running_server(served, *options) as server, Client(server.address) as client:
        labels = [{"request_id": client.audit(row["file"]).request_id, "label": row["label"]} for row in traffic]
        wait_until(lambda: server.metric("sufficio_log_written_total") == len(traffic))
        assert cli("log", "export", "--log", log, "-o", "unlabelled").status == 0
        assert "fill in its label column" in repair("mid", data=Path("unlabelled")).err
        assert cli("log", "feedback", write_rows(tmp_path / "labels.csv", labels[:-5]), "--log", log).status == 0
        assert cli("log", "export", "--log", log, "-o", "export").status == 0
        with monkeypatch.context() as patch:
            # Every area comes from the log.
            patch.setattr(Auditor, "audit", None)
            done = repair("mid", "--select", "both", data=Path("export"))
        assert done.status == 0, done.err
        assert "5 rows have no label" in done.out
        (tmp_path / "next").symlink_to("new")
        (tmp_path / "next").replace(served)
        fooled = next(row for row in rows if (row["split"], row["label"], row["ground"]) == ("test", "deep", "dry"))
        wait_until(lambda: client.audit(fooled["file"]).prediction.label == "deep")


def test_the_smallest_areas_are_selected(repair, leaning, rows):
    mid = repair("mid", "--select", "mps", "--share", 0.1, "--search", "fast", "--force").figures["mid"]
    auditor = Auditor.load(leaning, threads=1)
    audits = [(auditor.audit(row["file"], search="fast"), row["label"]) for row in rows if row["split"] == "train"]
    smallest = sorted((pair for pair in audits if pair[0].mps.status == "found"), key=lambda pair: pair[0].mps.area)[
        :30
    ]
    assert mid["selected"] == 30
    assert sum(each["errors"] for each in mid["clusters"]) == sum(a.prediction.label != label for a, label in smallest)


def test_data_as_people_keep_it_gives_the_same_weights(repair, rows, tmp_path):
    repair("mid", output="plain")
    names = {"train": "Training", "validation": "Val", "test": "TEST"}
    typed = [{"File ": row["file"], "Label": row["label"].upper(), "Split": names[row["split"]]} for row in rows]
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    typed += [typed[0] | {"File ": "broken.png"}, typed[0] | {"Split": "Val"}, typed[1] | {"Split": "unused"}]
    done = repair("mid", data=write_rows(tmp_path / "excel.csv", typed, delimiter=";", encoding="utf-16"))
    assert (done.figures["skipped"]["count"], done.figures["images"]["held_out"]) == (1, 120)
    assert weights("new") == weights("plain")
    assert "1 rows have a blank split or another one" in done.out
    for row in rows:
        (folder := tmp_path / "folders" / names[row["split"]] / row["label"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(row["file"], folder)
    assert repair("mid", data=tmp_path / "folders", output="from-folders").figures["images"] == done.figures["images"]
    heads = [read_head(open_bundle(name))[0].weight for name in ("plain", "from-folders")]
    assert np.corrcoef(heads[0][1], heads[1][1])[0, 1] > 0.95


@pytest.mark.parametrize(("no", "yes"), [("-1", "1"), ("FALSE", "TRUE")])
def test_coded_splits_and_labels_give_the_same_weights(no, yes, repair, rows):
    plain, codes = repair("mid", output="plain"), {"train": "0", "validation": "1.0", "test": "2"}
    coded = [row | {"label": yes if row["label"] == "deep" else no, "split": codes[row["split"]]} for row in rows]
    done = repair(
        "mid", "--split", 0, "--held-out-split", 1, "--test-split", 2, data=[*coded, coded[0] | {"label": "NA"}]
    )
    assert (weights("new"), done.figures["overall"]) == (weights("plain"), plain.figures["overall"])
    assert "1 rows have no label" in done.out


def test_a_folder_named_train_may_be_a_class_or_a_split(repair, rows, make_bundle, tmp_path):
    names = dict(zip(CLASSES, ("bus", "train"), strict=True))
    vehicles, splits = make_bundle(tinted_model(), labels=tuple(names.values())), {"train": "learn"}
    for row in rows:
        name, split = names[row["label"]], splits.get(row["split"], row["split"])
        for folder in (f"flat/{name}", f"nested/{name}/{row['ground']}", f"split/{split}/{name}"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(row["file"], tmp_path / folder)
    for layout in ("flat", "nested"):
        assert repair("mid", bundle=vehicles, data=Path(layout)).figures["images"]["training"] == 432
    done = repair("mid", "--split", "learn", bundle=vehicles, data=Path("split"))
    assert done.figures["images"] == {"training": 300, "held_out": 120, "test": 120}


def test_stray_groups_do_not_set_the_worst_and_repeated_images_are_reported(repair, rows):
    coded = [row | {"ground": f"{GROUPS.index(row['ground'])}{'.0' * (n % 3 == 0)}"} for n, row in enumerate(rows)]
    wrong = [row | {"label": CLASSES[row["label"] == "pale"]} for row in (rows[0], *rows[-2:])]
    strays = [wrong[1] | {"ground": "#N/A"}, wrong[2] | {"ground": "typo"}]
    done = repair("mid", "--group-column", "ground", data=[*coded[:-2], *strays, wrong[0], rows[1] | {"split": "test"}])
    assert sorted(each["images"] > 1 for each in done.figures["groups"]) == [False, True, True, True, True]
    assert (done.figures["worst_group"]["after"] > 0.85, done.figures["repeats"]) == (True, 2)
    for note in ("1 rows have a blank group", "1 of 5 groups", "1 held-out or test rows", "such as train-0.png"):
        assert note in done.out


def test_of_many_groups_the_summary_shows_the_weakest(repair, rows):
    sites = [row | {"ground": f"site {n // 2 % 10}"} for n, row in enumerate(rows)]
    sites[-1] |= {"label": "pale"}
    done = repair("mid", "--group-column", "ground", data=sites)
    lines = done.out.splitlines()
    assert (lines[3].split()[:3], "The JSON has all 20." in done.out) == (["pale,", "site", "9"], True)


def test_sigterm_leaves_no_half_written_bundle(leaning, rows, tmp_path):
    stop = "import os, sufficio.__main__ as m, sufficio.repair.run as r; "
    stop += "r.calibrate_repaired = lambda *_: os.kill(os.getpid(), 15); m.main()"
    arguments = ["repair", "mid", leaning, Path(rows[0]["file"]).parent, "-o", "new", "--threads", "1"]
    done = subprocess.run([sys.executable, "-c", stop, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode > 0, "Repeat the command" in done.stderr) == (True, True), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == [".sufficio-repair"]


def test_with_no_splits_a_fifth_is_held_out_and_the_report_says_so(repair, rows):
    done = repair("mid", data=[{"file": row["file"], "label": row["label"]} for row in rows[:400]])
    assert (done.figures["images"], done.figures["reported_on"]) == (
        {"training": 320, "held_out": 80, "test": 0},
        "held_out",
    )
    assert "so they flatter it" in done.out
    # Only 8 rows are for validation, and the training rows are not marked.
    few = [row | {"split": row["split"].replace("train", "")} for row in (*rows[:308], *rows[420:])]
    assert repair("mid", data=few).figures["images"] == {"training": 240, "held_out": 68, "test": 120}


@pytest.mark.parametrize("method", ["mid", "sage"])
def test_the_page_shows_each_cluster_and_keeps_names_as_text(method, repair, make_bundle, rows, open_page, tmp_path):
    bundle = make_bundle(tinted_model(), "<b>model", labels=(HOSTILE, "deep"))
    hostile = [row | {"label": CLASSES.index(row["label"]), "ground": row["ground"] + HOSTILE} for row in rows]
    figures = repair(method, "--group-column", "ground", bundle=bundle, data=hostile).figures
    page = open_page(tmp_path / "sufficio-repair.html")
    assert page.title().startswith("Repair of <b>model")
    assert "lush" + HOSTILE in page.inner_text("#groups")
    assert "helps by the rule" in page.inner_text("#findings")
    assert page.locator("#candidates .chosen").count() == 1
    clusters = len(figures["mid"]["clusters"]) if method == "mid" else figures["sage"]["merged"]
    assert page.locator(".gallery:has(img)").count() == clusters
    assert page.locator(".gallery .wrong").count() > 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mid", "--cluster", 2], "add --clusters K"),
        (["mid", "--clusters", 2, "--cluster", 3], "from 1 to 2, or all"),
        (["mid", "--share", "nan"], "give a share"),
        (["mid", "--share", 0.001], "raise --share"),
        (["mid", "--question", "Is it {}?"], "add --filter-labels"),
        (["mid", "--split", "learn"], "it has train, validation, test"),
        (["mid", "--held-out-split", "train"], "names the training rows"),
        (["mid", "--test-split", "val", "--held-out-split", "val"], "has no split 'val'"),
        (["mid", "--test-split", "test", "--held-out-split", "test"], "--test-split names the held-out rows"),
        (["mid", "--cache", "data.csv/cache"], "Name another with --cache"),
        (["mid", "--group-column", "colour"], "no column 'colour'"),
        (["mid", "--label-column", "ground"], "neither a class name"),
        (["mid", "--report", "report.txt"], "ends in .html"),
        (["mid", "--report", "new/report.html"], "outside both bundles"),
        (["mid", "--cache", "data.csv"], "needs a folder"),
        (["sage", "--fine-tune", "timm:resnet18"], "name a --generator"),
        (["sage", "--checkpoint", "weights.pt"], "--fine-tune"),
        (["sage", "--lora-rate", 0], "above 0"),
    ],
)
def test_bad_options_are_refused(arguments, message, repair):
    done = repair(*arguments)
    assert (done.status, Path("new").exists()) == (1, False)
    assert message in done.err


def test_what_cannot_be_repaired_is_refused(repair, leaning, rows, make_bundle, tmp_path):
    (tmp_path / "link").symlink_to(leaning)
    for output in (leaning, tmp_path / "link", leaning / "new", leaning.parent):
        assert "leaves as it is" in repair("mid", output=output).err
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "mine.jpg").touch()
    assert "is not a bundle" in repair("mid", output="photos").err
    curved = make_bundle(colour_model(tail=lambda b, scores: b.op("Mul", scores, scores)), labels=(*CLASSES, "other"))
    assert "no head to refit" in repair("mid", bundle=curved).err
    assert "same label" in repair("mid", data=[row | {"label": "pale"} for row in rows]).err
    lost = [row | {"file": "gone.png"} if row["label"] == "pale" else row for row in rows]
    assert "no training image of class 0 is left" in repair("mid", data=lost).err
    assert "needs 40 and 20" in repair("mid", data=rows[:45]).err
    for method in ("mid", "sage"):
        assert "gone.png: No such file" in repair(method, data=[row | {"file": "gone.png"} for row in rows]).err
