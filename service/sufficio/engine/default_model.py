"""Chooses the model for calls that name none."""

import re
from collections.abc import Collection, Mapping

from sufficio.bundle.reading import HEAD_FILE, Bundle


def original_of(bundles: Mapping[str, Bundle], with_versions_file: Collection[str]) -> str | None:
    """The one name of which all the others seem to be new versions that nobody has tried yet, if there is one.

    It goes only by what is on disk, so that every replica and every restart chooses alike.
    """

    def succeeds(new: str, old: str) -> bool:
        first, second = bundles[old], bundles[new]
        if new == old or new in with_versions_file or first.manifest.classes != second.manifest.classes:
            return False
        is_repair = first.manifest.source == second.manifest.source and _is_repaired(second)
        is_later = old in with_versions_file or not _is_repaired(first)
        return bool(re.match(rf"{re.escape(old)}[-_.]", new)) or (is_repair and is_later)

    originals = [name for name in bundles if not any(succeeds(name, other) for other in bundles)]
    return originals[0] if len(originals) == 1 else None


def _is_repaired(bundle: Bundle) -> bool:
    return (bundle.folder / HEAD_FILE).is_file()
