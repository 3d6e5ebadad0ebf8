from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.expressions import Expression
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.options import FileOptions

NAN = np.nan
COLUMNS = {
    "a": [1.0, 4.0, None],
    "b-c": ["2", "-1", "3"],
    "class": ["star", "galaxy", "star"],
    "flags": [2**62 + 4, 2**62 + 1, None],
    "region": ["NA", "EU", ""],
    "good": ["True", "False", "True"],
    "bad": [True, False, False],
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
        ("flags & 12 == 0", [0, 1, NAN]),
        (f"flags == {2**62 + 1}", [0, 1, NAN]),
        ("flags != 2**62 + 1", [1, 0, NAN]),
        ("(flags & 2**2) == 0", [0, 1, NAN]),
        ("4 & flags", [4, 0, NAN]),
        ("flags & (1 << 2 | 1) != 0", [1, 1, NAN]),
        ("flags & ~4 == 2**62", [1, 0, NAN]),
        ("flags >> 2 & 1", [1, 0, NAN]),
        ("flags & a", [0, 0, NAN]),
        ("(a + 3) & 4", [4, 4, NAN]),
        ("flux & 4", [[0, 4], [0, 4], [0, 0]]),
        ("(a < 2) & (flags & 4)", [1, 0, NAN]),
        ("good & ~bad", [0, 0, 1]),
        ("~good | bad", [1, 1, 0]),
        ("region != 'EU'", [NAN, 0, NAN]),
        ("not region == 'EU'", [NAN, 0, NAN]),
        ("region == 'NA'", [1, 0, NAN]),
        ("missing(region) or region != 'EU'", [1, 0, 1]),
        ("missing(a)", [0, 0, 1]),
        ("good == 'true'", [1, 0, 1]),
        ("class != 'a class of `its` own'", [1, 1, 1]),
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
    "text",
    [
        "open('a')",
        "a.real",
        "[a for a in pt]",
        "a = 1",
        "a > 1 & a < 5",
        "a[0]",
        "pt[-1]",
        "a < 2 & good",
        "a / 3 & 1",
        "a ^ 2",
    ],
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


@given(st.integers(0, 2**64 - 1), st.integers(0, 2**64 - 1), st.integers(0, 63), st.booleans())
def test_bits_are_those_of_python(flags, mask, bit, as_text):
    cells = pa.array([flags, mask], pa.uint64()).cast(pa.string() if as_text else pa.uint64())
    chunk = replace(CHUNK, columns={"f": cells[:1], "m": cells[1:]}, origins=np.arange(1))
    for text in (f"f & 2**{bit}", f"{mask} & f", "f | m", "f & ~m", f"f >> {bit} & 3"):
        exact = eval(text, {"f": flags, "m": mask})
        assert Expression(f"({text}) == {exact}").holds(chunk)
        assert not Expression(f"({text}) == {exact ^ 1}").holds(chunk)


def test_an_expression_is_cut_into_the_parts_that_must_all_hold():
    parts = Expression("0 < `b-c` < 4 and (a > 1) & (class == 'x' or flags & 4)").conjuncts()
    expected = ["0 < `b-c`", "`b-c` < 4", "a > 1", "`class` == 'x' or flags & 4"]
    assert [part.text for part in parts] == expected
