import numpy as np
import pytest
from scipy.stats import chi2, norm, poisson

import lf2i_lightning as lf
from tests.inference.measurement.cases import Counted, Shifted, counting, gaussian, noisy, squared


def test_a_p_value_counts_both_tails_and_a_significance_one():
    measurement = gaussian(2.0, (-5, 5))
    both, one = measurement.p_value([0]), measurement.significance([0])
    assert both.value == pytest.approx(2 * norm.sf(2), abs=4 * both.error)
    assert one.value == pytest.approx(norm.sf(2), abs=4 * one.error)
    assert one.sigma == pytest.approx(2, abs=0.04)
    assert not one.is_bound
    assert measurement.significance([3]).value == 1


@pytest.mark.parametrize(("n", "background"), [(16, 3), (156, 100)])
def test_five_sigma_takes_under_100_000_simulations(n, background):
    simulator = Counted(lambda mu, rng: rng.poisson(mu + background))
    found = counting(n, background, 300, True, simulator=simulator).significance([0])
    assert found.value == pytest.approx(poisson.sf(n - 1, background), rel=0.05)
    assert found.error < 0.03 * found.value
    assert not found.is_bound
    assert simulator.rows <= 100_000


def test_a_one_sided_statistic_is_ordered_by_its_estimate():
    def statistic(x, mu):
        return (x - mu)[:, 0].clamp(max=0) ** 2

    found = gaussian(5.0, weighted=True, statistic=statistic, budget=20_000).significance([0])
    assert found.value == pytest.approx(norm.sf(5), rel=0.1)


def test_five_sigma_with_many_nuisances():
    case = Shifted(30)
    options = {"simulator": case.simulate, "log_likelihood": case.log_likelihood, "budget": 25_000}
    x = np.r_[5 * 2**0.5, np.zeros(30)]
    found = lf.measure(case.statistic, case.space, x, **options).significance([0])
    assert found.value == pytest.approx(norm.sf(5), rel=0.1)


@pytest.mark.parametrize("size", [1, 2])
def test_weighted_toys_reach_a_far_tail_in_every_direction(size):
    space = lf.Space({f"mu{number}": (-20, 20) for number in range(size)})
    options = {"log_likelihood": lambda x, theta: -squared(x, theta) / 2, "budget": 50_000}
    found = lf.measure(squared, space, [4.0] * size, simulator=noisy, **options).p_value([0] * size)
    assert found.value == pytest.approx(chi2.sf(16 * size, size), rel=0.1)


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "half of the tail out of reach"])
def test_where_toys_run_out_the_p_value_is_a_marked_bound(weighted):
    found = gaussian(5.0, weighted=weighted, budget=20_000).p_value([0])
    assert found.is_bound
    assert 3 / 20_000 <= found.value < 1e-3


def test_a_likelihood_that_is_not_the_simulators_is_refused():
    with pytest.raises(lf.InputError, match="does not describe what the simulator draws"):
        gaussian(5.0, log_likelihood=lambda x, mu: -squared(x, mu)).significance([0])
