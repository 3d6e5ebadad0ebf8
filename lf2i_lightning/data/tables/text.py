"""Delimited text: CSV, TSV, columns apart by spaces, and ECSV."""

import csv
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.base import CHUNK_ROWS, Table, numbered
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.compression import opener
from lf2i_lightning.data.tables.header import Header, find_header, is_comment, split, tidy
from lf2i_lightning.data.tables.options import as_list

_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_SAMPLE_ROWS = 100
_CHUNK_CHARACTERS = 4 * 2**20


class Text(Table):
    def open(self, source: Path, stack: ExitStack) -> None:
        csv.field_size_limit(min(sys.maxsize, 2**31 - 1))  # a cell may hold a whole spectrum
        lines: dict[int, str] = {}
        rows = characters = 0
        with closing(self._lines()) as numbered_lines:
            for number, line in numbered_lines:
                lines[number] = line
                if not is_comment(line, self.layout):
                    rows, characters = rows + 1, characters + len(line)
                if rows >= _SAMPLE_ROWS or (rows > 4 and characters > 200_000):
                    break
        self.header = self._header(lines)
        self.layout = replace(self.layout, decimal=self.header.decimal)
        self.named = self.header.names is not None
        self.names = self.header.names or numbered(self.header.width)

    def _header(self, lines: dict[int, str]) -> Header:
        return find_header(lines, self.layout, self.expected, self.path)

    def count(self, columns: Sequence[int]) -> int:
        return sum(1 for _ in self._rows())

    def chunks(self, columns: Mapping[str, int]) -> Iterator[Chunk]:
        rows = self._rows()
        while first := next(rows, None):
            length = sum(map(len, first[1])) + 8 * len(first[1])
            size = int(np.clip(_CHUNK_CHARACTERS // length, min(len(columns), 256), CHUNK_ROWS))
            lines, block = zip(first, *islice(rows, size - 1), strict=True)
            cells = {
                name: pa.array([row[column] for row in block], pa.string())
                for name, column in columns.items()
            }
            yield Chunk(cells, np.array(lines), "line", self.path, self.layout)

    def _lines(self) -> Generator[tuple[int, str], None, None]:
        skip, encoding = set(as_list(self.layout.skip)), self.layout.encoding
        try:
            with opener(self.path)(self.path, "rt", encoding=encoding) as file:
                for number, line in enumerate(file, 1):
                    if not line.isspace() and number not in skip:
                        yield number, line
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{self.path} can't be read as text in the encoding {encoding} ({error}): save it "
                f"as UTF-8, or set {self.layout.prefix}encoding, such as cp1252 or utf-16."
            ) from None

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells."""
        header, prefix, line_number = self.header, self.layout.prefix, 0
        mark = (self.layout.comment or "#")[0]

        def body() -> Iterator[str]:
            nonlocal line_number
            for line_number, line in self._lines():
                if line_number < header.first_line:
                    continue
                if mark in line and is_comment(line, self.layout):
                    self._check_comment(line_number, line)
                else:
                    yield tidy(line, header.delimiter)

        empty: list[int] = []
        last = (0, "")
        self.empty_rows = 0
        title = header.names[0] if header.names else None
        reader = csv.reader(body(), delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if not any(row) and header.width > 1:
                    empty.append(line_number)
                    continue
                if len(row) != header.width:
                    self._check_width(line_number, row)
                if row[0] == title and [cell.strip() for cell in row] == header.names:
                    continue  # files joined end to end repeat their header
                if empty:
                    self.empty_rows += len(empty)
                    if self.keep_empty:
                        yield from ((number, [""] * header.width) for number in empty)
                    empty.clear()
                yield line_number, row
                last = (line_number, row[0])
        except csv.Error as error:
            raise InputError(
                f"{self.path}: a quotation mark at or before line {line_number} is out of place "
                f"({error}): correct it, or leave its line out with {prefix}skip=[LINE]."
            ) from None
        if last[1].strip(" :").casefold() in _SUMMARIES:
            raise InputError(
                f"{self.path}, line {last[0]} starts with {last[1]!r}, and may sum up the rows "
                f"above: leave it out with {prefix}skip=[{last[0]}], or rename it."
            )

    def _check_width(self, number: int, row: list[str]) -> None:
        width, prefix = self.header.width, self.layout.prefix
        extra = "".join(row[width:]).strip()
        if len(row) < width or (extra and not is_comment(extra, self.layout)):
            raise InputError(
                f"{self.path}, line {number}: {len(row)} cells split at "
                f"{self.header.delimiter!r}, where the table has {width} columns: correct it, "
                f"leave it out with {prefix}skip=[{number}], or set {prefix}delimiter."
            )

    def _check_comment(self, number: int, line: str) -> None:
        """An id such as #12 looks like a row that was commented out."""
        if self.layout.comment is None and 0 not in self.header.numeric:
            cells = split(line, self.header.delimiter)
            is_row = len(cells) == self.header.width and any(map(str.isdigit, "".join(cells[1:])))
            if is_row and cells[1:] != (self.header.names or [])[1:]:
                prefix = self.layout.prefix
                raise InputError(
                    f"{self.path}, line {number} starts with # and may be a row or a comment: set "
                    f"\"{prefix}comment=''\" to read such lines, or \"{prefix}comment='#'\" not to."
                )


class Ecsv(Text):
    """CSV with a YAML header. It is read here, as astropy's reader loads the whole file."""

    def _header(self, lines: dict[int, str]) -> Header:
        first = next((number for number, line in lines.items() if line[0] != "#"), None)
        description = "".join(
            line[2:]
            for number, line in lines.items()
            if 1 < number < (first or 0) and line[1] != "#"
        )
        try:
            described = yaml.load(description, yaml.BaseLoader)  # builds nothing but text
            names = [column["name"] for column in described["datatype"]]
        except (yaml.YAMLError, KeyError, TypeError):
            names = []
        if first is None or not names:
            raise InputError(
                f"The ECSV header of {self.path} is damaged: restore it, or read the file as plain "
                f"text with {self.layout.prefix}format=text."
            )
        delimiter = described.get("delimiter", " ")
        if split(lines[first], delimiter) != [name.strip() for name in names]:
            return super()._header(lines)  # edited since astropy wrote it
        return Header(delimiter, ".", len(names), names, first + 1, ())
