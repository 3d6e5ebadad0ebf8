import numpy as np
import pytest
from hydra import compose, initialize_config_dir

import lf2i_lightning as lf
from lf2i_lightning.app.train import main
from lf2i_lightning.data.muon import Muons
from lf2i_lightning.report import run
from lf2i_lightning.report.muon import event_display, prediction_figure
from lf2i_lightning.report.page import write_page
from lf2i_lightning.tasks.muon import simulation
from lf2i_lightning.tasks.muon.detector import CELLS, GRID
from tests.app.runs import ROOT, metrics

SIZES = {"train": 200, "calibration": 300, "diagnostics": 200}


@pytest.mark.parametrize("experiment", ["muon", "muon_gpu"])
@pytest.mark.parametrize(
    ("granularity", "others", "kind", "reads_cells"),
    [
        ("energy_sum", [], "BoostedMoments", False),
        ("features", [], "BoostedMoments", False),
        ("features", ["estimator=mlp"], "Predictor", False),
        ("full", [], "Predictor", True),
        ("full", ["estimator=flow_matching"], "FlowMatching", True),
    ],
)
def test_a_granularity_picks_its_estimator_unless_one_is_given(
    experiment, granularity, others, kind, reads_cells
):
    overrides = [f"experiment={experiment}", f"data.granularity={granularity}", *others]
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        config = compose("train", overrides)
    assert config.data.granularity == granularity and config.estimator._target_.endswith(kind)
    embedding = config.estimator.get("embedding")
    assert (embedding is not None and tuple(embedding.grid) == GRID) == reads_cells


def test_a_sweep_simulates_once_and_saves_procedures_that_read_new_events(tmp_path, monkeypatch):
    simulated, simulate = [], simulation.simulate_events

    def counted(energy, *others):
        simulated.append(len(energy))
        return simulate(energy, *others)

    def own_sections_only(folder, *_, sections, **__):
        return write_page(folder / "report.html", "", sections)

    monkeypatch.setattr(simulation, "simulate_events", counted)
    monkeypatch.setattr(run, "write_report", own_sections_only)
    monkeypatch.chdir(tmp_path)
    options = ["++optimizer.steps=3", "calibrator=quantile_regression", "levels=[0.683]"]
    options += [f"data.{name}={size}" for name, size in SIZES.items()]
    sweep = ["-m", "experiment=muon", "data.granularity=energy_sum,full"]
    main([*sweep, *options, "logger=none", "run_dir=runs"])
    assert sum(simulated) in (700, 900)  # the reserve is simulated only to check a repaired run

    for job, granularity in enumerate(["energy_sum", "full"]):
        folder = tmp_path / "runs" / str(job)
        found = metrics(folder)
        tenths = found["muon"]["coverage"]["LF2I"]["0.683"]
        overall = sum(tenths["hits"]) / sum(tenths["count"])
        assert len(tenths["hits"]) == 10 and overall == found["levels"]["0.683"]["coverage"]
        assert (folder / "figures" / "muon_events.png").is_file()
        fresh = Muons(granularity, train=20, seed=5).training()
        sets = lf.load(folder).confidence_sets(fresh.x, 0.683)
        assert np.nanmin(sets.lower) >= 100 and np.nanmax(sets.upper) <= 2000


def test_the_prediction_figure_shows_the_bias():
    truth, edges = np.linspace(100, 2000, 1000), np.linspace(100, 2000, 11)
    centres, bias = prediction_figure(truth, 525 + truth / 2, edges).axes[1].lines[0].get_data()
    assert len(centres) == 10 and np.allclose(np.float64(bias), 525 - np.float64(centres) / 2)


def test_the_event_display_shows_x_and_then_y_against_depth():
    row = np.zeros((1, CELLS + 28))
    row[0, np.ravel_multi_index((40, 3, 20), GRID)] = 2
    views = [panel.images[0].get_array() for panel in event_display(row, np.array([5])).axes[:2]]
    assert [np.argwhere(~view.mask).tolist() for view in views] == [[[3, 40]], [[20, 40]]]
