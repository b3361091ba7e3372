"""Audit an image classifier's predictions: `Auditor.load(bundle).audit(image)`.

The names here are the public surface. The modules below this one are internal.
"""

from importlib.metadata import version
from typing import TYPE_CHECKING

from sufficio.errors import BundleError, InvalidInputError, MissingExtraError, ModelError, SufficioError

if TYPE_CHECKING:
    from sufficio.pipeline.auditor import Auditor

__all__ = ["Auditor", "BundleError", "InvalidInputError", "ModelError", "SufficioError"]
__version__ = version("sufficio")


def __getattr__(name: str) -> "type[Auditor]":
    # Loaded on first use, since the base install has no NumPy.
    if name != "Auditor":
        raise AttributeError(f"module 'sufficio' has no attribute {name!r}")
    try:
        from sufficio.pipeline.auditor import Auditor
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name, "cpu") from error
    return Auditor
