"""A transformer's proxy, which computes only the tokens that show a pixel and a few stand-ins."""

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from torchvision.models import VisionTransformer

from sufficio import Auditor
from sufficio.bundle.reading import MODEL_FILE, PROXY_FILE, open_bundle
from sufficio.repair.head import read_head
from sufficio.repair.writing import copy_with_head
from sufficio.runtime.sessions import open_session
from sufficio_export import proxy
from sufficio_export.exporting import export
from sufficio_export.graph import tokens
from sufficio_export.options import ExportOptions, PreprocessingOptions
from tests.support.images import PHOTOS

SIDE, PATCH = 96, 16


def with_registers():
    sizes = {"img_size": SIDE, "depth": 2, "embed_dim": 32, "num_heads": 2}
    return timm.create_model("vit_tiny_patch16_224", num_classes=3, reg_tokens=2, global_pool="avg", **sizes)


def from_torchvision():
    model = VisionTransformer(SIDE, PATCH, num_layers=2, num_heads=2, hidden_dim=32, mlp_dim=64, num_classes=3)
    torch.nn.init.normal_(model.heads.head.weight)
    return model


def from_transformers():
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=SIDE, patch_size=PATCH, num_labels=3, initializer_range=0.05)
    return transformers.ViTForImageClassification(config)


@pytest.fixture(scope="module", params=["with_registers", "from_torchvision", "from_transformers"])
def exported(request, tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("tokens")
    torch.save(globals()[request.param]().state_dict(), folder / "weights.pth")
    options = ExportOptions(checkpoint=folder / "weights.pth", preprocessing=PreprocessingOptions(size=(SIDE, SIDE)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proxy, "LEAST_WEIGHTS", 0)
        # In so small a transformer, most weights are the patches' convolution.
        patch.setattr(proxy, "is_convolutional", lambda model: False)
        return folder / "bundle", export(f"{__name__}:{request.param}", folder / "bundle", options)


def logits_of(folder, images):
    """The model's, and those of its copy on the kept tokens."""
    model, graph = onnx.load(folder / MODEL_FILE), open_bundle(folder).manifest.graph
    copies = model, tokens.on_kept_tokens(model, graph, 0 * images[0])
    sessions = [open_session(each.SerializeToString(), 1) for each in copies]
    return [np.concatenate([each.run([graph.logits], {graph.input: x})[0] for x in images]) for each in sessions]


def showing(*boxes):
    images = np.zeros((len(boxes), 1, 3, SIDE, SIDE), np.float32)
    for image, box in zip(images, boxes, strict=True):
        image[..., *box] = np.random.default_rng(0).normal(size=image[..., *box].shape)
    return images


def test_it_is_exact_when_every_token_shows_or_none_does_and_close_between(exported):
    exact, given = logits_of(exported[0], showing(np.s_[:0, :0], np.s_[:, :], np.s_[20:60, 30:70]))
    assert given[:2] == pytest.approx(exact[:2], abs=1e-4)
    assert 0 < np.linalg.norm(given[2] - exact[2]) < 0.25 * np.linalg.norm(exact[2] - exact[0])


def test_an_export_keeps_it_and_a_search_runs_on_it(exported):
    folder, report = exported
    assert "the mask's tokens alone" in report.proxy_note
    assert open_bundle(folder).manifest.proxy == "tokens"
    audit = Auditor.load(folder).audit(PHOTOS / "coffee.png")
    assert "-proxy-" in audit.model.search_id
    by_token = audit.mps.mask.reshape(SIDE // PATCH, PATCH, -1, PATCH)
    assert (by_token.all(axis=(1, 3)) == by_token.any(axis=(1, 3))).all()


def test_a_repaired_head_goes_into_it_too(exported, tmp_path):
    bundle = open_bundle(exported[0])
    head, graph, (image,) = read_head(bundle)[0], bundle.manifest.graph, showing(np.s_[20:60, 30:70])
    head.bias[1] += 5
    copy_with_head(bundle, head, tmp_path)
    before, after = (
        open_session(folder / PROXY_FILE, 1).run([graph.logits], {graph.input: image})[0][0]
        for folder in (bundle.folder, tmp_path)
    )
    assert after - before == pytest.approx([0, 5, 0], abs=1e-4)
