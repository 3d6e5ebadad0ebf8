import numpy as np
import pytest

from lf2i_lightning.tasks.muon.simulation import simulate_events


@pytest.fixture(scope="session")
def sample():
    """True energies, even on 100 to 2,000 GeV, and their events."""
    energy = np.random.default_rng(0).uniform(100, 2000, 2000)
    return energy, simulate_events(energy, seed=0)
