"""`sufficio export`."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, get_args

import typer

from sufficio.audit.settings import Precision
from sufficio.auditing.auditor import Auditor
from sufficio.bundle.manifest import Interpolation, Preprocessing
from sufficio.bundle.reading import MANIFEST_FILE, earlier_manifest, open_bundle
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, read_dataset
from sufficio.inputs.name_lists import read_names, read_region_names
from sufficio.log.database import without_password
from sufficio.offline.phrases import short_label
from sufficio.progress import printable, say, with_progress
from sufficio_export.accuracy import grade, labelled
from sufficio_export.options import LEAST_PRECISION_IMAGES, ExportOptions, PreprocessingOptions

if TYPE_CHECKING:
    from sufficio_export.exporting import ExportReport

_SOURCES = "timm:NAME, hf:NAME_OR_FOLDER, FILE.onnx, FILE.pt2, MODULE:FACTORY or oip://HOST:PORT/MODEL."
_FILTERS = get_args(Interpolation)


def export(
    source: Annotated[str, typer.Argument(help=_SOURCES)],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="BUNDLE", help="The folder to write.")],
    checkpoint: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own weights.")] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names: text, CSV or JSON.")] = None,
    threshold: Annotated[float | None, typer.Option(metavar="P", help="A binary model's operating point.")] = None,
    size: Annotated[str | None, typer.Option(metavar="N|HxW", help="The input's size.")] = None,
    resize: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Resize the short side to N, then crop; 0 for no crop.")
    ] = None,
    interpolation: Annotated[str | None, typer.Option(metavar="NAME", help=f"{', '.join(_FILTERS)}.")] = None,
    scale: Annotated[str | None, typer.Option(metavar="X", help="Multiplies pixels. Default: 1/255.")] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help="Subtracted after scaling.")] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="Divides after the mean.")] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model takes blue first.")] = False,
    logits: Annotated[str | None, typer.Option(metavar="NAME", help="The output with the class scores.")] = None,
    black_box: Annotated[bool, typer.Option("--black-box", help="Use occlusion in place of Grad-CAM.")] = False,
    no_proxy: Annotated[bool, typer.Option("--no-proxy", help="Search on the served model alone.")] = False,
    precision: Annotated[
        str | None, typer.Option(metavar="fp16|int8", help="Lower the precision, and test it on --check's images.")
    ] = None,
    max_changed: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The answers that it may change. Default: 0.01; int8 0.05.")
    ] = None,
    regions: Annotated[str, typer.Option(metavar="grid|face|FILE", help="Names for a label map's values.")] = "grid",
    parser: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A segmentation model: FILE.onnx or hf:NAME_OR_FOLDER.")
    ] = None,
    parser_size: Annotated[str | None, typer.Option(metavar="N|HxW", help="As --size, for the parser.")] = None,
    parser_scale: Annotated[str | None, typer.Option(metavar="X", help="As --scale, for the parser.")] = None,
    parser_mean: Annotated[str | None, typer.Option(metavar="R,G,B", help="As --mean, for the parser.")] = None,
    parser_std: Annotated[str | None, typer.Option(metavar="R,G,B", help="As --std, for the parser.")] = None,
    check: Annotated[Path | None, typer.Option(metavar="DATASET", help="Print accuracy on these images.")] = None,
    label_column: Annotated[str | None, typer.Option(metavar="NAME", help="The data set's label column.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Use only this split's rows.")] = None,
) -> None:
    """Turn a model into a bundle, and check the bundle against it."""
    if interpolation is not None and interpolation.lower() not in _FILTERS:
        raise InvalidInputError(f"--interpolation is {interpolation!r}; choose from {', '.join(_FILTERS)}")
    if threshold is not None and not 0 < threshold < 1:
        raise InvalidInputError(f"--threshold is {threshold}; give a probability between 0 and 1")
    if max_changed is not None and not (precision and 0 <= max_changed <= 1):
        raise InvalidInputError("--max-changed goes with --precision, and is a share from 0 to 1")
    rows = read_dataset(check, label_column=label_column, split=split) if check else []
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
        checkpoint=checkpoint,
        labels=read_names(labels) if labels else None,
        threshold=threshold,
        logits=logits,
        black_box=black_box,
        proxy=not no_proxy,
        precision=_precision(precision, len(rows)),
        precision_images=tuple(row.file for row in rows),
        max_changed=max_changed,
        region_names=read_region_names(regions),
        parser=parser,
        parser_preprocessing=PreprocessingOptions(
            size=_size(parser_size), scale=_scale(parser_scale), mean=_numbers(parser_mean), std=_numbers(parser_std)
        ),
    )
    # A precision is checked against fp32's answers, which needs no labels.
    wants_accuracy = rows and (not precision or any(row.label for row in rows))
    run_export(source, output, options, labelled(rows) if wants_accuracy else [])


def run_export(source: str, output: Path, options: ExportOptions, check_rows: list[Row]) -> None:
    # Imported late, so that a server does not carry the onnx package in its memory.
    from sufficio_export import exporting

    say(f"Exporting {without_password(source)} ...")
    accuracy: list[str] = []
    if (output / MANIFEST_FILE).is_file() and earlier_manifest(output) is None:
        say(f"Warning: {output / MANIFEST_FILE} cannot be read, so its audit settings will not be carried over.")
    report = exporting.export(source, output, options, lambda folder: accuracy.extend(_accuracy(folder, check_rows)))
    print(printable(f"Wrote {output} (version {open_bundle(output).version})"))
    for line in (*_summary(report), *accuracy):
        print(f"  {printable(line)}", flush=True)


def _summary(report: "ExportReport") -> Iterable[str]:
    manifest, graph = report.manifest, report.manifest.graph
    yield f"Input:       {_describe(manifest.preprocessing)}"
    first, last = (short_label(manifest.labels[index]) for index in (0, -1))
    yield f"Classes:     {len(manifest.labels)}, from {first!r} to {last!r}"
    if graph.grad_cam:
        yield f"Attribution: Grad-CAM, on the tensor {graph.grad_cam.layer}"
    else:
        yield f"Attribution: occlusion, which costs more passes. No Grad-CAM because {report.why_no_grad_cam}"
    if manifest.proxy:
        yield f"Search:      on a CPU, by a proxy ({report.proxy_note}); the served model verifies each result"
    elif graph.grad_cam:
        yield f"Search:      on the served model. No proxy because {report.proxy_note}"
    if lowered := report.precision_check:
        yield (
            f"Precision:   {manifest.precision}; against fp32, {lowered.changed} of {lowered.images} answers change, "
            f"and the median margin moves by {lowered.median_margin_error:.2g}"
        )
    if remote := manifest.remote:
        scores = "probabilities" if remote.gives_probabilities else "logits"
        cap = f"at most {remote.connection.passes_per_second:g} passes a second"
        yield f"Remote:      {graph.input} in, {graph.logits} ({scores}) out, {cap}"
    if manifest.regions.parser:
        yield f"Parser:      {_describe(manifest.regions.parser)}"
    if graph.fixed_batch:
        yield f"Batch:       fixed at {graph.fixed_batch}; a model with a free batch size may serve faster"
    sizes = f"{', '.join(map(str, report.batch_sizes[:-1]))} and {report.batch_sizes[-1]}"
    within = "in fp32, within" if lowered else "within"
    yield f"Self-check:  {within} {report.largest_difference:.0e} of the source, in batches of {sizes}"


def _describe(steps: Preprocessing) -> str:
    framing = "whole image resized"
    if resize := steps.resize:
        framing = f"resized to {resize.size[0]}x{resize.size[1]} ({resize.mode.replace('_', ' ')}), centre crop"
    colours = "grey" if steps.channels == 1 else "BGR" if steps.bgr else "RGB"
    mean, std = (",".join(f"{value:g}" for value in values) for values in (steps.mean, steps.std))
    return (
        f"{steps.size[0]}x{steps.size[1]} {colours}, {framing}, {steps.interpolation}, "
        f"scale 1/{1 / steps.scale:g}, mean {mean}, std {std}"
    )


def _accuracy(folder: Path, rows: list[Row]) -> Iterable[str]:
    if not rows:
        return
    auditor = Auditor.load(folder)
    results = list(with_progress(grade(auditor, rows), len(rows), "Checking"))
    graded = [result for result in results if result.predicted is not None]
    failed = [f"{result.row.file}: {result.error}" for result in results if result.error]
    if not graded:
        raise InvalidInputError(f"none of the images for --check can be read; the first is {failed[0]}")
    right = sum(result.predicted == result.truth for result in graded)
    yield f"Accuracy:    {right / len(graded):.1%} ({right} of {len(graded)})"
    if right <= max(Counter(result.truth for result in graded).values()) and right < len(graded):
        yield "Warning:     that is no better than always naming one class; check the labels' order and the input"
    if failed:
        yield f"Skipped:     {len(failed)} that cannot be read, such as {failed[0]}"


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


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,3})(?:\s*[xX×,]\s*([1-9]\d{0,3}))?", text.strip())
    if not match:
        raise InvalidInputError(f"{text!r} is not a size; write 224, or height by width as 224x320")
    return int(match[1]), int(match[2] or match[1])


def _scale(text: str | None) -> float | None:
    if text is None:
        return None
    top, _, bottom = text.partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        raise InvalidInputError(f"{text!r} is not a scale; write a number, or a fraction such as 1/255") from None


def _numbers(text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(float(part) for part in re.split(r"[,\s]+", text.strip("[]() ")))
    except ValueError:
        raise InvalidInputError(f"{text!r} is not a list of numbers; write it as 0.485,0.456,0.406") from None
