"""Tables that are wholly in memory: the user's own, and the formats that astropy reads at once."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from xml.parsers import expat

import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.base import SlicedTable
from lf2i_lightning.data.tables.columns import as_column

CDS_HEADING = r"(?im)^\s*Byte-by-byte Description of file"


class InMemory(SlicedTable):
    def open(self, source: Any, stack: ExitStack) -> None:
        self.use(source)

    def use(self, columns: Mapping[str, Any]) -> None:
        self.names, self.columns = list(columns), list(columns.values())

    def count(self, columns: Sequence[int]) -> int:
        return self.common_length({column: len(self.columns[column]) for column in columns})

    def read(self, column: int, rows: slice) -> pa.Array:
        values = self.columns[column]
        if hasattr(values, "iloc"):
            values = values.iloc[rows]
            return as_column(values.to_numpy() if values.dtype == object else pa.array(values))
        return as_column(values[rows])


class VoTable(InMemory):
    def open(self, source: Path, stack: ExitStack) -> None:
        votable, parser = self.library("astropy.io.votable", "astro"), expat.ParserCreate()
        parser.StartElementHandler = self._refuse_link
        with source.open("rb") as file:
            parser.ParseFile(file)
            file.seek(0)
            found = list(votable.parse(file, verify="ignore").iter_tables())
        by_name = [table for table in found if self.options.key in {table.name, table.ID} - {None}]
        names = {str(at): [field.name for field in each.fields] for at, each in enumerate(found)}
        table = by_name[0] if by_name else found[int(self.choose(names, "table"))]
        columns = zip(table.fields, table.array.dtype.names or (), strict=False)
        self.use({field.name: table.array[key] for field, key in columns})

    def _refuse_link(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag.endswith("STREAM") and (link := attributes.get("href")):  # astropy would fetch it
            raise InputError(f"{self.path} only links to its rows: give the table at {link}.")


class Ipac(InMemory):
    def open(self, source: Path, stack: ExitStack) -> None:
        reader = self.reader(self.library("astropy.io.ascii", "astro"))
        with warnings.catch_warnings(action="ignore"):  # of units, which are not used
            lines = source.read_text(self.options.encoding).splitlines()
            self.use(reader.read([line for line in lines if line.strip()]).columns)

    def reader(self, ascii: Any) -> Any:
        return ascii.Ipac()


class Cds(Ipac):
    """Fixed columns, described above the rows (MRT) or in the ReadMe beside the file."""

    def reader(self, ascii: Any) -> Any:
        readme, name = described_in(self.path) or (None, None)
        reader = ascii.Cds(readme=readme and str(readme))
        reader.data.table_name = name
        return reader


def described_in(path: Path) -> tuple[Path, str] | None:
    """The ReadMe that describes a file of a CDS catalogue, and the file's name there."""
    if not (readme := path.with_name("ReadMe")).is_file() or readme == path:
        return None
    listed = re.findall(CDS_HEADING + r"s?:(.*)", readme.read_text("latin-1"))
    patterns = re.split(r"[,\s]+", " ".join(listed))
    names = (path.name, path.stem)  # the second if it is compressed
    return next(
        ((readme, name) for name in names for each in patterns if fnmatch(name, each)), None
    )
