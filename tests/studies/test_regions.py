"""`sufficio study regions`, on a model that is known to look at red."""

import csv
import json
import shutil
import weakref

import numpy as np
import onnx
import pytest
from PIL import Image

from sufficio.audit.regions import FACE_NAMES
from sufficio.offline.cache import MeasurementCache, key_of
from sufficio.studies.bootstrap import BootstrapMeans, estimate, weights_of
from sufficio.studies.regions import study as studying
from tests.support.browser import HOSTILE
from tests.support.images import BLUE, RED, encode, patch_image
from tests.support.models import LABELS, colour_model, colour_segmenter

HAT, NOSE, SKIN, EARRING = map(FACE_NAMES.index, ("hat", "nose", "skin", "earring"))


def face(seed):
    """A red hat that moves along the top, above a dull face. Every fourth has a blue hat, and the first an earring."""
    left, colour = seed % 9 * 4, BLUE if seed % 4 == 3 else RED
    labels = np.zeros((48, 48), np.uint8)
    labels[16:44, 10:38], labels[20:28, 20:28], labels[:16, left : left + 16] = SKIN, NOSE, HAT
    labels[40:42, 4:6] = EARRING if seed == 0 else 0
    return patch_image(colour, 0, left, seed=seed), labels, "blue" if colour == BLUE else "red"


def write_faces(folder, count):
    (folder / "masks").mkdir(parents=True)
    rows = [("file", "mask", "truth", "site")]
    for seed in range(count):
        image, labels, colour = face(seed)
        (folder / f"{seed}.png").write_bytes(encode(image))
        (folder / "masks" / f"{seed}.png").write_bytes(encode(labels))
        rows.append((f"{seed}.png", f"masks/{seed}.png", colour, ("North", HOSTILE, " north")[seed % 3]))
    with (folder / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return folder


@pytest.fixture
def faces(tmp_path):
    return write_faces(tmp_path / "faces", 16)


@pytest.fixture
def study(cli, tmp_path):
    def run(*arguments, names=("--region-names", "face")):
        result = cli("study", "regions", *arguments, *names, "--json", "-o", tmp_path / "page.html")
        assert result.status == 0, result.err
        assert json.loads((tmp_path / "page.json").read_text()) == json.loads(result.out)
        return json.loads(result.out)

    return run


def by_name(figures):
    return {region["name"]: region for region in figures["ranking"]}


@pytest.mark.parametrize("bundle", ["colours", "black_box"])
def test_every_kind_of_evidence_finds_the_hat(request, study, faces, bundle):
    figures = study(request.getfixturevalue(bundle), faces, "--class", "red")
    hat, nose = by_name(figures)["hat"], by_name(figures)["nose"]
    assert [figures[kind][0]["name"] for kind in ("ranking", "combined_ranking")] == ["hat", "hat"]
    assert (figures["leant_on"], figures["images"], hat["count"], hat["flipped"]) == (["hat"], 12, 12, 1)
    assert min(hat["over_null"]["low"], hat["over_shuffled"]["low"]) > 0.1
    assert hat["mps_share"]["value"] > 0.8
    assert nose["occlusion_share"]["value"] == pytest.approx(0, abs=1e-4)
    # An absent region is absent, and not 0.
    assert (by_name(figures)["earring"]["count"], "necklace" in by_name(figures)) == (1, False)
    assert figures["combined_ranking"][-1]["name"] == "earring"


def test_a_large_region_is_not_blamed_for_the_small_one_beside_it(study, colours, tmp_path):
    labels = np.full((48, 48), SKIN, np.uint8)
    labels[8:28, :4] = EARRING
    (tmp_path / "mask.png").write_bytes(encode(labels))
    for seed in range(6):
        image = patch_image(side=0, seed=seed)
        image[labels == EARRING] = RED
        (tmp_path / f"{seed}.png").write_bytes(encode(image))
    (tmp_path / "set.csv").write_text("file,mask\n" + "".join(f"{seed}.png,mask.png\n" for seed in range(6)))
    assert study(colours, tmp_path / "set.csv", "--class", "red")["leant_on"] == ["earring"]


def test_two_bundles_are_compared_on_one_class_and_the_same_images(study, colours, make_bundle, faces):
    reordered = colour_model(tail=lambda b, scores: b.op("MatMul", scores, b.const(np.eye(3)[:, [0, 2, 1]])))
    always_red = colour_model(tail=lambda b, scores: b.op("Add", scores, b.const([0, 9, 0])))
    for model, labels, images in ((reordered, ("nothing", "blue", "red"), 12), (always_red, LABELS, 16)):
        figures = study(colours, make_bundle(model, labels=labels), faces, "--class", "1")
        assert (figures["images"], figures["second"]["images"]) == (12, images)
        assert [each["value"] for each in figures["ior_changes"]] == pytest.approx([0] * 5, abs=1e-5)


def test_a_folder_of_masks_mirrors_the_images_folders(study, cli, colours, faces, tmp_path):
    for seed, folder in ((0, "red"), (3, "blue")):
        for root, file in (("images", f"{seed}.png"), ("maps", f"masks/{seed}.png")):
            (tmp_path / root / folder).mkdir(parents=True)
            shutil.copy(faces / file, tmp_path / root / folder / "0.png")
    hat = by_name(study(colours, tmp_path / "images", "--region-masks", tmp_path / "maps"))["hat"]
    assert (hat["count"], hat["low"] > 0.7) == (2, True)
    result = cli(
        "study", "regions", colours, tmp_path / "images", "--region-masks", faces / "masks", "-o", tmp_path / "x.html"
    )
    assert (result.status, "several images of that name" in result.err) == (1, True)


def test_a_damaged_cache_is_named(study, cli, colours, faces, tmp_path):
    kept = tmp_path / "kept"
    study(colours, faces, "--cache", kept)
    data = kept.read_bytes()
    kept.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))
    result = cli("study", "regions", colours, faces, "--cache", kept, "-o", tmp_path / "x.html")
    assert (result.status, "delete it" in result.err) == (1, True)


