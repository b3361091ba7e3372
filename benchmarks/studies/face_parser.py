"""Trains a small face parser on `faces`, exports it with a classifier, and measures what requests then get.

Its weights come from data for research alone, so they stay in `benchmarks/work`.
"""

import argparse

import numpy as np
import torch
from PIL import Image
from torch import nn

from benchmarks.common import publish, sufficio
from benchmarks.studies import probes
from benchmarks.studies.probes import block
from sufficio import Auditor
from sufficio.audit.regions import FACE_NAMES
from sufficio.bundle.reading import PARSER_FILE, open_bundle
from sufficio.inputs.tensors import to_tensor
from sufficio.runtime.region_segmenter import RegionSegmenter

SIDE, BATCH = 96, 8


class Parser(nn.Module):
    """A U-Net. A learnt map of positions tells left from right, since these faces are aligned."""

    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(block(3, 16, 2), block(16, 16))
        self.middle = nn.Sequential(block(16, 32, 2), block(32, 32))
        self.coarse = nn.Sequential(block(32, 64, 2), block(64, 64), block(64, 32, dilation=2))
        self.positions = nn.Parameter(0.1 * torch.randn(1, 32, SIDE // 4, SIDE // 4))
        self.to_fine, self.joined = block(32, 16), block(32, 32)
        self.scores, self.up = nn.Conv2d(32, len(FACE_NAMES), 1), nn.Upsample(scale_factor=2)

    def forward(self, images):
        fine = self.fine(images)
        middle = self.middle(fine) + self.positions
        middle = self.to_fine(middle + self.up(self.coarse(middle)))
        return self.scores(self.joined(torch.cat([fine, self.up(middle)], 1)))


def train(rows, epochs, file):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    pictures = [Image.open(row["file"]).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR) for row in rows]
    images = torch.tensor(np.array(pictures)).permute(0, 3, 1, 2) / 127.5 - 1
    labels = torch.tensor(np.array([Image.open(row["mask"]).resize((SIDE // 2,) * 2, 0) for row in rows])).long()
    # Or the small regions would never be predicted.
    loss = nn.CrossEntropyLoss(labels.flatten().bincount(minlength=len(FACE_NAMES)).clamp(min=1) ** -0.3)
    model = Parser().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, epochs * -(-len(rows) // BATCH))
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).split(BATCH):
            optimiser.zero_grad()
            loss(model(images[batch]), labels[batch]).backward()
            optimiser.step()
            schedule.step()
    torch.onnx.export(model.eval(), (images[:1],), file, external_data=False, verbose=False)


def intersections_over_unions(folder, rows):
    """At the parser's own size, with the pixels of all the images pooled."""
    steps, parser = open_bundle(folder).manifest.regions.parser, RegionSegmenter(folder / PARSER_FILE, threads=1)
    count, confusion = len(FACE_NAMES), 0
    for row in rows:
        given = parser.label(to_tensor(Image.open(row["file"]).convert("RGB"), steps))
        true = np.asarray(Image.open(row["mask"]).resize((SIDE, SIDE), 0), int)
        confusion += np.bincount((true * count + given).ravel(), minlength=count**2).reshape(count, count)
    return confusion.diagonal() / (confusion.sum(axis=0) + confusion.sum(axis=1) - confusion.diagonal())


def ior_correlation(folder, rows):
    """Between what a request with no mask gets, and what the true mask gives, over the regions that both have."""
    auditor, pairs = Auditor.load(folder, threads=1), []
    for row in rows:
        parsed, true = (
            {region.name: region.ior for region in auditor.audit(row["file"], budget=0, region_mask=mask).regions}
            for mask in (None, row["mask"])
        )
        pairs += [(parsed[name], true[name]) for name in parsed if name in true]
    return round(float(np.corrcoef(np.transpose(pairs))[0, 1]), 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    epochs = parser.parse_args().epochs
    masked = [row for row in probes.table("faces/attributes.csv") if row["mask"]]
    known, unseen = ([row for row in masked if row["split"] == split] for split in ("train", "test"))
    file, folder = probes.FOLDER / f"parser-{epochs}.onnx", probes.FOLDER / "with-parser"
    probes.FOLDER.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        train(known, epochs, file)
    options = ["--size", probes.SIDE, "--resize", 0, "--no-proxy", "--regions", "face", "--parser", file]
    sufficio("export", "timm:resnet18.a1_in1k", *options, "--parser-mean", 0.5, "--parser-std", 0.5, "-o", folder)
    ious = intersections_over_unions(folder, unseen)
    figures = {
        "epochs": epochs,
        "images": len(unseen),
        "mean_iou": round(ious.mean(), 3),
        "iou": dict(zip(FACE_NAMES, ious.round(3).tolist(), strict=True)),
        "ior_correlation_on_100": ior_correlation(folder, unseen[:100]),
    }
    publish("face-parser", figures)


if __name__ == "__main__":
    main()
