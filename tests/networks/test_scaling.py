import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.networks.scaling import Scaler
from tests.estimators.fitted import fit

ROWS = 4000


def noisy(a, rng):
    return np.exp(a + 0.1 * rng.standard_normal(len(a)))


OVER_DECADES = {
    "positive": noisy,
    "negative": lambda a, rng: -1e-20 * noisy(a, rng),
    "signed": lambda a, rng: noisy(a, rng) * rng.choice([-1, 1], len(a)),
    "counts": lambda a, rng: rng.poisson(np.exp(a)),
    "with zeros": lambda a, rng: noisy(a, rng) * (rng.random(len(a)) < 0.4),
    "noise about zero": lambda a, rng: rng.normal(np.exp(a), 5),
}
PLAIN = {
    "normal": lambda a, rng: rng.normal(0, 1, len(a)),
    "uniform from zero": lambda a, rng: a,
    "offset": lambda a, rng: 1e13 + a,
    "small counts": lambda a, rng: rng.poisson(a),
    "mostly zero": lambda a, rng: a * (rng.random(len(a)) < 0.1),
    "outliers": lambda a, rng: np.where(rng.random(len(a)) < 0.01, 1e8, a),
    "flag": lambda a, rng: a > 6,
    "constant": lambda a, rng: 0 * a + 0.1,
    "absent": lambda a, rng: np.nan * a,
}


def draw(name):
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 12, ROWS)
    return a, (OVER_DECADES | PLAIN)[name](a, rng).astype(float)[:, None]


@pytest.mark.parametrize("name", [*OVER_DECADES, *PLAIN])
def test_only_a_column_that_spans_decades_is_warped_and_it_keeps_its_order(name):
    x = torch.from_numpy(np.sort(draw(name)[1], 0))
    scaler = Scaler(1, [0])
    scaler.fit(x)
    assert bool(scaler.unit) == (name in OVER_DECADES)
    assert (scaler(x).diff(dim=0) >= 0).all()


@pytest.mark.parametrize("name", ["positive", "signed", "with zeros"])
def test_a_feature_is_as_precise_in_its_lowest_decade_as_in_its_highest(name):
    a, x = draw(name)
    theta = np.copysign(a[:, None], x)
    errors = fit(Predictor, lf.Space({"a": (-12, 12)}), theta, x, steps=200).moments(x)[0] - theta
    for low in (1, 9):
        rows = (low < a) & (a < low + 2) & (x[:, 0] != 0)
        assert np.sqrt(np.mean(errors[rows] ** 2)) < 0.13
