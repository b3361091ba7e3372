"""The schema of `manifest.json`. `docs/bundles.md` describes each field."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from sufficio.audit.decision import DecisionRule
from sufficio.audit.multi_label import MultiLabelRule
from sufficio.audit.probes import Floats
from sufficio.audit.regions import MAX_REGIONS
from sufficio.audit.settings import MAX_BUDGET, Baseline, Precision, SearchMethod, SearchMode
from sufficio.bundle.classes import Classes

FORMAT_VERSION = 2

Name = Annotated[str, Field(min_length=1)]
Side = Annotated[int, Field(ge=1, le=4096)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]


class _Section(BaseModel):
    # A misspelt key must not silently leave a default in force.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Resize(_Section):
    """A resize that a centre crop follows.

    `short_side` keeps the proportions and rounds the long side down, as torchvision and transformers do.
    `cover` keeps them and just covers `size`. `stretch` gives exactly `size`.
    """

    mode: Literal["short_side", "cover", "stretch"]
    size: tuple[Side, Side]
    # Where the margin is odd, torchvision rounds the crop's offset and transformers rounds it down.
    crop_rounding: Literal["nearest", "down"] = "nearest"


class Preprocessing(_Section):
    """How an image becomes the model's input: resized, then (pixel × scale − mean) / std.

    `mean` and `std` are in RGB order, even with `bgr`.
    """

    size: tuple[Side, Side]
    resize: Resize | None = None
    interpolation: Interpolation = "bilinear"
    scale: Annotated[float, Field(gt=0)] = 1 / 255
    mean: tuple[float, ...]
    std: tuple[Annotated[float, Field(gt=0)], ...]
    bgr: bool = False

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def level_steps(self) -> Floats:
        """What one of a picture's 255 levels comes to in each channel of the input, as channels × 1 × 1."""
        return self.scale / np.array(self.std[::-1] if self.bgr else self.std, np.float32)[:, None, None]

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        if len(self.mean) != len(self.std) or self.channels not in (1, 3):
            raise ValueError("mean and std need one value each for a grey model, or three for a colour one")
        return self


class Head(_Section):
    """The initializers of the last linear layer, whose input is the embedding."""

    weight: str
    bias: str | None
    layout: Literal["classes_first", "classes_last"]


# Whether there is a proxy. "tokens" is a transformer's, which computes only the tokens that show a pixel.
ProxyKind = bool | Literal["tokens"]


class GradCam(_Section):
    """The names of Grad-CAM's output, of the two optional inputs that steer it, and of the tensor it explains."""

    output: Name
    offsets_input: Name
    contrast_input: Name
    layer: str


class Graph(_Section):
    """The names of the tensors in `model.onnx`. Its input is float32, batch × channels × height × width."""

    input: Name
    logits: Name
    fixed_batch: Annotated[int, Field(ge=1, le=1024)] | None = None
    embedding: str | None = None
    head: Head | None = None
    grad_cam: GradCam | None = None


class Regions(_Section):
    """Names for a label map's values, and the preprocessing of `parser.onnx` if there is one."""

    names: Annotated[tuple[str, ...], Field(max_length=MAX_REGIONS)] = ()
    parser: Preprocessing | None = None

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if len(set(self.names)) < len(self.names):
            raise ValueError("two regions have the same name")
        return self


class AuditDefaults(_Section):
    search: SearchMethod = SearchMethod.DEFAULT
    search_version: int = 1
    budget: Annotated[int, Field(ge=0, le=MAX_BUDGET)] | None = None
    baseline: Baseline = Baseline.ZERO
    band_width: Annotated[float, Field(ge=0)] = 0.5
    mode: SearchMode = SearchMode.INLINE
    sample_rate: Annotated[float, Field(ge=0, le=1)] = 1.0


class Connection(_Section):
    """How to reach a remote model. None of it is part of the model's version, so it may be edited."""

    address: Annotated[str, Field(pattern=r"^[\w.:\[\]-]+:\d{1,5}$")]
    tls: bool = False
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 10
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    passes_per_second: Annotated[float, Field(ge=0.1)] = 200
    max_batch: Annotated[int, Field(ge=1, le=256)] = 4


class Remote(_Section):
    """A model that stays on an Open Inference Protocol server.

    `fingerprint` holds its top logits for a fixed picture. They stand in for the weights, which we cannot hash.
    """

    connection: Connection
    model: str
    model_version: str = ""
    datatype: Literal["FP16", "FP32", "FP64", "UINT8"]
    layout: Literal["nchw", "nhwc", "nhw"]
    batch_axis: bool = True
    gives_probabilities: bool = False
    fingerprint: Annotated[dict[Annotated[int, Field(ge=0)], float], Field(max_length=16)] = {}


class Manifest(_Section):
    format_version: Literal[1, 2]
    source: str
    preprocessing: Preprocessing
    threshold: Probability | None = None
    label_thresholds: tuple[Probability, ...] | None = None
    audit: AuditDefaults = AuditDefaults()
    graph: Graph
    precision: Precision = "fp32"
    logit_step: Annotated[float, Field(ge=0)] = 0.0
    proxy: ProxyKind = False
    remote: Remote | None = None
    regions: Regions = Regions()
    labels: Annotated[tuple[str, ...], Field(min_length=2)]

    @property
    def multi_label(self) -> bool:
        return self.label_thresholds is not None

    @property
    def rule(self) -> DecisionRule:
        return MultiLabelRule(None, self.label_thresholds) if self.label_thresholds else DecisionRule(self.threshold)

    @property
    def classes(self) -> Classes:
        return Classes(self.labels, self.multi_label)

    def with_baseline(self, baseline: Baseline) -> Self:
        return self.model_copy(update={"audit": self.audit.model_copy(update={"baseline": baseline})})

    @model_serializer(mode="wrap")
    def _in_oldest_format(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Format 1 has no `logit_step`, so it is written only where it is set."""
        fields: dict[str, Any] = serialise(self)
        if fields.get("logit_step"):
            return fields | {"format_version": 2}
        return {key: value for key, value in fields.items() if key != "logit_step"}

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.label_thresholds is not None and (self.threshold or len(self.label_thresholds) != len(self.labels)):
            raise ValueError(
                f"label_thresholds needs one value for each of {len(self.labels)} labels, and no threshold"
            )
        if self.threshold is not None and len(self.labels) != 2:
            raise ValueError(
                f"a threshold needs a binary model, and this one has {len(self.labels)} classes. If each is on or "
                "off by itself, export with --multi-label"
            )
        if self.proxy and not self.graph.grad_cam:
            raise ValueError("a proxy needs graph.grad_cam; set proxy to false")
        if self.remote and (self.graph.grad_cam or self.graph.embedding):
            raise ValueError("a remote model gives only logits, so graph.grad_cam and graph.embedding must be null")
        return self


def describe_errors(error: ValidationError) -> str:
    problems = [
        ": ".join(filter(None, (".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, "))))
        for item in error.errors()[:3]
    ]
    return "; ".join(problems)
