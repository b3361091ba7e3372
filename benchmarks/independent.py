"""Checks masks with none of Sufficio's code: timm's own preprocessing, and its model in torch."""

import timm
import torch
from PIL import Image


class TimmChecker:
    def __init__(self, name="resnet18.a1_in1k"):
        torch.set_num_threads(1)
        self.model = timm.create_model(name, pretrained=True).eval()
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))

    def tensor(self, file):
        return self.transform(Image.open(file).convert("RGB"))

    def is_sufficient(self, file, mask):
        image = self.tensor(file)
        with torch.no_grad():
            whole, masked = self.model(torch.stack([image, image * torch.from_numpy(mask)])).argmax(dim=1)
        return bool(whole == masked)
