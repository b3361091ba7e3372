"""Exports a model: loads it, converts it, checks the result and puts it in place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from pydantic import ValidationError

from sufficio.audit.baselines import make_maskable
from sufficio.audit.decision import noise_floor
from sufficio.audit.probes import MapRequest, Probe
from sufficio.audit.searches import SEARCHES
from sufficio.audit.settings import Baseline
from sufficio.auditing.blank_warning import blank_warning
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.bundle.backgrounds import delete_backgrounds, read_backgrounds
from sufficio.bundle.manifest import AuditDefaults, Manifest, Preprocessing, ProxyKind, Regions, describe_errors
from sufficio.bundle.names import fold
from sufficio.bundle.reading import MODEL_FILE, PARSER_FILE, PROXY_FILE, earlier_manifest, open_bundle
from sufficio.bundle.references import keep_references_from_new_proxy
from sufficio.bundle.writing import staged_bundle, write_manifest
from sufficio.errors import BundleError, ExportError, InvalidInputError
from sufficio.inputs.datasets import TABLE_SUFFIXES, Row
from sufficio.inputs.name_lists import read_names
from sufficio.inputs.name_tables import NAME_COLUMNS
from sufficio.inputs.tensors import normalise
from sufficio.runtime.early_layers import write_early_layers
from sufficio.runtime.onnx_backend import OnnxBackend
from sufficio_export.accuracy import Accuracy, check_may_have_labels, measure_accuracy
from sufficio_export.conversion import ConvertedModel, convert
from sufficio_export.graph.editor import Array
from sufficio_export.options import ExportOptions, PreprocessingOptions
from sufficio_export.parser import export_parser
from sufficio_export.precision import PrecisionCheck, lower_precision, precision_of
from sufficio_export.preprocessing import fit_integer_input, settle_preprocessing
from sufficio_export.proxy import NoProxyError, write_proxy
from sufficio_export.remote import SCHEMES, describe_remote
from sufficio_export.self_check import BATCH_SIZES, check_preprocessing, compare_batches, sample_batch
from sufficio_export.sources import load_classifier
from sufficio_export.thresholds import DEFAULT_THRESHOLD, Thresholds


@dataclass(frozen=True)
class ExportReport:
    manifest: Manifest
    batch_sizes: tuple[int, ...]
    largest_difference: float
    why_no_grad_cam: str | None
    proxy_note: str | None = None
    precision_check: PrecisionCheck | None = None
    accuracy: Accuracy | None = None
    warnings: tuple[str, ...] = ()
    labels_origin: str | None = None
    margins_note: str | None = None


def export(
    spec: str, destination: Path, options: ExportOptions, check_rows: Sequence[Row] = (), *, needs_labels: bool = True
) -> ExportReport:
    """Writes a bundle. Its accuracy on the `check_rows` is measured before it is put in place."""
    if check_rows and needs_labels:
        check_may_have_labels(check_rows)
    # It is read once the number of classes is known, but a wrong path should not wait for that.
    if isinstance(options.labels, Path) and (options.labels.is_dir() or not options.labels.exists()):
        raise InvalidInputError(f"cannot read {options.labels}: there is no such file")
    try:
        with staged_bundle(destination) as folder:
            write = _write_remote if spec.startswith(SCHEMES) else _write
            report = write(spec, folder, options, earlier := earlier_manifest(destination))
            keep_references_from_new_proxy(destination, folder)
            bundle = open_bundle(folder)
            write_early_layers(bundle)
            # On zero, since no backgrounds are carried over yet; and wide, which spares loading the proxy.
            model = LoadedModel(bundle, ModelOptions(baseline="zero", width=2), with_references=False)
            drops_backgrounds = not _backgrounds_fit(model, destination)
            if drops_backgrounds and report.manifest.audit.baseline is Baseline.RIVAL:
                report = replace(report, manifest=report.manifest.with_baseline(Baseline.ZERO))
                write_manifest(folder, report.manifest)
            report = replace(report, warnings=(*report.warnings, *_warnings(model, report.manifest, earlier)))
            if check_rows:
                report = replace(report, accuracy=measure_accuracy(model, check_rows, needs_labels=needs_labels))
    except ValidationError as error:
        raise ExportError(describe_errors(error)) from error
    if drops_backgrounds:
        delete_backgrounds(destination)
    return report


def _backgrounds_fit(model: LoadedModel, old_folder: Path) -> bool:
    """Whether the backgrounds of the bundle being replaced have this model's input size, and keep their classes."""
    try:
        backgrounds = read_backgrounds(old_folder, model.manifest)
    except BundleError:
        return False
    if backgrounds is None or backgrounds.model_version == model.version:
        return backgrounds is not None
    rule, kept = model.classifier.rule, list[bool]()
    for each in backgrounds.pictures:
        maskable = make_maskable(normalise(each.pixels, model.manifest.preprocessing), Baseline.ZERO)
        (outcome,) = model.backend.run([(maskable, Probe())])
        kept += [rule.margin(outcome.logits, index) > 0 for index in each.classes]
    return all(kept)


