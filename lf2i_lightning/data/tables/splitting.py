"""Delimited text as cells. pyarrow reads them as one column, since rows may differ in length."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

SPACES = " "


def cell_lines(text: str, delimiter: str) -> str:
    """One cell a line, with no space before an opening quotation mark."""
    text = (text.replace("\t", " ") if delimiter == SPACES else text).replace(delimiter, "\n")
    padded = r'(?m)^ *("(?:[^"]|"")*"?)'
    return pc.replace_substring_regex(text, padded, r"\1").as_py() if ' "' in text else text


def read_cells(text: str, delimiter: str) -> pa.Array:
    cells = csv.read_csv(
        pa.BufferReader(data := text.encode()),
        csv.ReadOptions(use_threads=False, block_size=len(data), column_names=["cell"]),
        csv.ParseOptions(
            delimiter="\x1f", newlines_in_values=True, ignore_empty_lines=delimiter == SPACES
        ),
        csv.ConvertOptions(column_types={"cell": pa.string()}, check_utf8=False),
    )["cell"].combine_chunks()
    return pc.replace_substring(cells, "\n", delimiter) if '"' in text else cells


def split(line: str, delimiter: str) -> list[str]:
    text = cell_lines(line.rstrip("\n"), delimiter)
    cells = read_cells(text + "\n", delimiter).to_pylist() if '"' in text else text.split("\n")
    return [cell.strip() for cell in cells if cell or delimiter != SPACES or '"' in text]
