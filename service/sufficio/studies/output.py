"""Writes the page and the JSON of a study or a repair, and keeps a study's progress until then."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sufficio.errors import InvalidInputError
from sufficio.offline.cache import MeasurementCache
from sufficio.offline.runs import SkippedImages
from sufficio.progress import say


def prepare_page(output: Path, flag: str) -> None:
    """Makes a page's folder, so that a bad path is refused before the work and not after it."""
    if output.is_dir() or output.suffix.lower() not in (".html", ".htm"):
        raise InvalidInputError(f"{flag} is {output}; name a file that ends in .html")
    if output.with_suffix(".json").is_dir():
        raise InvalidInputError(f"the figures go to {output.with_suffix('.json')}, which is a folder; change {flag}")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(f"cannot make the folder {output.parent}: {error.strerror}; change {flag}") from error


@contextmanager
def resuming(output: Path, kept: Path | None) -> Iterator[MeasurementCache]:
    """Opens a study's cache: the one to be `kept`, or else one that lies beside the page until the study is done."""
    prepare_page(output, "-o")
    if kept and kept.resolve() in (output.resolve(), output.with_suffix(".json").resolve()):
        raise InvalidInputError(f"the study writes {kept} itself; name another file for --cache")
    file = kept or output.with_name(f".{output.name}.progress")
    is_new = not file.exists()
    with closing(MeasurementCache(file)) as cache:
        try:
            yield cache
        except InvalidInputError:
            if is_new and not (kept or cache.measured):
                file.unlink()
            raise
    if cache.reused:
        say(f"Reused {cache.reused:,} of {cache.reused + cache.measured:,} measurements.")
    if not kept:
        file.unlink()


def write_page(output: Path, page: str, figures: dict[str, Any], skipped: SkippedImages) -> None:
    text = json.dumps(figures, indent=2, allow_nan=False)
    output.write_text(page, encoding="utf-8", errors="replace")
    output.with_suffix(".json").write_text(text + "\n")
    skipped.say()
    if skipped.count:
        say(f"Images that could not be studied: {skipped.count:,}.")
    say(f"Wrote {output} and {output.with_suffix('.json')}")
