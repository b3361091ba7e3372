"""Audit an image classifier: `export` it, `calibrate` it, audit with an `Auditor`, and `report` on its traffic.

The names here are the public surface. The modules below this one are internal.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from sufficio.errors import BundleError, InvalidInputError, MissingExtraError, ModelError, SufficioError

if TYPE_CHECKING:
    from sufficio.auditing.auditor import Auditor
    from sufficio.calibration.api import calibrate
    from sufficio.reporting.page import report
    from sufficio.server.bento import bento_service as bento_service
    from sufficio_export.api import export

__all__ = [
    "Auditor",
    "BundleError",
    "InvalidInputError",
    "ModelError",
    "SufficioError",
    "calibrate",
    "export",
    "report",
]
__version__ = version("sufficio")

_LAZY = {
    "Auditor": ("sufficio.auditing.auditor", "cpu"),
    "bento_service": ("sufficio.server.bento", "cpu,bento"),
    "calibrate": ("sufficio.calibration.api", "cpu"),
    "export": ("sufficio_export.api", "cpu"),
    "report": ("sufficio.reporting.page", "cpu"),
}


def __getattr__(name: str) -> object:
    # Loaded on first use, since the base install has no NumPy.
    if name not in _LAZY:
        raise AttributeError(f"module 'sufficio' has no attribute {name!r}")
    module, extras = _LAZY[name]
    try:
        return getattr(import_module(module), name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name, extras) from error
