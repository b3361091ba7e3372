"""What every HTML page shares: escaping, number formats, embedded pictures and the charts' look."""

import base64
import io
import warnings
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from sufficio.bundle.names import short_name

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
        "moment": lambda moment: f"{moment:%Y-%m-%d %H:%M:%S}",
        "short": short_name,
        "data_url": _data_url,
    }
    return environment.get_template(template).render(made=datetime.now(UTC), **values)


def as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, with fonts that have what matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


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
