"""The muon study's part of a report: coverage by tenth, the regression's bias, and some events."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.muon import Muons
from lf2i_lightning.diagnostics.diagnosis import Diagnosis
from lf2i_lightning.diagnostics.tally import Tally
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.protocols import HasMoments, Source
from lf2i_lightning.report.canvas import INK, colours, legend, panels, title
from lf2i_lightning.report.page import Section
from lf2i_lightning.report.wording import percent
from lf2i_lightning.tasks.muon.detector import CELLS, DEPTH, GRID, PITCH, SIDE

_PARTS = 10
_MAX_PREDICTIONS = 5_000


def muon_section(procedure: Procedure, diagnosis: Diagnosis, source: Source) -> Section:
    if not isinstance(source, Muons):
        raise InputError("The muon section needs muon events: use data=muon, or sections=[].")
    energy, spread = diagnosis.pairs.theta[:, 0], diagnosis.layout.spread
    edges = np.linspace(source.space.lower[0], source.space.upper[0], _PARTS + 1)
    tenth = np.where(spread, np.digitize(energy, edges[1:-1]), -1)
    table = {"GeV": [f"{edges[i]:.0f}–{edges[i + 1]:.0f}" for i in range(_PARTS)]}
    metrics: dict[str, Any] = {"edges": edges.tolist(), "coverage": {}}
    for name, method in diagnosis.methods.items():
        for level, covered in zip(diagnosis.levels, method.covered.T, strict=True):
            tally = Tally.by(np.where(method.scored, tenth, -1), _PARTS, covered)
            table[f"{name} {percent(level)}"] = [
                f"{100 * rate:.1f} ± {100 * error:.1f}" if count else "–"
                for rate, error, count in zip(tally.coverage, tally.error, tally.count, strict=True)
            ]
            counts = {"hits": tally.hits.astype(int).tolist(), "count": tally.count.tolist()}
            metrics["coverage"].setdefault(name, {})[str(level)] = counts

    origin = "files" if source.paths else "a parametrised simulation"
    text = (
        f"Events from {origin}; the input is {source.granularity}. The table gives the coverage, "
        "in percent, in each tenth of the energy range."
    )
    figures = {}
    if isinstance(procedure.estimator, HasMoments):
        rows = np.flatnonzero(spread)[:_MAX_PREDICTIONS]
        predicted = np.asarray(procedure.estimator.moments(diagnosis.pairs.take(rows).x)[0])[:, 0]
        figures["muon_prediction"] = prediction_figure(energy[rows], predicted, edges)
        metrics["rms_error"] = float(np.sqrt(np.mean((predicted - energy[rows]) ** 2)))
        text += (
            f"\n\nThe prediction's rms error is {metrics['rms_error']:.0f} GeV. A regression is "
            "pulled towards the middle of the energies it was trained on, so a set centred on it "
            "misses low and high ones. Calibration allows for that pull."
        )
    truth = source.diagnostics().theta[:, 0]
    shown = np.array([abs(truth - target).argmin() for target in edges[[1, _PARTS // 2, -2]]])
    figures["muon_events"] = event_display(source.events("diagnostics")[shown], truth[shown])
    return Section("Muons", text, figures, pd.DataFrame(table), {"muon": metrics})


def prediction_figure(truth: np.ndarray, predicted: np.ndarray, edges: np.ndarray) -> Figure:
    """The prediction against the true energy, and its bias in each bin between `edges`."""
    figure, (scatter, bias) = panels(2)
    blue, orange = colours(2)
    bins = np.digitize(truth, edges[1:-1])
    centres = pd.Series(truth).groupby(bins).mean()
    predictions, errors = (pd.Series(one).groupby(bins) for one in (predicted, predicted - truth))
    scatter.plot(truth, predicted, ".", color=blue, markersize=1.5, alpha=0.25)
    band = predictions.quantile(0.16), predictions.quantile(0.84)
    scatter.fill_between(centres, *band, color=orange, alpha=0.2, zorder=2, label="central 68%")
    scatter.plot(centres, predictions.mean(), color=orange, label="mean prediction")
    scatter.plot(edges, edges, "--", color=INK, linewidth=0.9, label="no bias")
    scatter.set(xlabel="true energy (GeV)", ylabel="predicted energy (GeV)")
    bias.errorbar(centres, errors.mean(), errors.sem(), color=orange, marker="o", markersize=3)
    bias.plot(edges, 0 * edges, "--", color=INK, linewidth=0.9)
    bias.set(xlabel="true energy (GeV)", ylabel="bias (GeV)")
    legend(figure, [scatter])
    return figure


def event_display(events: np.ndarray, truth: np.ndarray) -> Figure:
    """Full rows `(N, CELLS + 28)`, each seen along the field (where it bends) and across it."""
    grids = events[:, :CELLS].reshape(-1, *GRID)
    figure, axes = panels(2 * len(grids), 2, (3.8, 1.5), right=1.2)
    half = SIDE * PITCH / 2
    norm = LogNorm(1e-3, max(grids.sum(2).max(), grids.sum(3).max(), 1))
    for number, panel in enumerate(axes):
        event, view = divmod(number, 2)
        seen = np.ma.masked_less_equal(grids[event].sum(2 - view).T, 0)
        image = panel.imshow(
            seen, "magma_r", norm, aspect="auto", origin="lower", extent=(0, DEPTH, -half, half)
        )
        panel.set(xlabel="z (mm)", ylabel=f"{'xy'[view]} (mm)")
        title(panel, f"{truth[event]:.0f} GeV muon, {grids[event].sum():.1f} GeV deposited")
    figure.colorbar(image, figure.add_axes((0.905, 0.3, 0.012, 0.4)), label="GeV")
    return figure
