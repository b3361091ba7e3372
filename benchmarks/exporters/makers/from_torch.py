"""Writes torch and Ultralytics models as ONNX, each with autograd's Grad-CAM. Usage: from_torch.py NAME FOLDER."""

import sys
from pathlib import Path

import numpy as np
import torch

name, folder = sys.argv[1], Path(sys.argv[2])
pictures = torch.from_numpy(np.load(folder.parent / "pictures.npy")).permute(0, 3, 1, 2).contiguous() / 255
torch.manual_seed(0)


def settle_batch_norms(model):
    """Gives an untrained network the statistics of the pictures, without which its activations vanish."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(pictures)
    return model.eval()


def save_reference(model, layer, images):
    kept = []
    hook = layer.register_forward_hook(lambda _, __, output: kept.append(output))
    logits = model(images.clone().requires_grad_())
    hook.remove()
    logits = logits[-1] if isinstance(logits, tuple) else logits
    (gradient,) = torch.autograd.grad(logits.amax(1).sum(), kept[-1])
    maps = (gradient.mean((2, 3), keepdim=True) * kept[-1]).sum(1)
    np.savez(folder / "reference.npz", classes=logits.argmax(1), maps=maps.detach())


if name.startswith("ultralytics"):
    import ultralytics

    ultralytics.settings.update(sync=False)
    yolo = ultralytics.YOLO("yolo11n-cls.yaml")
    yolo.model.names = {index: f"part {index}" for index in yolo.model.names}
    save_reference(settle_batch_norms(yolo.model), yolo.model.model[-1].conv, pictures)
    yolo.model.pt_path = str(folder / "model.pt")
    yolo.export(format="onnx", imgsz=224, dynamic=name.endswith("dynamic"), device="cpu")
else:
    import timm
    import torchvision

    exporter, network, *variant = name.split("-")
    if network == "alexnet":
        model = torchvision.models.alexnet(num_classes=10).eval()
        layer = model.avgpool
    else:
        published = {"resnet18": "resnet18.a1_in1k", "mobilenetv3": "mobilenetv3_small_100.lamb_in1k"}[network]
        model = timm.create_model(published, pretrained=True).eval()
        layer = model.layer4 if network == "resnet18" else model.blocks
    mean, std = (torch.tensor(row)[:, None, None] for row in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    example = (pictures - mean) / std
    save_reference(model, layer, example)
    if variant == ["fp16"]:
        model, example = model.half(), example.half()
    options = {"opset_version": 7 if variant == ["opset7"] else 17} if exporter == "torchscript" else {}
    torch.onnx.export(model, (example[:1],), folder / "model.onnx", dynamo=exporter == "dynamo", **options)
