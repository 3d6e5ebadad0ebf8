"""The verdict's false alarms and power, over many repeats and in more dimensions."""

import numpy as np
import pytest

from lf2i_lightning.inference.verdict import check_coverage
from tests.inference import test_verdict as quick
from tests.inference.test_verdict import LEVELS, verdicts


def test_an_exact_procedure_passes():
    assert (verdicts(2, lambda theta, rng: 0, pairs=5000) == "pass").sum() >= 99


@pytest.mark.parametrize(("dimensions", "repeats"), [(2, 30), (3, 10), (5, 10)])
def test_a_small_hole_fails(dimensions, repeats):
    quick.test_a_small_hole_fails(dimensions, repeats)


@pytest.mark.parametrize("dimensions", [2, 4])
def test_what_a_pass_says_it_would_have_found_is_found(dimensions):
    quick.test_what_a_pass_says_it_would_have_found_is_found(dimensions)


def test_a_shortfall_at_one_repeated_theta_fails_among_many_that_hold():
    rng = np.random.default_rng(0)
    theta = np.vstack([rng.random((12_000, 5)), rng.random((20, 5)).repeat(400, 0)])
    loss = 0.13 * (np.arange(20_000) >= 19_600)[:, None] * (LEVELS == 0.9)

    def check(loss):
        covered = rng.random((20_000, 1)) < LEVELS - loss
        return check_coverage(theta, covered, LEVELS, list("abcde"))[0]

    assert check(0).verdict == "pass"
    there = {name: [at, at] for name, at in zip("abcde", theta[-1], strict=True)}
    assert sum(check(loss).where == there for _ in range(10)) >= 8
