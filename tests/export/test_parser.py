import numpy as np
import onnx
import pytest
import torch
import transformers
from PIL import Image

from sufficio import Auditor
from sufficio.audit.regions import FACE_NAMES
from sufficio.errors import ExportError
from sufficio_export.options import PreprocessingOptions
from tests.support.images import BLUE, PHOTOS, STORED_AS, encode, patch_image
from tests.support.models import colour_model, colour_segmenter

NAMES = ("rest", "red", "blue")


@pytest.mark.parametrize("form", ["scores", "labels", "float labels", "nhwc"])
def test_an_onnx_parser_labels_the_upright_image_and_is_cropped_with_it(make_bundle, tmp_path, form):
    onnx.save(colour_segmenter(form=form), tmp_path / "p.onnx")
    options = {
        "parser": str(tmp_path / "p.onnx"),
        "region_names": NAMES,
        "preprocessing": PreprocessingOptions(resize=48),
    }
    auditor = Auditor.load(make_bundle(colour_model(), **options))
    image = patch_image(top=0, left=48, side=24, size=(48, 96))
    audit = auditor.audit(encode(STORED_AS[6](image), orientation=6))
    rest, red = audit.regions
    assert (audit.region_source, rest.name, red.name) == ("parser", "rest", "red")
    assert red.area == pytest.approx(0.25, abs=0.04)
    assert red.mps_share > 0.9
    assert "blue" in [region.name for region in auditor.audit(patch_image(BLUE, side=24)).regions]
    assert auditor.audit(image, region_mask=np.full((48, 96), 2)).regions[0].name == "blue"


def test_a_segformer_gives_the_face_regions(make_bundle, tmp_path):
    torch.manual_seed(0)
    sizes = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 16}
    names = "background skin nose eye_g l_eye r_eye l_brow r_brow l_ear r_ear mouth u_lip l_lip hair hat ear_r "
    names += "neck_l neck cloth"
    config = transformers.SegformerConfig(id2label=dict(enumerate(names.split())), **sizes)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessor(size={"height": 96, "width": 96})
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    bundle = make_bundle(colour_model(size=(96, 96)), parser=f"hf:{tmp_path}")

    photo = Image.open(PHOTOS / "astronaut.png")
    (labels,) = processor.post_process_semantic_segmentation(model(**processor(photo, return_tensors="pt")), [(96, 96)])
    areas = {region.name: region.area for region in Auditor.load(bundle).audit(photo).regions}
    assert len(areas) > 3
    for index, name in enumerate(FACE_NAMES):
        assert areas.get(name, 0) == pytest.approx((labels == index).float().mean().item(), abs=0.005)


@pytest.mark.parametrize(
    ("parser", "message"), [(colour_model(), "segmentation model"), (colour_segmenter(), "names 19")]
)
def test_a_wrong_parser_is_refused(make_bundle, tmp_path, parser, message):
    onnx.save(parser, tmp_path / "p.onnx")
    with pytest.raises(ExportError, match=message):
        make_bundle(colour_model(), parser=str(tmp_path / "p.onnx"), region_names=FACE_NAMES)
