"""Draws an audit: what the model saw, its MPS, and its attribution by region."""

from dataclasses import fields
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from sufficio.inputs.framing import Geometry
from sufficio.inputs.reduction import upright
from sufficio.inputs.views import model_view, spotlight
from sufficio.offline.phrases import describe_mps, short_label, top_regions
from sufficio_client import decode_mask
from sufficio_client.v1 import audit_pb2 as pb

_PANEL_WIDTH = 336
_GAP = 12
_CAPTION_HEIGHT = 50


def mask_picture(mask: pb.Mask) -> Image.Image:
    return Image.frombytes("L", (mask.width, mask.height), decode_mask(mask))


def draw_overlay(file: Path, response: pb.AuditResponse) -> Image.Image:
    """The response must hold the heat map, and the mask if a search ran."""
    geometry = Geometry(*(getattr(response.geometry, field.name) for field in fields(Geometry)))
    view = model_view(upright(file), geometry, _PANEL_WIDTH)
    prediction, band, mps = response.prediction, response.band, response.mps
    method = "Grad-CAM" if response.attribution.method == pb.ATTRIBUTION_METHOD_GRAD_CAM else "Occlusion"
    mask = mask_picture(mps.mask) if mps.HasField("mask") else None
    panels = [
        (
            view,
            short_label(prediction.label),
            f"probability {prediction.probability:.2f}, margin {band.margin:.2f}" + ", in the band" * band.flagged,
        ),
        (spotlight(view, mask), f"MPS: {describe_mps(mps)}", f"{mps.passes} passes" if mps.HasField("area") else ""),
        (_heat(view, response), f"{method} and IoR by region", top_regions(response, 2)),
    ]
    page = Image.new("RGB", (3 * _PANEL_WIDTH + 4 * _GAP, view.height + _CAPTION_HEIGHT + 2 * _GAP), "white")
    draw = ImageDraw.Draw(page)
    for column, (picture, title, detail) in enumerate(panels):
        left, below = _GAP + column * (_PANEL_WIDTH + _GAP), _GAP + view.height
        page.paste(picture, (left + (_PANEL_WIDTH - view.width) // 2, _GAP))
        _caption(draw, (left, below + 8), title, 18, "#111111")
        _caption(draw, (left, below + 33), detail, 14, "#555555")
    return page


def _heat(view: Image.Image, response: pb.AuditResponse) -> Image.Image:
    raw = response.attribution.heat_map
    levels = Image.frombytes("L", (raw.width, raw.height), raw.data).resize(view.size, Image.Resampling.BILINEAR)
    colours = ImageOps.colorize(levels, black="#140b34", mid="#d8374f", white="#fcf4a3")
    picture = Image.blend(view.convert("L").convert("RGB"), colours, 0.65)
    if response.region_source == pb.REGION_SOURCE_GRID and len(response.regions) == 9:
        draw, font = ImageDraw.Draw(picture, "RGBA"), ImageFont.load_default(14)
        for third in (1, 2):
            x, y = third * view.width // 3, third * view.height // 3
            draw.line((x, 0, x, view.height), "#ffffff90")
            draw.line((0, y, view.width, y), "#ffffff90")
        for index, region in enumerate(response.regions):
            corner = (index % 3 * view.width // 3 + 5, index // 3 * view.height // 3 + 3)
            draw.text(corner, f"{region.ior:.2f}", "white", font, stroke_width=1, stroke_fill="black")
    return picture


def _caption(draw: ImageDraw.ImageDraw, corner: tuple[int, int], text: str, size: int, colour: str) -> None:
    font = ImageFont.load_default(size)
    while font.getlength(text) > _PANEL_WIDTH:
        text = text[:100][:-4] + "..."
    draw.text(corner, text, colour, font)
