"""Finds the names in lines of text or a table, among titles, a header, indices and other columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sufficio.bundle.names import fold, parse_index
from sufficio.errors import InvalidInputError
from sufficio.inputs.csv_records import DELIMITERS, cells_of, declared_delimiter, lines_of, read_records
from sufficio.inputs.text_files import HEADER_WITHIN_LINES, unguard
from sufficio.progress import warn

# A name, after its index if the file gives one.
Entry = tuple[str | None, str]

# In order of preference: beside a name column, `label` or `class` is often the number.
NAME_COLUMNS = (
    "name", "class name", "classname", "label name", "display name", "category name", "region name", "region", "label",
    "class", "category", "names", "class names", "labels", "classes",
)  # fmt: skip
INDEX_COLUMNS = ("index", "idx", "id", "class index", "class id", "label id", "category id", "label", "class")

_KNOWN_COLUMNS = frozenset(NAME_COLUMNS + INDEX_COLUMNS)
_MOST_TITLES = 5
_NO_DELIMITER = "\x1f"
_TITLE_WORD = re.compile(r"\b(classes|labels|names|categories|regions|(class|label|name|region) list)\b")
_SURE_TITLE = re.compile(r"#+ .*|.*:|(class|label|region|category) (names|labels|list)|list of \w+")
_NUMBERED_LINE = re.compile(r"(\d{1,9})(\s*[:,;=]\s*|[.)]\s+|\s+-\s+|\s+)(\S.*)")
_WORDNET_LINE = re.compile(r"n\d{8}\s+(\S.*)")
_QUOTED = re.compile(r"""(['"])(.*)\1,?""")
_COMMA_BETWEEN_CELLS = re.compile(r"(?<!\d),(?! )|,(?![ \d])")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d%?")
# WordNet's and Freebase's ids, and colours.
_CODE = re.compile(r"n\d+|/[mg]/\w+|#[0-9a-fA-F]{6}")


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    follows_gap: bool

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def known_columns(self) -> int:
        """How many cells are the usual headings. A row with a number is no header."""
        if any(map(_NUMBER.fullmatch, self.cells)):
            return 0
        return sum(fold(cell) in _KNOWN_COLUMNS for cell in self.cells)

    @property
    def words(self) -> str:
        return fold(" ".join(self.filled))

    @property
    def is_surely_no_name(self) -> bool:
        return self.known_columns > 1 or bool(_SURE_TITLE.fullmatch(self.words))

    @property
    def index(self) -> int | None:
        """The whole number that stands beside the name, if one does."""
        if len(self.filled) > 1:
            return next((index for index in map(parse_index, self.filled) if index is not None), None)
        return int(match[1]) if (match := _NUMBERED_LINE.fullmatch(self.filled[0])) else None

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def find_entries(text: str, origin: str, count: int | None, *, is_csv: bool) -> list[Entry]:
    """`count` is how many names are expected. It decides whether a first row such as `label` is a heading or a name."""
    rows = _read_rows(text, origin, count, is_csv)
    if len(rows) <= 1:
        return [(None, cell) for row in rows if not row.is_surely_no_name for cell in row.filled]
    start = _likely_start(rows, is_csv)
    if count and _could_start_at(len(rows) - count, rows, start):
        start = len(rows) - count
    elif not count and start and not rows[start - 1].known_columns:
        warn(f"In {origin}, {rows[start - 1].filled[0]!r} was taken for a title, and not for a name.")
    if not (body := rows[start:]):
        return []
    if start and rows[start - 1].known_columns and len(rows[start - 1].cells) > 1:
        return _under_header(rows[start - 1], body, origin)
    if all(len(row.filled) == 1 for row in body):
        return _from_lines([row.filled[0] for row in body], count)
    return _without_header(body, origin)


def _read_rows(text: str, origin: str, count: int | None, is_csv: bool) -> list[_Row]:
    # A list that was pasted from a chat or a README comes in a code fence.
    lines = ["" if line.startswith("```") else line for line in lines_of(text)]
    delimiter = next(filter(None, map(declared_delimiter, lines[:HEADER_WITHIN_LINES])), None)
    if delimiter:
        lines = ["" if declared_delimiter(line) else line for line in lines]
    delimiter = delimiter or _find_delimiter([line for line in lines if line.strip()], count, is_csv)
    if delimiter or is_csv:
        records = list(read_records(lines, origin, delimiter or _NO_DELIMITER))
    else:
        records = [(number, [_unquoted(line.strip())]) for number, line in enumerate(lines, 1)]
    rows: list[_Row] = []
    follows_gap = False
    for number, raw in records:
        row = _Row(number, [unguard(cell).strip() for cell in raw], follows_gap)
        follows_gap = not row.filled
        # Files that were joined repeat their header.
        if row.filled and not (
            row.known_columns > 1 and any(row.cells == each.cells for each in rows[: _MOST_TITLES + 1])
        ):
            rows.append(row)
    return rows


def _find_delimiter(lines: Sequence[str], count: int | None, is_csv: bool) -> str | None:
    """None for one column, whose names may well hold commas, as "tabby, tabby cat" and "1,5 mm" do."""
    for line in lines[:HEADER_WITHIN_LINES]:
        for delimiter in DELIMITERS:
            if _Row(0, cells_of(line, delimiter), False).known_columns > 1:
                return delimiter
    bare = [re.sub(r'"[^"]*"', "x", line).lstrip() for line in lines]
    if len(bare) == 1 and count != 1:
        return next((delimiter for delimiter in "\t;|," if delimiter in bare[0]), None)
    # Titles come first, so the later half shows the table's shape.
    later = bare[len(bare) // 2 :]
    for delimiter in "\t;|":
        if len(later) > 1 and all(delimiter in line for line in later):
            return delimiter
        if 2 * sum(delimiter in line for line in bare) > len(bare):
            return delimiter
    if is_csv and any(map(_COMMA_BETWEEN_CELLS.search, bare)):
        return ","
    commas = {line.count(",") for line in later}
    if len(commas) != 1 or 0 in commas:
        return None
    is_headed = "," in bare[0] and any(fold(cell) in _KNOWN_COLUMNS for cell in bare[0].split(","))
    is_prose = any(", " in line for line in later)
    is_regular = sum("," in line for line in bare) > 1 and (is_csv or commas != {1})
    return "," if is_headed or (is_regular and not is_prose) else None


def _likely_start(rows: Sequence[_Row], is_csv: bool) -> int:
    """The position of the first name, by the look of the rows alone."""
    top, start = rows[:HEADER_WITHIN_LINES], 0
    if headers := [position for position, row in enumerate(top) if row.known_columns > 1]:
        return headers[0] + 1
    gaps = [position for position, row in enumerate(rows) if position and row.follows_gap]
    # A gap sets titles apart, unless the names have gaps between them too.
    after_titles = gaps[-1] if 0 < len(gaps) <= 2 and gaps[-1] < len(rows) - 1 else 0
    for position, row in enumerate(top):
        is_title = row.is_surely_no_name or _TITLE_WORD.fullmatch(row.words)
        reads_as_title = _TITLE_WORD.search(row.words) or (after_titles == 1 and " " in row.words and row.index is None)
        is_at_top = position in (start, after_titles) or all(len(r.filled) < len(row.filled) for r in top[:position])
        if (is_title and position == start) or (reads_as_title and position < after_titles <= _MOST_TITLES):
            start = position + 1 if position == start else after_titles
        elif row.known_columns and is_at_top and (is_csv or len(row.filled) > 1):
            return position + 1
    # Whatever stands above the indices 0, 1, 2 is no name.
    indices = [row.index for row in rows]
    first = next((position for position, index in enumerate(indices) if index is not None), 0)
    is_counted = set(indices[first:]) == set(range(len(rows) - first)) and len(rows) - first > 1
    return first if is_counted and first > start else start


def _could_start_at(start: int, rows: Sequence[_Row], likely: int) -> bool:
    """Whether the names could start there. A list that is merely too long or too short must not be made to fit."""
    if not 0 <= start <= HEADER_WITHIN_LINES:
        return False
    if start <= likely:
        return not any(row.is_surely_no_name for row in rows[start:likely])
    above, body = rows[start - 1], rows[start:]
    return bool(
        above.known_columns
        or _TITLE_WORD.search(above.words)
        or (body[0].follows_gap and not any(row.follows_gap for row in body[1:]))
        or all(len(above.filled) < len(row.filled) for row in body)
        or (above.index is None and all(row.index is not None for row in body))
    )


def _under_header(header: _Row, body: Sequence[_Row], origin: str) -> list[Entry]:
    columns = [fold(cell) for cell in header.cells]
    if long := next((row for row in body if any(row.cells[len(columns) :])), None):
        raise InvalidInputError(f"{origin}, line {long.line}: more cells than the header has; quote the name")
    named = [columns.index(column) for column in NAME_COLUMNS if column in columns]
    if not named:
        raise InvalidInputError(f"{origin} has a column of indices but none of names; head the names 'name'")
    name = next((column for column in named if not _all_match(_NUMBER, body, column)), named[0])
    if columns.count(columns[name]) > 1:
        raise InvalidInputError(f"{origin} has two columns named {columns[name]!r}; rename one")
    indices = [columns.index(column) for column in INDEX_COLUMNS if column in columns and column != columns[name]]
    index = next((column for column in indices if any(_NUMBER.fullmatch(row.cell(column)) for row in body)), None)
    return [(None if index is None else row.cell(index), row.cell(name)) for row in body]


def _without_header(body: Sequence[_Row], origin: str) -> list[Entry]:
    columns = [c for c in range(max(len(row.cells) for row in body)) if any(row.cell(c) for row in body)]
    numbers = [column for column in columns if _all_match(_NUMBER, body, column)]
    counting = [c for c in numbers if {parse_index(row.cell(c)) for row in body} == set(range(len(body)))]
    index = next(iter(counting), columns[0] if columns[0] in numbers else None)
    words = [column for column in columns if column not in numbers and not _all_match(_CODE, body, column)]
    words = words or [column for column in columns if column != index]
    distinct = [column for column in words if len({row.cell(column) for row in body} - {""}) == len(body)]
    is_mostly_numbers = 2 * sum(bool(_NUMBER.fullmatch(row.cell(words[0]))) for row in body) > len(body)
    if len(words) > 1 and (distinct != words[:1] or is_mostly_numbers):
        raise InvalidInputError(
            f"{origin} has several columns, as in {body[-1].filled[:4]}, and no header to say which column holds the "
            "names; add a first row that heads it 'name'"
        )
    return [(None if index is None else row.cell(index), row.cell(words[0])) for row in body]


def _from_lines(lines: Sequence[str], count: int | None) -> list[Entry]:
    if all(map(_WORDNET_LINE.fullmatch, lines)):
        return [(None, line.split(maxsplit=1)[1]) for line in lines]
    numbered = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    indices = sorted(int(match[1]) for match in numbered)
    # Names such as "1 euro" and "2 euros" start with numbers that are not indices.
    is_from_one = indices == list(range(1, len(lines) + 1)) and all(match[2].strip(" ,") for match in numbered)
    if indices == list(range(len(lines))) or (is_from_one and count == len(lines)):
        return [(match[1], _unquoted(match[3])) for match in numbered]
    return [(None, line) for line in lines]


def _all_match(pattern: re.Pattern[str], rows: Sequence[_Row], column: int) -> bool:
    return all(pattern.fullmatch(row.cell(column)) for row in rows)


def _unquoted(text: str) -> str:
    return match[2].replace('""', '"') if (match := _QUOTED.fullmatch(text)) else text
