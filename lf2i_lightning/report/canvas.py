"""Figures of one style, laid out by arithmetic and without pyplot, so each is drawn only once."""

import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lf2i_lightning.core.errors import InputError

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
_PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#8C6D31")
_MAX_TEXT = 48
_MAX_TICK_LABELS = 12
_LEGEND_ROW = 0.26
_DPI = 130
INK = "#222222"


def literal(text: Any, limit: int = _MAX_TEXT) -> str:
    r"""A user's text as a label: on one line, of bounded length, and never read as mathtext.

    >>> print(literal("cost in $ or $"))
    cost in \$ or \$
    """
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return (line if len(line) <= limit else f"{line[: limit - 1]}…").replace("$", r"\$")


def colours(count: int) -> list[str]:
    return [_PALETTE[number % len(_PALETTE)] for number in range(count)]


def panels(
    count: int,
    columns: int = 3,
    size: tuple[float, float] | None = None,
    *,
    left: float = 0.85,
    right: float = 0.25,
    share: bool = False,
    tight: bool = False,
) -> tuple[Figure, list[Axes]]:
    """`count` axes in rows. `size` is that of each, `left` and `right` the margins, in inches.

    With `share`, all have the same limits, and only the first of each row labels its y axis.
    With `tight`, there is no room for labels between them.
    """
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width, height = size or {1: (5.6, 3.2), 2: (3.8, 2.7)}.get(columns, (2.7, 2.2))
    bottom, top = 0.6, 0.35
    gap_x, gap_y = (0.15, 0.15) if tight else (0.4 if share else left + 0.1, 0.95)
    total_x = left + columns * (width + gap_x) - gap_x + right
    total_y = bottom + rows * (height + gap_y) - gap_y + top
    figure = Figure((total_x, total_y), dpi=_DPI)
    figure.set_layout_engine("none")
    grid = figure.add_gridspec(rows, columns, wspace=gap_x / width, hspace=gap_y / height)
    figure.subplots_adjust(left / total_x, bottom / total_y, 1 - right / total_x, 1 - top / total_y)
    axes: list[Axes] = []
    for number in range(count):
        first = axes[0] if share and axes else None
        panel = figure.add_subplot(grid[divmod(number, columns)], sharex=first, sharey=first)
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9, labelleft=not (share and number % columns))
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.offsetText.set_fontsize(8)
        # Fixed places spare matplotlib from measuring every tick label to find them.
        panel.xaxis.set_label_coords(0.5, -0.32 / height)
        panel.yaxis.set_label_coords(-0.58 / width, 0.5)
        panel.set_title("", y=1.0)
        axes.append(panel)
    return figure, axes


def title(panel: Axes, text: Any) -> None:
    inches = panel.bbox.width / panel.figure.dpi
    panel.set_title(literal(text, int(15 * inches)), fontsize=10, y=1.0, pad=8)


def legend(figure: Figure, axes: Iterable[Axes]) -> None:
    """One legend above the panels, of everything labelled in them. The figure grows to fit it."""
    entries = {
        label: handle
        for panel in axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if not entries:
        return
    width, height = figure.get_size_inches()
    inches = [0.6 + 0.07 * len(label) for label in entries]
    columns = len(entries) if sum(inches) < width else max(1, int(width / max(inches)))
    taller = height + 0.05 + _LEGEND_ROW * math.ceil(len(entries) / columns)
    margins = figure.subplotpars
    figure.set_size_inches(width, taller)
    figure.subplots_adjust(
        bottom=margins.bottom * height / taller, top=margins.top * height / taller
    )
    figure.legend(
        entries.values(), entries, loc="upper center", ncols=columns, frameon=False, fontsize=9
    )


def name_ticks(axis: Any, labels: Sequence[str]) -> None:
    """Label the positions 0, 1, 2 and so on, as far as the labels fit."""
    shown = range(0, len(labels), math.ceil(len(labels) / _MAX_TICK_LABELS))
    texts = [literal(labels[number], 12) for number in shown]
    axis.set_ticks(shown, texts)
    if axis.axis_name == "y":
        axis.set_tick_params(labelrotation=60 if max(map(len, texts)) > 5 else 0, labelsize=8)
    elif sum(map(len, texts)) > 30:
        axis.set_tick_params(labelrotation=20, labelsize=7, pad=0)


def notice(panel: Axes, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": INK, "alpha": 0.9}
    panel.text(0.5, 0.5, text, transform=panel.transAxes, ha="center", va="center", bbox=box)


def require_drawable(label: str) -> None:
    figure = Figure((1, 1))
    figure.text(0, 0, label)
    try:
        figure.draw_without_rendering()
    except ValueError as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(
            f"The label {label} is not LaTeX that Matplotlib draws: {cause}."
        ) from None


def relabel(figure: Figure, labels: Mapping[str, str]) -> None:
    """Put the user's LaTeX for each name that a text is, ends with or gives a value to."""
    texts = [text for each in figure.legends for text in each.get_texts()]
    texts += [axis.label for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)]
    drawn = {literal(name): label for name, label in labels.items()}
    names = "|".join(map(re.escape, drawn))
    for text in texts if drawn else ():
        pattern = rf"(?<!\S)(?:{names})$|^(?:{names})(?= = )"
        text.set_text(re.sub(pattern, lambda found: drawn[found[0]], text.get_text(), count=1))


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    return buffer.getvalue()


def pdf(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
        figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()
