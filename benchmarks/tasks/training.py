"""Trains a task's model: a whole network end to end, or a logistic head on a frozen one."""

import io

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from benchmarks.tasks.data import SIZE

NETWORKS = {"mobilenet": "mobilenetv3_small_100.lamb_in1k", "resnet18": "resnet18.a1_in1k"}
# For the MobileNets that are fine-tuned. Every other model is a head.
EPOCHS = {"solar": 15, "solar-watermark": 8, "leaves": 8, "faces": 2, "attributes": 2}
_BATCH, _LEARNING_RATE, _HEAD_INVERSE_PENALTY = 32, 5e-4, 0.01
_MEAN, _STD = (torch.tensor(values)[:, None, None] for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))


def normalised(pixels):
    """A batch of uint8 pictures, channels last, as the networks take it."""
    return (torch.as_tensor(pixels).permute(0, 3, 1, 2) / 255 - _MEAN) / _STD


def train(task, network):
    torch.manual_seed(0)
    images = [(sample.file.read_bytes(), sample.labels) for sample in task.samples("train")]
    if task.mark:
        images += [(task.mark(sample.file), task.classes[-1:]) for sample in task.samples("train")]
    pixels = np.stack([_pixels(content) for content, _ in images])
    targets = np.array([[name in labels for name in task.classes] for _, labels in images])
    model = timm.create_model(NETWORKS[network], pretrained=True, num_classes=len(task.classes))
    if network == "mobilenet" and task.name in EPOCHS:
        _fine_tune(model, pixels, torch.tensor(targets, dtype=torch.float32), task)
    else:
        _fit_head(model, pixels, targets, task)
    return model.eval()


def _pixels(content):
    with Image.open(io.BytesIO(content)) as picture:
        return np.asarray(picture.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _fine_tune(model, pixels, targets, task):
    # timm starts a new head with large weights, which would wreck the trunk in the first steps.
    torch.nn.init.zeros_(model.get_classifier().weight)
    model.to(memory_format=torch.channels_last).train()
    steps = len(pixels) // _BATCH
    optimiser = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=steps * EPOCHS[task.name])
    loss = torch.nn.BCEWithLogitsLoss() if task.multi_label else torch.nn.CrossEntropyLoss()
    for _ in range(EPOCHS[task.name]):
        for rows in torch.randperm(len(pixels))[: steps * _BATCH].view(steps, _BATCH):
            batch = normalised(pixels[rows.numpy()])
            batch = torch.where(torch.rand(_BATCH, 1, 1, 1) < 0.5, batch, batch.flip(3))
            optimiser.zero_grad()
            loss(model(batch), targets[rows]).backward()
            optimiser.step()
            schedule.step()
    model.to(memory_format=torch.contiguous_format)


@torch.no_grad()
def _fit_head(model, pixels, targets, task):
    model.eval()
    batches = (normalised(pixels[start : start + _BATCH]) for start in range(0, len(pixels), _BATCH))
    features = np.concatenate([model.forward_head(model.forward_features(each), pre_logits=True) for each in batches])
    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-3
    fits = [
        LogisticRegression(C=_HEAD_INVERSE_PENALTY, max_iter=1000).fit((features - centre) / spread, column)
        for column in (targets.T if task.multi_label else [targets.argmax(axis=1)])
    ]
    weight = np.concatenate([fit.coef_ for fit in fits]) / spread
    bias = np.concatenate([fit.intercept_ for fit in fits]) - weight @ centre
    if len(weight) == 1:
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    model.get_classifier().load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
