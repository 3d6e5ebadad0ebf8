import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import lf2i_lightning as lf
from tests.inference.measurement.cases import Counted, counting, gaussian, gaussian_limit, noisy

BAND = [gaussian_limit(x) for x in range(-2, 3)]


@pytest.mark.parametrize(("n", "exact"), [(0, 2.996), (3, 5.395), (10, 13.96)])
def test_ties_count_as_beyond(n, exact):
    limit = counting(n, weighted=True).upper_limit(0.95)
    assert limit.observed == pytest.approx(exact, rel=0.02)
    assert limit.expected[:3] == pytest.approx([2.996, 3.643, 5.395], rel=0.02)


@pytest.mark.parametrize(
    "statistic",
    [
        lambda x, mu: (x - mu)[:, 0].clamp(max=0) ** 2,
        lambda x, mu: (x - mu)[:, 0].abs().clamp(max=4) - 100,
        lambda x, mu: (mu - x)[:, 0],
    ],
    ids=["one-sided", "negative and flat far away", "signed"],
)
def test_any_statistic_that_orders_x_alike_gives_the_same_limit(statistic):
    limit = gaussian(0.5, (0, 100), True, statistic, budget=30_000).upper_limit()
    assert limit.observed == pytest.approx(gaussian_limit(0.5), abs=4 * limit.error)
    assert limit.error < 0.05


@settings(max_examples=6, phases=[Phase.generate])
@given(st.floats(-1, 300), st.floats(1.1, 1000), st.integers(4000, 20_000))
def test_a_limit_is_found_in_any_range_within_the_budget(x, room, budget):
    simulator, exact = Counted(noisy), gaussian_limit(x)
    measurement = gaussian(x, (0, room * (exact + 1)), True, simulator=simulator, budget=budget)
    limit = measurement.upper_limit()
    assert limit.observed == pytest.approx(exact, abs=4 * limit.error)
    assert simulator.rows <= budget


def test_the_background_may_be_another_value():
    limit = gaussian(6.0, (5, 15), True, budget=30_000).upper_limit(background=5)
    assert limit.observed - 5 == pytest.approx(BAND[3], abs=4 * limit.error)
    with pytest.raises(lf.InputError, match="background="):
        gaussian(6.0, (5, 15)).upper_limit()


def test_a_hypotest_gives_cls():
    test = gaussian(0.0).hypotest([1.96])
    assert test.cls[0] == pytest.approx(0.05, abs=4 * test.error[0])


def test_a_limit_beyond_the_range_is_no_number():
    with pytest.raises(lf.InputError, match="beyond the range of mu, which ends at 3"):
        gaussian(2.0, (0, 3), budget=20_000).upper_limit()
    limit = gaussian(0.0, (0, 3), True, budget=20_000).upper_limit()
    assert np.isinf(limit.expected).tolist() == [False] * 4 + [True]
    assert "+2σ lies beyond" in limit.notes[0]


@pytest.mark.parametrize(("x", "budget"), [(0.0, 500), (-6.0, 20_000)])
def test_too_small_a_budget_is_refused(x, budget):
    with pytest.raises(lf.InputError, match=r"too small for an upper limit.*raise it to"):
        gaussian(x, budget=budget).upper_limit()


def test_a_tie_survives_rounding_that_depends_on_the_batch():
    def statistic(x, mu):
        return (x - 3 - mu)[:, 0] ** 2 * (1 + 1e-6 * (len(x) == 1))

    options = {"simulator": lambda mu: torch.poisson(mu + 3), "budget": 60_000}
    limit = lf.measure(statistic, lf.Space({"mu": (0, 25)}), [3], **options).upper_limit()
    assert limit.observed == pytest.approx(5.395, abs=4 * limit.error)
