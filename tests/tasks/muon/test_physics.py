import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import skew

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.tasks.muon import losses
from lf2i_lightning.tasks.muon.detector import CELLS, DEPTH, GRID, across
from lf2i_lightning.tasks.muon.showers import spots
from lf2i_lightning.tasks.muon.simulation import simulate_events
from lf2i_lightning.tasks.muon.transport import transport

# MeV cm²/g in lead tungstate, from the tables of PUMAS 1.0 (github.com/niess/pumas-materials):
# ionisation, bremsstrahlung, pair production, photonuclear.
PUBLISHED = {
    100: (1.963, 0.4569, 0.6711, 0.0316),
    500: (2.099, 2.769, 4.124, 0.1575),
    1000: (2.159, 5.848, 8.640, 0.3207),
    2000: (2.219, 12.18, 17.82, 0.6661),
}


def tracks_at(energy, count):
    return transport(np.full(count, float(energy)), np.random.default_rng(0))


@pytest.mark.parametrize("energy", PUBLISHED)
def test_each_process_has_its_published_stopping_power(energy):
    ours = np.concatenate(list(losses.stopping_power(np.array([float(energy)])).values()))
    assert ours[:3] == pytest.approx(PUBLISHED[energy][:3], rel=0.01)
    assert ours[3] == pytest.approx(PUBLISHED[energy][3], rel=0.12)  # another model of the nucleus
    assert ours.sum() == pytest.approx(sum(PUBLISHED[energy]), rel=0.005)


def test_the_critical_energy_is_as_cms_measured():
    energy = np.linspace(100, 250, 31)
    powers = losses.stopping_power(energy)
    excess = sum(powers.values()) - 2 * powers["knock_on"]
    # 160 +5/−6 ± 8 GeV (arXiv:0911.5397).
    assert np.interp(0, excess, energy) == pytest.approx(160, abs=np.hypot(5, 8))


@pytest.mark.parametrize("energy", [100, 2000])
def test_drawn_losses_have_the_published_mean_and_a_long_tail(energy):
    tracks = tracks_at(energy, 12_000)
    loss, published = tracks.loss(), sum(PUBLISHED[energy]) * 1e-3 * losses.DENSITY * DEPTH
    # The muon slows as it goes, which lowers the mean by about 1%.
    assert loss.mean() == pytest.approx(0.99 * published, abs=3.5 * loss.std() / len(loss) ** 0.5)
    assert loss.max() <= energy * (1 + 1e-12)
    assert skew(loss) > 5 and np.median(loss) < 0.9 * loss.mean()
    assert 0.03 < tracks.ionisation.std() / tracks.ionisation.mean() < 0.15


@pytest.mark.parametrize("energy", [100, 1000])
def test_tracks_bend_in_x_and_scatter_in_both_directions(energy):
    position = tracks_at(energy, 2000).position
    shift = position[:, -1] - position[:, 0]
    assert np.median(shift[:, 0]) == pytest.approx(0.3e-3 * 2 * DEPTH**2 / (2 * energy), rel=0.05)
    assert abs(np.median(shift[:, 1])) < 25 / energy
    lengths = DEPTH / losses.RADIATION_LENGTH
    highland = 0.0136 / energy * lengths**0.5 * (1 + 0.038 * np.log(lengths))
    assert np.quantile(abs(shift[:, 1]), 0.683) == pytest.approx(highland * DEPTH / 3**0.5, rel=0.1)


def test_showers_keep_their_energy_deepen_with_it_and_have_the_moliere_radius():
    depths = []
    for transfer in (0.2, 2.0, 20.0):
        count, offset, energy = spots(
            np.full(60, transfer), np.zeros(60, bool), np.random.default_rng(0)
        )
        assert np.add.reduceat(energy, count.cumsum() - count) == pytest.approx(transfer, rel=1e-4)
        inside = np.hypot(*offset[1:]) < losses.MOLIERE_RADIUS
        assert np.average(inside, weights=energy) == pytest.approx(0.9, abs=0.03)
        depths.append(np.average(offset[0], weights=energy) / losses.RADIATION_LENGTH)
    assert np.diff(depths) == pytest.approx(np.log(10), abs=0.6)


def test_the_deposit_is_like_that_of_a_real_sample(muon_sample):
    deposit = muon_sample[1].sum(1)
    # 1,200 fully simulated muons: a mean of 26.6 GeV, and a standard deviation of about 69.
    error = 69 * np.sqrt(1 / 1200 + 1 / len(deposit))
    assert deposit.mean() == pytest.approx(26.6, abs=2.5 * error)
    assert deposit.std() == pytest.approx(69, rel=0.35)


def test_the_cells_are_in_the_order_z_x_y():
    cells = simulate_events(np.full(100, 50), seed=0).toarray().reshape(-1, *GRID)
    x, y = (across(cells.sum(axis).argmax(2)) for axis in (3, 2))
    assert np.median(x[:, -1] - x[:, 0]) > 20 and np.median(y[:, -1] - y[:, 0]) == 0


@settings(max_examples=15)
@given(st.lists(st.floats(20, 10_000), min_size=1, max_size=20), st.floats(0, 0.05))
def test_events_are_repeatable_sparse_and_hold_no_more_than_the_muon(energy, threshold):
    events = simulate_events(energy, 1, threshold)
    assert events.shape == (len(energy), CELLS) and events.has_canonical_format
    assert (events.data >= np.float32(threshold)).all()
    assert (events.sum(1) <= np.multiply(energy, 1 + 1e-5)).all()
    unthresholded = simulate_events(energy, 1, 0)
    assert (events != unthresholded.multiply(events > 0)).nnz == 0
    assert (unthresholded != simulate_events(energy, 2, 0)).nnz > 0


@pytest.mark.parametrize("energy", [[], [5], [1e5], [np.nan]])
def test_energies_outside_the_model_are_refused(energy):
    with pytest.raises(InputError, match="holds from 20 to 10,000 GeV"):
        simulate_events(energy, seed=0)
