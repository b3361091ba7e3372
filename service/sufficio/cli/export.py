"""`sufficio export`."""

from pathlib import Path
from typing import Annotated, get_args

import typer

import sufficio
from sufficio.bundle.manifest import Interpolation
from sufficio.cli import options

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
    label_column: options.LabelOption = None,
    split: options.SplitOption = None,
) -> None:
    """Turn a model into a bundle, and check the bundle against it."""
    print(sufficio.export(**locals()).summary, flush=True)
