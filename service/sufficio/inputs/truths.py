"""Reads a data set's true answers: a class for each row or, for a multi-label model, a set of labels."""

from collections.abc import Mapping, Sequence

from sufficio.audit.multi_label import LabelSet, Truth
from sufficio.bundle.classes import Classes
from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices
from sufficio.inputs.table_values import has_three_codes, is_blank, truth_of, value_of
from sufficio.progress import say


def truths_of(rows: Sequence[Row], classes: Classes) -> Sequence[Truth | None]:
    """Each row's truth, or None where it has none.

    A multi-label model's come from yes/no columns that are named after its labels, if the rows kept their cells, or
    else from the label column.
    """
    if not classes.multi_label:
        return class_indices(rows, classes.labels)
    columns = {index: fold(label) for index, label in enumerate(classes.labels) if fold(label) in rows[0].cells}
    columns = {index: name for index, name in columns.items() if not _names_files(name, rows)}
    if columns and not any(row.label for row in rows):
        if missing := [label for index, label in enumerate(classes.labels) if index not in columns]:
            say(f"{len(missing)} of the model's labels, such as {missing[0]!r}, have no column, and are not checked.")
        unsure = {name for name in columns.values() if has_three_codes({row.cells[name] for row in rows})}
        return [_from_columns(row, columns, unsure, len(classes.labels)) for row in rows]
    if 0 < (blank := sum(not row.label for row in rows)) < len(rows):
        say(f"{blank:,} rows have a blank label, and count as unlabelled. If no label is on in them, write `none`.")
    return [_from_label(row, classes) for row in rows]


def _names_files(column: str, rows: Sequence[Row]) -> bool:
    return column == "file" or (column == "mask" and any(row.mask for row in rows))


def _from_label(row: Row, classes: Classes) -> Truth | None:
    try:
        return classes.parse(row.label) if row.label else None
    except InvalidInputError as error:
        if is_blank(row.label):
            return None
        raise InvalidInputError(f"{row.file.name}: {error}") from error


def _from_columns(row: Row, columns: Mapping[int, str], unsure: set[str], count: int) -> LabelSet | None:
    """A blank cell is unknown, and so is -1 in the `unsure` columns, where 0 already means no."""
    known = {}
    for index, name in columns.items():
        if is_blank(cell := row.cells[name]) or (name in unsure and value_of(cell) == "-1"):
            continue
        if (is_on := truth_of(cell)) is None:
            raise InvalidInputError(
                f"{row.file.name}: the column {name!r} has {cell!r}; write 1 or 0, or leave it blank"
            )
        known[index] = is_on
    on = frozenset(index for index, is_on in known.items() if is_on)
    return LabelSet(on, frozenset(range(count) - known.keys())) if known else None
