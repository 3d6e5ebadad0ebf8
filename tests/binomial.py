"""Bounds for coverage assertions, from the binomial error of the samples behind the figure."""

import numpy as np
import pytest
from scipy.stats import norm

#: At one value of a parameter, a critical value rests on about this share of the calibration pairs.
NEARBY = 0.2


def margin(rate, *counts, among=1):
    """Three binomial errors of `rate`, widened so that the worst of `among` is as seldom beyond.

    Give the count of every sample that adds error: the rows on which coverage is measured, and
    the calibration pairs that settle the critical value there.
    """
    rate = np.asarray(rate, float)
    error = np.sqrt(rate * (1 - rate) * sum(1 / np.asarray(count, float) for count in counts))
    return norm.isf(norm.sf(3) / among) * error


def binomial(rate, *counts, among=1):
    """For `assert coverage == binomial(0.9, len(rows))`; for arrays, give `among` their size."""
    return pytest.approx(rate, abs=float(margin(rate, *counts, among=among)))
