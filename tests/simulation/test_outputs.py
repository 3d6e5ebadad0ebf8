"""Lists and dicts from a simulator."""

import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.simulation.failures import failed_rows
from tests.unbinned import marked

THETA = np.linspace(0, 4, 200)[:, None]


def counted(theta):
    """⌊θ⌋ events, with no shape of its own for an empty dataset."""
    return np.full((int(theta[0]), 2), theta[0]) if theta[0] >= 1 else []


FORMS = {
    "list": lf.Simulator(lambda theta: [counted(row) for row in theta]),
    "one row": lf.Simulator(counted, batched=False),
    "dict": lf.Simulator(lambda theta: {"p": [counted(row) for row in theta]}),
    "list of dicts": lf.Simulator(lambda theta: [{"p": counted(row)} for row in theta]),
    "dict of one row": lf.Simulator(lambda theta: {"p": counted(theta)}, batched=False),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("first", [0, 60], ids=["empty at first", "one length at first"])
def test_sizes_vary_whatever_the_first_batch_shows(form, first):
    simulator = lf.Simulator(FORMS[form].function, FORMS[form].batched)
    simulator(THETA[first : first + 8], 0)
    x = simulator(THETA, 0)
    assert x.shape == (200, -1, 2)
    assert [each.tolist() for each in x] == [np.array(counted(row)).tolist() for row in THETA]


def test_a_list_of_one_shape_stays_an_ordinary_x():
    x = lf.Simulator(lambda theta: [row.repeat(3) if row < 3 else None for row in theta])(THETA, 0)
    np.testing.assert_array_equal(x, np.where(THETA < 3, THETA, np.nan).repeat(3, 1))


@pytest.mark.parametrize("failure", [None, np.nan, np.full((2, 2), np.nan)])
@pytest.mark.parametrize("batched", [True, False])
def test_a_failure_is_no_empty_dataset(failure, batched):
    def one(theta):
        return failure if 2 < theta[0] < 3 else counted(theta)

    x = lf.Simulator((lambda theta: list(map(one, theta))) if batched else one, batched)(THETA, 0)
    np.testing.assert_array_equal(failed_rows(x), (THETA[:, 0] > 2) & (THETA[:, 0] < 3))
    np.testing.assert_array_equal(x.sizes == 0, THETA[:, 0] < 1)


def test_a_dict_names_the_columns_in_whatever_order_its_keys_come():
    def simulate(theta):
        entries = [("flux", theta[:, 0]), ("image", theta[..., None] * np.ones((2, 2)) + 1)]
        return dict(entries if theta[0] == 0 else entries[::-1])

    simulator = lf.Simulator(simulate, arrays="numpy")
    np.testing.assert_array_equal(simulator(THETA, 0), THETA + np.array([0, 1, 1, 1, 1]))
    assert simulator.columns == ["flux", *(f"image[{at}]" for at in range(4))]


def with_control(theta, rng):
    return {"p": marked(theta, rng), "control": rng.poisson(theta[:, 0])}


@pytest.mark.parametrize("function", [marked, with_control])
def test_datasets_come_back_from_the_cache(function, tmp_path):
    first, again = (lf.Simulator(function, arrays="numpy", cache=tmp_path) for _ in range(2))
    x, files = first(THETA, 0), {path: path.read_bytes() for path in tmp_path.rglob("*.block")}
    assert [each.tolist() for each in again(THETA, 0)] == [each.tolist() for each in x]
    assert again.columns == first.columns
    assert len(files) > 1
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*.block")}


def test_a_failure_beside_an_empty_dataset_is_a_failure():
    def simulate(theta):
        return {"mass": counted(theta), "control": np.nan if theta[0] < 0.5 else 1.0}

    x = lf.Simulator(simulate, batched=False)(THETA, 0)
    assert np.array_equal(failed_rows(x), THETA[:, 0] < 0.5)


def test_a_key_that_the_first_row_lacks_is_kept():
    simulator = lf.Simulator(
        lambda theta: [{"a": t} | ({"b": t} if t > 0 else {}) for (t,) in theta]
    )
    x = simulator(THETA[:8], 0)
    assert simulator.columns == ["a", "b"]
    assert np.array_equal(failed_rows(x), THETA[:8, 0] == 0)
