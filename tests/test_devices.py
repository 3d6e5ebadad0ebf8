"""The statistic runs where it is told to. Tests on `cuda` are skipped where there is none."""

import numpy as np
import pandas as pd
import pytest
import torch
import zuko
from torch import nn

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.app import evaluate
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.estimators.adapters.regressor import Regressor
from lf2i_lightning.estimators.adapters.zuko import ZukoFlow
from lf2i_lightning.estimators.base import Estimator
from tests.app.runs import metrics, train
from tests.estimators.fitted import SPACE, pairs
from tests.estimators.test_contract import PAIRINGS, fitted
from tests.problems import LINE, gaussian_pairs

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])


class Distance(nn.Module):
    """A statistic with weights, which notes where it was evaluated."""

    chi_squared_factor = 1

    def __init__(self):
        super().__init__()
        self.scale, self.seen = nn.Parameter(torch.ones(1)), set()

    def forward(self, x, theta):
        self.seen |= {x.device.type, theta.device.type, self.scale.device.type}
        return (self.scale * x - theta).square().sum(1)


def noisy(theta, rng):
    return rng.normal(theta)


@pytest.fixture
def devices_used(monkeypatch):
    """Where our estimators have been evaluated."""
    seen, original = set(), Estimator.evaluate

    def evaluate(self, *args, **kwargs):
        seen.add(self.device.type)
        return original(self, *args, **kwargs)

    monkeypatch.setattr(Estimator, "evaluate", evaluate)
    return seen


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta", "abacus", 1.5])
def test_a_device_that_is_not_there_is_refused_before_any_work(device, tmp_path):
    def never(theta):
        pytest.fail("simulated")

    for work in (
        lambda: lf.load(tmp_path, device=device),
        lambda: lf.calibrate(Distance(), LINE, simulator=never, device=device),
        lambda: lf.measure(Distance(), LINE, [0.0], simulator=never, device=device),
    ):
        with pytest.raises(lf.InputError, match=f"device .?{device}.* among .'cpu'"):
            work()


@each_device
def test_a_callable_is_calibrated_inverted_and_measured_on_the_device(device, tmp_path):
    first, second, third = Distance(), Distance(), Distance()
    theta, x = gaussian_pairs(1000)
    options = {"theta": theta, "x": x, "calibrator": ChiSquared(), "device": device}
    lf.calibrate(first, LINE, **options).save(tmp_path)
    sets = lf.load(tmp_path, device=device, statistic=second).confidence_sets([[1.0]], 0.9)
    assert sets.upper[0, 0] == pytest.approx(2.645, abs=0.01)
    measured = lf.measure(third, LINE, [1.0], simulator=noisy, budget=3000, device=device)
    p = measured.p_value([0.0])
    assert abs(p.value - 0.3173) < 4 * p.error
    assert first.seen == second.seen == third.seen == {device}


@needs_cuda
@pytest.mark.parametrize(("kind", "test"), PAIRINGS)
def test_each_statistic_gives_the_values_of_the_cpu(kind, test, tmp_path):
    theta, x = map(torch.tensor, pairs(200, seed=1))
    storage.save(statistic := test(fitted(kind)), tmp_path, "statistic")
    moved = storage.load(tmp_path, "statistic").to("cuda")
    assert moved.estimator.device.type == "cuda"
    values = moved(x, theta[:, 1:])
    torch.testing.assert_close(values, statistic(x, theta[:, 1:]), rtol=2e-3, atol=2e-3)


@needs_cuda
@pytest.mark.parametrize(
    ("adapter", "model", "test"),
    [
        (Regressor, lambda: nn.Linear(3, 2), lf.Waldo),
        (ZukoFlow, lambda: zuko.flows.NSF(2, 3), lf.Waldo),
        (ZukoFlow, lambda: zuko.flows.MAF(2, 3), lf.Posterior),
    ],
)
def test_a_model_trained_elsewhere_moves_too(adapter, model, test):
    theta, x = map(torch.tensor, pairs(20))
    torch.manual_seed(0)
    statistic = test(adapter(model(), SPACE))
    expected = statistic(x, theta[:, 1:])
    values = statistic.to("cuda")(x, theta[:, 1:])
    assert next(statistic.estimator.model.parameters()).is_cuda
    torch.testing.assert_close(values, expected, rtol=2e-3, atol=2e-3)


@needs_cuda
def test_a_simulator_that_draws_on_the_device_is_seeded():
    simulator = lf.Simulator(lambda theta: torch.normal(theta.cuda(), 1))
    first, again, other = (simulator(np.zeros((200, 1)), seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert len(np.unique([first, other])) == 400


@each_device
def test_the_commands_evaluate_on_the_device(device, folder, devices_used, capsys):
    asked = ["measurement=interval", "measurement.observation=[1]", "measurement.budget=3000"]
    train("run_dir=run", f"trainer.accelerator={device}", *asked * (device != "cpu"))
    pd.DataFrame({"x": [-1.0, 2.0]}).to_csv("obs.csv", index=False)
    for job in (["observations=obs.csv", "plots=0"], asked):
        with pytest.raises(SystemExit):
            evaluate.main(["run=run", "device=cuda:99", *job])
        assert "cuda:99" in capsys.readouterr().err
    evaluate.main(["run=run", f"device={device}", "observations=obs.csv", "plots=0"])
    if device != "cpu":
        evaluate.main(["run=run", f"device={device}", *asked])
    assert devices_used == {device}
    sets = lf.load("run").confidence_sets([[-1.0], [2.0]], 0.9)
    np.testing.assert_allclose(pd.read_csv("sets.csv")["upper"], sets.upper[:, 0], atol=1e-3)


@needs_cuda
def test_counts_calibrated_on_the_device_get_the_same_sets_on_the_cpu(folder):
    """T has atoms here, which another device's rounding could tip over the critical value."""
    sizes = ["data.train=5000", "data.calibration=30000", "data.diagnostics=2000"]
    train(
        "experiment=feldman_cousins",
        "calibrator=emulated",
        "statistic=waldo",
        *sizes,
        "run_dir=run",
    )
    assert metrics("run")["verdict"] != "fail"
    counts, mu = (
        each.reshape(-1, 1) for each in np.meshgrid(np.arange(30.0), np.arange(0, 9, 0.25))
    )
    on_cpu, on_device = (lf.load("run", each).contains(counts, mu, 0.9) for each in ("cpu", "cuda"))
    assert (on_cpu != on_device).mean() < 0.003
