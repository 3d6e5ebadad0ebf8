from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from scipy import stats

from lf2i_lightning import tasks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events
from lf2i_lightning.data.simulated import Simulated, landmarks
from lf2i_lightning.statistics.poisson_ratio import PoissonRatio
from lf2i_lightning.tasks.base import Task
from lf2i_lightning.tasks.function import FunctionTask
from lf2i_lightning.tasks.workspace import WorkspaceTask
from tests.discovery import kinds, target_of

CONFIGS = {
    path.stem: OmegaConf.load(path)
    for path in sorted((Path(__file__).parents[2] / "conf" / "task").glob("*.yaml"))
}


# These two are made from the user's files, and have tests of their own.
TARGETS = set(map(target_of, set(kinds("tasks", Task)) - {FunctionTask, WorkspaceTask}))
NAMES = [name for name, config in CONFIGS.items() if config.get("_target_") in TARGETS]


def build(name, **options):
    return instantiate(CONFIGS[name], _convert_="all", **options)


def draws(name, theta, count=20_000, **options):
    return build(name, **options).simulate([theta] * count, np.random.default_rng(0))


def test_every_task_has_a_config():
    assert {CONFIGS[name]._target_ for name in NAMES} == TARGETS
    assert len(TARGETS) >= 9


@pytest.mark.parametrize("name", NAMES)
def test_a_task_is_seeded_finite_on_the_faces_and_informative(name):
    task = build(name)
    source = Simulated(task, train=20)
    theta = np.repeat(landmarks(task.space, 50, 0), 20, axis=0)
    assert source.simulator(theta, seed=0).shape == (len(theta), *source.shape)

    def simulated(seed):
        x = source.simulator(theta, seed)
        return x.description() if isinstance(x, Events) else x

    x = simulated(0)
    assert np.isfinite(x).all()
    assert np.array_equal(x, simulated(0))
    assert not np.array_equal(x, simulated(1))
    assert stats.kruskal(*x.reshape(-1, 20, x[0].size)[..., 0]).pvalue < 1e-6
    assert task.simulate(torch.tensor(theta[:1]).float()).shape == (1, *source.shape)


def test_on_off_has_poisson_counts_at_its_rates():
    x = draws("on_off", [2, 0.8], tau=2)
    assert x.mean(0) == pytest.approx([86, 112], rel=0.005)
    assert x.var(0) == pytest.approx([86, 112], rel=0.04)
    theta, counts = np.array([[2, 0.8], [0, 1.2]]), np.array([[90, 70], [90, 70]])
    exact = stats.poisson.logpmf(counts, [[86, 56], [84, 84]]).sum(1)
    assert np.diff(build("on_off").log_likelihood(counts, theta)) == pytest.approx(np.diff(exact))
    with pytest.raises(InputError, match="negative"):
        tasks.on_off.OnOff(mu=(-9, 5))


def test_the_unbinned_likelihood_is_that_of_its_simulator():
    task, (drawn, other) = build("unbinned", background=5), np.array([[[0.4, 1]], [[0.3, 1.2]]])
    x = draws("unbinned", drawn[0], 5000, background=5)
    assert x.sizes.mean() == pytest.approx(9, abs=0.15)
    logs = [task.log_likelihood(d[None], other) - task.log_likelihood(d[None], drawn) for d in x]
    ratios = np.exp(logs)
    assert ratios.mean() == pytest.approx(1, abs=3 * stats.sem(ratios)[0])


def test_the_mixture_shares_one_width_between_its_coordinates():
    squares = np.square(draws("gaussian_mixture", [3, -4]) - [3, -4]).sum(1)
    law = stats.chi2(2)
    assert stats.kstest(squares, lambda r: (law.cdf(r) + law.cdf(100 * r)) / 2).pvalue > 0.01


@pytest.mark.parametrize("theta", [[0.1, 0.5], [-0.5, -0.1]])
def test_two_moons_maps_mirrored_parameters_to_one_half_ring(theta):
    across, up = (draws("two_moons", theta) - [0.25 - 0.6 / 2**0.5, 0.4 / 2**0.5]).T
    assert stats.kstest(np.hypot(across, up), stats.norm(0.1, 0.01).cdf).pvalue > 0.01
    assert stats.kstest(np.arctan2(up, across) / np.pi + 0.5, "uniform").pvalue > 0.01


def test_slcp_has_four_independent_points():
    x = draws("slcp", [1, -2, -1.2, 0.9, 0.5])
    cross = np.tanh(0.5) * 1.44 * 0.81
    assert x.mean(0) == pytest.approx([1, -2] * 4, abs=0.04)
    expected = np.kron(np.eye(4), [[1.44**2, cross], [cross, 0.81**2]])
    assert np.cov(x.T) == pytest.approx(expected, abs=0.07)


def test_muons_tell_the_primaries_apart():
    muons = [draws("cosmic_ray", [kind, 6, 20], 500)[:, 1] for kind in ("gamma", "proton", "iron")]
    assert np.diff(np.mean(muons, 1)) == pytest.approx([1.25, 0.15 * np.log10(56)], abs=0.05)


def test_a_galaxys_scatter_is_its_stated_noise_and_late_stars_are_blue():
    task, x = build("galaxy"), draws("galaxy", [10, 0.4])
    pulls = (x[:, :5] - task.magnitudes(np.array([[10, 0.4]]))) / x[:, 5:]
    assert stats.kstest(pulls.ravel(), "norm").pvalue > 0.01
    assert (x[:, 5] > 0.09).mean() == pytest.approx(0.2, abs=0.01)
    early, late, heavy = task.magnitudes(np.array([[10, 0], [10, 0.8], [11, 0]]))
    assert late[0] - late[2] < early[0] - early[2] - 0.5
    assert early - heavy == pytest.approx([2.5] * 5)


@pytest.mark.parametrize("counts", [[0], [2], [9], [1, 8, 6]])
def test_the_poisson_ratio_is_the_likelihood_ratio(counts):
    mu = np.linspace(0, 20, 21)
    likelihood = stats.poisson.logpmf(np.array(counts)[:, None], mu + 3).sum(0)
    statistic = PoissonRatio(build("feldman_cousins").space, background=3)
    x = torch.tensor([counts] * len(mu)).double()
    values = statistic(x, torch.tensor(mu)[:, None])
    assert values.numpy() == pytest.approx(likelihood.max() - likelihood)
    with pytest.raises(InputError, match="one parameter"):
        PoissonRatio(build("on_off").space, background=3)
