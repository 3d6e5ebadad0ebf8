import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.estimators.adapters.columns import Columns
from lf2i_lightning.estimators.adapters.regressor import Regressor
from tests.problems import LINE, box, gaussian_pairs


def save(statistic, space, folder, **data):
    statistic.chi_squared_factor = 1
    procedure = lf.calibrate(statistic, space, calibrator=ChiSquared(), levels=[0.9], **data)
    procedure.save(folder)
    return procedure


def assert_refused(folder, **own):
    with pytest.raises(ValueError, match="does not reproduce"):
        lf.load(folder, **own)


def distance(x, theta):
    return (x - theta).square().sum(1)


def changed_within(lower, upper):
    def statistic(x, theta):
        inside = ((theta > torch.tensor(lower)) & (theta < torch.tensor(upper))).all(1)
        return distance(x, theta) * (1 + 0.2 * inside)

    return statistic


def shifted_within(start, model):
    return lambda x: model(x) + 0.1 * ((model(x) > start) & (model(x) < start + 0.2))


@pytest.mark.parametrize("dimensions", [1, 2, 5])
@pytest.mark.parametrize("labels_fill", [1, 0.3])
def test_a_statistic_changed_in_a_hundredth_of_the_space_is_refused(
    tmp_path, dimensions, labels_fill
):
    theta, x = gaussian_pairs(3000, box(dimensions, 10 * labels_fill))
    save(distance, box(dimensions), tmp_path, theta=theta, x=x)
    lf.load(tmp_path, statistic=distance)
    lf.load(tmp_path, statistic=lambda x, theta: distance(x.float(), theta.float()))
    side = 20 * 0.01 ** (1 / dimensions)
    places = np.random.default_rng(0).random((10, dimensions))
    for lower in -10 + (20 - side) * np.r_[places, places[:3].round()]:
        assert_refused(tmp_path, statistic=changed_within(lower, lower + side))


@pytest.mark.parametrize("width", [1, 4000])
def test_a_model_changed_in_a_hundredth_is_refused_and_wide_x_keeps_the_file_small(tmp_path, width):
    def simulator(theta):
        return theta + torch.randn(len(theta), width)

    def mean(x):
        return x.mean(1, keepdim=True)

    save(lf.Waldo(Regressor(mean, LINE)), LINE, tmp_path, simulator=simulator, budget=1000)
    assert (tmp_path / "procedure.safetensors").stat().st_size < 5e6
    lf.load(tmp_path, model=mean)
    for start in (-9.9, -3.3, 0.7, 9.6):
        assert_refused(tmp_path, model=shifted_within(start, mean))


def test_ten_rows_that_are_spliced_stand_for_those_between_them(tmp_path, monkeypatch):
    def mean(x):
        return x.mean(1, keepdim=True)

    monkeypatch.setattr("lf2i_lightning.inference.reference_values._VALUES", 10 * 500)
    theta, _ = gaussian_pairs(1000)
    x = np.random.default_rng(0).normal(theta, 1, (1000, 500))
    procedure = save(lf.Waldo(Regressor(mean, LINE)), LINE, tmp_path, theta=theta, x=x)
    assert len(procedure.reference_values[0].x) == 10
    for start in np.linspace(-10, 9.8, 12):
        assert_refused(tmp_path, model=shifted_within(start, mean))


def test_a_change_at_one_dataset_size_is_refused(tmp_path):
    def statistic(x, theta):
        return distance(x.mean(1), theta)

    save(statistic, LINE, tmp_path, simulator=lambda t: torch.normal(t), budget=4000, n=[2, 5])
    lf.load(tmp_path, statistic=statistic)
    assert_refused(tmp_path, statistic=lambda x, theta: statistic(x[:, :4], theta))


def test_a_run_with_no_code_of_the_users_keeps_no_rows():
    theta, x = gaussian_pairs(500)
    pairs = {"theta": theta, "x": np.c_[x, np.ones(500)], "calibrator": ChiSquared()}
    assert lf.calibrate(lf.Waldo(Columns(LINE)), LINE, **pairs).reference_values is None
