import numpy as np
import pandas as pd
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from tests.inference.measurement.cases import gaussian, gaussian_limit, noisy, squared

LINE = lf.Space({"mu": (0, 10)})


def test_an_answer_depends_on_the_seed_and_not_on_earlier_questions():
    first, second = (gaussian(1.0, budget=5000) for _ in range(2))
    second.significance([0])
    assert first.p_value([2]) == second.p_value([2])
    assert first.p_value([2]) != gaussian(1.0, budget=5000, seed=1).p_value([2])


def test_a_procedure_measures_with_its_statistic_and_matches_columns_by_name():
    class Moments:
        space = LINE

        def moments(self, x):
            return x[:, :1], torch.ones(len(x), 1, 1)

    def simulator(theta, rng):
        return rng.normal(np.asarray(theta) * [1, 0])

    options = {"calibrator": ChiSquared(), "columns": ["signal", "noise"], "budget": 2000}
    procedure = lf.calibrate(lf.Waldo(Moments()), LINE, simulator=simulator, **options)
    x = pd.DataFrame({"noise": [3.0], "signal": [1.0]})
    limit = procedure.measure(x, simulator=simulator, budget=40_000).upper_limit(0.95)
    assert limit.observed == pytest.approx(gaussian_limit(1), abs=4 * limit.error)
    for same in ([1, 3], {"signal": 1, "noise": 3}):
        assert procedure.measure(same, simulator=simulator).experiment.x.tolist() == [[1, 3]]


def test_failed_toys_are_left_out_with_a_warning(caplog):
    def simulator(theta, rng):
        return np.where(rng.random(theta.shape) < 0.2, np.nan, noisy(theta, rng))

    found = gaussian(6.0, simulator=simulator).p_value([5])
    assert found.value == pytest.approx(0.3173, abs=4 * found.error)
    assert "conditional on a toy's succeeding" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [[1, 2], [3, 4]]}, r"x has shape \(2, 2\)"),
        ({"x": [np.nan]}, "NaN"),
        ({"budget": 0.5}, "budget must be a whole number"),
        ({"space": {"mu": (0, 1)}}, "lf.Space"),
        ({"simulator": lambda theta: np.random.default_rng(0).normal(theta)}, "not fresh"),
        ({"log_likelihood": lambda x, theta: x.sum()}, "one value per row"),
        ({"statistic": lambda x, theta: x[:, 0] * np.nan}, "statistic is NaN"),
        ({"theta": [11]}, "outside"),
    ],
)
def test_bad_input_is_named(changes, message):
    given = {"statistic": squared, "space": LINE, "x": [7], "simulator": noisy} | changes
    theta = given.pop("theta", [2])
    with pytest.raises(lf.InputError, match=message):
        lf.measure(**given).p_value(theta)


def test_questions_that_need_fewer_parameters_say_so():
    space = lf.Space(dict.fromkeys("abc", (0, 1)))
    measurement = lf.measure(squared, space, [0, 0, 0], simulator=noisy)
    with pytest.raises(lf.InputError, match="one continuous parameter"):
        measurement.upper_limit()
    with pytest.raises(lf.InputError, match="one or two"):
        measurement.confidence_set(0.9)
