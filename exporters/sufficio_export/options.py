"""What the user asked of an export. None means that the source decides."""

from dataclasses import dataclass
from pathlib import Path

from sufficio.audit.settings import Precision
from sufficio.bundle.manifest import Interpolation
from sufficio_export.thresholds import Thresholds

LEAST_PRECISION_IMAGES = 10


@dataclass(frozen=True)
class PreprocessingOptions:
    size: tuple[int, int] | None = None
    resize: int | None = None
    interpolation: Interpolation | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool | None = None


@dataclass(frozen=True)
class ExportOptions:
    preprocessing: PreprocessingOptions = PreprocessingOptions()
    checkpoint: Path | None = None
    labels: tuple[str, ...] | Path | None = None
    threshold: float | Thresholds | None = None
    multi_label: bool = False
    logits: str | None = None
    black_box: bool = False
    proxy: bool = True
    precision: Precision | None = None
    precision_images: tuple[Path, ...] = ()
    max_changed: float | None = None
    region_names: tuple[str, ...] | None = None
    parser: str | None = None
    parser_preprocessing: PreprocessingOptions = PreprocessingOptions()
