"""ResNet-18 with its published weights, on real photos, checked by timm itself."""

import asyncio

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from sufficio import Auditor
from sufficio.auditing.request import AuditRequest
from sufficio.engine.engine import Engine
from sufficio.engine.settings import EngineSettings
from tests.support.images import PHOTOS
from tests.support.torch_grad_cam import correlation, torch_grad_cam

NAMES = ["chelsea.png", "coffee.png", "camera.png", "rocket.jpg"]


@pytest.fixture(scope="module")
def audits(resnet18):
    auditor = Auditor.load(resnet18, threads=1)
    return {name: auditor.audit(PHOTOS / name) for name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_timm_confirms_the_audit(audits, name):
    model, audit = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), audits[name]
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(
        Image.open(PHOTOS / name).convert("RGB")
    )
    with torch.no_grad():
        whole, masked = model(torch.stack([image, image * torch.from_numpy(audit.mps.mask)]))
        embedding = model.forward_head(model.forward_features(image[None]), pre_logits=True)[0]
    assert audit.logits == pytest.approx(whole.numpy(), abs=1e-3)
    assert audit.embedding == pytest.approx(embedding.numpy(), abs=1e-3)
    assert masked.argmax() == whole.argmax() == audit.prediction.index
    assert audit.mps.area < 0.2
    assert correlation(audit.attribution.heat_map, torch_grad_cam(model, model.layer4, image)) > 0.9999


async def test_batch_mates_and_threads_do_not_change_an_audit(resnet18, audits):
    engine = Engine([resnet18], EngineSettings(threads=2, log="off"))
    together = await asyncio.gather(*(engine.audit(AuditRequest((PHOTOS / name).read_bytes())) for name in NAMES))
    await engine.close()
    for audit, alone in zip(together, audits.values(), strict=True):
        assert np.array_equal(audit.mps.mask, alone.mps.mask)
        assert audit.logits == pytest.approx(alone.logits, abs=1e-4)
