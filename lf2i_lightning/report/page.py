"""Sections of text, tables and figures, written as one self-contained HTML page."""

import base64
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from lf2i_lightning.report.canvas import pdf, png, relabel
from lf2i_lightning.storage import write_atomically

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("lf2i_lightning.report", "."),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


@dataclass(frozen=True)
class Section:
    """A part of a report. `text` is plain, with blank lines between paragraphs.

    Each figure is saved under its key. `metrics` are for `metrics.json`, and are not shown. A
    `status` of `result`, `pass`, `fail` or `inconclusive` sets the section off in that colour.
    """

    title: str
    text: str = ""
    figures: dict[str, Figure] = field(default_factory=dict)
    table: pd.DataFrame | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    status: str = ""


def write_page(
    path: Path, title: str, sections: Iterable[Section], labels: Mapping[str, str] | None = None
) -> list[Path]:
    """Write the page, and its figures to `figures/` beside it. Returns the page, then those.

    With `labels`, LaTeX by the names that it replaces, the figures are for a paper: also PDF.
    """
    folder = path.parent / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    written, parts = [path], []
    for section in sections:
        images = {}
        for name, figure in section.figures.items():
            relabel(figure, labels or {})
            content = png(figure)
            written.append(_unused_path(folder, name, written))
            write_atomically(written[-1], content)
            if labels is not None:
                written.append(written[-1].with_suffix(".pdf"))
                write_atomically(written[-1], pdf(figure))
            images[name] = base64.b64encode(content).decode()
        parts.append(
            {
                "title": section.title,
                "status": section.status,
                "paragraphs": [text for text in section.text.split("\n\n") if text.strip()],
                "table": _cells(section.table),
                "images": images,
            }
        )
    html = _TEMPLATES.get_template("page.html").render(title=title, sections=parts)
    write_atomically(path, html.encode())
    return written


def _unused_path(folder: Path, name: str, used: list[Path]) -> Path:
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:80] or "figure"
    path, copies = folder / f"{stem}.png", 1
    while path in used:
        copies += 1
        path = folder / f"{stem}_{copies}.png"
    return path


def _cells(table: pd.DataFrame | None) -> dict[str, Any] | None:
    if table is None or table.empty:
        return None
    if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(names=[name or "" for name in table.index.names])
    rows = [[_cell(value) for value in row] for row in table.itertuples(index=False)]
    return {"columns": list(table.columns), "rows": rows}


def _cell(value: Any) -> str:
    if pd.isna(value) is True:
        return "–"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
