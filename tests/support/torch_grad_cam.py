"""Grad-CAM by torch's autograd, to check the exported graph against."""

import numpy as np
import torch


def torch_grad_cam(model, layer, image, channels_last=False, patch=16):
    seen = []
    hook = layer.register_forward_hook(lambda module, inputs, output: seen.append(output))
    output = model.eval()(image[None])
    hook.remove()
    (gradient,) = torch.autograd.grad(getattr(output, "logits", output).max(), seen[0])

    def as_grid(tensor):
        if tensor.ndim == 3:
            rows, columns = (side // patch for side in image.shape[1:])
            return tensor[:, -rows * columns :].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
        return tensor.permute(0, 3, 1, 2) if channels_last else tensor

    coarse = (as_grid(gradient).mean(dim=(2, 3), keepdim=True) * as_grid(seen[0])).sum(dim=1, keepdim=True).relu()
    return torch.nn.functional.interpolate(coarse, image.shape[1:], mode="bilinear")[0, 0].detach().numpy()


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]
