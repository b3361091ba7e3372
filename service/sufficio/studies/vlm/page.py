"""Runs the vision-language study, and puts its page together, with its overlays and its chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from sufficio.bundle.names import short_name
from sufficio.errors import needing
from sufficio.inputs.decoding import read_image_file
from sufficio.inputs.tensors import upright_rgb
from sufficio.pages import CHART_STYLE, as_svg, render
from sufficio.studies.compute import ComputeOptions, within_memory
from sufficio.studies.output import resuming, write_page
from sufficio.studies.vlm.groups import LEAST_GROUP
from sufficio.studies.vlm.method import Method
from sufficio.studies.vlm.plan import StudyPlan
from sufficio.studies.vlm.statistics import LEAST_CONCEPTS
from sufficio.studies.vlm.study import PageExample, VlmStudy

_SIDE, _VEIL, _FADED, _OUTLINE = 240, "#aab2bd", 0.65, "#ffd43b"
_MOST_NAMED = 16


def run_vlm_study(
    name: str, plan: StudyPlan, method: Method, compute: ComputeOptions, output: Path, cache: Path | None
) -> dict[str, Any]:
    """Runs the study, writes its page and its figures, and returns the figures."""
    with resuming(output, cache) as records, within_memory():
        with needing("cpu,export"):
            from sufficio.studies.vlm.model import VisionLanguageModel
        study = VlmStudy(VisionLanguageModel(name, compute), plan, method)
        study.run(records)
        figures = study.figures()
        write_page(output, render_vlm(study, figures), figures, study.skipped)
    return figures


def render_vlm(study: VlmStudy, figures: dict[str, Any]) -> str:
    examples = {
        concept.name: [
            (outcome := each.outcome(concept))
            | {"group": each.portrait.group.name, "picture": overlay(each, outcome["key_tokens"])}
            for each in found
        ]
        for concept, found in study.examples.items()
    }
    scored = [concept for concept in figures["concepts"] if not concept["withheld"]]
    limits: dict[str, Any] = {"least_group": LEAST_GROUP, "least_concepts": LEAST_CONCEPTS}
    return render(
        "vlm.html", study=study, figures=figures, examples=examples, chart=scored and _chart(scored), **limits
    )


def overlay(example: PageExample, tokens: Sequence[int]) -> Image.Image:
    """An example's picture, faded but for these tokens."""
    picture = upright_rgb(read_image_file(example.portrait.file))
    scale = _SIDE / max(picture.size)
    picture = picture.resize((max(1, round(scale * picture.width)), max(1, round(scale * picture.height))))
    boxes = np.frombuffer(example.measured.boxes, np.float32).reshape(-1, 4)[list(tokens)] * np.tile(picture.size, 2)
    kept = Image.new("L", picture.size)
    for box in boxes.round().tolist():
        ImageDraw.Draw(kept).rectangle(box, fill=255)
    shown = Image.composite(picture, Image.blend(picture, Image.new("RGB", picture.size, _VEIL), _FADED), kept)
    for box in boxes.round().tolist():
        ImageDraw.Draw(shown).rectangle(box, outline=_OUTLINE)
    return shown


def _chart(concepts: Sequence[dict[str, Any]]) -> bytes:
    with matplotlib.rc_context(CHART_STYLE):
        figure = Figure((9, 3.8), layout="constrained")
        axes = figure.subplots()
        axes.axhline(0, color="#b9c0c9", linewidth=1)
        axes.axvline(0, color="#b9c0c9", linewidth=1)
        for number, concept in enumerate(concepts):
            gap, fsd = (concept["intervals"][name] for name in ("accuracy_gap", "fsd"))
            x, y = 100 * gap["value"], fsd["value"]
            axes.plot(
                [100 * gap["low"], 100 * gap["high"]], [y, y], [x, x], [fsd["low"], fsd["high"]], color="#1f5fbf30"
            )
            if len(concepts) > _MOST_NAMED:
                axes.plot(x, y, "o", color="#1f5fbf")
            else:
                name = short_name(concept["name"])[:24].lstrip("_").replace("$", r"\$")
                axes.plot(x, y, "os"[number // 10], color=f"C{number % 10}", label=name, zorder=3)
        if len(concepts) <= _MOST_NAMED:
            figure.legend(loc="outside right upper")
        axes.set(xlabel="Accuracy gap, in points", ylabel="FSD")
        return as_svg(figure)
