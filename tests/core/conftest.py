import pytest

import lf2i_lightning as lf
from tests.core.problems import LINE, gaussian_pairs, shrunk


@pytest.fixture(scope="session")
def line():
    theta, x = gaussian_pairs(30_000, seed=1)
    return lf.calibrate(shrunk, LINE, theta=theta, x=x)
