import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lf2i_lightning.calibrators.nulls.scales import Logarithm


def sample(kind, seed):
    normal = torch.from_numpy(np.random.default_rng(seed).normal(size=3000))
    return {
        "continuous": normal.square(),
        "counts": (2 * normal).abs().round(),
        "one-sided": normal.clamp(min=0).square(),
        "clipped": normal.clamp(-5, 1) - 1e3,
        "atom in the middle": normal.where(normal.abs() > 0.5, 0),
    }[kind]


KINDS = st.sampled_from(["continuous", "counts", "one-sided", "clipped", "atom in the middle"])


@given(kind=KINDS, seed=st.integers(0, 99), level=st.floats(0.05, 0.99))
def test_a_quantile_of_scattered_values_accepts_what_the_exact_test_does(kind, seed, level):
    values = sample(kind, seed)
    scale = Logarithm.of(values)
    threshold = scale.spread(values).quantile(level, interpolation="higher")
    accepted = values <= scale.undo(threshold + 1e-6)
    exact = values <= values.quantile(level, interpolation="higher")
    assert (accepted >= exact).all()
    assert (accepted & ~exact & (scale(values) > scale.floor)).double().mean() <= 0.01
    assert (scale(values) <= threshold + 1e-4)[exact].all()