def _warnings(model: LoadedModel, manifest: Manifest, earlier: Manifest | None) -> Iterator[str]:
    if earlier and earlier.multi_label and not manifest.multi_label:
        yield "the bundle that this replaces was multi-label, and this one is not. If it should be, add --multi-label"
    if manifest.audit.baseline is Baseline.ZERO:
        if earlier and earlier.audit.baseline is Baseline.RIVAL:
            yield "the backgrounds do not fit this model, so they are deleted, and its baseline is zero again"
        yield from filter(None, [blank_warning(model.classifier)])


def _write(spec: str, folder: Path, options: ExportOptions, earlier: Manifest | None) -> ExportReport:
    source = load_classifier(spec, options)
    stated = source.metadata.fill(options.preprocessing, source.image)
    source.image = source.image.sized(stated.size)
    preprocessing = settle_preprocessing(stated, source.preprocessing, source.image)
    source.image, input_warning = fit_integer_input(source.image, source.model, preprocessing)
    if source.transform and options.preprocessing == PreprocessingOptions():
        check_preprocessing(preprocessing, source.transform)
    samples = sample_batch(preprocessing)
    converted = convert(source, samples, options)
    fields: dict[str, Any] = {
        "source": source.description,
        "graph": converted.names,
        "precision": precision_of(converted.model),
    }
    output, warnings = converted.output, [input_warning] if input_warning else []
    found = None if options.labels else source.metadata.names(output.name, output.width)
    if found and not found.names:
        warnings.append(f"the classes are numbered, since {found.origin}. Name them with --labels")
    if source.image.row_length and source.image.channels > 1:
        warnings.append(
            "each flat row is filled pixel by pixel, as NumPy flattens an RGB image. Test that with --check"
        )
    names = options.labels or source.labels or (found.names if found else None)
    fields |= _answer_fields(names, output.width, options, output.multi_label)
    # A finer step is within the rounding that every audit allows for.
    if output.logit_step > noise_floor(np.zeros(1, np.float32), fields["precision"]):
        fields["logit_step"] = output.logit_step
    manifest = _finish(folder, options, earlier, preprocessing, **fields)
    (folder / MODEL_FILE).write_bytes(converted.model.SerializeToString())
    difference = _verify(folder, manifest, converted, samples)
    lowered, check = _lower(converted.model, folder, manifest, options)
    proxy, proxy_note = _add_proxy(converted.model, folder, manifest, options)
    manifest = lowered.model_copy(update={"proxy": proxy})
    write_manifest(folder, manifest)
    report = ExportReport(manifest, BATCH_SIZES, difference, converted.why_no_grad_cam, proxy_note, check)
    labels_origin = found.origin if found and found.names else None
    return replace(report, warnings=tuple(warnings), labels_origin=labels_origin, margins_note=output.margins_note)


def _lower(
    model: onnx.ModelProto, folder: Path, manifest: Manifest, options: ExportOptions
) -> tuple[Manifest, PrecisionCheck | None]:
    if options.precision in (None, manifest.precision):
        return manifest, None
    if manifest.precision != "fp32":
        raise ExportError(f"the source is already in {manifest.precision}; leave --precision out, or export from fp32")
    # With no feature layer to cut at, the head's weights are rewritten with the rest.
    graph = manifest.graph if manifest.graph.grad_cam else manifest.graph.model_copy(update={"head": None})
    manifest = manifest.model_copy(update={"precision": options.precision, "graph": graph})
    lowered, check = lower_precision(model, manifest, options.precision_images, options.max_changed)
    (folder / MODEL_FILE).write_bytes(lowered.SerializeToString())
    return manifest, check


