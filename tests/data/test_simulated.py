import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import by_size
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.simulated import Simulated, landmarks
from lf2i_lightning.priors import Normal
from lf2i_lightning.simulation.simulator import simulate
from lf2i_lightning.tasks.function import FunctionTask
from lf2i_lightning.tasks.gaussian import Gaussian
from lf2i_lightning.tasks.on_off import OnOff

SMALL = {"train": 600, "calibration": 600, "diagnostics": 600}
BOUNDS = {"a": (0, 1), "b": (0, 1)}


def noisy(theta, rng):
    return rng.normal(theta)


def test_a_prior_sweep_does_not_move_the_yardstick():
    wide = Simulated(Gaussian(), **SMALL)
    narrow = Simulated(Gaussian(), Normal(0, 1), **SMALL | {"train": 900})
    assert narrow.training().theta.std() < 1.1 < wide.training().theta.std()
    assert np.array_equal(wide.diagnostics().theta, narrow.diagnostics().theta)
    assert np.array_equal(wide.diagnostics().x, narrow.diagnostics().x)


def test_splits_and_seeds_share_no_noise():
    sources = [Simulated(Gaussian(), seed=seed, **SMALL) for seed in (0, 1)]
    splits = [
        split
        for source in sources
        for split in (source.training(), source.diagnostics(), source.reserve())
    ]
    splits.append(sources[0].under_prior(600))
    noise = np.concatenate([split.x - split.theta for split in splits]).round(11)
    assert len(np.unique(noise)) == 7 * 600


def test_diagnostics_repeat_every_corner_and_face_and_spread_the_rest():
    theta = Simulated(OnOff(), diagnostics=10_000).diagnostics().theta
    points, counts = np.unique(theta, axis=0, return_counts=True)
    expected = [[mu, nu] for mu in (0, 2.5, 5) for nu in (0.6, 1, 1.4)]
    assert points[counts >= 300] == pytest.approx(np.array(expected))
    cells = np.histogram2d(*points[counts == 1].T, bins=4)[0]
    assert (len(theta), cells.min(), cells.max()) == pytest.approx((10_000, 375, 375), abs=10)


@pytest.mark.parametrize("most", [0, 1, 7, 26, 100])
def test_landmarks_are_distinct_and_favour_corners(most):
    points = landmarks(Space(dict.fromkeys("abcde", (-1, 1))), most, 0)
    assert len(np.unique(points, axis=0)) == len(points) == min(most, 32 + 10 + 1)
    assert 2 * (abs(points) == 1).all(1).sum() >= len(points)


def test_datasets_have_the_sizes_asked_for_and_their_own_theta():
    assert Simulated(Gaussian(), n=1, **SMALL).training().x.shape == (600, 1)
    assert Simulated(Gaussian(), n=4, **SMALL).training().x.shape == (600, 4, 1)
    source = Simulated(Gaussian(), n=[25, 1], **SMALL)
    pairs = source.training()
    assert (source.calibration().n, source.calibration().rows) == ((1, 25), 300 * 26)
    for (rows, x), n in zip(by_size(pairs.x), (1, 25), strict=True):
        assert x.shape == (300, n, 1)
        assert (x.mean(1) - pairs.theta[rows]).std() == pytest.approx(n**-0.5, rel=0.15)


@pytest.mark.parametrize("n", [None, 3, [1, 3]])
def test_failures_are_left_out_counted_and_logged(n, caplog):
    def fragile(theta, rng):
        return np.where(theta[:, 1:] > 0.8, np.nan, rng.normal(theta))

    source = Simulated(FunctionTask(fragile, BOUNDS), n=n, **SMALL)
    pairs = source.training()
    assert 440 < len(pairs) < 520
    assert pairs.theta[:, 1].max() <= 0.8
    assert "most often at b in [0.8, 1] (100%)" in caplog.text
    before = source.notes()["simulations"]["failed"]
    simulate(source.calibration().simulator, np.ones((10, 2)), 0)
    assert source.notes()["simulations"]["failed"] == before + 10


def test_a_number_for_each_row_becomes_a_column():
    source = Simulated(FunctionTask(lambda theta, rng: rng.normal(theta[:, 0]), BOUNDS), **SMALL)
    assert (source.shape, source.columns, source.training().x.shape) == ((1,), ["x0"], (600, 1))


def test_options_reach_the_function_beside_its_generator():
    task = FunctionTask(lambda theta, rng, sd: rng.normal(theta, sd), BOUNDS, options={"sd": 9})
    assert Simulated(task, **SMALL).training().x.std() == pytest.approx(9, rel=0.1)


def test_counts_from_a_fixed_seed_are_refused_and_nearly_certain_labels_are_not(cheap_calibrator):
    def counts(theta):
        return np.random.default_rng(42).poisson(50 + 40 * np.asarray(theta))

    def labels(theta, rng):
        return (8 * np.asarray(theta)).round() + (rng.random(theta.shape) < 0.03)

    def calibrate(simulator):
        space = lf.Space({"a": (0, 1)})
        return lf.calibrate(lambda x, a: (x - 8 * a).abs(), space, simulator=simulator, budget=900)

    with pytest.raises(InputError, match="remove any fixed seed"):
        Simulated(FunctionTask(counts, {"a": (0, 1)}, batched=False), **SMALL)
    with pytest.raises(InputError, match="remove any fixed seed"):
        calibrate(counts)
    assert calibrate(labels).contains([4], [0.5], 0.9).all()


def test_a_simulator_that_fixes_its_own_seed_is_refused():
    task = FunctionTask(lambda theta: np.random.default_rng(0).normal(theta), BOUNDS)
    with pytest.raises(InputError, match="remove any fixed seed"):
        Simulated(task)


@pytest.mark.parametrize(
    ("task", "data", "message"),
    [
        ({}, {"train": 0}, "data.train"),
        ({}, {"calibration": "many"}, "data.calibration"),
        ({}, {"diagnostics": 100.5}, "data.diagnostics"),
        ({}, {"train": 10**7, "n": 100}, "lower data.train"),
        ({}, {"calibration": 3 * 10**8}, "simulations is past the limit"),
        ({}, {"n": [3, 0]}, "data.n"),
        ({}, {"n": []}, "data.n"),
        ({"columns": ["u"]}, {}, r"shape \(2,\)"),
        ({"conditions": ["noise"]}, {}, "task.conditions"),
        ({"observation": [1, 2, 3]}, {}, "task.observation"),
    ],
)
def test_bad_settings_are_refused_at_construction(task, data, message):
    with pytest.raises(InputError, match=message):
        Simulated(FunctionTask(noisy, BOUNDS, **task), **data)
