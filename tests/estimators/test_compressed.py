"""The default for a simulator, against exact answers."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest, truncnorm

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.estimators.compressed import CompressedMixture
from lf2i_lightning.estimators.truncated import TruncatedFactor
from lf2i_lightning.networks.compression import Compression
from lf2i_lightning.statistics.automatic import choose_statistic
from tests.estimators.fitted import fit

UNIT, BINS = lf.Space({"a": (0, 1)}), np.linspace(-0.2, 1.2, 100)


def line(theta, seed=0):
    signal = 3 * np.exp(-np.square((BINS - theta) / 0.05) / 2)
    return np.random.default_rng(seed).normal(signal)


def labels(count):
    return np.random.default_rng(1).random((count, 1))


def compression_of(theta, x):
    compression, x = Compression(x.shape[1:], 1), torch.tensor(x)
    compression.fit(x[:500], lambda: x.split(700), torch.tensor(theta))
    return compression


@cache
def on_lines():
    return fit(CompressedMixture, UNIT, labels(2000), line(labels(2000)), steps=3, finish=False)


def test_a_line_is_placed_as_well_as_its_likelihood_allows():
    theta = labels(500)
    places = on_lines().compression(torch.tensor(line(theta, seed=2)))[:, 0].numpy()
    bound = (9 * np.sqrt(np.pi) / 2 / 0.05 / (BINS[1] - BINS[0])) ** -0.5
    assert np.median(abs(places - theta[:, 0])) / 0.6745 < 1.25 * bound


def test_the_memory_of_a_series_is_kept_and_its_noise_is_not():
    memory = labels(2000) - 0.5
    x = np.random.default_rng(0).standard_normal((2000, 2, 80))
    for step in range(1, 80):
        x[:, 1, step] += memory[:, 0] * x[:, 1, step - 1]
    features = compression_of(memory + 0.5, x)(torch.tensor(x)).double().numpy()
    assert (features.std(0) > 0).sum() < 40
    design = np.column_stack([features, np.ones(2000)])
    slopes = np.linalg.lstsq(design[:1500], memory[:1500])[0]
    assert (design[1500:] @ slopes - memory[1500:]).std() < 1.15 / np.sqrt(80)


def test_a_compressed_statistic_is_saved_whole_and_reads_each_row_alone(tmp_path):
    statistic, x = choose_statistic(on_lines()), torch.tensor(line(labels(9)))
    theta = torch.tensor(labels(9))
    values = statistic(x, theta)
    storage.save(statistic, tmp_path, "statistic")
    assert torch.equal(storage.load(tmp_path, "statistic")(x, theta), values)
    assert statistic(x[:0], theta[:0]).shape == (0,)
    x[0, 3] = torch.nan
    assert statistic(x, theta)[0].isnan()
    torch.testing.assert_close(statistic(x, theta)[1:], values[1:], rtol=1e-3, atol=1e-3)


def test_x_of_the_compressed_width_and_pairs_with_nan_are_refused():
    with pytest.raises(lf.InputError, match=r"shape \(N, 100\)"):
        on_lines().moments(np.zeros((2, *on_lines().shape)))
    x = line(labels(50))
    x[7, 7] = np.nan
    with pytest.raises(lf.InputError, match="NaN"):
        CompressedMixture(UNIT, [100]).prepare(lf.Pairs(labels(50), x))


def test_a_large_dataset_is_pooled_whatever_its_order():
    x = np.random.default_rng(0).normal(labels(40)[:, None], 1, (40, 50, 1))
    estimator = fit(CompressedMixture, UNIT, labels(40), x, 2, shape=[1], finish=False, n=[50])
    assert estimator.pooling is not None
    forwards, backwards = (estimator.log_prob(labels(40), each) for each in (x, x[:, ::-1]))
    np.testing.assert_allclose(forwards, backwards, atol=1e-2)


def test_the_ratio_is_the_likelihoods_up_to_a_face():
    x = np.random.default_rng(0).normal(labels(4000), 0.02)
    ratio = lf.PosteriorRatio(fit(CompressedMixture, UNIT, labels(4000), x, 150, finish=False))
    x = torch.tensor([[-0.01], [0.0], [0.03], [0.5], [0.98]]).double()
    theta = torch.tensor([[0.02], [0.03], [0.0], [0.53], [1.0]]).double()
    exact = ((x - theta).square() - (x - x.clamp(0, 1)).square())[:, 0] / 2 / 0.02**2
    torch.testing.assert_close(ratio(x, theta), exact, atol=0.35, rtol=0)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.floats(-20, 20), st.floats(0.2, 5))
def test_a_truncated_mixture_has_the_density_of_its_draws(low, length):
    with seeded(0):
        factor = TruncatedFactor(2, 4, 8, 3).requires_grad_(False)
        noise = torch.randn(2000, 2)
    factor.limits = [[0, 1], [2, 3]]
    factor.start_from(torch.tensor([[1, 0.6], [0.6, 1]]))
    context = torch.tensor([[-1, low / 10, 2, low / 10 + length]]).asinh()
    steps = (torch.arange(150) + 0.5) / 150
    axes = 3 * steps - 1, low / 10 + length * steps
    mass = factor.log_prob(torch.cartesian_prod(*axes), context).exp().reshape(150, 150)
    mass *= 3 * length / 150**2
    assert mass.sum() == pytest.approx(1, abs=0.01)
    mean = torch.stack([mass.sum(1) @ axes[0], mass.sum(0) @ axes[1]])
    torch.testing.assert_close(factor.draw(noise, context).mean(0), mean, atol=0.1, rtol=0)


def test_a_component_far_beyond_a_face_is_drawn_at_that_face():
    factor = TruncatedFactor(1, 2, 8, 1).requires_grad_(False)
    factor.limits = [[0], [1]]
    factor.network[-1].bias.zero_()
    with seeded(0):
        draws = factor.draw(torch.randn(500, 1), torch.tensor([[12.0, 30.0]]).asinh())
    assert kstest(draws[:, 0], truncnorm(12, 30).cdf).pvalue > 0.01


def test_a_component_far_from_both_faces_has_finite_gradients():
    factor = TruncatedFactor(1, 2, 8, 3)
    factor.limits = [[0], [1]]
    context = torch.logspace(0, 9, 200)[:, None] * torch.tensor([-1.0, 0.7])
    factor.loss(torch.zeros(200, 1), context.asinh()).sum().backward()
    assert all(weights.grad.isfinite().all() for weights in factor.parameters())
