"""The emulator of wide x, against laws that are known."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import lf2i_lightning as lf
from lf2i_lightning.calibrators.emulated.emulators.atoms import Atoms
from lf2i_lightning.calibrators.emulated.emulators.counts import Counts
from lf2i_lightning.calibrators.emulated.emulators.pursuit import Pursuit
from lf2i_lightning.calibrators.emulated.emulators.transport import TransportEmulator
from lf2i_lightning.core.seeds import seeded

TICKS = torch.linspace(0.01, 1.01, 513, dtype=torch.float64)[:, None]


def emulator_of(simulate, dimensions=1, rows=8000):
    rng = np.random.default_rng(0)
    points = rng.random((rows, dimensions))
    data = torch.from_numpy(simulate(points, rng).astype(float))
    with seeded(0):
        return TransportEmulator(
            torch.from_numpy(points).float(), data, TICKS.repeat(1, dimensions)
        )


def draws(emulator, *point, count=20_000):
    return emulator.draw(torch.tensor([point]), count, seed=0)[0].numpy()


def test_small_counts_keep_their_poisson_law_on_a_face():
    means = np.array([0.3, 1, 3, 10, 1000])
    emulator = emulator_of(lambda u, rng: rng.poisson(means * (1 + 4 * u)))
    x = draws(emulator, 0.0)
    assert (x == x.round()).all()
    assert (x[:, :3] == 0).mean(0) == pytest.approx(np.exp(-means[:3]), abs=0.025)
    assert x.var(0) == pytest.approx(means, rel=0.12)


def test_trials_that_nearly_all_succeed_keep_their_binomial_law():
    trials, rates = np.array([1, 5, 20]), np.array([0.9, 0.98, 0.99])
    x = draws(emulator_of(lambda u, rng: rng.binomial(trials, rates * (0.2 + 0.8 * u))), 0.97)
    assert (x <= trials).all()
    assert (x == trials).mean(0) == pytest.approx((0.976 * rates) ** trials, abs=0.04)


def test_a_skewed_law_keeps_its_tail_over_two_decades_of_scale():
    emulator = emulator_of(lambda u, rng: rng.exponential(0.01 + u, (len(u), 3)))
    for u in (0.0, 0.3, 1.0):
        beyond = draws(emulator, u) > stats.expon(scale=0.01 + u).isf(0.05)
        assert beyond.mean() == pytest.approx(0.05, abs=0.015)


def test_a_power_law_in_counts_takes_only_its_own_terms():
    log_energy = np.linspace(0, 3, 10)

    def expected(u):
        return (1 + 50 * u[:, :1]) * np.exp(-2 * u[:, 1:] * log_energy)

    rng, atoms = np.random.default_rng(0), Atoms(TICKS.repeat(1, 2) + torch.tensor([0.01, 0]))
    u, corner = rng.random((8000, 2)), np.array([[1.0, 1.0]])
    counts = torch.from_numpy(rng.poisson(expected(u)).astype(float))
    means = Counts(Pursuit(atoms, atoms(torch.from_numpy(u))), counts).means
    assert len(means.trend.terms) <= 4
    assert means(atoms(torch.from_numpy(corner))).numpy() == pytest.approx(
        expected(corner), rel=0.15
    )


def test_a_tail_that_all_columns_share_follows_theta():
    emulator = emulator_of(lambda u, rng: rng.standard_t(1.5 + 10 * u, (len(u), 8)))
    for u in (0.02, 1.0):
        beyond = abs(draws(emulator, u)) > stats.t(1.5 + 10 * u).isf(0.01)
        assert beyond.mean() == pytest.approx(0.02, abs=0.006)


def test_the_skew_of_some_columns_is_not_given_to_the_others():
    def simulate(u, rng):
        return np.c_[stats.skewnorm(8 * u - 4).rvs((len(u), 3), rng), rng.normal(size=(len(u), 2))]

    assert abs(stats.skew(draws(emulator_of(simulate), 1.0))[3:]).max() < 0.15


def test_a_series_has_the_memory_of_its_theta():
    def simulate(u, rng):
        memory, x = 1.4 * u[:, 0] - 0.5, rng.standard_normal((12, len(u)))
        for step in range(1, len(x)):
            x[step] = memory * x[step - 1] + np.sqrt(1 - memory**2) * x[step]
        return x.T

    emulator = emulator_of(simulate)
    for u, memory in ((0.0, -0.5), (1.0, 0.9)):
        expected = memory ** abs(np.arange(12) - 5)
        assert np.cov(draws(emulator, u).T)[5] == pytest.approx(expected, abs=0.06)


def test_a_factor_that_far_columns_share_grows_with_theta():
    loading = np.array([1.0, 0, 0, 0, 0, -1])

    def simulate(u, rng):
        return rng.standard_normal((len(u), 6)) + 2 * u * rng.standard_normal(u.shape) * loading

    emulator = emulator_of(simulate)
    for u in (0.0, 1.0):
        share = 4 * u**2 / (1 + 4 * u**2)
        assert np.corrcoef(draws(emulator, u).T)[0, 5] == pytest.approx(-share, abs=0.1)


def test_a_moving_peak_has_its_shot_noise():
    pixels = np.linspace(0, 1, 16)

    def level(u):
        return 20 * u[:, :1] * np.exp(-(((pixels - u[:, 1:]) / 0.2) ** 2))

    emulator = emulator_of(lambda u, rng: rng.normal(level(u), np.sqrt(1 + level(u))), 2)
    x, (mean,) = draws(emulator, 0.9, 0.3), level(np.array([[0.9, 0.3]]))
    assert abs((x.mean(0) - mean) / np.sqrt(1 + mean)).max() < 0.3
    assert x.std(0) == pytest.approx(np.sqrt(1 + mean), rel=0.1)


def test_loud_noise_does_not_pass_for_a_trend():
    rng, atoms = np.random.default_rng(1), Atoms(TICKS)
    u = rng.random((6000, 1))
    y = torch.from_numpy(3 * u + rng.normal(0, 0.02 + 3 * u**8, (len(u), 4)))
    fit = Pursuit(atoms, atoms(torch.from_numpy(u))).fit(y)
    assert len(fit.terms) == 2
    assert fit(atoms(torch.tensor([[1.0]]))).numpy() == pytest.approx(3, abs=0.15)


COLUMNS = {
    "gaussian": lambda u, rng: rng.normal(u),
    "tiny": lambda u, rng: 1e-25 * rng.normal(u),
    "offset": lambda u, rng: 1e9 + rng.normal(u),
    "cauchy": lambda u, rng: u + rng.standard_cauchy(len(u)),
    "count": lambda u, rng: rng.poisson(50 * u),
    "rare": lambda u, rng: rng.random(len(u)) < 0.01,
    "censored": lambda u, rng: rng.normal(u - 1).clip(0),
    "faint": lambda u, rng: np.exp(-80 * u) * rng.random(len(u)),
    "exact": lambda u, rng: u**2,
    "constant": lambda u, rng: 0 * u,
}


@settings(max_examples=25, deadline=None)
@given(
    st.lists(st.sampled_from(sorted(COLUMNS)), min_size=2, max_size=5), st.sampled_from([25, 600])
)
def test_odd_columns_give_finite_draws_of_their_own_size(kinds, rows):
    def simulate(u, rng):
        columns = [COLUMNS[kind](u[:, 0], rng) for kind in ["gaussian", *kinds]]
        return np.stack([*columns, columns[0]], 1)

    x = draws(emulator_of(simulate, rows=rows), 0.5, count=500)
    real = simulate(np.linspace(0, 1, 20_000)[:, None], np.random.default_rng(1))
    assert np.isfinite(x).all()
    assert (real.min(0) <= np.median(x, 0)).all()
    assert (np.median(x, 0) <= real.max(0)).all()


def test_the_pairs_alone_calibrate_where_the_emulator_breaks_down(monkeypatch):
    def broken(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(Pursuit, "fit", broken)
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, (3000, 1))
    pairs = {"theta": theta, "x": rng.normal(theta, 2, (3000, 4))}
    space = lf.Space({"mu": (-1, 1)})
    procedure = lf.calibrate(lambda x, mu: (x.mean(1) - mu[:, 0]).abs(), space, **pairs)
    assert procedure.critical_value(np.zeros(4), [0], 0.9) == pytest.approx(1.645, rel=0.06)
