"""`sufficio export`."""

from pathlib import Path
from typing import Annotated, get_args

import typer

import sufficio
from sufficio.bundle.manifest import Interpolation
from sufficio.cli import options

_SOURCES = (
    "The model: timm:NAME, hf:NAME_OR_FOLDER, FILE.onnx, FILE.pt2, MODULE:FACTORY or oip://HOST:PORT/MODEL; a file at "
    "s3://, gs:// or https://; or MLflow's models:/NAME/VERSION or runs:/RUN/PATH."
)
_FILTERS = get_args(Interpolation)


def export(
    source: Annotated[str, typer.Argument(help=_SOURCES)],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="BUNDLE", help="The bundle folder to write.")],
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Trained weights to load into SOURCE.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names: text, CSV or JSON.")] = None,
    threshold: Annotated[
        str | None,
        typer.Option(
            metavar="P|FILE",
            help="The probability above which a binary model's second class, or a label, is on; or a file of them.",
        ),
    ] = None,
    multi_label: Annotated[
        bool, typer.Option("--multi-label", help="Each output is a label that is on or off, whatever the others are.")
    ] = False,
    size: Annotated[str | None, typer.Option(metavar="N|HxW", help="The model's input size, in pixels.")] = None,
    resize: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Resize the short side to N, then crop; 0 for no crop.")
    ] = None,
    interpolation: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The filter for resizing: {', '.join(_FILTERS)}.")
    ] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="X", help="The factor for pixel values of 0 to 255. Default: 1/255.")
    ] = None,
    mean: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="Each channel's mean, subtracted after --scale.")
    ] = None,
    std: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="Each channel's standard deviation, the divisor after --mean.")
    ] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model takes BGR in place of RGB.")] = False,
    logits: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's output with the class scores.")
    ] = None,
    black_box: Annotated[bool, typer.Option("--black-box", help="Use occlusion in place of Grad-CAM.")] = False,
    no_proxy: Annotated[
        bool, typer.Option("--no-proxy", help="Make no cheaper copy (proxy) of the model for the MPS search.")
    ] = False,
    precision: Annotated[
        str | None, typer.Option(metavar="fp16|int8", help="Lower the precision, and test it on --check's images.")
    ] = None,
    max_changed: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="The share of answers that --precision may change. Default: 0.01; int8 0.05."
        ),
    ] = None,
    regions: Annotated[
        str, typer.Option(metavar="grid|face|FILE", help="The regions: a 3×3 grid, or names for a label map's values.")
    ] = "grid",
    parser: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A segmentation model that finds regions: FILE.onnx or hf:NAME_OR_FOLDER."),
    ] = None,
    parser_size: Annotated[str | None, typer.Option(metavar="N|HxW", help="As --size, for the parser.")] = None,
    parser_scale: Annotated[str | None, typer.Option(metavar="X", help="As --scale, for the parser.")] = None,
    parser_mean: Annotated[str | None, typer.Option(metavar="R,G,B", help="As --mean, for the parser.")] = None,
    parser_std: Annotated[str | None, typer.Option(metavar="R,G,B", help="As --std, for the parser.")] = None,
    check: Annotated[Path | None, typer.Option(metavar="DATASET", help="Print accuracy on these images.")] = None,
    label_column: options.LabelOption = None,
    split: options.SplitOption = None,
) -> None:
    """Turn a model into a bundle, and check the bundle against it."""
    print(sufficio.export(**locals()).summary, flush=True)
