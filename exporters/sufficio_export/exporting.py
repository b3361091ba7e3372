"""Exports a model: loads it, converts it, checks the result and puts it in place."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from sufficio.audit.baselines import make_canvas
from sufficio.audit.probes import MapRequest, Probe
from sufficio.audit.settings import Baseline
from sufficio.bundle.manifest import AuditDefaults, Manifest, Regions, describe_errors
from sufficio.bundle.reading import MODEL_FILE, PARSER_FILE, stored_audit_defaults
from sufficio.bundle.writing import staged_bundle, write_manifest
from sufficio.errors import ExportError
from sufficio.runtime.onnx_backend import OnnxBackend
from sufficio_export.conversion import Converted, convert
from sufficio_export.graph.editor import Array
from sufficio_export.options import ExportOptions, PreprocessingOptions
from sufficio_export.parser import export_parser
from sufficio_export.preprocessing import settle_preprocessing
from sufficio_export.self_check import BATCH_SIZES, check_preprocessing, compare_batches, sample_batch
from sufficio_export.sources import load_classifier


@dataclass(frozen=True)
class ExportReport:
    manifest: Manifest
    batch_sizes: tuple[int, ...]
    largest_difference: float
    why_no_grad_cam: str | None


def export(
    spec: str, destination: Path, options: ExportOptions, inspect: Callable[[Path], None] = lambda folder: None
) -> ExportReport:
    """`inspect` sees the finished bundle before it is put in place, and may raise to stop that."""
    try:
        with staged_bundle(destination) as folder:
            report = _write(spec, folder, options, stored_audit_defaults(destination))
            inspect(folder)
    except ValidationError as error:
        raise ExportError(describe_errors(error)) from error
    return report


def _write(spec: str, folder: Path, options: ExportOptions, audit: AuditDefaults) -> ExportReport:
    source = load_classifier(spec, options)
    preprocessing = settle_preprocessing(options.preprocessing, source.preprocessing, source.image)
    if source.transform and options.preprocessing == PreprocessingOptions():
        check_preprocessing(preprocessing, source.transform)
    samples = sample_batch(preprocessing)
    converted = convert(source, samples, options)

    regions = Regions(names=options.region_names or ())
    if options.parser:
        regions = export_parser(options.parser, folder / PARSER_FILE, options, preprocessing)
    manifest = Manifest(
        format_version=1,
        source=source.description,
        preprocessing=preprocessing,
        threshold=options.threshold,
        audit=audit,
        graph=converted.names,
        regions=regions,
        labels=_labels(options.labels or source.labels, converted.width),
    )
    (folder / MODEL_FILE).write_bytes(converted.model.SerializeToString())
    write_manifest(folder, manifest)
    return ExportReport(manifest, BATCH_SIZES, _verify(folder, manifest, converted, samples), converted.why_no_grad_cam)


def _labels(names: tuple[str, ...] | None, width: int) -> tuple[str, ...]:
    classes = max(width, 2)
    if names is None:
        return tuple(map(str, range(classes)))
    if width == 1 and len(names) == 1:
        return (f"not {names[0]}", names[0])
    if len(names) != classes:
        raise ExportError(
            f"there are {len(names)} labels, and the model has {classes} classes; give --labels one name "
            "for each, in the model's order"
        )
    return names


def _verify(folder: Path, manifest: Manifest, converted: Converted, samples: Array) -> float:
    """Runs the written file as the server will, and returns its largest difference from the source."""
    backend = OnnxBackend(folder / MODEL_FILE, manifest, threads=1, max_batch=max(BATCH_SIZES))

    def run(images: Array) -> Array:
        outcomes = backend.run([(make_canvas(image, Baseline.ZERO), Probe(map=MapRequest())) for image in images])
        return np.stack([outcome.logits for outcome in outcomes])

    return compare_batches(run, samples, converted.reference)
