"""Audit an image classifier's predictions: `Auditor.load(bundle).audit(image)`.

The names here are the public surface. The modules below this one are internal.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from sufficio.errors import BundleError, InvalidInputError, MissingExtraError, ModelError, SufficioError

if TYPE_CHECKING:
    from sufficio.auditing.auditor import Auditor
    from sufficio.server.bento import bento_service as bento_service

__all__ = ["Auditor", "BundleError", "InvalidInputError", "ModelError", "SufficioError"]
__version__ = version("sufficio")


_LAZY = {"Auditor": ("sufficio.auditing.auditor", "cpu"), "bento_service": ("sufficio.server.bento", "cpu,bento")}


def __getattr__(name: str) -> object:
    # Loaded on first use, since the base install has no NumPy.
    if name not in _LAZY:
        raise AttributeError(f"module 'sufficio' has no attribute {name!r}")
    module, extras = _LAZY[name]
    try:
        return getattr(import_module(module), name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name, extras) from error
