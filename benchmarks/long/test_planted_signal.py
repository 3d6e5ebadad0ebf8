"""The CNN must find what is in the cells and not in the features."""

import numpy as np
import torch

from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.muon.store import EventBlock, EventStore
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.estimators.xgboost import BoostedMoments
from lf2i_lightning.networks.convolution import ResidualCNN
from lf2i_lightning.tasks.muon.detector import GRID, Events
from lf2i_lightning.tasks.muon.features import compute_features
from tests.networks.descent import trained

SPACE = Space({"energy": (100, 2000)})


def test_the_cnn_finds_a_signal_that_the_features_miss(tmp_path, muon_sample):
    energy, events = muon_sample
    # One more cell, far from the track, whose depth within the middle slice tells the energy.
    layer = 20 + (10 * SPACE.to_unit(energy[:, None])[:, 0]).astype(int)
    place = np.arange(len(energy)), np.ravel_multi_index((layer, 1, 1), GRID)
    events = events + Events((np.full(len(energy), 5, np.float32), place), shape=events.shape)
    features = compute_features(events)
    store = EventStore.cached(tmp_path / "a.events", [EventBlock(energy, events, features)])
    fitted, held = np.arange(1600), np.arange(1600, 2000)

    def error(estimator, pairs):
        return np.std(estimator.moments(pairs.take(held).x)[0][:, 0] - energy[held])

    table, trees = Pairs(energy[:, None], features), BoostedMoments(SPACE, (28,))
    trees.prepare(table.take(fitted))
    trees.finish(table.take(fitted), table.take(fitted[:0]))

    full, shape = Pairs(energy[:, None], store), store.shape[1:]
    with seeded(0):
        cnn = Predictor(SPACE, shape, embedding=ResidualCNN(shape, GRID, patch=(2, 8, 8)), width=32)
        trained(cnn, full.take(fitted), steps=200, batch=32)
    assert error(cnn, full) < 0.5 * error(trees, table)
    assert error(trees, table) < 0.85 * energy.std()

    # Without the cells, the same network is no better than the trees.
    blind = store[held]
    blind[:, :-28] = np.roll(blind[:, :-28], 1, 0)
    assert np.std(cnn.moments(torch.tensor(blind))[0][:, 0] - energy[held]) > error(trees, table)
