"""Makes the demo's model as a small team would: a linear head on a frozen, pretrained network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from sufficio.errors import SetupError, first_line, needing

NETWORK = "mobilenetv3_small_100.lamb_in1k"

_BATCH, _INVERSE_PENALTY = 16, 0.01


def train(examples: Sequence[tuple[Image.Image, str]], classes: Sequence[str], checkpoint: Path) -> None:
    """Saves weights for timm's `NETWORK`. It needs three classes or more, and pictures of one size."""
    with needing("cpu,export"):
        import timm
        import torch
        from safetensors.torch import save_file
        from sklearn.linear_model import LogisticRegression

    try:
        model = timm.create_model(NETWORK, pretrained=True, num_classes=len(classes)).eval()
    except Exception as error:
        raise SetupError(
            f"timm cannot load {NETWORK!r}: {first_line(error)}. Check that huggingface.co can be reached"
        ) from error
    mean, std = (torch.tensor(model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    pixels = torch.from_numpy(np.stack([np.asarray(picture) for picture, _ in examples])).permute(0, 3, 1, 2)
    with torch.no_grad():
        maps = (model.forward_features((batch / 255 - mean) / std) for batch in torch.split(pixels, _BATCH))
        features = np.concatenate([model.forward_head(each, pre_logits=True).numpy() for each in maps])

    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-3
    targets = [classes.index(label) for _, label in examples]
    head = LogisticRegression(C=_INVERSE_PENALTY, max_iter=1000).fit((features - centre) / spread, targets)
    # The standardisation goes into the weights, so that the network stays timm's own.
    weight = head.coef_ / spread
    bias = head.intercept_ - weight @ centre
    model.get_classifier().load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    save_file(model.state_dict(), checkpoint)
