import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from astropy.table import Table

import lf2i_lightning as lf
from lf2i_lightning.core.pairs import as_observations

FRAME = pd.DataFrame({"b": [2.0, 4], "note": ["x", "y"], "a": [1.0, 3]})


@pytest.mark.parametrize(
    "x",
    [
        FRAME,
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
        FRAME.to_records(),
        [row for _, row in FRAME.iterrows()],
        pa.table(FRAME),
        Table.from_pandas(FRAME),
    ],
)
def test_whatever_has_names_is_matched_by_name(x):
    np.testing.assert_array_equal(as_observations(x, ["a", "b"]), [[1, 2], [3, 4]])


def test_a_series_is_a_record_or_else_a_column():
    np.testing.assert_array_equal(as_observations(FRAME.iloc[1], ["a", "b"]), [[3, 4]])
    for column in (FRAME.a, FRAME.set_index("note").a):
        np.testing.assert_array_equal(as_observations(column, ["a"]), [1, 3])
    with pytest.raises(lf.InputError, match="lacks the columns"):
        as_observations(pd.Series({"d": 1, "c": 2}), ["a", "b"])
    space = lf.Space({"a": (0, 5), "b": (0, 5)})
    np.testing.assert_array_equal(space.as_theta(FRAME.iloc[1]), [[3, 4]])


def test_each_dataset_of_a_list_is_matched_by_name():
    x = as_observations([FRAME, FRAME[["a", "b"]][:1]], ["a", "b"])
    np.testing.assert_array_equal(x.values, [[1, 2], [3, 4], [1, 2]])


def test_a_masked_cell_is_missing():
    masked = np.ma.masked_equal([[1, -9], [3, 4]], -9)
    columns = {"a": masked[:, 0], "b": masked[:, 1]}
    for x in (masked, list(masked), columns, Table(columns), Table(columns).as_array()):
        np.testing.assert_array_equal(as_observations(x, ["a", "b"]), [[1, np.nan], [3, 4]])
