import numpy as np
import pytest
from PIL import Image

from sufficio import Auditor, InvalidInputError
from sufficio.audit.regions import FACE_NAMES
from sufficio_export.options import PreprocessingOptions
from tests.support.images import BLUE, RED, STORED_AS, encode, evaluation_data, patch_image
from tests.support.models import colour_model


def best_region(audit):
    return max(audit.regions, key=lambda region: region.ior)


@pytest.mark.parametrize("search", ["fast", "default", "thorough", "reference"])
@pytest.mark.parametrize(("bundle", "method"), [("colours", "grad_cam"), ("black_box", "occlusion")])
def test_the_evidence_points_at_the_planted_patch(request, bundle, method, search):
    audit = Auditor.load(request.getfixturevalue(bundle)).audit(patch_image(BLUE, top=32, left=0), search=search)
    assert (audit.prediction.label, audit.attribution.method, audit.mps.status) == ("blue", method, "found")
    assert best_region(audit).name == "bottom_left"
    assert best_region(audit).mps_share > 0.8
    assert 64 / 48**2 < audit.mps.area < 1 / 9
    assert audit.band.margin == pytest.approx(3, abs=1e-4)


def test_every_form_of_an_image_gets_one_audit(auditor, tmp_path):
    pixels = patch_image()
    (tmp_path / "a.png").write_bytes(encode(pixels))
    forms = [encode(pixels, "BMP"), tmp_path / "a.png", str(tmp_path / "a.png"), Image.fromarray(pixels)]
    expected = auditor.audit(pixels, baseline="noise")
    assert all(auditor.audit(form, baseline="noise") == expected for form in forms)
    assert auditor.predict(pixels) == expected.prediction


def test_the_band_flags_a_close_call(auditor):
    close, clear = (auditor.audit(patch_image(side=side), budget=0).band for side in (8, 16))
    assert (close.flagged, clear.flagged, close.width) == (True, False, 0.5)


def test_a_class_that_the_baseline_gives_has_a_flat_map_and_no_shares(auditor):
    audit = auditor.audit(patch_image(None))
    assert (audit.mps.status, audit.mps.area, audit.attribution.flat) == ("baseline_suffices", 0, True)
    assert {(region.ior, region.mps_share) for region in audit.regions} == {(0, None)}


@pytest.fixture(scope="module")
def cropping(make_bundle):
    return Auditor.load(make_bundle(colour_model(), preprocessing=PreprocessingOptions(resize=56)))


@pytest.mark.parametrize("orientation", STORED_AS)
@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
def test_a_mask_is_turned_resized_and_cropped_with_its_image(cropping, orientation, file_format):
    image = patch_image(RED, top=12, left=80, side=36, size=(112, 168))
    labels = np.zeros((56, 84), np.uint8)
    labels[6:24, 40:58], labels[:, :8] = 1, 2
    store, names = STORED_AS[orientation], ["rest", "patch", "cropped away"]
    data = encode(store(image), file_format, orientation)
    expected = cropping.audit(image, region_mask=labels, region_names=names)
    assert [region.name for region in expected.regions] == ["rest", "patch"]
    assert (best_region(expected).name, best_region(expected).area) == ("patch", 18**2 / 48**2)
    assert best_region(expected).mps_share > 0.9
    for mask, upright in ((store(labels), False), (labels, True), (encode(store(labels), "PNG", orientation), False)):
        audit = cropping.audit(data, region_mask=mask, region_names=names, region_mask_upright=upright)
        assert (audit.regions, audit.mps) == (expected.regions, expected.mps)


def test_masks_in_every_lossless_form_agree(auditor):
    inside = (patch_image() == RED).all(axis=2)
    palette = Image.fromarray(inside.astype(np.uint8))
    palette.putpalette([200, 10, 10, 0, 0, 0])
    grey = inside.astype(np.uint8) * 255
    forms = [inside, inside.astype(np.int64), encode(inside), encode(palette), encode(inside.astype(np.uint16))]
    for form in [*forms, encode(grey), encode(np.dstack([grey] * 3))]:
        regions = auditor.audit(patch_image(), region_mask=form, region_names=["out", "in"], budget=0).regions
        assert [(region.name, region.area) for region in regions] == [("out", 8 / 9), ("in", 1 / 9)]
    assert [r.name for r in auditor.audit(patch_image(), region_mask=grey).regions] == ["region_0", "region_255"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region_mask": np.zeros((48, 24), np.uint8)}, "same proportions"),
        ({"region_mask": encode(patch_image())}, "colour"),
        ({"region_mask": encode(np.zeros((48, 48), np.uint8), "JPEG")}, "JPEG"),
        ({"region_mask": b""}, "region mask is empty"),
        ({"region_mask": np.arange(48 * 48).reshape(48, 48)}, "limit is 256"),
        ({"region_mask": np.full((48, 48), 3), "region_names": ["a", "b"]}, "value 3"),
        ({"region_mask": np.zeros((48, 48), int), "region_names": ["a", "a"]}, "same name"),
        ({"budget": -1}, "negative"),
        ({"baseline": "black"}, "zero, mean, blur, noise"),
        ({"search": "rex"}, "fast, default, thorough, reference"),
    ],
)
def test_bad_options_are_refused(auditor, options, message):
    with pytest.raises(InvalidInputError, match=message):
        auditor.audit(patch_image(), **options)


def test_real_face_masks_get_the_nineteen_names(make_bundle):
    faces = evaluation_data("faces")
    auditor = Auditor.load(make_bundle(colour_model(), region_names=FACE_NAMES))
    audit = auditor.audit(faces / "images/10003.jpg", region_mask=faces / "masks/10003.png")
    areas = {region.name: region.area for region in audit.regions}
    assert areas["skin"] > areas["nose"] > areas["left_eye"] > 0
    assert "hat" not in areas
    assert auditor.audit(faces / "images/10003.jpg").region_source == "grid"


@pytest.mark.parametrize(("width", "budget"), [(1, 20), (4, 40), (8, 40), (32, 160)])
def test_a_wider_search_keeps_its_rounds(colours, width, budget):
    assert Auditor.load(colours, width=width).audit(patch_image()).mps.budget == budget
