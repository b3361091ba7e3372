"""`sufficio study compare`, on models whose areas are known to differ."""

import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import directed_hausdorff

from sufficio.inputs.framing import Geometry
from sufficio.studies.bootstrap import share_of
from sufficio.studies.compare import areas, audits
from sufficio.studies.compare.measure import CELLS, MpsRecord
from sufficio.studies.compare.position import PlacedMask, closeness
from sufficio_export.options import PreprocessingOptions
from tests.support.browser import HOSTILE
from tests.support.images import BLUE, RED, encode, patch_image
from tests.support.models import LABELS, colour_model


def needing(times):
    """Needs so many times as much of a colour."""
    return colour_model(tail=lambda b, scores: b.op("Mul", scores, b.const([times, 1, 1])))


@pytest.fixture(scope="module")
def greedy(make_bundle):
    return make_bundle(needing(3), "<b>greedy", labels=LABELS)


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    """Squares of 36 cells in many places. Every third has the wrong label."""
    folder, rows = tmp_path_factory.mktemp("patches"), [("file", "label")]
    for seed in range(18):
        top, left = 4 * np.random.default_rng(seed).integers(0, 7, 2)
        (folder / f"{seed}.png").write_bytes(encode(patch_image((RED, BLUE)[seed % 2], top, left, 24, seed=seed)))
        rows.append((f"{seed}.png", ("red", "blue")[seed % 2] if seed % 3 else "nothing"))
    with (folder / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return folder


@pytest.fixture
def compare(cli, patches, tmp_path):
    def run(*arguments, status=0, sensitivity=0, data=patches):
        options = ["--data", data, "--sensitivity", sensitivity, "--json", "-o", tmp_path / "page.html"]
        result = cli("study", "compare", *arguments, *options)
        assert result.status == status, result.err
        return json.loads(result.out) if result.out else result.err

    return run


def test_bundles_on_two_versions_of_the_search_share_the_older_and_say_so(cli, colours, patches, tmp_path):
    manifest = shutil.copytree(colours, tmp_path / "released") / "manifest.json"
    fields = json.loads(manifest.read_text())
    del fields["audit"]["search_version"]
    manifest.write_text(json.dumps(fields))
    options = "--data", patches, "--sensitivity", 0, "--json", "-o", tmp_path / "page.html"
    result = cli("study", "compare", manifest.parent, colours, *options)
    assert "all use version 1" in result.err
    assert [model["search_id"].partition("-")[0] for model in json.loads(result.out)["models"]] == ["default1"] * 2


def test_a_known_difference_is_found_and_shown(compare, colours, greedy, black_box, tmp_path, open_page):
    figures = compare(colours, greedy, black_box, sensitivity=4)
    first, second, _ = figures["models"]
    pair, position = figures["area_pairs"][0], figures["positions"][0]
    assert (figures["images"], first["accuracy"]["value"], second["changed"]["value"]) == (18, pytest.approx(2 / 3), 0)
    assert 2 < pair["ratio"]["low"] < pair["ratio"]["high"] < 3.5
    assert (pair["rank_biserial"], pair["cliffs_delta"]) == (1, 1)
    assert max(pair["wilcoxon_p"], figures["friedman"]["p"], figures["kruskal_wallis"]["p"]) < 0.001
    assert position["dice"]["mean"]["value"] > position["dice"]["chance"]
    assert position["hausdorff"]["p"] < 0.05
    assert position["against_seeds"]["dice_within"] < 1
    assert [each["variation"] for each in figures["sensitivity"]] == ["main", "seed", "budget", "search"]
    # A blurred square is still red.
    assert figures["variations_with_no_areas"] == ["baseline"]
    assert len({each["search_ids"][0] for each in figures["sensitivity"]}) == 3
    assert all(each["order"][-1] == "<b>greedy" for each in figures["sensitivity"])
    # Of 36 cells, the first model needs just over 4 and the second just over 12.
    assert (first["disjoint"]["mean"], second["disjoint"]["mean"]) == (4, 2)
    assert [each["term"] for each in figures["mixed_model"]["coefficients"]][1:3] == ["wrong", "model: <b>greedy"]
    page = open_page(tmp_path / "page.html")
    assert "Areas differ" in page.inner_text("#findings")
    assert "<b>greedy" in page.inner_text("#position")
    assert page.get_by_alt_text("An MPS").count() == 18


def test_a_model_beside_itself_shows_no_difference(compare, colours):
    figures = compare(colours, colours, "--max-changed", "0", "--max-area-shift", "0", sensitivity=3)
    position = figures["positions"][0]
    assert (figures["friedman"]["p"], figures["kruskal_wallis"]["p"], figures["area_pairs"][0]["wilcoxon_p"]) == (
        1,
        1,
        1,
    )
    assert (position["dice"]["mean"]["value"], position["hausdorff"]["mean"]["value"]) == (1, 0)
    assert (position["against_seeds"]["dice_p"], figures["passed"], figures["mixed_model"]) == (1, True, None)


def test_classes_in_another_order_are_matched_by_name(compare, colours, make_bundle):
    model = colour_model(tail=lambda b, scores: b.op("MatMul", scores, b.const(np.eye(3)[:, [1, 2, 0]])))
    second = compare(colours, make_bundle(model, labels=("Red", "blue", "nothing")))["models"][1]
    assert (second["changed"]["value"], second["accuracy"]["value"]) == (0, pytest.approx(2 / 3))


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--max-area-shift 0.5", 3),
        ("--max-area-shift 3 --max-changed 0 --max-accuracy-drop 0 --min-accuracy 0.66", 0),
        ("--min-accuracy 0.67", 3),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_gate(compare, colours, greedy, flags, status, order):
    assert compare(*(colours, greedy)[::order], *flags.split(), status=status)["passed"] == (not status)


def test_a_broken_candidate_fails_every_gate_even_where_nothing_can_be_measured(
    compare, colours, make_bundle, tmp_path, open_page
):
    blind = make_bundle(needing(100), labels=("nothing", "red", HOSTILE))
    figures = compare(
        colours, blind, "--max-area-shift", 9, "--max-changed", 0.5, "--max-accuracy-drop", 0.1, status=3, sensitivity=2
    )
    values = {check["rule"]: check["value"] for check in figures["checks"] if not check["passed"]}
    assert values == {"max_accuracy_drop": pytest.approx(1 / 3), "max_changed": 1, "max_area_shift": None}
    assert "The gate fails" in open_page(tmp_path / "page.html").inner_text("#findings")


def test_a_candidate_is_not_judged_only_on_the_images_that_it_can_answer(compare, colours, make_bundle):
    def nan_on_much_blue(b, scores):
        root = b.op("Sqrt", b.op("Sub", b.const([99, 99, 8.5]), scores))
        return b.op("Add", scores, b.op("Sub", root, root))

    broken = make_bundle(colour_model(tail=nan_on_much_blue), "broken", labels=LABELS)
    figures = compare(colours, broken, "--max-changed", 0, status=3)
    assert [(check["rule"], check["value"]) for check in figures["checks"]] == [
        ("max_changed", 0),
        ("max_skipped", 0.5),
    ]
    assert "broken: " in figures["skipped"]["first"][0]
    assert compare(colours, broken, "--max-changed", 0, "--max-skipped", 0.5)["passed"]


def test_each_candidate_s_shift_is_its_own(compare, colours, greedy, make_bundle, tmp_path):
    always_red = make_bundle(
        colour_model(tail=lambda b, scores: b.op("Add", scores, b.const([0, 2, 0]))), labels=LABELS
    )
    links = [tmp_path / str(place) / "current" for place in range(3)]
    for link, bundle in zip(links, (colours, always_red, greedy), strict=True):
        link.parent.mkdir()
        link.symlink_to(bundle)
    (alone,) = compare(colours, greedy, "--max-area-shift", 0.25, status=3)["checks"]
    figures = compare(*links, "--max-area-shift", 0.25, status=3)
    assert [(check["candidate"], check["value"]) for check in figures["checks"]] == [
        ("current (2)", None),
        ("current (3)", alone["value"]),
    ]


def test_a_few_images_prove_little():
    assert areas.friedman(np.array([[1.0, 2]] * 4)).p == 0.125
    assert share_of(np.ones(10)).low == pytest.approx(0.722, abs=1e-3)


def test_a_cache_spares_the_production_model_s_audits(compare, colours, greedy, tmp_path, monkeypatch):
    compare(colours, colours, "--cache", tmp_path / "kept")
    explain, audited = audits.explain, []
    monkeypatch.setattr(audits, "explain", lambda *given_: audited.append(given_[0].name) or explain(*given_))
    assert compare(colours, greedy, "--cache", tmp_path / "kept")["images"] == 18
    assert audited == ["<b>greedy"] * 18


def test_refusals(compare, colours, make_bundle, patches, tmp_path):
    (tmp_path / "bare.csv").write_text(f"file\n{patches}/0.png\n")
    assert "from 2 to 8" in compare(colours, status=1)
    assert "one task" in compare(colours, make_bundle(colour_model(binary=True)), status=1)
    assert "such as 0.05" in compare(colours, colours, "--max-changed", 5, status=1)
    assert "such as 0.05" in compare(colours, colours, "--max-area-shift", "nan", status=1)
    assert "budget of 0" in compare(colours, colours, "--budget", 0, status=1)
    assert "needs labels" in compare(colours, colours, "--min-accuracy", 0.5, status=1, data=tmp_path / "bare.csv")
    assert compare(colours, colours, sensitivity=1, data=tmp_path / "bare.csv")["why_no_mixed_model"]


def test_positions_are_in_the_original_image_whatever_the_crop(compare, make_bundle, tmp_path):
    (tmp_path / "wide").mkdir()
    for seed in range(4):
        (tmp_path / "wide" / f"{seed}.png").write_bytes(encode(patch_image(RED, 0, 96, 24, (96, 288), seed)))
    squeezed = make_bundle(needing(0.5), labels=LABELS)
    cropped = make_bundle(needing(0.5), labels=LABELS, preprocessing=PreprocessingOptions(resize=48))
    # In the two inputs the patch is a third of the way across, and at the left edge.
    assert compare(squeezed, cropped, data=tmp_path / "wide")["positions"][0]["hausdorff"]["mean"]["high"] < 0.1


def placed(mask, width=CELLS):
    geometry = Geometry(width, CELLS, 1, 0, 0, width, CELLS, CELLS, CELLS)
    packed = np.packbits(mask).tobytes()
    return PlacedMask(MpsRecord(predicted=0, status="found", area=mask.mean(), packed_mask=packed, geometry=geometry))


def square(rng):
    mask, (top, left) = np.zeros((CELLS, CELLS), bool), rng.integers(0, 90, 2)
    mask[top : top + rng.integers(1, 38), left : left + rng.integers(1, 38)] = True
    return mask


@given(seed=st.integers(0, 10**6), stretch=st.integers(1, 3))
def test_dice_and_hausdorff_are_scipy_s(seed, stretch):
    rng = np.random.default_rng(seed)
    first, second = square(rng), square(rng) | square(rng)
    a, b = (np.argwhere(mask) * [1, stretch] / np.hypot(CELLS, CELLS * stretch) for mask in (first, second))
    expected = (
        2 * (first & second).sum() / (len(a) + len(b)),
        max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0]),
    )
    assert placed(first, CELLS * stretch).against(placed(second, CELLS * stretch)) == pytest.approx(expected, abs=1e-6)


