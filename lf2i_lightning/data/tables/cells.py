"""Columns of cells, whatever their file format, as numbers or as text."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_ROW_WIDTH, refuse_above
from lf2i_lightning.data.tables.options import FileOptions

#: Words for "no value". In a column of text only these spellings count, as "Na" is an element.
NO_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "--")
NO_NUMBER = tuple({word.lower() for word in NO_TEXT} | {"none", "<na>", "?", "\\n"})
_TRUTHS = {"true": "1", "false": "0"}
_WHOLE = r"^(-?\d+)\.0*$"
NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)"


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file. `origins` holds the `unit` (line or row) that each came from."""

    columns: Mapping[str, pa.Array]
    origins: np.ndarray
    unit: str
    path: Path
    options: FileOptions
    #: The values that mean "missing" in some columns, in place of those that `options` gives.
    nulls: Mapping[str, list[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.origins)

    def take(self, rows: np.ndarray) -> "Chunk":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, origins=self.origins[rows])

    def refuse(self, row: int, name: str, problem: str) -> NoReturn:
        where = f"{self.path}, {self.unit} {self.origins[row]}, column {name!r}"
        raise InputError(f"{where}: {problem}.")

    def nulls_of(self, name: str) -> list[Any]:
        return self.nulls[name] if name in self.nulls else self.options.nulls_of(name)

    def texts(self, name: str) -> pa.Array:
        """The cells as they are written, less the spaces around them; null for an empty cell."""
        column = self.columns[name]
        if self.holds_arrays(name):
            self.refuse(0, name, "its cells are arrays, where one value a row is needed")
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        if pa.types.is_floating(column.type):  # an id keeps its digits, and is no 1.2e+10
            values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
            whole = (abs(values) < 2**63) & (values == np.trunc(values))
            digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
            text = pc.if_else(np.isnan(values), None, pc.if_else(whole, digits, text))
        return pc.if_else(pc.equal(text, ""), None, text)

    def words(self, name: str, keep: Collection[str] = ()) -> pa.Array:
        """`texts` for comparing: 7.0 is 7, and a missing value not in `keep` is null."""
        text = pc.replace_substring_regex(self.texts(name), _WHOLE, r"\1")
        nulls = {*NO_TEXT, *(re.sub(_WHOLE, r"\1", str(null)) for null in self.nulls_of(name))}
        return pc.if_else(pc.is_in(text, pa.array(nulls - set(keep), pa.string())), None, text)

    def lacks(self, name: str) -> np.ndarray:
        return np.asarray(self.words(name).is_null())

    def equals(self, name: str, word: str) -> np.ma.MaskedArray:
        """A word that is asked for, such as NA for North America, is no missing value."""
        words = self.words(name, keep=[word]).dictionary_encode()
        same = [
            _TRUTHS.get(seen.lower(), seen) == _TRUTHS.get(word.lower(), word)
            for seen in words.dictionary.to_pylist()
        ]
        found = np.array([*same, word == ""])[words.indices.fill_null(len(same)).to_numpy()]
        return np.ma.masked_array(found, np.asarray(words.is_null()) & (word != ""))

    def holds_arrays(self, name: str) -> bool:
        return pa.types.is_nested(self.columns[name].type)

    def holds_text(self, name: str) -> bool:
        """Whether most cells are words, rather than numbers or arrays."""
        kind = self.columns[name].type
        if pa.types.is_nested(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return False
        words = self.words(name).drop_null()
        numeric = pc.match_substring_regex(words, r"^([(\[{].*|[<>+−-]?[\d.,\s'eEdD+-]*\d\.?%?)$")
        return numeric.true_count * 2 < len(words)

    def integers(self, name: str) -> np.ma.MaskedArray:
        """Exact 64-bit flags or ids, masked where they are missing."""
        column = self.columns[name]
        if not pa.types.is_integer(column.type) or self.nulls_of(name):
            column = pc.utf8_lower(self.words(name))
            column = pc.if_else(pc.is_in(column, pa.array(NO_NUMBER)), None, column)
            for pattern, spelling in _SPELLINGS:
                column = pc.replace_substring_regex(column, pattern, spelling)
            try:
                column = column.cast(pa.decimal128(20))
            except pa.ArrowInvalid:
                row = pc.index(pc.match_substring_regex(column, r"^[+-]?\d{1,20}$"), False).as_py()
                self.refuse(row, name, f"{column[row]} is not a whole number, as bits and ids are")
        whole = column.fill_null(0).cast(pa.int64(), safe=False).to_numpy().view(np.uint64)
        return np.ma.masked_array(whole, np.asarray(column.is_null()))

    def numbers(self, name: str, ragged: bool = False) -> np.ndarray:
        """`(N,)`, or `(N, k)` for array cells, with NaN for what is missing.

        Arrays of unequal length are refused, or padded with NaN if `ragged`.
        """
        column = self.columns[name]
        if not pa.types.is_nested(column.type):
            column = self._split_arrays(name, column)
        if not pa.types.is_nested(column.type):
            return self._floats(name, column, np.arange(len(column)))
        rows = np.arange(len(column))
        while pa.types.is_nested(column.type):
            if not hasattr(column.type, "value_type"):
                self.refuse(0, name, f"{column.type} is no number or array: name one of its fields")
            rows = np.repeat(rows, pc.list_value_length(column).fill_null(0).to_numpy())
            column = column.flatten()
        values, lengths = self._floats(name, column, rows), np.bincount(rows, minlength=len(self))
        width = int(lengths.max(initial=0))
        refuse_above(MAX_ROW_WIDTH, width, f"values in a cell of {name}", "summarise them first")
        if len(values) == len(self) * width:
            return values.reshape(len(self), width)
        if not ragged and len(odd := np.flatnonzero((lengths > 0) & (lengths < width))):
            self.refuse(
                odd[0],
                name,
                f"its arrays vary in length ({lengths[odd[0]]} here, {width} elsewhere): choose "
                f"elements, as in '{name}[0]' or '{name}[:2]', or reduce them, as in 'sum({name})'",
            )
        padded = np.full((len(self), width), np.nan)
        padded[np.arange(width) < lengths[:, None]] = values
        return padded

    def _split_arrays(self, name: str, column: pa.Array) -> pa.Array:
        """Text such as "(1, 2)" or "[1 2]" as lists of text."""
        if not _is_text(column) or not pc.match_substring_regex(column, r"^\s*[(\[{]").true_count:
            return column
        # Accountants write -3 as (3), so one number in round brackets is no array.
        if (
            row := pc.index(pc.match_substring_regex(column, r"^\s*\([^\s,;]+\)"), True).as_py()
        ) >= 0:
            self.refuse(row, name, f"{column[row]} may be negative: write it without brackets")
        bare = pc.replace_substring_regex(column, r"[\[\]{}]|^\s*\(|\)\s*$", " ")
        bare = pc.utf8_trim(bare, " ,\t\r\n")
        bare = pc.if_else(pc.is_in(pc.utf8_lower(bare), pa.array(NO_NUMBER)), None, bare)
        return pc.split_pattern_regex(bare, r"\s*[,;]\s*|\s+")

    def _floats(self, name: str, column: pa.Array, rows: np.ndarray) -> np.ndarray:
        nulls = self.nulls_of(name)
        if _is_text(column) or pa.types.is_dictionary(column.type):
            column = self._parse(name, column.cast(pa.string()), rows, nulls)
        try:
            values = np.array(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            self.refuse(0, name, f"it holds {column.type}, not numbers: leave it out")
        for null in nulls:
            with suppress(ValueError), np.errstate(over="ignore"):
                # In a single-precision file, the value is rounded.
                values[np.isin(values, [float(null), float(np.float32(null))])] = np.nan
        return values

    def _parse(self, name: str, column: pa.Array, rows: np.ndarray, nulls: list[Any]) -> pa.Array:
        decimal, thousands = self.options.decimal or ".", self.options.thousands
        if decimal == "." and not thousands:
            try:
                return column.cast(pa.float64())
            except pa.ArrowInvalid:
                pass
        text = pc.utf8_lower(pc.utf8_trim_whitespace(column))
        absent = pa.array([*NO_NUMBER, *(null.lower() for null in nulls if isinstance(null, str))])
        text = pc.if_else(pc.is_in(text, absent), None, text)
        if thousands:
            text = pc.replace_substring(text, thousands, "")
        if decimal == ",":  # a point may then separate thousands, so it must not pass as decimal
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        for pattern, spelling in _SPELLINGS:
            text = pc.replace_substring_regex(text, pattern, spelling)
        wrong = pc.index(pc.match_substring_regex(text, f"^{NUMBER}$"), False).as_py()
        if wrong >= 0:
            cell = column[wrong].as_py().strip()
            self.refuse(
                rows[wrong],
                name,
                f"{cell[:40]!r} is not a number: {self._remedy(cell, rows[wrong])}",
            )
        return text.cast(pa.float64())

    def _remedy(self, cell: str, row: int) -> str:
        prefix = self.options.prefix
        if cell.startswith(("<", ">")):
            return "declare a feature with such limits in data.censored when training"
        if re.fullmatch(r"[+-]?\d[\d.,'\s]+", cell, re.ASCII) or "\xa0" in cell:
            return (
                f"say what its marks mean, as in \"{prefix}decimal=','\" or "
                f"\"{prefix}thousands=','\""
            )
        line = self.origins[row]
        skip = f", leave the line out with {prefix}skip=[{line}]" if self.unit == "line" else ""
        return f"correct it{skip}, or add it to {prefix}null_values if it means missing"


# The typographic minus, Fortran's exponent, and truth values.
_SPELLINGS = (("−", "-"), (r"([\d.])d([+-]?\d)", r"\1e\2"), ("^true$", "1"), ("^false$", "0"))


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
