"""Lists a data set: class folders, a folder with `labels.csv`, plain images, or a CSV."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sufficio.bundle.names import class_index, fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.folders import FileFinder, tell_of_unlisted
from sufficio.inputs.folders import find_images as find_images
from sufficio.inputs.table_values import is_blank, is_yes_or_no, truth_of
from sufficio.inputs.text_files import read_table

TABLE_SUFFIXES = (".csv", ".tsv")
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
    table = path if path.is_file() else FileFinder(path).find("labels.csv")
    if table.is_file():
        rows = _table_rows(table, label_column, split, group_column, source_column, keep_cells)
        if path.is_dir() and not split:
            tell_of_unlisted(table, [file for row in rows for file in (row.file, row.mask) if file])
        return rows
    if label_column or split or group_column or source_column:
        raise InvalidInputError(f"{path} has no labels.csv to choose a column or split from; name the CSV")
    files = find_images(path)
    return [Row(file, None if file.parent == path else file.relative_to(path).parts[0]) for file in files]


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
    rows, finder = [], FileFinder(path.parent)
    for line, cells in table.rows:
        if split and fold(cells["split"]).rstrip(".") != fold(split).rstrip("."):
            continue
        if not cells["file"]:
            raise InvalidInputError(f"{path}, line {line}: the file is blank; name it or delete the row")
        mask = finder.find(cells["mask"]) if has_masks and cells["mask"] else None
        label, group = cells.get(fold(label_column or "label")), group_column and cells[fold(group_column)]
        rows.append(
            Row(
                finder.find(cells["file"]),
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
