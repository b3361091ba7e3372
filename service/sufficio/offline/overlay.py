"""Draws an audit: what the model saw, its MPS, the picture that passed, and its attribution by region."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from sufficio.audit.results import AttributionMethod, RegionSource
from sufficio.auditing.request import Audit
from sufficio.inputs.tensors import upright
from sufficio.inputs.views import model_view, outlined, spotlight
from sufficio.offline.phrases import describe_answer, describe_mps, short_label, top_regions

_PANEL_WIDTH = 336
_GAP = 12
_CAPTION_HEIGHT = 50


def draw_overlay(file: Path, audit: Audit) -> Image.Image:
    """Draws panels side by side. The audit needs its heat map and, if a search ran, its mask and evidence."""
    view = model_view(upright(file), audit.geometry, _PANEL_WIDTH)
    prediction, band, mps = audit.prediction, audit.band, audit.mps
    method = "Grad-CAM" if audit.attribution.method is AttributionMethod.GRAD_CAM else "Occlusion"
    mask = None if mps.mask is None else Image.fromarray(mps.mask)
    subject = f" for {short_label(audit.explained.label)}" if audit.multi_label else ""
    panels = [
        (
            view,
            describe_answer(audit),
            f"probability {prediction.probability:.2f}, margin {band.margin:.2f}" + ", in the band" * band.flagged,
        ),
        (spotlight(view, mask), f"MPS{subject}: {describe_mps(mps)}", f"{mps.passes} passes" * (mask is not None)),
        (_heat(view, audit), f"{method} and IoR by region", top_regions(audit, 2)),
    ]
    if mask and mps.evidence is not None:
        passed = outlined(Image.fromarray(mps.evidence).resize(view.size, Image.Resampling.BICUBIC), mask)
        behind = f"a background of {short_label(mps.rival.label)}" if mps.rival else f"the {mps.baseline} baseline"
        panels.insert(2, (passed, "What the model passed", f"on {behind}"))
    size = (len(panels) * (_PANEL_WIDTH + _GAP) + _GAP, view.height + _CAPTION_HEIGHT + 2 * _GAP)
    page = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(page)
    for column, (picture, title, detail) in enumerate(panels):
        left, below = _GAP + column * (_PANEL_WIDTH + _GAP), _GAP + view.height
        page.paste(picture, (left + (_PANEL_WIDTH - view.width) // 2, _GAP))
        _caption(draw, (left, below + 8), title, 18, "#111111")
        _caption(draw, (left, below + 33), detail, 14, "#555555")
    return page


def _heat(view: Image.Image, audit: Audit) -> Image.Image:
    levels = Image.fromarray(np.rint(255 * audit.attribution.heat_map).astype(np.uint8))
    levels = levels.resize(view.size, Image.Resampling.BILINEAR)
    colours = ImageOps.colorize(levels, black="#140b34", mid="#d8374f", white="#fcf4a3")
    picture = Image.blend(view.convert("L").convert("RGB"), colours, 0.65)
    if audit.region_source is RegionSource.GRID and len(audit.regions) == 9:
        draw, font = ImageDraw.Draw(picture, "RGBA"), ImageFont.load_default(14)
        for third in (1, 2):
            x, y = third * view.width // 3, third * view.height // 3
            draw.line((x, 0, x, view.height), "#ffffff90")
            draw.line((0, y, view.width, y), "#ffffff90")
        for index, region in enumerate(audit.regions):
            corner = (index % 3 * view.width // 3 + 5, index // 3 * view.height // 3 + 3)
            draw.text(corner, f"{region.ior:.2f}", "white", font, stroke_width=1, stroke_fill="black")
    return picture


def _caption(draw: ImageDraw.ImageDraw, corner: tuple[int, int], text: str, size: int, colour: str) -> None:
    font = ImageFont.load_default(size)
    while font.getlength(text) > _PANEL_WIDTH:
        text = text[:100][:-4] + "..."
    draw.text(corner, text, colour, font)
