import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import distributions

from lf2i_lightning import priors, storage
from lf2i_lightning.core.designs import place, sobol
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space

SPACE = Space({"a": (1, 5), "kind": ["u", "v", "w"], "b": (0.5, 2)})
VOLUME = 4 * 3 * 1.5
SAVEABLE = {
    "uniform": priors.Uniform(),
    "part": priors.Uniform({"b": (1, 9)}),
    "normal": priors.Normal([0, 1], 2),
    "relative": priors.Normal(0.75, 0.1, relative=True, parameters=["a"]),
    "log": priors.LogUniform(),
    "mixture": priors.Mixture([priors.Normal(sd=0.3), priors.Uniform()], [3, 1]),
    "product": priors.Product([priors.Frequencies("kind", [1, 1, 8]), priors.LogUniform(["b"])]),
    "named": priors.TorchPrior("Gamma", [2, 1]),
    "bounded": priors.TorchPrior("Uniform", [1.5, 3]),
}
CORRELATED = distributions.MultivariateNormal(torch.ones(2), torch.tensor([[2, 0.9], [0.9, 1]]))


@pytest.mark.parametrize("prior", [*SAVEABLE.values(), CORRELATED], ids=[*SAVEABLE, "torch"])
def test_the_density_is_normalised_and_is_that_of_the_draws(prior):
    prior = priors.as_prior(prior, SPACE)
    nodes, draws = place(SPACE, sobol(2**14, 3, 0)), prior.sample(20_000, seed=1)
    weights = np.exp(prior.log_prob(nodes)) * VOLUME / len(nodes)
    assert weights.sum() == pytest.approx(1, abs=0.02)
    assert draws.mean(0) == pytest.approx(np.average(nodes, 0, weights), abs=0.03)
    assert np.cov(draws.T) == pytest.approx(np.cov(nodes.T, aweights=weights), abs=0.04)
    assert SPACE.holds(draws).all()
    assert np.array_equal(prior.sample(5, seed=2), prior.sample(5, seed=2))
    assert prior.log_prob([[6, 0, 1]]).tolist() == [-np.inf]


@pytest.mark.parametrize("name", SAVEABLE)
def test_a_saved_prior_is_the_same_prior(name, tmp_path):
    prior = SAVEABLE[name].within(SPACE)
    storage.save(prior, tmp_path, "prior")
    draws = prior.sample(20)
    assert np.array_equal(storage.load(tmp_path, "prior").log_prob(draws), prior.log_prob(draws))


def test_a_normal_far_outside_the_space_is_drawn_exactly():
    draws = priors.Normal(0, 1).within(Space({"a": (30, 31)})).sample(2000)[:, 0]
    assert stats.kstest(draws, stats.truncnorm(30, 31).cdf).pvalue > 0.01


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.floats(-9, 9), st.floats(-1000, 1000))
def test_a_relative_prior_follows_the_units(power, offset):
    prior, scale = priors.Normal(0.2, 0.3, relative=True), 10**power
    unit = prior.within(Space({"a": (0, 1)}))
    moved = prior.within(Space({"a": (offset * scale, (offset + 1) * scale)}))
    assert moved.sample(9) / scale - offset == pytest.approx(unit.sample(9), abs=1e-9)
    faces = moved.log_prob([moved.space.lower, moved.space.upper])
    assert faces + np.log(scale) == pytest.approx(unit.log_prob([0, 1]), abs=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: priors.Normal(sd=0), "sd must be a positive number"),
        (lambda: priors.Normal(mean=[1, 2, 3]), "one for each of"),
        (lambda: priors.Normal(parameters=["c"]), "must be among"),
        (lambda: priors.Uniform({"a": (7, 8)}), "must overlap"),
        (lambda: priors.Mixture([priors.Uniform()], [1, 2]), "weights"),
        (lambda: priors.Product([priors.Normal(), priors.LogUniform()]), "different parameters"),
        (lambda: priors.Frequencies("a", [1, 2]), "categorical"),
        (lambda: priors.TorchPrior("Normal", [50, 1]), "move it into the space"),
        (lambda: priors.TorchPrior("Normal", [0, -1]), "Fix the options"),
        (lambda: priors.TorchPrior("utils"), "no distribution"),
        (lambda: distributions.Dirichlet(torch.ones(3)), "3 dimensions"),
        (lambda: "wide", "must come from"),
    ],
)
def test_bad_priors_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        priors.as_prior(build(), SPACE)


def test_a_log_uniform_prior_needs_positive_bounds():
    with pytest.raises(InputError, match=r"\['mu'\] lack"):
        priors.LogUniform().within(Space({"mu": (0, 5), "nu": (1, 2)}))


@pytest.mark.parametrize(
    "prior", [None, priors.Normal([4, 2], 3), priors.LogUniform(), priors.Uniform({"a": (1, 5)})]
)
def test_a_prior_on_other_kinds_of_parameter_draws_what_its_density_says(prior):
    space = Space({"k": (1, 6), "a": (0.1, 10)}, log=["k", "a"], integer=["k"], where="a <= k")
    truncated, values = priors.as_prior(prior, space), np.linspace(0.1, 10, 4000)
    theta = truncated.sample(20_000)
    assert space.holds(theta).all()
    for k in range(1, 7):
        density = np.exp(truncated.log_prob(np.column_stack([np.full(4000, k), values])))
        assert 9.9 * density.mean() == pytest.approx((theta[:, 0] == k).mean(), abs=0.015)
