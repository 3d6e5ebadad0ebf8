"""Telling a file's format from its content."""

import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.arrays import Npy, Npz
from lf2i_lightning.data.tables.arrow import Feather, Parquet
from lf2i_lightning.data.tables.base import Table, unpacked
from lf2i_lightning.data.tables.fits import Fits
from lf2i_lightning.data.tables.hdf5 import Hdf5
from lf2i_lightning.data.tables.memory import CDS_HEADING, Cds, Ipac, VoTable, described_in
from lf2i_lightning.data.tables.options import FileOptions
from lf2i_lightning.data.tables.root import Root
from lf2i_lightning.data.tables.text import DelimitedText

_USER_BLOCK = b"|".join(b".{%d}" % 2**power for power in range(9, 21))
#: Each format's reader, and a pattern for the bytes or the text at the start of its files.
FORMATS: dict[str, tuple[type[Table], bytes | str]] = {
    "parquet": (Parquet, rb"PAR1\x15"),
    "feather": (Feather, rb"ARROW1\0"),
    "fits": (Fits, rb"SIMPLE  ="),
    "root": (Root, rb"root\0"),
    "npy": (Npy, rb"\x93NUMPY"),
    "npz": (Npz, rb"PK\x03\x04"),
    "hdf5": (Hdf5, rb"(?s)(%s)?\x89HDF\r\n" % _USER_BLOCK),
    "votable": (VoTable, r"(?s)\A\s*<(.*?<)?(\w+:)?VOTABLE\b"),
    "ipac": (Ipac, r"\A(\\.*\n|\s)*+(\|.*\|\s*?\n){1,4}+\s*[^|\s]"),
    "cds": (Cds, CDS_HEADING),
    "mrt": (Cds, CDS_HEADING),
    "ecsv": (DelimitedText, r"\A# %ECSV"),
    "text": (DelimitedText, ""),
}
_NOT_READ = {
    rb"CDF[\x01\x02\x05]": "netCDF-3: convert it with nccopy -k nc4",
    rb"FEA1": "Feather version 1: save it again as version 2",
    rb"\xd0\xcf\x11\xe0": "a workbook: save the sheet as CSV",
    rb"\x80[\x02-\x05]": "a pickle, which could run code: save the table as Parquet",
}


def open_table(
    path: Path, options: FileOptions, expected: Sequence[str], stack: ExitStack
) -> Table:
    if path.is_dir():
        return Parquet(path, path, options, expected, stack)
    with unpacked(path, "rb") as file:
        start = file.read(2**20 + 8)
        name = options.format or _format_of(path, start, options, expected)
        if name not in FORMATS:
            raise InputError(f"{options.prefix}format={name} is not one of {list(FORMATS)}.")
        reader, source = FORMATS[name][0], path
        if reader is not DelimitedText and not isinstance(file, BufferedReader):
            source = options.temporary_folder(stack) / "copy"
            with source.open("wb") as copy:
                copy.write(start)
                shutil.copyfileobj(file, copy)
    return reader(path, source, options, expected, stack)


def _format_of(path: Path, start: bytes, options: FileOptions, expected: Sequence[str]) -> str:
    for pattern, what in _NOT_READ.items():
        if re.match(pattern, start):
            raise InputError(f"{path} is {what}.")
    text = re.sub(r"\r\n?", "\n", start[: 2**16].decode(options.encoding, "replace"))
    name = next(
        name
        for name, (_, pattern) in FORMATS.items()
        if (re.match(pattern, start) if isinstance(pattern, bytes) else re.search(pattern, text))
    )
    by_position = options.names or any(re.fullmatch(r"col\d+", column) for column in expected)
    return "cds" if name == "text" and not by_position and described_in(path) else name
