"""Real rows, or real values of each column, as the draws where no model of x fits."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import poisson

import lf2i_lightning as lf
from lf2i_lightning.calibrators import emulated
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.calibrators.emulated.emulation import Emulation
from lf2i_lightning.calibrators.emulated.emulators.cells import even_cells
from lf2i_lightning.calibrators.emulated.emulators.independent import IndependentEmulator
from lf2i_lightning.calibrators.emulated.evaluation import has_moving_ties, readings
from lf2i_lightning.core.seeds import seeded

SPACE, SLOTS = lf.Space({"rate": (0.5, 5)}), 16


@settings(max_examples=10)
@given(st.integers(12, 900), st.integers(1, 3), st.integers(1, 12))
def test_no_row_is_in_two_cells_and_no_two_cells_overlap(count, axes, size):
    points = torch.rand(count, axes, generator=torch.Generator().manual_seed(count))
    cells = even_cells(points.numpy(), size)
    assert cells.shape[1] == size and cells.numel() == len(cells.unique()) > count - size
    sides = points[cells].amax(1) - points[cells].amin(1)
    assert sides.prod(1).sum() <= 1


def padded(theta, rng):
    sizes = rng.exponential(size=(len(theta), SLOTS))
    return np.where(np.arange(SLOTS) < rng.poisson(theta), sizes, -1)


def excess(x, theta):
    """A count's, plus a little for any large event: mostly tied, on values that move."""
    return ((x > 0).sum(1) - theta[:, 0]) ** 2 / theta[:, 0] + (x - 2.5).clip(0).sum(1)


def test_tied_values_that_move_are_followed_with_no_model_of_x(monkeypatch):
    monkeypatch.setattr(emulated, "emulate", lambda *_, **__: Emulation())
    rng = np.random.default_rng(0)
    theta = rng.uniform(0.5, 5, (12_000, 1))
    procedure = lf.calibrate(excess, SPACE, theta=theta, x=padded(theta, rng), levels=[0.683])
    probes = np.linspace(0.5, 5, 46)[:, None]
    at = probes.repeat(4000, 0)
    values = excess(x := padded(at, rng), at).reshape(len(probes), -1)
    found = (values <= procedure.critical_value(x[0], probes, 0.683)[:, None]).mean(1)
    exact = (values <= np.quantile(values, 0.683, 1, method="higher", keepdims=True)).mean(1)
    assert found.min() > 0.64 and (found - exact).mean() < 0.02


@pytest.mark.parametrize(
    ("statistic", "moves"),
    [
        (excess, True),
        (lambda x, t: np.where((x > 0).sum(1) < 4 * t[:, 0] + 1, excess(x, t), np.nan), True),
        (lambda x, theta: (x > 0).sum(1) + 0.0 * theta[:, 0], False),
        (lambda x, theta: excess(x, theta) + x.sum(1) * (x[:, 0] + 1), False),
    ],
    ids=["moving", "undefined elsewhere", "fixed", "untied"],
)
def test_only_ties_that_move_call_for_real_rows(statistic, moves):
    rng = np.random.default_rng(0)
    theta = rng.uniform(3, 5, (4000, 1))
    x = padded(theta, rng)
    x[:, 0] = x[:, 0].clip(rng.random(len(x)) * 0.1)  # so that no two rows are the same
    seen = []

    class Spy(ChiSquared):
        def validate(self, *_):
            pass

        def fit(self, problem):
            seen.append(has_moving_ties(problem))
            assert not readings(problem, len(problem.sample)).isnan().any()
            raise StopIteration

    with pytest.raises(StopIteration):
        lf.calibrate(
            lambda *given: statistic(*map(np.asarray, given)),
            SPACE,
            theta=theta,
            x=x,
            calibrator=Spy(),
        )
    assert seen == [moves]


def inflated(theta, rng, width=8):
    """Draws of a count that is nought for half of the time."""
    return rng.poisson(theta * (rng.random((len(theta), width)) < 0.5)).astype(float)


@pytest.mark.parametrize("arranged", [np.asarray, np.sort])
def test_draws_of_any_shape_share_one_law(arranged):
    rng = np.random.default_rng(0)
    points = torch.from_numpy(rng.random((12_000, 1))).float()
    data = torch.from_numpy(arranged(inflated(1 + 4 * points.numpy(), rng)))
    assert IndependentEmulator.suits(points, data)
    with seeded(0):
        draws = IndependentEmulator(points, data).draw(torch.tensor([[0.0], [1.0]]), 4000, 0)
    for rate, own in zip((1, 5), draws.numpy(), strict=True):
        exact = 0.5 + 0.5 * poisson.cdf(np.arange(8), rate)
        assert (own.reshape(-1, 1) <= np.arange(8)).mean(0) == pytest.approx(exact, abs=0.025)
        assert np.array_equal(own, arranged(own))


@pytest.mark.parametrize(
    "spoil",
    [lambda x, rng: x + np.arange(8) / 10, lambda x, rng: x + rng.poisson(1, (len(x), 1))],
    ids=["unlike", "tied"],
)
def test_many_columns_must_be_alike_and_independent(spoil):
    rng = np.random.default_rng(0)
    points = torch.from_numpy(rng.random((4000, 1))).float()
    data = spoil(inflated(1 + 4 * points.numpy(), rng), rng)
    assert not IndependentEmulator.suits(points, torch.from_numpy(data))
