"""Lists a data set: class folders, a folder with `labels.csv`, plain images, or a CSV."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from sufficio.bundle.names import class_index, fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import has_image_signature
from sufficio.inputs.table_values import is_blank, is_yes_or_no, truth_of
from sufficio.inputs.text_files import read_table

TABLE_SUFFIXES = (".csv", ".tsv")
# HEIC cannot be decoded, but listing it gets the user an error in place of a silent gap.
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".heic")
_NO_CELLS: Mapping[str, str] = {}


@dataclass(frozen=True)
class Row:
    """One image of a data set. With `keep_cells`, `cells` has all of its table's row, by folded column name."""

    file: Path
    label: str | None = None
    mask: Path | None = None
    group: str | None = None
    cells: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    source: str = field(default="", repr=False)


def read_dataset(
    path: Path,
    *,
    label_column: str | None = None,
    split: str | None = None,
    group_column: str | None = None,
    source_column: str | None = None,
    keep_cells: bool = False,
) -> list[Row]:
    """A row's source is in `source_column` or, by default, in a column named `source` if there is one."""
    if not path.exists():
        raise InvalidInputError(f"there is no data set at {path}; name a folder of images or a CSV file")
    table = path if path.is_file() else _child(path, "labels.csv")
    if table.is_file():
        return _table_rows(table, label_column, split, group_column, source_column, keep_cells)
    if label_column or split or group_column or source_column:
        raise InvalidInputError(f"{path} has no labels.csv to choose a column or split from; name the CSV")
    files = find_images(path)
    return [Row(file, None if file.parent == path else file.relative_to(path).parts[0]) for file in files]


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and below it, known by name or by content, in order of their paths."""
    files: list[Path] = []
    visited = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        subfolders[:] = [] if real in visited else sorted(filter(_is_visible, subfolders))
        if real not in visited:
            files += filter(_is_image, (Path(parent, name) for name in names if _is_visible(name)))
        visited.add(real)
    if not files:
        raise InvalidInputError(f"there are no images in {folder} or below it")
    return sorted(files)


def class_indices(rows: Sequence[Row], labels: Sequence[str]) -> list[int | None]:
    """Each row's class, or None where it has no label. A class that is named "unknown" or "NA" is no blank."""
    files = {row.label: row.file for row in reversed(rows) if row.label}
    found: dict[str | None, int] = {}
    for label, file in reversed(files.items()):
        try:
            found[label] = class_index(label, labels)
        except InvalidInputError as error:
            if is_blank(label):
                continue
            if len(labels) == 2 and is_yes_or_no(each for each in files if not is_blank(each)):
                return _yes_or_no_indices(rows, labels)
            raise InvalidInputError(f"{file.name}: {error}") from error
    return [found.get(row.label) for row in rows]


def _yes_or_no_indices(rows: Sequence[Row], labels: Sequence[str]) -> list[int | None]:
    """Each row's class, from a yes/no label. Yes is the second class, unless the classes' own names say otherwise."""
    yes = 0 if truth_of(labels[0]) or truth_of(labels[1]) is False else 1
    return [{True: yes, False: 1 - yes, None: None}[truth_of(row.label or "")] for row in rows]


def _table_rows(
    path: Path,
    label_column: str | None,
    split: str | None,
    group_column: str | None,
    source_column: str | None,
    keep_cells: bool,
) -> list[Row]:
    table = read_table(path, {"file"})
    if table is None:
        raise InvalidInputError(f"{path} has no column named 'file'; add a header row such as: file,label")
    for wanted in (label_column, group_column, source_column, split and "split"):
        if wanted and fold(wanted) not in table.columns:
            raise InvalidInputError(f"{path} has no column {wanted!r}; it has {', '.join(table.columns)}")
    # A column of that name may instead say who wears one.
    has_masks = any(set(cells.get("mask", "")) & set("./\\") for _, cells in table.rows)
    rows = []
    for line, cells in table.rows:
        if split and fold(cells["split"]).rstrip(".") != fold(split).rstrip("."):
            continue
        if not cells["file"]:
            raise InvalidInputError(f"{path}, line {line}: the file is blank; name it or delete the row")
        mask = _locate(path.parent, cells["mask"]) if has_masks and cells["mask"] else None
        label, group = cells.get(fold(label_column or "label")), group_column and cells[fold(group_column)]
        rows.append(
            Row(
                _locate(path.parent, cells["file"]),
                label or None,
                mask,
                group or None,
                cells if keep_cells else _NO_CELLS,
                cells.get(fold(source_column or "source"), ""),
            )
        )
    if not rows:
        raise InvalidInputError(f"{path} has no rows" + (f" in the split {split!r}" if split else ""))
    return rows


def _locate(folder: Path, written: str) -> Path:
    """Finds a file whose path may have been written on Windows: backslashes, any case, a drive."""
    if os.path.exists(folder / written):  # noqa: PTH110 - Path.exists raises on a name that is too long
        return folder / written
    windows = PureWindowsPath(written)
    parts = windows.parts[1:] if windows.anchor else windows.parts
    # Under a drive letter, the data set's own folder is somewhere along the path.
    for start in range(len(parts)) if windows.drive else () if windows.root else (0,):
        candidate = folder
        for part in parts[start:]:
            candidate = _child(candidate, part)
        if os.path.isfile(candidate):  # noqa: PTH113
            return candidate
    return folder / written


def _child(folder: Path, name: str) -> Path:
    if not os.path.exists(folder / name) and os.path.isdir(folder):  # noqa: PTH110, PTH112
        matches = [entry for entry in folder.iterdir() if entry.name.casefold() == name.casefold()]
        if len(matches) == 1:
            return matches[0]
    return folder / name


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _is_image(file: Path) -> bool:
    if file.suffix.lower() in _IMAGE_SUFFIXES:
        return True
    if file.suffix.lower() in (*TABLE_SUFFIXES, ".txt", ".md") or not file.is_file():
        return False
    try:
        with file.open("rb") as stream:
            return has_image_signature(stream.read(12))
    except OSError:
        return False
