"""Finds the names in lines of text or a table, among titles, a header, indices and other columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sufficio.bundle.names import fold, parse_index
from sufficio.errors import InvalidInputError
from sufficio.inputs.csv_records import DELIMITERS, NUMBER, cells_of, declared_delimiter, lines_of, read_records
from sufficio.inputs.text_files import HEADER_WITHIN_LINES, unguard
from sufficio.progress import warn

# A name, after its index if the file gives one.
Entry = tuple[str | None, str]

# In order of preference: beside a name column, `label` or `class` is often the number.
NAME_COLUMNS = (
    "name", "class name", "label name", "region", "label", "class", "classname", "display name", "category name",
    "region name", "category", "names", "class names", "labels", "classes",
)  # fmt: skip
INDEX_COLUMNS = ("index", "idx", "id", "class index", "class id", "label id", "category id", "label", "class")

_KNOWN_COLUMNS = frozenset(NAME_COLUMNS + INDEX_COLUMNS)
_MOST_TITLES = 5
_NO_DELIMITER = "\x1f"
_TITLE_WORD = re.compile(r"\b(classes|labels|names|categories|regions|(class|label|name|region) list)\b")
_SURE_TITLE = re.compile(r"#+ .*|.+:|(class|label|region|category) (names|labels|list)|list of \w+")
_NUMBERED_LINE = re.compile(r"(\d{1,9})(\s*[:,;=]\s*|[.)]\s+|\s+-\s+|\s+)(\S.*)")
_INDEX_LAST = re.compile(r"(.*[^\s:,=])[\s:,=]+(\d{1,9})")
_INDEX_AND_PROSE = re.compile(r"\d+,[^ ,][^,]*(, [^,]*)*")
_QUOTED_OR_BRACKETED = re.compile(r'"[^"]*"|[\[(][^\[\]()]*[\])]')
_WORDNET_LINE = re.compile(r"n\d{8}\s+(\S.*)")
_QUOTED = re.compile(r"""(['"])(.*)\1,?""")
_COMMA_BETWEEN_CELLS = re.compile(r"(?<!\d),(?! )|,(?![ \d])")
_YEAR = re.compile(r"(19|20)\d\d")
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
        """How many cells are the usual headings. A row with a number other than a year is no header."""
        if any(NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in self.cells):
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
    # A list that was pasted from a chat or a README comes in a code fence.
    lines = ["" if line.startswith("```") else line for line in lines_of(text)]
    declared = next(filter(None, map(declared_delimiter, lines[:HEADER_WITHIN_LINES])), None)
    if declared:
        lines = ["" if declared_delimiter(line) else line for line in lines]
    delimiter = declared or _find_delimiter([line for line in lines if line.strip()], count, is_csv)
    rows = _read_rows(lines, origin, delimiter or (_NO_DELIMITER if is_csv else None))
    if len(rows) <= 1:
        return [(None, cell) for row in rows if not row.is_surely_no_name for cell in row.filled]
    start = _likely_start(rows, is_csv)
    # Files that were joined repeat their header. Under `name` alone, the count may show that it is a class too.
    if (
        start
        and (known := rows[start - 1].known_columns)
        and (known > 1 or count not in (len(rows), len(rows) - start))
    ):
        rows[start:] = [row for row in rows[start:] if row.cells != rows[start - 1].cells]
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
    index, words, is_clear = _columns_of(body)
    # In a text file, a name may hold what would be a delimiter in a table, as "scratch|dent" does.
    may_be_names = not is_csv and not declared and delimiter != "\t" and len(words) > 1
    if may_be_names and (not is_clear or (delimiter != ";" and len(words) == len(body[-1].cells))):
        last = lines[body[-1].line - 1].strip()
        warn(f"In {origin}, each line was taken for one name, such as {last!r}. If it has columns, add a header.")
        return _from_lines([lines[row.line - 1].strip() for row in body], count)
    if not is_clear:
        raise InvalidInputError(
            f"{origin} has several columns, as in {body[-1].filled[:4]}, and no header to say which column holds the "
            "names; add a first row that heads it 'name'"
        )
    return [(None if index is None else row.cell(index), row.cell(words[0])) for row in body]


def _read_rows(lines: Sequence[str], origin: str, delimiter: str | None) -> list[_Row]:
    if delimiter:
        records = list(read_records(lines, origin, delimiter))
    else:
        records = [(number, [unquoted(line.strip())]) for number, line in enumerate(lines, 1)]
    rows: list[_Row] = []
    follows_gap = False
    for number, raw in records:
        row = _Row(number, [(unguard(cell) if delimiter else cell).strip() for cell in raw], follows_gap)
        follows_gap = not row.filled
        if row.filled:
            rows.append(row)
    return rows


def _find_delimiter(lines: Sequence[str], count: int | None, is_csv: bool) -> str | None:
    """None for one column, whose names may well hold commas, as "tabby, tabby cat" and "1,5 mm" do."""
    for line in lines[:HEADER_WITHIN_LINES]:
        for delimiter in DELIMITERS:
            if _Row(0, cells_of(line, delimiter), False).known_columns > 1:
                return delimiter
    bare = [_QUOTED_OR_BRACKETED.sub("x", line).lstrip() for line in lines]
    if len(bare) == 1 and count != 1:
        return next((delimiter for delimiter in "\t;|," if delimiter in bare[0]), None)
    # Titles come first, so the later half shows the table's shape.
    later = bare[len(bare) // 2 :]
    for delimiter in "\t;|":
        if len(later) > 1 and all(delimiter in line for line in later):
            return delimiter
        if 2 * sum(delimiter in line for line in bare) > len(bare):
            return delimiter
    if all(map(_INDEX_AND_PROSE.fullmatch, later)) and any(", " in line and line[0].isdigit() for line in bare):
        return None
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
        elif row.known_columns and is_at_top and (is_csv or len(row.filled) > 1 or not row.cells[0]):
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
        # If every row looks like a title, as "# 1" and "# 2" do, none is.
        return (start, likely) == (0, len(rows)) or not any(row.is_surely_no_name for row in rows[start:likely])
    above, body = rows[start - 1], rows[start:]
    return bool(
        any(fold(cell) in _KNOWN_COLUMNS for cell in above.cells)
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
        named = [c for c in _columns_of(body)[1] if columns[c] not in INDEX_COLUMNS and not _all_match(NUMBER, body, c)]
        if len(named) != 1:
            raise InvalidInputError(f"{origin} has a column of indices but none of names; head the names 'name'")
    name = next((c for c in named if columns[c].endswith("name") or not _all_match(NUMBER, body, c)), named[0])
    if columns.count(columns[name]) > 1:
        raise InvalidInputError(f"{origin} has two columns named {columns[name]!r}; rename one")
    indices = [columns.index(column) for column in INDEX_COLUMNS if column in columns and column != columns[name]]
    index = next((column for column in indices if any(NUMBER.fullmatch(row.cell(column)) for row in body)), None)
    # pandas writes its index with no heading. Once rows were left out, it no longer counts the classes.
    order = [parse_index(row.cell(0)) for row in body]
    if index is None and not columns[0] and set(order) == set(range(len(body))) and order != list(range(len(body))):
        warn(f"In {origin}, the first column was taken for the indices. To keep the rows' order, delete it.")
        index = 0
    return [(None if index is None else row.cell(index), row.cell(name)) for row in body]


def _columns_of(body: Sequence[_Row]) -> tuple[int | None, list[int], bool]:
    """By their cells alone: the column of indices, those that could hold names, and whether the first clearly does."""
    columns = [c for c in range(max(len(row.cells) for row in body)) if any(row.cell(c) for row in body)]
    numbers = [column for column in columns if _all_match(NUMBER, body, column)]
    counting = [c for c in numbers if {parse_index(row.cell(c)) for row in body} == set(range(len(body)))]
    index = next(iter(counting), columns[0] if columns[0] in numbers else None)
    words = [column for column in columns if column not in numbers and not _all_match(_CODE, body, column)]
    words = words or [column for column in columns if column != index]
    distinct = [column for column in words if len({row.cell(column) for row in body} - {""}) == len(body)]
    if len(words) <= 1:
        return index, words or columns, True
    is_mostly_numbers = 2 * sum(bool(NUMBER.fullmatch(row.cell(words[0]))) for row in body) > len(body)
    return index, words, distinct == words[:1] and not is_mostly_numbers


def _from_lines(lines: Sequence[str], count: int | None) -> list[Entry]:
    if {line[:2] for line in lines} in ({"- "}, {"* "}, {"• "}):
        lines = [unquoted(line[2:].strip()) for line in lines]
    if all(map(_WORDNET_LINE.fullmatch, lines)):
        return [(None, line.split(maxsplit=1)[1]) for line in lines]
    numbered = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    indices = sorted(int(match[1]) for match in numbered)
    distinct = len({match[3] for match in numbered})
    # Names such as "1 euro", "1 - low" and "1. Klasse" start with numbers that are not indices.
    # A few may repeat all the same: ImageNet has two cranes.
    is_from_zero = indices == list(range(len(lines))) and 2 * distinct > len(lines)
    is_from_one = indices == list(range(1, len(lines) + 1)) and all(match[2].strip(" ,-") for match in numbered)
    if is_from_zero or (is_from_one and count == distinct == len(lines)):
        return [(match[1], unquoted(match[3])) for match in numbered]
    last = {match[1]: match[2] for line in lines if (match := _INDEX_LAST.fullmatch(line))}
    if sorted(map(int, last.values())) == list(range(len(lines))) and not any(map(NUMBER.fullmatch, last)):
        return [(index, unquoted(name)) for name, index in last.items()]
    return [(None, line) for line in lines]


def _all_match(pattern: re.Pattern[str], rows: Sequence[_Row], column: int) -> bool:
    return all(pattern.fullmatch(row.cell(column)) for row in rows)


def unquoted(text: str) -> str:
    return match[2].replace('""', '"') if (match := _QUOTED.fullmatch(text)) else text
