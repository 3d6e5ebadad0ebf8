"""Settings for every test: one thread in each worker, and reproducible property tests."""

import gc
import os
from functools import partial

# Before torch loads, and so that the processes which tests start have one thread too.
for library in ("OMP", "MKL", "OPENBLAS"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
# By default the collector walks torch's and pandas's objects again and again.
gc.set_threshold(50_000)

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import torch  # noqa: E402
from hydra._internal.hydra import Hydra  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

import lf2i_lightning as lf  # noqa: E402
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression  # noqa: E402
from lf2i_lightning.tasks.muon.simulation import simulate_events  # noqa: E402
from tests.app.runs import write_bare_report  # noqa: E402
from tests.problems import LINE, gaussian_pairs, shrunk  # noqa: E402

torch.set_num_threads(1)
settings.register_profile(
    "reproducible",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("reproducible")


@pytest.fixture(scope="session", autouse=True)
def composed_once():
    """Hydra composes each command twice, first only to read `hydra.mode`, which no config sets."""
    composing = Hydra.get_mode

    def get_mode(hydra, config_name, overrides):
        is_typed = any("hydra.mode" in word for word in overrides)
        return composing(hydra, config_name, overrides) if is_typed else None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hydra, "get_mode", get_mode)
        yield


@pytest.fixture
def cheap_calibrator(monkeypatch):
    """`lf.calibrate` with a quicker default, for tests of something other than the calibrator."""
    monkeypatch.setattr(lf, "calibrate", partial(lf.calibrate, calibrator=QuantileRegression()))


@pytest.fixture(scope="session")
def line():
    theta, x = gaussian_pairs(30_000, seed=1)
    return lf.calibrate(shrunk, LINE, theta=theta, x=x)


@pytest.fixture(scope="session")
def muon_sample():
    """True energies, even on 100 to 2,000 GeV, and their events."""
    energy = np.random.default_rng(0).uniform(100, 2000, 2000)
    return energy, simulate_events(energy, seed=0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder to type commands in, where training draws no figures."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lf2i_lightning.report.run.write_report", write_bare_report)
    return tmp_path