def test_the_permutation_test_passes_over_unrelated_masks():
    rng = np.random.default_rng(0)
    _, dice, hausdorff = closeness([placed(square(rng)), placed(square(rng))] for _ in range(30))
    assert min(dice.p, hausdorff.p) > 0.05


@given(seed=st.integers(0, 10**6), models=st.integers(3, 5))
def test_friedman_s_test_is_scipy_s_with_ties(seed, models):
    table = np.random.default_rng(seed).integers(1, 5, (12, models)).astype(float)
    ours = areas.friedman(table)
    assert (ours.statistic, ours.p) == pytest.approx(tuple(stats.friedmanchisquare(*table.T)), abs=1e-9)


def test_the_mixed_model_recovers_a_planted_effect():
    rng = np.random.default_rng(0)
    wrong = (rng.random((400, 3)) < 0.2).astype(float)
    points = 10 + 2.6 * wrong + [0, 4, -2] + rng.normal(0, 3, (400, 1)) + rng.normal(0, 1, (400, 3))
    fit = areas.mixed_model(points / 100, wrong, "abc")
    assert [each.estimate for each in fit.coefficients] == pytest.approx([10, 2.6, 4, -2], abs=0.3)
    assert (fit.image_variance, fit.residual_variance) == pytest.approx((9, 1), rel=0.2)