def test_regions_of_two_schemes_are_never_mixed(study, cli, colours, make_bundle, faces, tmp_path):
    onnx.save(colour_segmenter(), tmp_path / "p.onnx")
    parsing = make_bundle(colour_model(), parser=str(tmp_path / "p.onnx"), region_names=("rest", "red", "blue"))
    (faces / "half.csv").write_text("file,mask\n0.png,masks/0.png\n1.png,\n")
    assert study(parsing, faces / "half.csv")["region_sources"] == {"mask": 1}
    (faces / "bare.csv").write_text("file,mask_path\n0.png,masks/0.png\n")
    for arguments in ([colours, parsing], [colours, "--region-names", "face"]):
        result = cli("study", "regions", *arguments, faces / "bare.csv", "-o", tmp_path / "x.html")
        assert (result.status, "a column named 'mask'" in result.err) == (1, True)


def test_the_ranking_is_the_mean_of_the_audits(study, colours, auditor, faces):
    audits = [
        auditor.audit(image, region_mask=labels, region_names=FACE_NAMES) for image, labels, _ in map(face, range(16))
    ]
    for region in study(colours, faces)["ranking"]:
        iors = [each.ior for audit in audits for each in audit.regions if each.name == region["name"]]
        assert (region["ior"], region["count"]) == (pytest.approx(np.mean(iors), abs=1e-5), len(iors))
        assert region["low"] - 1e-9 <= region["ior"] <= region["high"] + 1e-9


def test_a_central_region_is_not_credited_for_a_central_map(study, colours, tmp_path):
    for seed in range(6):
        (tmp_path / "set").mkdir(exist_ok=True)
        (tmp_path / "set" / f"{seed}.png").write_bytes(encode(patch_image(RED, 12, 12, side=24, seed=seed)))
    centre = study(colours, tmp_path / "set", names=())["ranking"][0]
    assert (centre["name"], centre["ior"] > 0.9) == ("center", True)
    assert abs(centre["over_null"]["value"]) < 0.02


@pytest.mark.parametrize("bundle", ["colours", "black_box"])
def test_with_labels_a_class_is_mapped_even_where_it_is_not_predicted(request, study, faces, bundle):
    image = face(3)[0]
    image[20:28, 20:28] = RED
    (faces / "3.png").write_bytes(encode(image))
    (faces / "one.csv").write_text("file,mask,label\n3.png,masks/3.png,red\n7.png,masks/7.png,blue\n")
    figures = study(request.getfixturevalue(bundle), faces / "one.csv", "--class", "red")
    assert (figures["images"], figures["chosen_by"], figures["ranking"][0]["name"]) == (1, "label", "nose")
    assert figures["ranking"][0]["mps_share"] is None


def test_celebamask_s_parts_give_what_a_label_map_gives(study, colours, faces, tmp_path):
    images, parts = tmp_path / "hq/CelebA-HQ-img", tmp_path / "hq/CelebAMask-HQ-mask-anno/0"
    images.mkdir(parents=True)
    parts.mkdir(parents=True)
    for seed in range(16):
        shutil.copy(faces / f"{seed}.png", images)
        labels = face(seed)[1]
        # As in that data set, the skin goes on under the nose.
        masks = {
            "skin": np.isin(labels, (SKIN, NOSE)),
            "nose": labels == NOSE,
            "hat": labels == HAT,
            "ear_r": labels == EARRING,
        }
        for part, mask in masks.items():
            if mask.any():
                Image.fromarray(mask).convert("RGB").resize((96, 96), 0).save(parts / f"{seed:05}_{part}.png")
    expected = by_name(study(colours, faces))
    for flags in ([], ["--region-masks", parts.parent], ["--region-masks", faces / "masks"]):
        for name, region in by_name(study(colours, images, *flags)).items():
            assert (region["ior"], region["count"]) == (pytest.approx(expected[name]["ior"]), expected[name]["count"])


