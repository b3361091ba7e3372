"""Checks masks with none of Sufficio's code: the source library's own preprocessing, and its model in torch."""

import torch
from PIL import Image

from benchmarks.common import SOURCES


class Checker:
    def __init__(self, model="resnet18"):
        torch.set_num_threads(1)
        library, name = SOURCES[model][0].split(":")
        self.transform, self.model = _from_timm(name) if library == "timm" else _from_transformers(name)

    def tensor(self, file):
        return self.transform(Image.open(file).convert("RGB"))

    def is_sufficient(self, file, mask):
        image = self.tensor(file)
        with torch.no_grad():
            whole, masked = self.model(torch.stack([image, image * torch.from_numpy(mask)])).argmax(dim=1)
        return bool(whole == masked)


def _from_timm(name):
    import timm

    model = timm.create_model(name, pretrained=True).eval()
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model)), model


def _from_transformers(name):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor, model = AutoImageProcessor.from_pretrained(name), AutoModelForImageClassification.from_pretrained(name)
    return lambda picture: processor(picture, return_tensors="pt").pixel_values[0], lambda batch: model(batch).logits
