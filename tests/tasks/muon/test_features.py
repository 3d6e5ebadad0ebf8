import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from lf2i_lightning.tasks.muon.detector import BENDING, GRID, LAYERS, PITCH, Events, along
from lf2i_lightning.tasks.muon.features import FEATURES, compute_features


def features_of(grid):
    values = compute_features(Events(grid.reshape(1, -1).astype(np.float32)))[0]
    return dict(zip(FEATURES, values.tolist(), strict=True))


def test_an_event_worked_out_by_hand():
    grid = np.zeros(GRID)
    grid[:, 10, 20] = 0.05
    grid[4:7, 10, 20] = 2.0  # a cluster on the track, 3 × 1 × 3 cells in extent
    grid[5, 10, [19, 21]] = 0.5
    grid[30, 10, 20] = 1.0  # a second
    grid[30, 10, [16, 24]] = 0.2  # two stray ones, which balance
    grid[45, [9, 11], 20] = 0.005
    found = features_of(grid)
    total = 8.4 + 2.3 + 0.01
    expected = {
        **dict.fromkeys(FEATURES, 0),
        **{"energy_high": 8.4, "energy_middle": 2.3, "energy_low": 0.01},
        "spread": (1 + 0.4 * 16 + 0.01) * PITCH**2 / total,
        "spread_0": PITCH**2 / 7.35,
        "spread_3": 0.4 * 16 * PITCH**2 / 1.85,
        "spread_4": 0.01 * PITCH**2 / 0.51,
        **{"track_count": 2, "track_most_cells": 5, "track_most_energy": 7},
        **{"track_energy_per_cell": 8 / 6, "track_mean_cells": 3},
        **{"track_extent_z": 3, "track_extent_x": 1, "track_extent_y": 3},
        **{"stray_count": 2, "stray_most_cells": 1, "stray_most_energy": 0.2},
        **{"stray_energy_per_cell": 0.2, "stray_mean_cells": 1},
        **{"curvature_energy": 10_000, "unclustered_energy": 0.16},
    }
    assert len(FEATURES) == 28 and found == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_curvature_gives_the_energy_of_a_clean_track():
    grid, layers = np.zeros(GRID), np.arange(LAYERS)
    grid[layers, (3 + BENDING / (2 * 30) * along(layers) ** 2 / PITCH).astype(int), 8] = 0.05
    assert features_of(grid)["curvature_energy"] == pytest.approx(30, rel=0.05)


# Cells at the borders, where a flat index's neighbour is not a neighbour in space.
_EDGE = st.sampled_from([0, 1, 2, -2, -1])


@given(st.dictionaries(st.tuples(_EDGE, _EDGE, _EDGE), st.sampled_from([0.004, 0.05, 0.3, 7.0])))
def test_clusters_and_cubes_agree_with_dense_image_processing(hits):
    grid = np.zeros(GRID)
    for cell, energy in hits.items():
        grid[cell] = energy
    found = features_of(grid)
    labels, count = ndimage.label(grid > 0.1)
    energies = np.bincount(labels.ravel(), grid.ravel())[1:]
    cube = 27 * ndimage.uniform_filter(grid * (grid <= 0.1), 3, mode="constant").max()
    assert np.isfinite(list(found.values())).all()
    assert found["track_count"] + found["stray_count"] == count
    most = max(found["track_most_energy"], found["stray_most_energy"])
    assert most == pytest.approx(energies.max(initial=0), rel=1e-5)
    assert found["unclustered_energy"] == pytest.approx(cube, abs=1e-6)


def test_features_hold_the_energy_sum_and_ignore_the_rest_of_the_batch(muon_sample):
    events = muon_sample[1][:60]
    features = compute_features(events)
    assert features[:, :3].sum(1) == pytest.approx(events.sum(1), rel=1e-5)
    np.testing.assert_allclose(compute_features(events[[7, 3]]), features[[7, 3]], rtol=1e-6)