def test_a_parser_gives_the_regions_of_images_with_no_mask(study, make_bundle, faces, tmp_path, open_page):
    onnx.save(colour_segmenter(), tmp_path / "p.onnx")
    bundle = make_bundle(colour_model(), parser=str(tmp_path / "p.onnx"), region_names=("rest", HOSTILE, "blue"))
    (faces / "bare.csv").write_text("file\n0.png\n1.png\n2.png\n")
    figures = study(bundle, faces / "bare.csv", names=())
    assert (figures["region_sources"], figures["ranking"][0]["name"]) == ({"parser": 3}, HOSTILE)
    page = open_page(tmp_path / "page.html")
    assert page.get_by_alt_text("The mean mask").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_two_bundles_and_groups_on_the_page(study, colours, make_bundle, faces, tmp_path, open_page):
    def swapped(b, scores):
        return b.op("MatMul", scores, b.const(np.eye(3)[[0, 2, 1]]))

    other = make_bundle(colour_model(tail=swapped), "colours", labels=LABELS)
    figures = study(colours, other, faces, "--class", "RED", "--label-column", "truth", "--group-column", "site")
    assert {name: group["images"] for name, group in figures["groups"].items()} == {"North": 8, HOSTILE: 4}
    assert (figures["ior_changes"][0]["name"], figures["ior_changes"][0]["high"] < -0.5) == ("hat", True)
    assert (figures["second"]["model"]["name"], figures["second"]["leant_on"]) == ("colours (2)", [])
    page = open_page(tmp_path / "page.html")
    assert "colours (1) leans on hat" in page.inner_text("#findings")
    assert HOSTILE in page.inner_text(".groups")
    painted = page.locator("#ranking svg").first.locator("[data-region]")
    fills = {part.get_attribute("data-region"): part.get_attribute("fill") for part in painted.all()}
    assert set(fills) == set(FACE_NAMES)
    assert len({fills["hat"], fills["nose"], fills["necklace"]}) == 3
    patch = figures["patches"]["hat"][0]
    assert (np.asarray(Image.open(patch["file"]).crop(patch["box"])) == RED).all()
    assert page.get_by_alt_text("A patch of hat").count() == 6


def test_it_resumes_and_measures_again_only_what_changed(study, cli, colours, faces, tmp_path, monkeypatch):
    expected, measure, calls = study(colours, faces), studying.measure_image, []

    def counted(*arguments, **keywords):
        calls.append(1)
        if len(calls) == 11:
            raise KeyboardInterrupt
        return measure(*arguments, **keywords)

    monkeypatch.setattr(studying, "measure_image", counted)
    assert cli("study", "regions", colours, faces, "--region-names", "face", "-o", tmp_path / "page.html").status
    assert (study(colours, faces), len(calls)) == (expected, 17)
    assert not list(tmp_path.glob(".*"))
    study(colours, faces, "--cache", tmp_path / "kept")
    (faces / "masks/5.png").write_bytes(encode(face(6)[1]))
    study(colours, faces, "--cache", tmp_path / "kept")
    assert len(calls) == 17 + 16 + 1


def test_bad_repeated_and_unmasked_rows_are_counted_and_change_nothing(study, colours, faces):
    expected = study(colours, faces)["ranking"]
    (faces / "broken.png").write_bytes(b"junk")
    with (faces / "labels.csv").open("a") as stream:
        stream.write("broken.png,masks/0.png,red,\n1.png,gone.png,red,\n2.png,,red,\n3.png,masks/3.png,blue,\n")
    figures = study(colours, faces)
    assert (figures["skipped"]["count"], figures["without_masks"], figures["repeats"]) == (2, 1, 1)
    assert figures["ranking"] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--class green", "neither a class name"),
        ("--class nothing", "for none of the 16"),
        ("--class nothing --label-column truth", "no row is labelled"),
        ("--group-column sex", "no column 'sex'"),
        ("--region-masks nowhere", "no mask for any image"),
        ("-o page.json", "ends in .html"),
        ("--cache faces/labels.csv", "cannot be a cache"),
    ],
)
def test_refusals(cli, colours, faces, monkeypatch, arguments, message):
    monkeypatch.chdir(faces.parent)
    before = (faces / "labels.csv").read_bytes()
    result = cli("study", "regions", colours, faces, *arguments.split())
    assert (result.status, message in result.err) == (1, True), result.err
    assert (faces / "labels.csv").read_bytes() == before


def test_memory_holds_no_image_s_measures(study, colours, faces, monkeypatch):
    """Records are counted, since the bytes in use depend on when garbage is collected."""
    records, held, read = [], [], MeasurementCache.read

    def watched(*arguments):
        records.append(weakref.ref(record := read(*arguments)))
        held.append(sum(each() is not None for each in records))
        return record

    monkeypatch.setattr(MeasurementCache, "read", watched)
    assert study(colours, faces, "--budget", "0")["images"] == 16 <= len(held)
    assert max(held) <= 2


def test_the_intervals_cover_the_true_mean_about_as_often_as_they_say():
    rng, covered = np.random.default_rng(0), 0
    for trial in range(100):
        means = BootstrapMeans()
        for row, value in enumerate(rng.normal(size=40)):
            means.add("x", value, weights_of(key_of(trial, row)))
        interval = estimate(means.of("x"))
        covered += interval.low < 0 < interval.high
    assert 88 <= covered <= 99
