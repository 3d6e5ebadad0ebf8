"""Finding the delimiter, the header and the first row of delimited text."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import mode

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.cells import NO_NUMBER, NUMBER
from lf2i_lightning.data.tables.names import canonical
from lf2i_lightning.data.tables.options import FileOptions
from lf2i_lightning.data.tables.splitting import SPACES, split

_DELIMITERS = ("\t", ";", "|", ",")
_SPELLED = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}
_NUMBER = re.compile(rf"{NUMBER}|[<>+−-]?[\d.,]*\d([ed][+-]?\d+)?|[(\[].*\d.*[)\]]", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+")
_FAULTY_CELL = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)")  # a spreadsheet's

Lines = dict[int, str]
Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Header:
    delimiter: str
    decimal: str
    width: int
    #: None if the file names no columns.
    names: list[str] | None
    first_line: int
    numeric: Collection[int]
    #: In a table of one column, a blank line is a missing value.
    blank_is_row: bool
    #: What to say of a line that may be a title, or a header with too few names.
    doubt: str


def is_comment(line: str, options: FileOptions) -> bool:
    mark = "#" if options.comment is None else options.comment
    return bool(mark) and line.lstrip().startswith(mark) and not _FAULTY_CELL.match(line)


def find_header(
    lines: Lines, options: FileOptions, expected: Collection[str], path: object
) -> Header:
    """The layout of a file, from its first `lines` that are not blank, by line number."""
    body = {number: line for number, line in lines.items() if not is_comment(line, options)}
    delimiter = _SPELLED.get(options.delimiter or "", options.delimiter) or _delimiter(lines, body)
    if len(delimiter) != 1:
        raise InputError(f"{options.prefix}delimiter must be one character, tab or space.")
    rows = {number: split(line, delimiter) for number, line in body.items()}
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise InputError(f"{path} has no rows: give a file with a header and one row a line.")
    rows, rule = _without_rule(rows, expected)
    width, typical = _typical(rows)
    filled = mode(map(_filled, reversed(typical)))
    numeric = {
        column
        for column, cells in enumerate(zip(*typical, strict=True))
        if sum(map(_is_number, cells)) >= max(1, sum(map(_is_word, cells)))
    }

    def hits(row: Sequence[str]) -> int:
        return _hits(row, expected)

    def is_missing(row: Sequence[str]) -> bool:
        cells = [row[column] for column in numeric if column < len(row)]
        return len(row) >= filled and any(cells) and not any(map(_is_word, cells))

    def is_data(row: Sequence[str]) -> bool:
        cells = [row[column] for column in numeric if column < len(row)]
        clean = any(map(_is_number, cells)) and not any(map(_is_word, cells))
        return clean and len(row) >= filled and not (row is first and hits(row) > len(row) / 2)

    def is_header(row: Sequence[str]) -> bool:
        words = not numeric or any(_is_word(row[at]) for at in numeric if at < len(row))
        full = len(row) >= filled and _filled(row) <= width and sum(map(bool, row)) * 2 >= filled
        return full and (words or hits(row) > 0)

    first = next(iter(rows.values()))
    # A title may look like data, but not above a line that has the names we want over numbers.
    named = (at for at, row in rows.items() if hits([row[n] for n in numeric if n < len(row)]))
    top = next((at for at in named if not _mostly_numbers(rows[at])), 0)
    start = next((at for at, row in rows.items() if at > top and is_data(row)), max(rows) + 1)
    above = {number: row for number, row in rows.items() if number < start}
    headers = {number: row for number, row in above.items() if is_header(row)}
    comments = [line for number, line in lines.items() if number < start and number not in body]
    commented = [names for names in _commented(comments, delimiter) if is_header(names)]
    best = max(
        headers, key=lambda at: (hits(headers[at]), sum(map(bool, headers[at]))), default=None
    )
    names = max(commented, key=hits, default=None)
    if best is not None and hits(headers[best]) >= hits(names or ()):
        names, start = headers[best], best + 1
    else:
        # Rows with a fault are still rows, and are reported when read.
        start = next((at for at, row in above.items() if _mostly_numbers(row)), start)
        titles = [at for at, row in above.items() if at < start and not is_missing(row)]
        start = min((at for at in above if max(titles, default=0) < at < start), default=start)
        remarks = [at for at in lines if at < start and at not in body]
        if not titles and (names or not remarks):  # so that empty rows at the top are rows too
            start = max(remarks, default=0) + 1
    if not options.names and not hits(names or ()):
        # A comment is taken for a header only if it has nothing but names that we want.
        whole = (row for row in _commented(comments, delimiter) if hits(row) == len(row) > 1)
        for where, row in [
            *((f"line {at}", row) for at, row in above.items()),
            *(("its header", row) for row in whole),
        ]:
            if hits(row):
                raise InputError(
                    f"{path}: {where} names {_filled(row)} columns, but the rows below have "
                    f"{width} cells split at {delimiter!r}: correct it, or set "
                    f"{options.prefix}delimiter or {options.prefix}names."
                )
    if names is not None:
        names = names[: max(_filled(names), filled)]
    cells = [row[column] for row in typical for column in numeric]
    decimal = (
        options.decimal or {",": ".", ".": ","}.get(options.thousands or "") or _decimal(cells)
    )
    dotted = [cell for cell in cells if "." in cell]
    # Where semicolons part the cells, points that only ever come before three digits are suspect.
    unsaid = delimiter == ";" and decimal == "." and not (options.decimal or options.thousands)
    if unsaid and dotted and all(map(_GROUPED.fullmatch, dotted)) and len(dotted) < len(cells):
        raise InputError(
            f"{path}: the point in {dotted[0]} may be decimal or mark thousands: set "
            f"\"{options.prefix}decimal='.'\" or \"{options.prefix}thousands='.'\"."
        )
    width = len(names or range(width))
    last = max((at for at in above if at < start), default=None)
    doubt = (
        ""
        if last is None
        else f" (line {last} has {_filled(above[last])} names for {width} columns)"
    )
    double_spaced = len(body) > 3 and not any(number + 1 in body for number in body)
    return Header(
        delimiter,
        decimal,
        width,
        names,
        max(start, rule + 1),
        numeric,
        width == 1 and not double_spaced,
        doubt,
    )


def _hits(row: Sequence[str], expected: Collection[str]) -> int:
    return len(set(map(canonical, row)) & set(expected))


def _without_rule(rows: Rows, expected: Collection[str]) -> tuple[Rows, int]:
    """VizieR puts a line of units and one of dashes below the names. Gives the latter's number."""
    first = list(rows)[:3]
    for place, number in enumerate(first[1:], 1):
        if set("".join(rows[number])) == {"-"} and "---" in max(rows[number]):
            names = max(first[:place], key=lambda at: (_hits(rows[at], expected), len(rows[at])))
            return {at: row for at, row in rows.items() if not names < at <= number}, number
    return rows, 0


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.lower() not in NO_NUMBER


