import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lf2i_lightning.core.scratch import Scratch, narrowed

VALUES = st.sampled_from([st.floats(), st.floats(width=32), st.integers(0, 300).map(float)])
BLOCKS = VALUES.flatmap(
    lambda each: arrays(float, st.tuples(st.integers(0, 5), st.just(2)), elements=each)
)


@given(st.lists(BLOCKS, min_size=1, max_size=4), st.integers(0, 99))
def test_rows_come_back_to_the_bit_however_they_are_asked_for(blocks, seed):
    store, whole = Scratch([2]), np.concatenate(blocks)
    for block in blocks:
        store.append(block)
    rows = np.random.default_rng(seed).permutation(np.arange(len(whole)).repeat(2))
    for asked in (rows, rows.reshape(-1, 2), slice(1, -1), *rows[:1]):
        assert store[asked].shape == whole[asked].shape
        assert store[asked].tobytes() == whole[asked].tobytes()
    assert store.reshape(len(store), 1, 2)[rows].shape == (len(rows), 1, 2)


@pytest.mark.parametrize(("last", "size"), [(255, 1), (256, 2), (-0.0, 4), (np.nan, 4), (0.1, 8)])
def test_values_take_the_room_that_they_need(last, size):
    assert narrowed(np.append(np.ones(999), last)).itemsize == size
