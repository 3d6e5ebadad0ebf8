from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.expressions import Expression
from lf2i_lightning.data.tables.options import FileOptions

NAN = np.nan
COLUMNS = {
    "a": [1.0, 4.0, None],
    "b-c": ["2", "-1", "3"],
    "class": ["star", "galaxy", "star"],
    "flags": [2**62 + 4, 2**62 + 1, None],
    "pt": [[1.0, 3.0], [], [5.0]],
    "flux": [[2.0, 4.0], [8.0, 4.0], [1.0, 1.0]],
}
CHUNK = Chunk(
    {name: pa.array(cells) for name, cells in COLUMNS.items()},
    np.arange(3),
    "row",
    Path(),
    FileOptions(),
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-sqrt(a) + 2 * `b-c` ** 2", [7, 0, NAN]),
        ("0 < a < 2", [1, 0, NAN]),
        ("not a > 2", [1, 0, NAN]),
        ("a > 2 or `b-c` > 2", [0, 1, 1]),
        ("(a < 2) & (`b-c` < 3)", [1, 0, 0]),
        ("class == 'star'", [1, 0, 1]),
        ("flags & 12 == 0", [0, 1, 0]),
        (f"flags == {2**62 + 1}", [0, 1, 0]),
        ("isnan(a)", [0, 0, 1]),
        ("pt[1]", [3, NAN, NAN]),
        ("pt[1:3]", [[3, NAN], [NAN, NAN], [NAN, NAN]]),
        ("max(pt)", [3, NAN, 5]),
        ("sum(pt) + count(pt)", [6, 0, 6]),
        ("flux / a", [[2, 4], [2, 1], [NAN, NAN]]),
    ],
)
def test_values(text, expected):
    np.testing.assert_array_equal(Expression(text).values(CHUNK), expected)


@pytest.mark.parametrize(
    "text", ["open('a')", "a.real", "[a for a in pt]", "a = 1", "a > 1 & a < 5", "a[0]", "pt[-1]"]
)
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(InputError, match="expression"):
        Expression(text).values(CHUNK)


def test_a_filter_must_be_true_or_false():
    assert Expression("a != 1").holds(CHUNK).tolist() == [False, True, False]
    with pytest.raises(InputError, match="not true or false"):
        Expression("a + 1").holds(CHUNK)


def test_arrays_of_unequal_length_need_a_choice():
    with pytest.raises(InputError, match=r"vary in length.*pt\[0\]"):
        CHUNK.numbers("pt")
