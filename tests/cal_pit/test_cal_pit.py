import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

from lf2i_lightning.cal_pit import CalPIT
from lf2i_lightning.core.errors import InputError
from tests.binomial import binomial

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def pairs(count, seed=0):
    """θ given x is normal about x, with sd 1 below x = 0 and growing above it."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (count, 1))
    return rng.normal(x, true_sd(x)), x


def true_sd(x):
    return 1 + x.clip(min=0)


def exact(theta, x):
    return ndtr((theta - x) / true_sd(x))


class Constant:
    """Right for x < 0, and too narrow above."""

    def moments(self, x):
        return x, np.ones((len(x), 1, 1))


class Sampler:
    def sample(self, x, count, seed):
        return np.random.default_rng(seed).normal(x, true_sd(x), (len(x), count))[..., None]


@pytest.fixture(scope="module")
def narrow():
    return CalPIT(Constant(), *pairs(6000))


def test_a_wrong_model_is_rejected_where_it_is_wrong(narrow):
    assert narrow.global_p_values()[0] < 0.005
    assert (narrow.local_p_values(np.linspace(1, 1.8, 20)) < 0.05).all()
    assert (narrow.local_p_values(np.linspace(-1.8, -0.2, 50)) < 0.05).mean() < 0.2


def test_the_local_pp_curves_match_the_closed_form(narrow):
    gamma, share, margin = narrow.pp_curves([-1, 1.5])["theta_1"]
    assert abs(share[0] - gamma).max() < margin[0] < 0.15
    assert abs(share[1] - gamma).max() > margin[1]
    assert abs(share[1] - ndtr(ndtri(gamma) / 2.5)).max() < margin[1]


def test_recalibration_cuts_the_error_of_the_cdf_fivefold(narrow):
    theta, x = pairs(2000, seed=1)
    before, after = (abs(narrow.cdf(theta, x, flag) - exact(theta, x)) for flag in (False, True))
    assert after[x > 0].mean() < before[x > 0].mean() / 5
    assert narrow.retest(theta, x)[0].p_value > 0.01


def test_recalibrated_quantiles_invert_a_monotone_cdf(narrow):
    quantiles = narrow.quantiles([[1.0]], LEVELS)[0]
    assert narrow.cdf(quantiles, [[1.0]])[:, 0] == pytest.approx(LEVELS, abs=1e-6)
    assert quantiles[:, 0] == pytest.approx(1 + 2 * ndtri(LEVELS), abs=0.3)
    curve = narrow.cdf(np.linspace(-50, 50, 999), [[1.0]])[:, 0]
    assert (np.diff(curve) >= 0).all()
    assert (curve[0], curve[-1]) == pytest.approx((0, 1))


@pytest.mark.parametrize("model", [exact, Sampler()])
def test_the_tests_hold_their_size_on_an_exact_model(model):
    fits = [CalPIT(model, *pairs(150, seed), draws=7, seed=seed) for seed in range(60)]
    p_values = np.array([[*fit.global_p_values(), *fit.local_p_values([1.0])[0]] for fit in fits])
    assert ((p_values <= 0.1).mean(0) <= 0.2).all()
    assert p_values.mean(0) == pytest.approx([0.5, 0.5], abs=0.11)


@pytest.mark.parametrize("model", [exact, Sampler()])
def test_an_exact_model_is_hardly_changed(model):
    fit = CalPIT(model, *pairs(1500), draws=999)
    assert fit.quantiles([[-1.0]], LEVELS)[0, :, 0] == pytest.approx(ndtri(LEVELS) - 1, abs=0.25)


def test_a_sampler_that_is_too_narrow_is_recalibrated_beyond_its_outermost_draws():
    class Narrow:
        def sample(self, x, count, seed):
            return np.random.default_rng(seed).normal(x, true_sd(x) / 2, (len(x), count))[..., None]

    fit, (theta, x) = CalPIT(Narrow(), *pairs(4000)), pairs(4000, seed=1)
    lower, upper = fit.quantiles(x, [0.025, 0.975])[..., 0].T
    covered = (lower <= theta.ravel()) & (theta.ravel() <= upper)
    assert covered.mean() == binomial(0.95, 4000, 4000)
    assert fit.cdf(upper, x).mean() == pytest.approx(0.975, abs=0.005)


def test_each_marginal_has_its_own_test_in_any_units():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"u": rng.normal(size=2000), "v": 1e9 + 1e3 * rng.normal(size=2000), "w": 1})
    theta = pd.DataFrame({"right": rng.normal(size=2000), "biased": rng.normal(0.3 * x.u, 0.95)})
    fit = CalPIT(lambda theta, x: ndtr(theta), theta, x)
    assert fit.names == ["right", "biased"]
    assert (fit.global_p_values() < 0.01).tolist() == [False, True]
    assert np.array_equal(fit.local_p_values(x[:3]), fit.local_p_values(x[:3][["w", "v", "u"]]))


def test_a_model_that_is_far_off_saturates_without_nan():
    theta, x = pairs(600)
    fit = CalPIT(Constant(), 10 * theta, x)
    assert {0.0, 1.0} <= set(fit.pit.round(12).ravel())
    assert fit.maps[0].gain > 1
    assert np.isfinite(fit.cdf(10 * theta, x)).all()


def test_bad_input_is_refused(narrow):
    theta, x = pairs(100)
    for call, message in [
        (lambda: CalPIT(object(), theta, x), "cdf, sample or moments"),
        (lambda: CalPIT(exact, theta[:9], x[:9]), "50 or more pairs"),
        (lambda: CalPIT(exact, theta, x[:60]), "one row of each"),
        (lambda: CalPIT(lambda theta, x: theta, theta, x), r"outside \[0, 1\]"),
        (lambda: CalPIT(Constant(), np.hstack([theta, theta]), x), "must give shape"),
        (lambda: CalPIT(exact, theta, np.zeros((100, 600))), "features="),
        (lambda: narrow.local_p_values([[np.nan]]), "NaN or inf"),
        (lambda: narrow.pp_curves([[1, 2]]), r"shape \(N, 1\)"),
        (lambda: narrow.cdf(theta, x[:3]), "theta must have shape"),
        (lambda: narrow.quantiles(x, [1.5]), "between 0 and 1"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
