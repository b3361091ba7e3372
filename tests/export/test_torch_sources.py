"""timm, transformers, programs and factories, on small models of the real classes."""

import argparse
import json
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from torchvision.models.vision_transformer import VisionTransformer

from sufficio import Auditor
from sufficio.bundle.manifest import Preprocessing, Resize
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ExportError
from sufficio.inputs.tensors import to_tensor
from sufficio_export.exporting import export
from sufficio_export.graph.image_input import ImageInput
from sufficio_export.options import ExportOptions, PreprocessingOptions
from sufficio_export.preprocessing import settle_preprocessing
from sufficio_export.sources.checkpoints import load_weights, read_checkpoint
from tests.support.images import PHOTOS
from tests.support.torch_grad_cam import correlation, torch_grad_cam

PHOTO = Image.open(PHOTOS / "chelsea.png")
SMALL = PreprocessingOptions(size=(64, 96))
TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64, "patch_size": 16}


def small_cnn():
    nn = torch.nn
    trunk = [nn.Conv2d(1, 8, 5, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*trunk, nn.Linear(8, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 3))


def torchvision_vit():
    model = VisionTransformer(64, 16, num_layers=2, num_heads=2, hidden_dim=32, mlp_dim=64, num_classes=3)
    torch.nn.init.normal_(model.heads.head.weight)
    return model


def timm_model(name, **arguments):
    return lambda: timm.create_model(name, num_classes=3, **arguments)


SLIM = {"img_size": (64, 96), "depth": 2, "embed_dim": 32, "num_heads": 2}
timm_vit = timm_model("vit_tiny_patch16_224", reg_tokens=2, **SLIM)
deit = timm_model("deit_tiny_distilled_patch16_224", **SLIM | {"embed_dim": 48})
swin = timm_model(
    "swin_tiny_patch4_window7_224", img_size=(64, 96), depths=(1, 1), embed_dim=8, num_heads=(1, 2), window_size=4
)
convnext = timm_model("convnext_atto", depths=(1, 1, 1, 1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_matches(bundle, model, layer=None, channels_last=False):
    """The bundle's logits, and its Grad-CAM, are those of the torch model."""
    image = torch.from_numpy(to_tensor(PHOTO, open_bundle(bundle).manifest.preprocessing))
    audit = Auditor.load(bundle).audit(PHOTO, budget=0)
    output = model.eval()(image[None])
    assert audit.logits == pytest.approx(getattr(output, "logits", output)[0].detach().numpy(), abs=1e-4)
    assert audit.attribution.method == "grad_cam"
    if layer is not None:
        expected = torch_grad_cam(model, layer, image, channels_last)
        assert correlation(audit.attribution.heat_map, expected) > 0.999


@pytest.mark.parametrize(
    ("name", "layer", "size"),
    [
        ("small_cnn", "2", (64, 96)),
        ("timm_vit", "blocks.1.norm1", (64, 96)),
        ("deit", "blocks.1.norm1", (64, 96)),
        ("swin", "norm", (64, 96)),
        ("convnext", "stages", (64, 96)),
        ("torchvision_vit", "encoder.layers.encoder_layer_1.ln_1", (64, 64)),
    ],
)
def test_a_factory_with_its_checkpoint_gets_a_true_grad_cam(tmp_path, name, layer, size):
    model = globals()[name]()
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    options = ExportOptions(
        PreprocessingOptions(size=size, mean=(0.5,), std=(0.2,)), checkpoint=tmp_path / "weights.pth"
    )
    export(f"{__name__}:{name}", tmp_path / "out", options)
    assert_matches(tmp_path / "out", model, model.get_submodule(layer), name == "swin")


def test_a_factory_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my_models.py").write_text(f"from {__name__} import small_cnn as build\nnumber = int\n")
    export("my_models:build", tmp_path / "out", ExportOptions(SMALL))
    assert open_bundle(tmp_path / "out").manifest.preprocessing.channels == 1
    assert str(tmp_path).encode() not in (tmp_path / "out/model.onnx").read_bytes()
    for spec, options, message in (
        ("my_models:build", PreprocessingOptions(), "--size"),
        ("my_models:biuld", SMALL, "no attribute 'biuld'"),
        ("my_models.py:number", SMALL, "torch.nn.Module"),
        ("absent:build", SMALL, "No module named 'absent'"),
    ):
        with pytest.raises(ExportError, match=message):
            export(spec, tmp_path / "out", ExportOptions(options))


@pytest.mark.parametrize("batch", [1, 2, None])
def test_a_program(tmp_path, batch):
    model = small_cnn().eval()
    shapes = None if batch else ({0: torch.export.Dim("n")},)
    program = torch.export.export(model, (torch.zeros(batch or 2, 1, 40, 56),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "m.pt2")
    report = export(str(tmp_path / "m.pt2"), tmp_path / "out", ExportOptions())
    assert (report.manifest.preprocessing.size, report.manifest.graph.fixed_batch) == ((40, 56), None)
    assert_matches(tmp_path / "out", model)


def test_a_program_saved_in_training_mode_is_refused(tmp_path):
    torch.export.save(torch.export.export(small_cnn(), (torch.zeros(2, 1, 40, 56),)), tmp_path / "m.pt2")
    with pytest.raises(ExportError, match=r"eval\(\)"):
        export(str(tmp_path / "m.pt2"), tmp_path / "out", ExportOptions())


def test_timm_takes_the_number_of_classes_from_the_checkpoint(tmp_path):
    model = timm.create_model("test_resnet", num_classes=2)
    weights = {f"module.{name}": value for name, value in model.state_dict().items()}
    torch.save({"state_dict": weights, "args": argparse.Namespace(lr=0.1), "epoch": 3}, tmp_path / "best.pth.tar")
    report = export("timm:test_resnet", tmp_path / "out", ExportOptions(checkpoint=tmp_path / "best.pth.tar"))
    assert report.manifest.labels == ("0", "1")
    assert_matches(tmp_path / "out", model)


@pytest.mark.parametrize(
    ("flags", "resize"), [({"size": (224, 224)}, (256, 256)), ({"size": (112, 168)}, (128, 192)), ({"resize": 0}, None)]
)
def test_another_size_keeps_the_sources_crop(flags, resize):
    known = Preprocessing(size=(224, 224), resize=Resize(mode="short_side", size=(256, 256)), mean=(0,), std=(1,))
    image = ImageInput("x", np.dtype(np.float32), "nchw", 1, None, None, None)
    settled = settle_preprocessing(PreprocessingOptions(**flags), known, image)
    assert (settled.resize and settled.resize.size) == resize


def test_checkpoints(tmp_path):
    trained, fresh = small_cnn(), small_cnn()
    lightning = {f"model._orig_mod.{name}": value for name, value in trained.state_dict().items()}
    safetensors.torch.save_file(lightning | {"loss.weight": torch.ones(3)}, tmp_path / "w.safetensors")
    load_weights(fresh, read_checkpoint(tmp_path / "w.safetensors"))
    assert torch.equal(fresh[0].weight, trained[0].weight)

    torch.save(trained, tmp_path / "whole.pt")
    with pytest.raises(ExportError, match="state_dict"):
        read_checkpoint(tmp_path / "whole.pt")
    with pytest.raises(ExportError, match="lacks"):
        load_weights(fresh, trained[:3].state_dict())
    with pytest.raises(ExportError, match=r"size mismatch for 8\.bias"):
        load_weights(fresh, trained.state_dict() | {"8.bias": torch.ones(9)})


def saved(folder, model, processor=None):
    model.save_pretrained(folder / "source")
    if processor:
        processor.save_pretrained(folder / "source")
    return f"hf:{folder / 'source'}"


@pytest.mark.parametrize(
    ("config", "processor"),
    [
        (
            transformers.ViTConfig(intermediate_size=64, **TINY),
            transformers.ViTImageProcessor(size={"height": 64, "width": 64}),
        ),
        (transformers.Dinov2Config(**TINY), transformers.BitImageProcessor(size={"shortest_edge": 73}, crop_size=64)),
        (
            transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
            transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.875),
        ),
    ],
    ids=["vit", "dinov2", "resnet"],
)
def test_transformers_brings_its_preprocessing_and_labels(tmp_path, config, processor):
    config.id2label = {0: "cat", 1: "dog", 2: "bird"}
    model = transformers.AutoModelForImageClassification.from_config(config)
    manifest = export(saved(tmp_path, model, processor), tmp_path / "out", ExportOptions()).manifest
    assert manifest.labels == ("cat", "dog", "bird")
    assert str(tmp_path) not in json.dumps(manifest.model_dump())
    theirs = processor(PHOTO, return_tensors="pt")["pixel_values"][0].numpy()
    assert np.abs(to_tensor(PHOTO, manifest.preprocessing) - theirs).mean() < 1e-3
    norms = [module for name, module in model.named_modules() if name.endswith(("layernorm_before", "norm1"))]
    assert_matches(tmp_path / "out", model, norms[-1] if norms else None)


def test_transformers_refusals(tmp_path):
    config = transformers.ViTConfig(intermediate_size=64, num_labels=3, **TINY)
    processor = transformers.ViTImageProcessor(size={"height": 64, "width": 64})
    # LeViT's processor enlarges by a factor that its settings do not state.
    unusual = transformers.LevitImageProcessor(size={"shortest_edge": 64}, crop_size={"height": 64, "width": 64})
    classifier = transformers.ViTForImageClassification
    cases = [
        (saved(tmp_path / "a", transformers.ViTModel(config), processor), "backbone"),
        (saved(tmp_path / "b", classifier(config)), "no image processor"),
        (saved(tmp_path / "c", classifier(config), unusual), "does not reproduce"),
        (
            saved(
                tmp_path / "d",
                transformers.YolosForObjectDetection(transformers.YolosConfig(**TINY | {"image_size": [64, 64]})),
            ),
            "detector",
        ),
    ]
    config.problem_type = "multi_label_classification"
    assert export(
        saved(tmp_path / "e", classifier(config), processor), tmp_path / "tags", ExportOptions()
    ).manifest.multi_label
    config.problem_type = "regression"
    cases.append((saved(tmp_path / "f", classifier(config), processor), "regression"))
    for spec, message in cases:
        with pytest.raises(ExportError, match=message):
            export(spec, tmp_path / "out", ExportOptions())
