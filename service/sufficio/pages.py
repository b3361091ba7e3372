"""What every HTML page shares: escaping, number formats, embedded pictures and the charts' look."""

import base64
import io
import warnings
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from sufficio.bundle.names import short_name
from sufficio.text import source_name

_UNITS = (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1))
CHART_STYLE: Any = {
    "svg.hashsalt": "sufficio",
    "svg.fonttype": "none",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b9c0c9",
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
}


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(made=datetime.now(UTC), **values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sufficio"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _percent,
        "decimal": _decimal,
        "signed": _signed,
        "p_value": lambda p: "–" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}",
        "thousands": "{:,}".format,
        "counted": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
        "moment": lambda moment: f"{moment:%Y-%m-%d %H:%M:%S}",
        "duration": _duration,
        "short": short_name,
        "source": source_name,
        "data_url": _data_url,
    }
    return environment


def as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, with fonts that have what matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def _duration(span: timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds / length:.0f} {unit}"


def _decimal(number: float | None, digits: int = 2) -> str:
    return "–" if number is None else f"{number:.{digits}f}"


def _signed(number: float | None, digits: int = 2) -> str:
    return "–" if number is None else f"{number:+z.{digits}f}".replace("-", "−")


def _percent(share: float | None, digits: int = 0) -> str:
    return "–" if share is None else f"{share:z.{digits}%}"


def _data_url(picture: Image.Image | bytes) -> str:
    if isinstance(picture, bytes):
        return f"data:image/svg+xml;base64,{base64.b64encode(picture).decode()}"
    buffer = io.BytesIO()
    picture.convert("RGB").save(buffer, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
