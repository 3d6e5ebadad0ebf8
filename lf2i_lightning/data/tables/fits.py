"""FITS tables, binary or ASCII."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.base import SlicedTable
from lf2i_lightning.data.tables.columns import as_column

_INTEGERS = {"B": "u1", "I": ">i2", "J": ">i4", "K": ">i8"}
_NUMBERS = _INTEGERS | {"E": ">f4", "D": ">f8"}


class Fits(SlicedTable):
    def open(self, source: Path, stack: ExitStack) -> None:
        fits = self.library("astropy.io.fits", "astro")
        self.file = file = stack.enter_context(source.open("rb"))
        units = stack.enter_context(fits.open(file, memmap=True))
        tables = {
            str(number): unit
            for number, unit in enumerate(units)
            if isinstance(unit, fits.BinTableHDU | fits.TableHDU)
        }
        by_name = [unit for unit in tables.values() if unit.name == str(self.options.key).upper()]
        candidates = {number: unit.columns.names for number, unit in tables.items()}
        self.unit = by_name[0] if by_name else tables[self.choose(candidates, "table extension")]
        if self.unit.fileinfo()["datLoc"] + self.unit.size > source.stat().st_size:
            raise InputError(f"{self.path} is cut short: fetch or write it again.")
        self.names = list(self.unit.columns.names)
        self.block: tuple[slice | None, Any] = (None, None)

    def count(self, columns: Sequence[int]) -> int:
        return self.unit.header["NAXIS2"]

    def read(self, column: int, rows: slice) -> pa.Array:
        if self.block[0] != rows:  # slicing copies every column's description
            self.block = (rows, self.unit.data[rows])
        block, described = self.block[1], self.unit.columns[column]
        # Astropy turns nulls into numbers, so they are looked for in the stored values.
        stored = block.view(np.ndarray)[block.dtype.names[column]]
        code = getattr(described.format, "p_format", None)
        if described.ascii:
            nulls = [b"", str(described.null or "").strip().encode()]
            missing = np.isin(np.strings.strip(stored), nulls)
        elif (
            code == "L"
            or (code in _INTEGERS and described.null is not None)
            or (code in _NUMBERS and (described.bscale or described.bzero))
        ):
            return self._from_heap(described, stored)
        elif described.format.format == "L":
            return as_column(_truth(stored))
        elif described.format.format in _INTEGERS and described.null is not None:
            missing = stored == described.null
        else:
            return as_column(block.field(column))
        values = np.asarray(block.field(column))
        missing = missing.reshape(len(values), -1)[:, : values[0].size].reshape(values.shape)
        return as_column(np.ma.masked_array(values, missing))

    def _from_heap(self, described: Any, descriptors: np.ndarray) -> pa.Array:
        """Arrays of variable length, whose nulls and scaling astropy leaves out."""
        header, code = self.unit.header, described.format.p_format
        heap = self.unit.fileinfo()["datLoc"] + header.get(
            "THEAP", header["NAXIS1"] * self.count(())
        )
        kind, cells = np.dtype(_NUMBERS.get(code, "u1")), []
        for count, offset in descriptors.tolist():
            self.file.seek(heap + offset)
            cells.append(self.file.read(count * kind.itemsize))
        stored = np.frombuffer(b"".join(cells), kind)
        if code == "L":  # astropy up to 7.2 wrote 0 and 1 here
            values = _truth(stored) if stored.max(initial=0) > 1 else stored
        else:
            scaled = stored * np.float64(described.bscale or 1) + (described.bzero or 0)
            values = np.ma.masked_array(scaled, stored == described.null)
        return pa.LargeListArray.from_arrays(np.cumsum([0, *descriptors[:, 0]]), as_column(values))


def _truth(stored: np.ndarray) -> np.ndarray:
    return np.ma.masked_array(stored != ord("F"), stored == 0)
