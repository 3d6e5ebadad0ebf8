"""Delimited text: CSV, TSV, columns apart by spaces, and ECSV."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.base import CHUNK_BYTES, CHUNK_ROWS, Table, numbered, unpacked
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.header import find_header, is_comment
from lf2i_lightning.data.tables.options import as_list
from lf2i_lightning.data.tables.splitting import cell_lines, read_cells, split

_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_SAMPLE_ROWS = 100
#: Starts the cell that goes before each line, and holds its number.
_LINE = "\x1e"
_WELL_QUOTED = re.compile(r'(?:[^"]++|(?<=\n)"(?:[^"]++|"")*+" *\n|(?<!\n)")*+')


class DelimitedText(Table):
    def open(self, source: Path, stack: ExitStack) -> None:
        lines: dict[int, str] = {}
        rows = characters = 0
        for number, line in self._lines():
            if line.isspace():
                continue
            lines[number] = line
            if not is_comment(line, self.options):
                rows, characters = rows + 1, characters + len(line)
            if rows >= _SAMPLE_ROWS or (rows > 4 and characters > 200_000):
                break
        self.header = find_header(lines, self.options, self.expected, self.path)
        self.options = replace(self.options, decimal=self.header.decimal)
        self.named, self.doubt = self.header.names is not None, self.header.doubt
        self.names = self.header.names or numbered(self.header.width)

    def count(self, columns: Sequence[int]) -> int:
        return sum(map(len, self.chunks({})))

    def chunks(self, columns: Mapping[str, int]) -> Iterator[Chunk]:
        width, delimiter, last = self.header.width, self.header.delimiter, (0, "")
        for cells in self._blocks():
            starts = np.flatnonzero(pc.starts_with(cells, _LINE)) + 1
            lines = pc.ascii_ltrim(cells.take(starts - 1), _LINE).cast(pa.int64()).to_numpy()
            counts = np.diff(starts, append=len(cells) + 1) - 1
            for row in np.flatnonzero(counts != width):
                extra = "".join(cells[starts[row] : starts[row] + counts[row]][width:].tolist())
                if counts[row] < width or (extra.strip() and not is_comment(extra, self.options)):
                    problem = f"{counts[row]} cells split at the delimiter {delimiter!r}"
                    self._refuse(lines[row], f"{problem}, where the table has {width} columns")
            wanted = {name: cells.take(starts + column) for name, column in columns.items()}
            yield Chunk(wanted, lines, "line", self.path, self.options)
            last = (lines[-1], cells[starts[-1]].as_py())
        if last[1].strip(" :").casefold() in _SUMMARIES:
            self._refuse(last[0], f"it starts with {last[1]!r}, and may sum up the rows above")

    def _lines(self) -> Iterator[tuple[int, str]]:
        skip, encoding = set(as_list(self.options.skip)), self.options.encoding
        try:
            with unpacked(self.path, "rt", encoding=encoding) as file:
                for number, line in enumerate(file, 1):
                    if number not in skip:
                        yield number, line
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{self.path} can't be read as text in the encoding {encoding} ({error}): save it "
                f"as UTF-8, or set {self.options.prefix}encoding, such as cp1252 or utf-16."
            ) from None

    def _rows(self) -> Iterator[str]:
        """The lines that hold rows, each after a cell with its number."""
        header, mark = self.header, (self.options.comment or "#")[0]
        names = [re.escape(name).replace('"', '"+') for name in header.names or () if name]
        if names == list(map(str, range(header.width))):  # as pandas names them, and as counts are
            names = []
        gap = rf'[\s"{re.escape(header.delimiter)}]'
        # Files joined end to end repeat their header.
        is_header = re.compile(f"{gap}*{f'{gap}+'.join(names)}{gap}*").fullmatch
        is_empty = re.compile(rf'(?: *(?:"")?(?:{re.escape(header.delimiter)}|\n?\Z))++').fullmatch
        empty: list[int] = []
        self.empty_rows = 0
        for number, line in self._lines():
            if number < header.first_line or (names and is_header(line)):
                continue
            if mark in line and is_comment(line, self.options):
                self._check_comment(number, line)
            elif line.isspace():
                if header.blank_is_row or (header.delimiter == "\t" and "\t" in line):
                    empty.append(number)
            elif header.width > 1 and is_empty(line):
                empty.append(number)
            else:
                if empty:
                    blank, self.empty_rows = '\n""' * header.width, self.empty_rows + len(empty)
                    yield from (f"\n{_LINE}{at}{blank}" for at in empty if self.keep_empty)
                    empty.clear()
                yield f"\n{_LINE}{number}\n" + line.rstrip("\n")

    def _blocks(self) -> Iterator[pa.Array]:
        """The cells of whole rows. A row may go on over several lines within quotation marks."""
        rows, rest, delimiter = self._rows(), "", self.header.delimiter
        while len(rest) < CHUNK_BYTES and (first := next(rows, None)):
            size = np.clip(CHUNK_BYTES // 8 // len(first), min(len(self.names), 256), CHUNK_ROWS)
            text = cell_lines("".join([rest, first, *islice(rows, size - 1), "\n"]), delimiter)
            end = _WELL_QUOTED.match(text).end()  # type: ignore[union-attr]
            end = end - 1 if end == len(text) else text.rfind(f"\n{_LINE}", 0, end)
            if end:
                cells = pc.ascii_ltrim(read_cells(text[1 : end + 1], delimiter), " ")
                spanning = '"' in text and pc.match_substring(cells, delimiter + _LINE).true_count
                yield (
                    pc.replace_substring_regex(cells, rf".{_LINE}\d+.", "\n") if spanning else cells
                )
            rest = text[end:-1]
        if rest:
            self._refuse(int(rest.split("\n")[1][1:]), "a quotation mark is out of place")

    def _refuse(self, line: int, problem: str) -> NoReturn:
        raise InputError(
            f"{self.path}, line {line}: {problem}: correct it, or leave it out with "
            f"{self.options.prefix}skip=[{line}]."
        )

    def _check_comment(self, number: int, line: str) -> None:
        """An id such as #12 looks like a row that was commented out."""
        if line.startswith("#RESOURCE="):
            raise InputError(
                f"{self.path} holds a second table from line {number}: ask VizieR for one table, "
                "or for a VOTable."
            )
        if self.options.comment is None and 0 not in self.header.numeric:
            cells = split(line, self.header.delimiter)
            is_row = len(cells) == self.header.width and any(map(str.isdigit, "".join(cells[1:])))
            if is_row and cells[1:] != (self.header.names or [])[1:]:
                prefix = self.options.prefix
                raise InputError(
                    f"{self.path}, line {number} starts with # and may be a row or a comment: set "
                    f"\"{prefix}comment=''\" to read such lines, or \"{prefix}comment='#'\" not to."
                )
