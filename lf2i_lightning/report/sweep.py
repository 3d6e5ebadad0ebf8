"""One report that compares the jobs of a sweep, from their metrics alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lf2i_lightning.diagnostics.methods import OURS, headline_level
from lf2i_lightning.report.canvas import colours, legend, literal, panels
from lf2i_lightning.report.curves import Curve, coverage_axis, curve_figure, draw_curves, size_axis
from lf2i_lightning.report.measurement.sweep import measured, sweep_sections
from lf2i_lightning.report.page import Section, write_page
from lf2i_lightning.report.pooling import Job, Setting, settings_of
from lf2i_lightning.report.tables import headline_row
from lf2i_lightning.report.wording import percent, size_name

_MAX_LINES = 8


def write_sweep_report(folder: Path, jobs: Sequence[Job]) -> Path:
    """Write `report.html` and `figures/`. Each job is its varied overrides and its metrics."""
    path = Path(folder) / "report.html"
    found = measured(jobs)
    sections = list(sweep_sections(path.parent, found, len(jobs) - len(found)))
    if not found or any(run and "levels" in run for _, run in jobs):
        sections += _sections(
            settings_of([job for job in jobs if not job[1] or "levels" in job[1]])
        )
    write_page(path, "LF2I sweep", sections, found[0][1]["labels"] if found else None)
    return path


def sweep_table(settings: Sequence[Setting], ours: bool = True) -> pd.DataFrame:
    """A row for each setting and level: of our sets, or else of the methods compared with them."""
    rows: list[dict[str, Any]] = []
    for setting in settings:
        verdicts = Counter(run["verdict"] for run in setting.runs)
        verdicts["unfinished"] = setting.unfinished
        outcome = {"jobs": ", ".join(f"{count} {word}" for word, count in (+verdicts).items())}
        if ours and not setting.runs:
            rows.append(setting.varied | outcome)
        for level in setting.levels():
            for method in setting.methods():
                if (method == OURS) == ours and (figures := setting.figures(level, method)):
                    which = (outcome if ours else {"method": method}) | {
                        "level": percent(float(level))
                    }
                    rows.append(setting.varied | which | headline_row(figures, _size(settings)))
    return pd.DataFrame(rows)


def _sections(settings: Sequence[Setting]) -> Iterator[Section]:
    text = (
        "Jobs that differ only in their seed are pooled. An error is the standard error from "
        "sampling or from the scatter between seeds, whichever is larger, and the worst coverage "
        "is the lowest of any seed. Compare sizes only between settings that pass."
    )
    yield Section("LF2I sets", text, table=sweep_table(settings))
    finished = [setting for setting in settings if setting.runs]
    if not finished:
        return
    levels = sorted({level for setting in finished for level in setting.levels()}, key=float)
    headline = str(headline_level([float(level) for level in levels]))
    keys = dict.fromkeys(key for setting in finished for key in setting.varied)
    if keys:
        figures = {f"against_{key}": _against(finished, key, headline) for key in keys}
        text = f"LF2I sets at {percent(float(headline))}, with 95% intervals."
        yield Section("Against what was varied", text, figures)

    shown = sorted(finished, key=lambda setting: _size_at(setting, headline))[:_MAX_LINES]
    shown = [setting for setting in finished if any(setting is one for one in shown)]
    text = "Each line is a setting, with its 95% band."
    if len(shown) < len(finished):
        text += f" Shown are the {len(shown)} settings with the smallest sets."
    for level in sorted(levels, key=lambda level: level != headline):
        curves = {
            f"coverage_{level}": _over_parameters(shown, level, OURS, size=False),
            f"size_{level}": _over_parameters(shown, level, OURS, size=True),
        }
        yield Section(f"Over the parameters at {percent(float(level))}", text, _drawn(curves))

    others = dict.fromkeys(name for one in finished for name in one.methods() if name != OURS)
    if others:
        curves = {
            f"coverage_of_{name}": _over_parameters(shown, headline, name, size=False)
            for name in others
        }
        yield Section("Other methods", text, _drawn(curves), sweep_table(finished, ours=False))


def _against(settings: Sequence[Setting], key: str, level: str) -> Figure:
    """Coverage, worst coverage and size against one key, with a colour for each of the rest."""
    values = _ordered([setting.varied.get(key, "") for setting in settings])
    variable = {
        "centres": np.arange(len(values)),
        "discrete": True,
        "labels": [*map(_short, values)],
    }
    numbers: dict[str, np.ndarray] = {}
    for setting in settings:
        if figures := setting.figures(level):
            label = _label(setting, without=key)
            place = values.index(setting.varied.get(key, ""))
            numbers.setdefault(label, np.full((3, 2, len(values)), np.nan))[..., place] = [
                (figures["coverage"], figures["error"]),
                (figures["worst"]["coverage"], figures["worst"]["error"]),
                (figures["mean_size"], figures["mean_size_error"]),
            ]
    if len(numbers) > _MAX_LINES:  # a search, in which each job differs from the rest in every key
        numbers = {f"_{label}": one for label, one in numbers.items()}
        palette = dict.fromkeys(numbers, colours(1)[0])
    else:
        palette = dict(zip(numbers, colours(len(numbers)), strict=True))
    figure, axes = panels(3)
    quantities = ("coverage", "worst coverage", f"mean {_size(settings)}")
    for number, (panel, quantity) in enumerate(zip(axes, quantities, strict=True)):
        curves = {label: Curve.of_mean(variable, *one[number]) for label, one in numbers.items()}
        draw_curves(panel, curves, palette)
        panel.set(xlabel=literal(key), ylabel=quantity)
        if quantity.endswith("coverage"):
            coverage_axis(panel, [float(level)], list(curves.values()))
        else:
            size_axis(panel)
    legend(figure, axes)
    return figure


def _over_parameters(
    settings: Sequence[Setting], level: str, method: str, size: bool
) -> Figure | None:
    curves: dict[str, dict[str, Curve]] = {}
    for setting in settings:
        for name, both in setting.curves(level, method).items():
            curves.setdefault(name, {})[_label(setting)] = both[size]
    if not curves:
        return None
    palette = dict(zip(map(_label, settings), colours(len(settings)), strict=True))
    heading = f"{method} sets at {percent(float(level))}"
    if size:
        return curve_figure(curves, palette, f"mean {_size(settings)}", heading=heading)
    return curve_figure(curves, palette, "coverage", [float(level)], heading)


def _drawn(figures: dict[str, Figure | None]) -> dict[str, Figure]:
    return {name: figure for name, figure in figures.items() if figure is not None}


def _label(setting: Setting, without: str = "") -> str:
    choices = [(key, value) for key, value in setting.varied.items() if key != without]
    return ", ".join(f"{key.split('.')[-1]}={_short(value)}" for key, value in choices) or OURS


def _short(value: str) -> str:
    """A search's long decimals, rounded."""
    try:
        return f"{float(value):.4g}" if len(value) > 10 else value
    except ValueError:
        return value


def _ordered(values: Sequence[str]) -> list[str]:
    """The distinct values: numbers by size, and words as the sweep gave them."""
    distinct = list(dict.fromkeys(values))
    try:
        return sorted(distinct, key=float)
    except ValueError:
        return distinct


def _size_at(setting: Setting, level: str) -> float:
    return float(np.nan_to_num((setting.figures(level) or {}).get("mean_size", np.nan), nan=np.inf))


def _size(settings: Sequence[Setting]) -> str:
    names = {size_name(run) for setting in settings for run in setting.runs}
    return names.pop() if len(names) == 1 else "size"
