"""FITS tables, binary or ASCII."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.base import SlicedTable
from lf2i_lightning.data.tables.cells import as_arrow


class Fits(SlicedTable):
    def open(self, source: Path, stack: ExitStack) -> None:
        fits = self.library("astropy.io.fits", "astro")
        file = stack.enter_context(source.open("rb"))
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
        values, described = self.block[1].field(column), self.unit.columns[column]
        if values.dtype.kind in "iuf" and isinstance(described.null, int):
            null = described.null * (described.bscale or 1) + (described.bzero or 0)
            values = np.ma.masked_equal(values, null)
        return as_arrow(values)
