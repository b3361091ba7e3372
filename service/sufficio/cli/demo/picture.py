"""Draws the cameras side by side, each with the MPS of a frame and with its alarms."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sufficio.auditing.auditor import Auditor
from sufficio.cli.demo.traffic import Outcome
from sufficio.inputs.views import outlined

_PANEL, _GAP, _CAPTION = 240, 12, 76
_INK, _GREY, _RED = "#111111", "#555555", "#c62828"


def draw_cameras(
    auditor: Auditor, views: Sequence[tuple[Image.Image, str]], outcomes: Sequence[Outcome]
) -> Image.Image:
    """`views` has a frame of each camera, with its true class."""
    page = Image.new("RGB", (len(views) * (_PANEL + _GAP) + _GAP, _PANEL + _CAPTION + _GAP), "white")
    draw, large, small = ImageDraw.Draw(page), ImageFont.load_default(19), ImageFont.load_default(15)
    for column, ((frame, label), outcome) in enumerate(zip(views, outcomes, strict=True)):
        audit, panel = auditor.audit(np.asarray(frame)), frame.resize((_PANEL, _PANEL), Image.Resampling.LANCZOS)
        if audit.mps.mask is not None:
            panel = outlined(panel, Image.fromarray(audit.mps.mask))
        left, below, metrics = _GAP + column * (_PANEL + _GAP), _GAP + _PANEL, outcome.metrics
        page.paste(panel, (left, _GAP))
        answer = audit.prediction.label + ("" if audit.prediction.label == label else f" (in truth {label})")
        draw.text((left + 8, _GAP + 5), answer, "white", small, stroke_width=2, stroke_fill=_INK)
        state = "no alarm"
        if metrics.alarms:
            state = f"{'harm' if 'harm' in metrics.alarms else metrics.alarms[0]} ({metrics.cause})"
            draw.rectangle((left - 4, _GAP - 4, left + _PANEL + 3, below + 3), outline=_RED, width=5)
        draw.text((left, below + 12), f"{outcome.camera}: {state}", _RED if metrics.alarms else _INK, large)
        accuracy = f"estimated accuracy {metrics.gauges['estimated_accuracy']:.0%}"
        draw.text((left, below + 40), accuracy, _GREY, small)
    return page
