"""A bundle against its source library: top-1 on the test split, and Grad-CAM against `grad-cam`'s.

Each side does its own preprocessing. Needs `pip install grad-cam`.
"""

import argparse

import numpy as np
import torch
import transformers
from PIL import Image
from pytorch_grad_cam import GradCAM

from benchmarks.common import SOURCES, bundle, photos, publish
from benchmarks.search.independent import Checker
from sufficio import Auditor


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).logits


def source_library(model_name):
    """The torch model, its preprocessing, and a GradCAM on the layer that grad-cam's docs recommend."""
    library, _, name = SOURCES[model_name][0].partition(":")
    if library == "timm":
        checker = Checker(model_name)
        return checker.model, checker.tensor, GradCAM(checker.model, [checker.model.layer4[-1]])
    model = Logits(transformers.AutoModelForImageClassification.from_pretrained(name)).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    def tensor(file):
        return processor(Image.open(file).convert("RGB"), return_tensors="pt")["pixel_values"][0]

    def as_grid(tokens):
        return tokens[:, 1:].unflatten(1, (14, 14)).permute(0, 3, 1, 2)

    if norms := [layer for path, layer in model.named_modules() if path.endswith("layernorm_before")]:
        return model, tensor, GradCAM(model, [norms[-1]], reshape_transform=as_grid)
    return model, tensor, GradCAM(model, [model.model.resnet.encoder.stages[-1]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SOURCES)
    parser.add_argument("--maps", type=int, default=100, help="photos on which to compare Grad-CAM")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    auditor = Auditor.load(bundle(arguments.model), threads=1)
    model, tensor, grad_cam = source_library(arguments.model)
    # Without weight gradients, the backward pass is much shorter and the map is the same.
    model.requires_grad_(False)
    grad_cam.target_layers[0].requires_grad_(True)
    agreed, correlations, flat = [], [], []
    for index, photo in enumerate(photos()):
        audit, image = auditor.audit(photo.file, budget=0), tensor(photo.file)[None]
        if index < arguments.maps:
            theirs, logits = grad_cam(image, targets=None)[0], grad_cam.outputs
            if audit.attribution.flat and not theirs.any():
                flat.append(photo.file.name)
            else:
                correlations.append(np.corrcoef(theirs.ravel(), audit.attribution.heat_map.ravel())[0, 1])
        else:
            with torch.no_grad():
                logits = model(image)
            grad_cam.activations_and_grads.activations.clear()
        agreed.append(int(logits.argmax()) == audit.prediction.index)
    figures = {
        "source": SOURCES[arguments.model][0],
        "images": len(agreed),
        "top_1_agreed": sum(agreed),
        "maps_compared": len(correlations),
        "maps_flat_in_both": len(flat),
        "mean_correlation": round(float(np.mean(correlations)), 5),
        "lowest_correlation": round(float(np.min(correlations)), 5),
    }
    publish(f"fidelity-{arguments.model}", figures)


if __name__ == "__main__":
    main()
