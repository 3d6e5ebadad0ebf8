"""What groups of simulations at one θ tell of a fit's error."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lf2i_lightning.calibrators.emulated.posterior import Grouped
from lf2i_lightning.calibrators.emulated.repeats import Repeats
from lf2i_lightning.core.seeds import seeded


def repeats_of(errors, size):
    groups = torch.arange(len(errors)).repeat(size)
    points = torch.linspace(0, 1, len(errors))[groups, None]
    return Repeats.of(points, errors[groups] + torch.randn(len(groups)), groups)


@pytest.mark.parametrize("size", [12, 150])
@pytest.mark.parametrize("error", [0, 0.3])
def test_a_groups_shift_is_its_error_with_the_variance_claimed(size, error):
    with seeded(0):
        repeats = repeats_of(torch.full((4000,), error), size)
    assert repeats.shift.mean(1).tolist() == pytest.approx([error] * 2, abs=0.02 + error / 5)
    assert (repeats.shift.var(1) / repeats.variance[:, 0]).tolist() == pytest.approx(
        [1, 1], abs=0.07 + error / 2
    )


def test_one_group_that_is_far_off_shows_an_error_and_is_followed_first():
    errors = torch.zeros(3000)
    with seeded(0):
        assert not any(repeats_of(errors, 60).show_an_error() for _ in range(10))
        errors[-1] = 1.2
        repeats = repeats_of(errors, 60)
    assert repeats.show_an_error()
    assert repeats.least_covered(None)[0].tolist() == [1.0]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1), st.integers(0, 11))
def test_grouping_keeps_each_value_with_its_point(rows, cut):
    points = torch.tensor(rows).float()
    grouped = Grouped.of(points, points @ torch.tensor([1.0, 10.0]))
    assert len(grouped.points) == len(set(rows))
    assert grouped.counts.sum() == len(rows)
    y, own = grouped.of_rows(part := slice(min(cut, len(grouped.points)), len(grouped.points)))
    assert torch.equal(grouped.points[part][own] @ torch.tensor([1.0, 10.0]), y)
    assert len(y) == grouped.counts[part].sum()
