"""Says in words what an export wrote."""

from collections.abc import Iterable

from sufficio.bundle.manifest import Preprocessing
from sufficio.offline.phrases import short_label
from sufficio_export.exporting import ExportReport


def summary_lines(report: ExportReport) -> Iterable[str]:
    manifest, graph = report.manifest, report.manifest.graph
    yield f"Input:       {_describe(manifest.preprocessing)}"
    first, last = (short_label(manifest.labels[index]) for index in (0, -1))
    origin = f", named by {report.labels_origin}" if report.labels_origin else ""
    yield f"Classes:     {len(manifest.labels)}, from {first!r} to {last!r}{origin}"
    if report.margins_note:
        yield f"Margins:     {report.margins_note}"
    if thresholds := manifest.label_thresholds:
        low, high = min(thresholds), max(thresholds)
        yield f"Multi-label: each label is on above its own threshold, {low:g}" + f" to {high:g}" * (high > low)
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
    if accuracy := report.accuracy:
        wholly = " with every label right" * manifest.multi_label
        yield f"Accuracy:    {accuracy.share:.1%} ({accuracy.right} of {accuracy.images}{wholly})"
        if accuracy.right <= accuracy.largest_class and accuracy.share < 1:
            yield "Warning:     that is no better than always naming one class; check the labels' order and the input"
        if skipped := accuracy.skipped.count:
            yield f"Skipped:     {skipped} that cannot be read, such as {accuracy.skipped.first[0]}"
    yield from (f"Warning:     {warning}" for warning in report.warnings)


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
