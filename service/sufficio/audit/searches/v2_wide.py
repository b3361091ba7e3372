"""Version 2 of the wide search, for a GPU."""

from sufficio.audit.searches.v1 import _wide_search as wide_search

__all__ = ["wide_search"]
