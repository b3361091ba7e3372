"""`sufficio.export`: turns a model into a bundle."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, cast, get_args

import numpy as np

from sufficio.audit.settings import Precision
from sufficio.auditing.options import check_range
from sufficio.bundle.manifest import Interpolation
from sufficio.bundle.reading import MANIFEST_FILE, earlier_manifest, open_bundle
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import read_dataset
from sufficio.inputs.name_lists import read_region_names
from sufficio.progress import printable, say
from sufficio.stores.model_files import local_file
from sufficio.urls import as_url, without_secrets
from sufficio_export import exporting
from sufficio_export.options import LEAST_PRECISION_IMAGES, ExportOptions, PreprocessingOptions
from sufficio_export.summary import summary_lines
from sufficio_export.thresholds import read_threshold

AnyPath = str | os.PathLike[str]
Numbers = float | str | Sequence[float] | None

_Given = TypeVar("_Given")
_FILTERS = get_args(Interpolation)


@dataclass(frozen=True)
class ExportResult:
    """The bundle that was written. `accuracy` is on the images of `check`, and `summary` is what the command prints."""

    bundle: Path
    version: str
    labels: tuple[str, ...] = field(repr=False)
    accuracy: float | None
    summary: str = field(repr=False)


def export(
    source: AnyPath,
    output: AnyPath,
    *,
    checkpoint: AnyPath | None = None,
    labels: AnyPath | Sequence[str] | None = None,
    threshold: float | AnyPath | Sequence[float] | Mapping[str, float] | None = None,
    multi_label: bool = False,
    size: int | str | Sequence[int] | None = None,
    resize: int | None = None,
    interpolation: str | None = None,
    scale: float | str | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    bgr: bool = False,
    logits: str | None = None,
    black_box: bool = False,
    no_proxy: bool = False,
    precision: str | None = None,
    max_changed: float | None = None,
    regions: AnyPath = "grid",
    parser: AnyPath | None = None,
    parser_size: int | str | Sequence[int] | None = None,
    parser_scale: float | str | None = None,
    parser_mean: Numbers = None,
    parser_std: Numbers = None,
    check: AnyPath | None = None,
    label_column: str | None = None,
    split: str | None = None,
) -> ExportResult:
    """Turns a model into a checked bundle, as `sufficio export` does. See `docs/export.md`."""
    check_range("resize", resize, 0)
    if interpolation is not None and interpolation.lower() not in _FILTERS:
        raise InvalidInputError(f"--interpolation is {interpolation!r}; choose from {', '.join(_FILTERS)}")
    if max_changed is not None and not (precision and 0 <= max_changed <= 1):
        raise InvalidInputError("--max-changed goes with --precision, and is a share from 0 to 1")
    rows = read_dataset(Path(check), label_column=label_column, split=split, keep_cells=True) if check else []
    options = ExportOptions(
        preprocessing=PreprocessingOptions(
            size=_size(size),
            resize=resize,
            interpolation=cast(Interpolation, interpolation.lower()) if interpolation else None,
            scale=_scale(scale),
            mean=_numbers(mean),
            std=_numbers(std),
            bgr=bgr or None,
        ),
        checkpoint=local_file(checkpoint) if checkpoint else None,
        labels=local_file(labels) if isinstance(labels, str | os.PathLike) else tuple(map(str, labels or ())) or None,
        threshold=read_threshold(_fetched(threshold)),
        multi_label=multi_label,
        logits=logits,
        black_box=black_box,
        proxy=not no_proxy,
        precision=_precision(precision, len(rows)),
        precision_images=tuple(row.file for row in rows),
        max_changed=max_changed,
        region_names=read_region_names(os.fspath(_fetched(regions))),
        parser=os.fspath(parser) if parser else None,
        parser_preprocessing=PreprocessingOptions(
            size=_size(parser_size), scale=_scale(parser_scale), mean=_numbers(parser_mean), std=_numbers(parser_std)
        ),
    )
    folder, source = Path(output), os.fspath(source)
    say(f"Exporting {without_secrets(source)} ...")
    if (folder / MANIFEST_FILE).is_file() and earlier_manifest(folder) is None:
        say(f"Warning: {folder / MANIFEST_FILE} cannot be read, so its audit settings will not be carried over.")
    # A precision is checked against fp32's answers, which needs no labels.
    report = exporting.export(source, folder, options, rows, needs_labels=not precision)
    version = open_bundle(folder).version
    summary = "\n  ".join(map(printable, (f"Wrote {folder} (version {version})", *summary_lines(report))))
    return ExportResult(
        folder, version, report.manifest.labels, report.accuracy.share if report.accuracy else None, summary
    )


def _fetched(given: _Given) -> _Given | Path:
    """For an option that is a value or a file: the file's local copy, if it is a URL."""
    return local_file(given) if isinstance(given, str | os.PathLike) and as_url(given) else given


def _precision(name: str | None, images: int) -> Precision | None:
    if name is None:
        return None
    if name.lower() not in get_args(Precision):
        raise InvalidInputError(f"--precision is {name!r}; choose from {', '.join(get_args(Precision))}")
    if name.lower() != "fp32" and images < LEAST_PRECISION_IMAGES:
        raise InvalidInputError(
            f"--precision {name} is tested against fp32 on real images; add --check DATASET, with at least "
            f"{LEAST_PRECISION_IMAGES} like those that the model will see, and ideally hundreds. They need no labels"
        )
    return cast(Precision, name.lower())


def _size(given: int | str | Sequence[int] | None) -> tuple[int, int] | None:
    if (text := _as_typed(given)) is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,3})(?:\s*[xX×,]\s*([1-9]\d{0,3}))?", text.strip())
    if not match:
        raise InvalidInputError(f"{text!r} is not a size; write 224, or height by width as 224x320")
    return int(match[1]), int(match[2] or match[1])


def _scale(given: float | str | None) -> float | None:
    if (text := _as_typed(given)) is None:
        return None
    top, _, bottom = text.partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        raise InvalidInputError(f"{text!r} is not a scale; write a number, or a fraction such as 1/255") from None


def _numbers(given: Numbers) -> tuple[float, ...] | None:
    if (text := _as_typed(given)) is None:
        return None
    try:
        return tuple(float(part) for part in re.split(r"[,\s]+", text.strip("[]() ")))
    except ValueError:
        raise InvalidInputError(f"{text!r} is not a list of numbers; write it as 0.485,0.456,0.406") from None


def _as_typed(given: Numbers) -> str | None:
    """A Python value as it would be typed on the command line, so that both are read and checked alike."""
    return None if given is None else ",".join(map(str, np.ravel(given)))
