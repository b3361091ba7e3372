"""Text from outside, in the forms that the log, the metrics and the pages hold."""

from collections.abc import Sequence


def storable(text: str) -> str:
    """Without NUL, which PostgreSQL refuses, or half of a surrogate pair, which UTF-8 cannot hold."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def source_name(source: str) -> str:
    """A source as people read it."""
    return source or "(no source)"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines, with each column as wide as its widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
