"""Image embeddings from a hub model, such as CLIP or DINOv2."""

from collections.abc import Sequence

import torch
import transformers

from sufficio.audit.probes import Floats
from sufficio.errors import InvalidInputError, first_line
from sufficio.inputs.tensors import upright_rgb
from sufficio.offline.cache import key_of
from sufficio.studies.compute import ComputeOptions
from sufficio.studies.hub import fingerprint, load_model, loading, place

_ROLE = "an image embedder (--embedder; facebook/dinov2-small and `none` work too)"


class HubEncoder:
    def __init__(self, name: str, compute: ComputeOptions) -> None:
        self._name, self._placement = name, place(compute)
        self._model = load_model(transformers.AutoModel, name, _ROLE, self._placement)
        with loading(name, _ROLE):
            self._processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        self.identity = key_of(fingerprint(self._model), self._processor.to_json_string())

    def prepare(self, image: bytes) -> torch.Tensor:
        pixels: torch.Tensor = self._processor(upright_rgb(image), return_tensors="pt")["pixel_values"][0]
        return pixels

    @torch.inference_mode()
    def encode(self, prepared: Sequence[torch.Tensor]) -> Floats:
        # A model with a text tower too has a method for images alone.
        run = getattr(self._model, "get_image_features", self._model)
        try:
            output = run(**self._placement.inputs({"pixel_values": torch.stack(list(prepared))}))
            if not isinstance(output, torch.Tensor):
                is_pooled = output.get("pooler_output") is not None
                output = output["pooler_output"] if is_pooled else output["last_hidden_state"][:, 0]
        except (RuntimeError, TypeError, ValueError, KeyError) as error:
            raise InvalidInputError(
                f"{self._name} gives no embedding of an image ({first_line(error)}); name another with --embedder"
            ) from error
        vectors: Floats = output.flatten(1).float().cpu().numpy()
        return vectors
