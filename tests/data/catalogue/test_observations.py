"""A run's rules reach its observations in the same way, whatever form those have."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from astropy.table import Table

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.data.catalogue import Catalogue
from lf2i_lightning.data.catalogue.observations import ObservationTable, RunInputs
from lf2i_lightning.data.tables.options import FileOptions
from lf2i_lightning.inference.calibrate import calibrate_source
from tests.app.runs import ROOT

NAN, INF = np.nan, np.inf
#: Ordinary; u missing; beyond the cut on g; on that cut; censored; noisy; of a label cut out.
ROWS = pd.DataFrame(
    {
        "g": [0.5, 0.5, 1.2, 0.9, 0.5, 0.5, 0.5],
        "noise": [0.1, 0.1, 0.1, 0.1, 0.1, 0.9, NAN],
        "r": [0.5, 0.5, 0.5, 0.5, 3, 0.5, 0.5],
        "u": [0.25, -99, 0.5, 0.3, 0.5, 0.5, 0.5],
        "z": [0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.01],
    }
)
X = np.column_stack([ROWS.u, ROWS.g - ROWS.u, ROWS.r.clip(upper=1), ROWS.r > 1]).astype(float)
X[1, :2] = NAN
X[[2, 5]] = INF


def distance(x, theta):
    return ((x[:, 0] - theta[:, 0]) / 0.1) ** 2


distance.chi_squared_factor = 1


def run_on(folder, **options):
    random = np.random.default_rng(0)
    z = random.uniform(0, 1, 600)
    bands = {band: random.normal(z, 0.1) for band in "ugr"}
    table = pd.DataFrame({"z": z, **bands, "noise": random.uniform(0, 0.6, 600)})
    table.to_csv(folder / "cat.csv", index=False)
    source = Catalogue(folder / "cat.csv", ["z"], **options)
    calibrate_source(distance, source, calibrator=ChiSquared(), levels=[0.9]).save(folder)
    return lf.load(folder, statistic=distance)


@pytest.fixture(scope="module")
def procedure(tmp_path_factory):
    return run_on(
        tmp_path_factory.mktemp("run"),
        features=["u", "g-u", "r"],
        censored={"r": [None, 1]},
        null_values={"u": [-99]},
        filter=["g <= 0.9 and z > 0.05", "NOISE < 0.5"],
    )


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    "form",
    [
        lambda _: ROWS,
        lambda _: ROWS.rename(columns=str.upper).set_axis(list("abcdefg")),
        lambda _: ROWS.astype(str),
        lambda _: ROWS.convert_dtypes(),
        lambda _: ROWS.to_records(),
        lambda _: ROWS.to_dict("records"),
        lambda _: {name: torch.tensor(ROWS[name].to_numpy()) for name in ROWS},
        lambda _: pa.table(ROWS),
        lambda _: Table({name: np.ma.masked_equal(np.array(ROWS[name]), -99) for name in ROWS}),
        lambda folder: saved(ROWS, folder / "obs.csv"),
        lambda folder: str(saved(ROWS, folder / "obs.csv")),
    ],
)
def test_every_form_of_a_table_gives_the_same_x(procedure, tmp_path, form):
    selected = procedure.read(form(tmp_path))
    np.testing.assert_allclose(selected.x, X)
    assert np.flatnonzero(selected.filtered_out).tolist() == [2, 5]


def test_every_method_reads_x_in_that_way(procedure):
    valid = np.isfinite(X).all(1)
    for x in (ROWS, procedure.observe(ROWS)):
        sets = procedure.confidence_sets(x, 0.9)
        assert [("filtered_out" in flags) for flags in sets.flags] == np.isinf(X[:, 0]).tolist()
        for values in (
            sets.lower[:, 0],
            procedure.statistic(x, [0.5]),
            procedure.p_value(x, [0.5]),
            procedure.critical_value(x, [0.5], 0.9),
        ):
            np.testing.assert_array_equal(np.isfinite(values), valid)
        np.testing.assert_array_equal(procedure.contains(x, [0.4], 0.9), valid)
    assert [procedure.region(ROWS.iloc[row], 0.9)[1].any() for row in (0, 2)] == [True, False]
    with pytest.raises(lf.InputError, match="fails the run's filter"):
        procedure.measure(ROWS.iloc[2], simulator=lambda theta: theta)


def test_features_that_are_already_computed_still_meet_the_rules(procedure, tmp_path):
    given = np.column_stack([ROWS.u, ROWS.g - ROWS.u, ROWS.r, np.zeros(len(ROWS))])[:5]
    expected = np.where(np.isnan(X[:5]) & [False, True, False, False], given, X[:5])
    frame = pd.DataFrame(given, columns=procedure.columns)
    np.save(tmp_path / "x.npy", given)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for x in (
        given,
        given.tolist(),
        torch.tensor(given),
        mapped,
        frame,
        saved(frame, tmp_path / "x.csv"),
    ):
        np.testing.assert_allclose(procedure.read(x).x, expected)
    np.testing.assert_allclose(procedure.read(given[0]).x, X[:1])


def test_a_missing_value_rule_leaves_a_computed_feature_alone(tmp_path):
    procedure = run_on(tmp_path, features=["u", "g-u"], null_values=[0], filter="abs(g - u) < 0.3")
    expected = [[0.5, 0], [NAN, 0.1], [INF, INF]]
    np.testing.assert_array_equal(procedure.read([[0.5, 0], [0, 0.1], [0.5, 0.4]]).x, expected)


def test_a_cut_that_cannot_be_checked_is_named(procedure, caplog):
    assert np.flatnonzero(procedure.read(ROWS.drop(columns="noise")).filtered_out).tolist() == [2]
    assert "noise < 0.5" in caplog.text


def test_a_missing_feature_fails_a_cut_as_it_did_in_training(tmp_path):
    procedure = run_on(tmp_path, features=["u", "g"], missing=["g"], filter="g < 0.9")
    assert procedure.read([[0.5, NAN], [0.5, 0.5]]).filtered_out.tolist() == [True, False]


@pytest.mark.parametrize("cut", ["abs(z - u) < 0.1", "z > 0.5 or u < 0.5"])
def test_a_filter_that_no_observation_could_be_put_through_is_refused(tmp_path, cut):
    with pytest.raises(lf.InputError, match="ties the feature 'u' to a parameter"):
        run_on(tmp_path, features=["u"], filter=cut)


@pytest.mark.parametrize(("cut", "warns"), [("abs(z - g) < 0.2", True), ("z > 0.1", False)])
def test_a_filter_that_ties_another_column_to_a_parameter_is_named(tmp_path, caplog, cut, warns):
    run_on(tmp_path, features=["u"], filter=cut)
    assert ("ties 'g' to a parameter" in caplog.text) == warns


def read_renamed(procedure, frame, features, **options):
    run = RunInputs(procedure.space, procedure.columns, procedure.shapes, procedure.metadata)
    with ObservationTable([dict(frame)], run, FileOptions(**options), features) as table:
        return table.whole().x


@pytest.mark.parametrize(
    ("names", "features"),
    [
        ({"u": "a", "g": "b"}, {"u": "a", "g": "b"}),
        ({"u": "g", "g": "u"}, {"u": "g", "g": "u"}),
        ({"u": "a", "g": "b"}, ["a", "b-a", "r"]),
        ({"u": "a"}, {"u": "a * 1"}),
    ],
)
def test_the_rules_follow_a_column_that_is_renamed(procedure, names, features):
    np.testing.assert_allclose(read_renamed(procedure, ROWS.rename(columns=names), features), X)


def test_the_users_missing_values_add_to_the_runs(procedure):
    x = read_renamed(procedure, ROWS.rename(columns={"r": "c"}), {"r": "c"}, null_values={"c": 3})
    assert np.flatnonzero(np.isnan(x).any(1)).tolist() == [1, 4]
    with pytest.raises(lf.InputError, match="null_values has 'mag'"):
        read_renamed(procedure, ROWS, None, null_values={"mag": 3})


def test_a_list_that_may_mean_columns_or_features_is_refused(procedure):
    with pytest.raises(lf.InputError, match="say which is which"):
        read_renamed(procedure, ROWS, ["u", "g", "r"])


def test_an_array_column_may_come_whole_or_by_element(tmp_path):
    random = np.random.default_rng(0)
    z = random.uniform(0, 1, 600)
    np.savez(tmp_path / "a.npz", z=z, flux=random.normal(z[:, None], 0.1, (600, 2)))
    source = Catalogue(tmp_path / "a.npz", ["z"], ["flux"], filter="sum(flux) < 2", null_values=[9])
    procedure = calibrate_source(distance, source, calibrator=ChiSquared(), levels=[0.9])
    flux = np.array([[0.5, 0.6], [1, 1.5], [9, 0.5]])
    elements = pd.DataFrame(flux, columns=procedure.columns)
    expected = [[0.5, 0.6], [INF, INF], [NAN, 0.5]]
    for x in (flux, {"flux": flux}, pd.DataFrame({"flux": list(flux)}), elements):
        np.testing.assert_array_equal(procedure.read(x).x, expected)
    np.testing.assert_array_equal(
        read_renamed(procedure, {"a": flux[:, 0], "b": flux[:, 1]}, ["a", "b"]), expected
    )


def test_a_run_of_the_first_release_has_the_filter_in_its_config(tmp_path):
    shutil.copytree(ROOT / "tests/runs/format_1/table", tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.yaml").write_text("data: {filter: [size > 1 and v < 5, v - size < 2]}")
    assert lf.load(tmp_path).read([[0, 2], [0, 6]]).filtered_out.tolist() == [False, True]
