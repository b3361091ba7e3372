"""A model as its user has it, with its plain ONNX graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from PIL import Image

from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import ExportError, first_line
from sufficio.runtime.sessions import Session, open_session
from sufficio_export.graph.editor import Array
from sufficio_export.graph.image_input import ImageInput
from sufficio_export.sources.metadata import FileMetadata

# Protocol buffers stop at 2 GiB, and the edits need a little room.
MAX_MODEL_BYTES = 2 * 10**9


def check_weight_bytes(count: int) -> None:
    if count > MAX_MODEL_BYTES:
        raise ExportError(f"the model's weights take {count / 1e9:.1f} GB, and the limit is 2 GB")


@dataclass
class SourceModel:
    """A model to export: its plain ONNX graph, and what its library says about it.

    `original` and `transform` are that library's own model and preprocessing, where there is one. `module` is the torch
    model, where it can be trained.
    """

    description: str
    model: onnx.ModelProto
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] | None = None
    original: Callable[[Array], Array] | None = None
    transform: Callable[[Image.Image], Array] | None = None
    module: Any = None
    multi_label: bool = False
    metadata: FileMetadata = field(default_factory=FileMetadata)
    image: ImageInput = field(init=False)
    _session: Session = field(init=False)

    def __post_init__(self) -> None:
        self.image = ImageInput.of(self.model)
        # Opened now, while the graph is still unedited.
        self._session = open_session(self.model.SerializeToString(), threads=1)

    def run_graph(self, images: Array) -> dict[str, Array]:
        names = [output.name for output in self._session.get_outputs()]
        try:
            values = self._session.run(names, {self.image.name: self.image.native(images)})
        except Exception as error:
            raise ExportError(
                f"the model fails on a batch of shape {list(images.shape)}: {first_line(error)}. Check --size"
            ) from error
        return dict(zip(names, values, strict=True))

    def expected(self, images: Array, output: str) -> Array:
        """What the source gives for each image when no other image is in the batch."""
        batch = self.image.batch or 1
        rows = []
        for image in images:
            copies = np.repeat(image[None], batch, axis=0)
            result = self.original(copies) if self.original else self.run_graph(copies)[output]
            rows.append(result[0] if result.shape[:1] == (batch,) else result)
        return np.stack(rows)