def _mostly_numbers(row: Sequence[str]) -> bool:
    return sum(map(_is_number, row)) >= max(1, sum(map(_is_word, row)))


def _filled(row: Sequence[str]) -> int:
    """The length of a row, less the empty cells at its end."""
    return max((number for number, cell in enumerate(row, 1) if cell), default=0)


def _typical(rows: Rows) -> tuple[int, list[list[str]]]:
    """The usual width of the rows that hold a number, and the rows of that width."""
    chosen = [row for row in rows.values() if any(map(_is_number, row))] or list(rows.values())
    width = mode(map(len, reversed(chosen)))  # later rows win a tie, as titles come first
    return width, [row for row in chosen if len(row) == width]


def _delimiter(lines: Lines, body: Lines) -> str:
    """The mark that cuts most lines into as many cells, and most of those into numbers."""
    if lines.get(1, "").startswith("# %ECSV") and body:
        stated = "," if re.search(r"(?m)^# delimiter: .?,", "".join(lines.values())) else SPACES
        if len(split(body[min(body)], stated)) > 1:  # unless a spreadsheet saved it since
            return stated
    counts, scores = {}, {}
    for delimiter in (*_DELIMITERS, SPACES):
        if delimiter != SPACES and not any(delimiter in line for line in body.values()):
            continue
        rows = {number: split(line, delimiter) for number, line in body.items()}
        width, typical = _typical(rows) if rows else (0, [])
        if width > 1 or delimiter == SPACES:
            counts[delimiter] = sum(any(map(_is_number, row)) for row in typical)
            cells = sum(not _is_word(cell) for row in typical for cell in row)
            scores[delimiter] = cells / (width or 1)
    marks = [mark for mark in counts if mark != SPACES and counts[mark] * 2 > counts[SPACES] - 1]
    return max(marks, key=scores.__getitem__, default=SPACES)


def _commented(comments: Sequence[str], delimiter: str) -> list[list[str]]:
    """Every way to read column names from the comments, the likeliest first."""
    bare = [line.strip().lstrip("#%!/").strip() for line in comments]
    # Source Extractor numbers its columns, one to a line.
    listed = [found.groups() for line in bare if (found := re.match(r"(\d+)\s+(\S+)", line))]
    in_order = [int(number) for number, _ in listed] == list(range(1, len(listed) + 1))
    readings = [[name for _, name in listed]] if listed and in_order else []
    for line in filter(None, reversed(bare)):
        for mark in dict.fromkeys((delimiter, *_DELIMITERS, SPACES)):
            names = split(line, mark)
            # ANNZ and other ROOT tools put each column's type before its name, as in F:MAG_U.
            if all(re.match(r"[A-Z]{1,2}:\w", name) for name in names):
                names = [name.partition(":")[2] for name in names]
            readings.append(names)
    return readings


def _decimal(cells: Sequence[str]) -> str:
    """A comma only where it can't be a mark between thousands."""
    commas = [cell for cell in cells if re.fullmatch(r"[+−-]?[\d.]*,\d+([eE][+-]?\d+)?", cell)]
    sure = any(not re.fullmatch(r"[+−-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    return "," if sure else "."
