import torch

from lf2i_lightning.estimators.batches import read_batch
from lf2i_lightning.networks.fitting import descend


def trained(estimator, pairs, steps, batch=64, rate=5e-3):
    """`estimator` after a few steps, with no Trainer."""

    def loss(rows):
        rows = rows.numpy()
        return estimator.loss(torch.from_numpy(pairs.theta[rows]), read_batch(pairs.x, rows))

    estimator.prepare(pairs)
    descend(estimator.parameters(), loss, len(pairs), steps, rate, batch)
    return estimator.eval()