def _add_proxy(
    model: onnx.ModelProto, folder: Path, manifest: Manifest, options: ExportOptions
) -> tuple[ProxyKind, str]:
    """Writes the search's proxy if it can. Returns the manifest's `proxy`, and a description or the reason for none."""
    if not options.proxy:
        return False, "--no-proxy was given"
    try:
        return write_proxy(model, manifest, folder / PROXY_FILE)
    except NoProxyError as reason:
        return False, str(reason)


def _write_remote(spec: str, folder: Path, options: ExportOptions, earlier: Manifest | None) -> ExportReport:
    if options.precision:
        raise ExportError("a remote model's precision is set on its own server; leave --precision out")
    model = describe_remote(spec, options, earlier.remote if earlier else None)
    fields: dict[str, Any] = {"source": model.source, "graph": model.graph, "remote": model.remote}
    fields |= _answer_fields(options.labels, model.width, options, options.multi_label)
    manifest = _finish(folder, options, earlier, model.preprocessing, **fields)
    sizes = (1, model.graph.fixed_batch or model.remote.connection.max_batch)
    return ExportReport(manifest, sizes, model.largest_difference, "the model stays on its server")


def _finish(
    folder: Path, options: ExportOptions, earlier: Manifest | None, preprocessing: Preprocessing, **fields: Any
) -> Manifest:
    regions = Regions(names=options.region_names or ())
    if options.parser:
        regions = export_parser(options.parser, folder / PARSER_FILE, options, preprocessing)
    # The audit settings are edited by hand, so an export keeps them.
    audit = earlier.audit if earlier else AuditDefaults(search_version=max(SEARCHES))
    manifest = Manifest(format_version=1, preprocessing=preprocessing, audit=audit, regions=regions, **fields)
    write_manifest(folder, manifest)
    return manifest


def _answer_fields(
    names: tuple[str, ...] | Path | None, width: int, options: ExportOptions, multi_label: bool
) -> dict[str, Any]:
    """The manifest's labels and thresholds. One output is a binary model, whatever the options say."""
    labels, threshold = _labels(names, width), options.threshold
    if multi_label and width > 1:
        if isinstance(threshold, Thresholds):
            return {"labels": labels, "label_thresholds": threshold.for_labels(labels)}
        return {"labels": labels, "label_thresholds": (threshold or DEFAULT_THRESHOLD,) * width}
    if isinstance(threshold, Thresholds):
        raise ExportError(
            "a threshold for each label needs a multi-label model with several outputs; add --multi-label, or give a "
            "binary model one probability"
        )
    return {"labels": labels, "threshold": threshold}


def _labels(names: tuple[str, ...] | Path | None, width: int) -> tuple[str, ...]:
    classes = max(width, 2)
    if names is None:
        return tuple(map(str, range(classes)))
    if isinstance(names, Path):
        is_table, names = names.suffix.lower() in TABLE_SUFFIXES, read_names(names, classes)
        # One name will do for one output, so a heading above it is no class.
        if width == 1 and is_table and len(names) == classes and fold(names[0]) in NAME_COLUMNS:
            names = names[1:]
    if unstorable := [name for name in names if "\0" in name]:
        raise InvalidInputError(f"the label {unstorable[0][:60]!r} holds a NUL (U+0000); delete that")
    if width == 1 and len(names) == 1:
        return (f"not {names[0]}", names[0])
    if len(names) != classes:
        title = f". The first is {names[0]!r}: if that is a title, delete it" * (len(names) > classes)
        raise ExportError(
            f"there are {len(names)} labels, and the model has {classes} classes; give --labels one name "
            f"for each, in the model's order{title}"
        )
    return names


def _verify(folder: Path, manifest: Manifest, converted: ConvertedModel, samples: Array) -> float:
    """Runs the written file as the server will, and returns its largest difference from the source."""
    backend = OnnxBackend(folder / MODEL_FILE, manifest, threads=1, max_batch=max(BATCH_SIZES))

    def run(images: Array) -> Array:
        outcomes = backend.run([(make_maskable(image, Baseline.ZERO), Probe(map=MapRequest())) for image in images])
        return np.stack([outcome.logits for outcome in outcomes])

    return compare_batches(run, samples, converted.source_outputs)
