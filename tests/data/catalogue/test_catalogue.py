import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import StoredRows
from lf2i_lightning.data.catalogue import Catalogue
from lf2i_lightning.data.catalogue.splits import deal, select, split_sizes

ROWS = 1000


@pytest.fixture
def frame():
    """Sorted by its label, as catalogues often are. `n` is the row's number."""
    random = np.random.default_rng(0)
    z = np.sort(random.uniform(0, 2, ROWS))
    bands = {f"mag_{band}": z + random.normal(size=ROWS) for band in "ugz"}
    kind = np.where(z < 0.5, "star", "galaxy")
    return pd.DataFrame({"n": range(ROWS), "z": z, **bands, "kind": kind, "field": range(ROWS)})


@pytest.fixture
def catalogue(tmp_path, frame):
    def make(table=frame, **options):
        table.to_csv(tmp_path / "cat.csv", index=False)
        usual = {"path": tmp_path / "cat.csv", "parameters": ["z"], "features": ["n", "mag_*"]}
        return Catalogue(**usual | options)

    return make


def splits(source):
    return [source.training(), source.calibration(), source.diagnostics(), source.reserve()]


def numbers(pairs):
    return pairs.x[np.arange(len(pairs))][:, 0].astype(int)


def test_splits_are_shuffled_disjoint_and_keep_each_label_with_its_row(catalogue, frame):
    parts = splits(source := catalogue())
    assert [len(part) for part in parts] == [380, 380, 160, 80]
    assert sorted(np.concatenate([numbers(part) for part in parts])) == list(range(ROWS))
    for part in parts:
        np.testing.assert_array_equal(part.theta[:, 0], frame.z[numbers(part)])
        assert abs(part.theta.mean() - 1) < 0.25
    json.dumps([source.reading(), source.notes()])


def test_the_seed_alone_moves_the_held_out_rows(catalogue):
    held_out = numbers(catalogue(diagnostics=200).diagnostics()).tolist()
    changed = catalogue(diagnostics=0.2, train=100, selection="z > 0.5")
    assert numbers(changed.diagnostics()).tolist() == held_out
    assert numbers(catalogue(diagnostics=200, seed=1).diagnostics()).tolist() != held_out


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200), st.integers(0, 9))
def test_an_object_is_never_in_two_splits_and_no_row_is_lost(objects, seed):
    objects = np.array(objects, np.uint64)
    sizes = split_sizes(len(objects), dict.fromkeys(["train", "calibration", "diagnostics"]))
    parts = deal(objects, sizes, seed).values()
    assert sorted(np.concatenate(list(parts))) == list(range(len(objects)))
    assert sum(len(set(objects[part]) - {0}) for part in parts) == len(set(objects) - {0})


@pytest.mark.parametrize("option", ["group", "id"])
def test_a_group_column_keeps_objects_together(catalogue, frame, option):
    source = catalogue(frame.assign(field=frame.n // 5), **{option: "field"})
    assert sum(len(set(numbers(part) // 5)) for part in splits(source)) == ROWS // 5


def test_separate_files_share_no_object(catalogue, frame, tmp_path):
    frame[:300].to_parquet(tmp_path / "test.parquet")
    source = catalogue(diagnostics_path=tmp_path / "test.parquet", group="field", reserve=0)
    train, calibration, diagnostics, _ = map(numbers, splits(source))
    assert sorted(diagnostics) == list(range(300))
    assert sorted([*train, *calibration]) == list(range(300, ROWS))
    assert source.notes()["shared_with_held_out"] == 300


def test_rows_left_out_are_counted_and_reported(catalogue, frame, caplog):
    frame.loc[100:109, "z"] = np.nan
    frame.loc[200:204, "mag_u"] = np.nan
    frame.loc[300:301, "mag_g"] = np.inf
    options = {"filter": "n >= 50", "bounds": {"z": [0, frame.z[979]]}}
    notes = catalogue(frame, **options).notes()
    counts = {"filtered_out": 50, "missing_labels": 10, "invalid_features": 7, "outside_bounds": 20}
    assert notes.items() >= counts.items()
    assert "10 have a missing label" in caplog.text
    declared = catalogue(frame, missing=["mag_?"], **options)
    assert (declared.missing, declared.notes()["invalid_features"]) == ([1, 2, 3], 2)


def test_no_pattern_takes_a_label_or_an_id(catalogue, frame):
    table = frame.assign(**{"Unnamed: 0": frame.n})
    source = catalogue(table, features=["*"], parameters=["Z", "kind"], id="n", exclude=["field"])
    assert source.columns == ["mag_u", "mag_g", "mag_z"]
    assert catalogue(features=["*z"]).columns == ["mag_z"]


def test_columns_that_differ_only_in_case_stay_apart(catalogue, frame):
    source = catalogue(frame.assign(Z=frame.n), features=["Z"])
    assert source.space.upper < 2 < source.training().x.max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["mag_u", "z"]}, "holds the parameter"),
        ({"features": ["mag_u - z"]}, "holds the parameter"),
        ({"conditions": ["z"]}, "holds the parameter"),
        ({"features": ["mag_u", "Z"]}, "no column 'Z'"),
        ({"features": ["*"], "exclude": "kind"}, "'redshift' is a copy of the parameter"),
        ({"features": ["kind"]}, "holds text"),
        ({"features": ["mag_x"]}, "no column 'mag_x'.*mag_u"),
        ({"features": ["flux_*"]}, "fits no column"),
        ({"features": None}, "data.features="),
        ({"path": "absent.csv"}, "no file absent.csv"),
        ({"path": None}, "data.path="),
        ({"train": 900, "calibration": 200}, "need 1,100 rows"),
        ({"train": "train.csv"}, "data.train_path"),
        ({"calibration": 5}, "data.calibration gets 5 rows"),
        ({"bounds": {"y": [0, 1]}}, "data.bounds"),
        ({"bounds": {"z": [1, 0]}}, "lower < upper"),
        ({"interest": ["y"]}, "interest"),
        ({"missing": ["field"]}, "data.missing"),
        ({"filter": "z > 5"}, "passes data.filter"),
        ({"groups": {"low": "y < 1"}}, "no column 'y'"),
        ({"selection": "lwo", "selections": {"low": "z < 1"}}, "one of"),
        ({"censored": {"mag_u": [2, 1]}}, "data.censored"),
    ],
)
def test_bad_input_names_its_cause(catalogue, frame, options, message):
    with pytest.raises(InputError, match=message):
        catalogue(frame.assign(redshift=frame.z.astype("float32")), **options)


def test_one_file_cannot_serve_two_splits(catalogue, tmp_path):
    with pytest.raises(InputError, match="splits may share no row"):
        catalogue(calibration_path=tmp_path / "*.csv")


def test_the_space_is_the_region_of_the_labels_that_are_not_held_out(catalogue, frame):
    frame["y"] = frame.z + np.random.default_rng(1).uniform(0, 0.2, ROWS)
    outlier = numbers(catalogue().diagnostics())[0]
    frame.loc[outlier, "y"] = 9
    source = catalogue(frame, parameters=["z", "y"])
    assert source.space.holds(source.calibration().theta).all()
    assert source.space.holds([[1, 1.1], [0.2, 1.8], [1, 9]]).tolist() == [True, False, False]
    assert outlier in numbers(source.diagnostics())
    assert 1 <= source.notes()["diagnostics_outside_space"] <= 3


def test_declared_bounds_are_used_whole(catalogue):
    assert catalogue(bounds={"z": [-1, 5]}).space.holds([-1, 5]).all()


def test_text_labels_are_categories(catalogue, frame):
    source = catalogue(parameters=["kind", "z"], interest=["kind"])
    assert source.space.categories == {"kind": ("galaxy", "star")}
    pairs = source.training()
    np.testing.assert_array_equal(pairs.theta[:, 0], frame.kind[numbers(pairs)] == "star")


def test_numbers_are_categories_when_declared(catalogue, frame):
    table = frame.assign(code=np.where(frame.z < 1, "11", "13.0"))
    source = catalogue(table, parameters=["code"], categorical=["code"])
    assert source.space.categories == {"code": ("11", "13")}


def test_two_spellings_of_a_label_are_settled_by_listing_the_categories(catalogue, frame):
    frame.loc[3, "kind"] = "STAR"
    with pytest.raises(InputError, match="differ only in case"):
        catalogue(frame, parameters=["kind"])
    source = catalogue(frame, parameters=["kind"], bounds={"kind": ["star", "galaxy"]})
    assert sum((part.theta == 0).sum() for part in splits(source)) == (frame.z < 0.5).sum()


def test_a_label_too_rare_to_calibrate_is_named(catalogue, frame):
    frame.loc[3, "kind"] = "satr"
    with pytest.raises(InputError, match="kind = 'satr'"):
        catalogue(frame, parameters=["kind"])


def test_a_stray_word_does_not_turn_numbers_into_categories(catalogue, frame):
    with pytest.raises(InputError, match="line 5, column 'z': 'unsure'"):
        catalogue(frame.assign(z=frame.z.astype(object).mask(frame.n == 3, "unsure")))


def test_conditions_join_the_features(catalogue):
    source = catalogue(features=["mag_u", "mag_g"], conditions=["mag_g", "mag_z"])
    assert (source.columns, source.conditions) == (["mag_u", "mag_g", "mag_z"], [1, 2])


def test_censored_features_hold_their_limit_and_a_flag(catalogue, frame):
    frame["flux"] = np.where(frame.n % 2, "<0.5", "3")
    rules = {"mag_u": [None, 1], "mag_g": "field < 100", "flux": None}
    source = catalogue(frame, features=["n", *rules], censored=rules)
    x = pd.DataFrame(source.training().x, columns=source.columns)
    np.testing.assert_array_equal(x.mag_u, np.minimum(frame.mag_u[x.n], 1))
    np.testing.assert_array_equal(x["mag_u:censored"], frame.mag_u[x.n] >= 1)
    np.testing.assert_array_equal(x["mag_g:censored"], x.n < 100)
    np.testing.assert_array_equal(x.flux, np.where(x.n % 2, 0.5, 3))
    np.testing.assert_array_equal(x["flux:censored"], -(x.n % 2))


def test_a_selection_biases_the_training_rows_alone(catalogue):
    named = {"low": {"rule": "z < 1", "share": 0.9}}
    plain, biased = catalogue(), catalogue(selection="low", selections=named, groups={"a": "z < 1"})
    assert (biased.training().theta < 1).mean() == pytest.approx(0.9, abs=0.005)
    np.testing.assert_array_equal(biased.calibration().theta, plain.calibration().theta)
    assert biased.space == plain.space
    held_out = biased.diagnostics()
    np.testing.assert_array_equal(held_out.groups["a"], held_out.theta[:, 0] < 1)
    assert len(select(np.arange(100) < 10, 0.5, 0)) == 20


def test_arrays_are_parameters_and_features(tmp_path):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "a.npz", theta=random.random((200, 2)), x=random.random((200, 2, 3)))
    source = Catalogue(tmp_path / "a.npz", ["theta"], ["x"])
    assert (source.space.names, source.shape) == (("theta[0]", "theta[1]"), (6,))


def test_a_large_table_stays_on_disk_and_gives_the_same_pairs(catalogue, tmp_path, monkeypatch):
    in_memory = catalogue().training()
    monkeypatch.setattr("lf2i_lightning.data.tables.text.CHUNK_ROWS", 128)
    on_disk = catalogue(memory_mb=0.01, scratch=str(tmp_path / "scratch")).training()
    assert isinstance(on_disk.x, StoredRows)
    np.testing.assert_array_equal(on_disk.x[np.arange(len(on_disk))], in_memory.x)
    assert not list((tmp_path / "scratch").iterdir())


def test_files_with_no_header_must_agree(tmp_path, frame):
    frame.to_csv(tmp_path / "a.csv", header=False, index=False)
    frame.iloc[:, 1:].to_csv(tmp_path / "b.csv", header=False, index=False)
    with pytest.raises(InputError, match="no header and 6 columns"):
        Catalogue(tmp_path / "*.csv", ["col2"], ["col3"])


def test_copies_of_a_row_count_once_with_no_id(catalogue, frame, tmp_path):
    frame[:300].to_parquet(tmp_path / "test.parquet")
    source = catalogue(pd.concat([frame] * 4), diagnostics_path=tmp_path / "test.parquet")
    train, calibration, *held_out = map(numbers, splits(source))
    assert sorted(np.concatenate(held_out)) == list(range(300))
    assert sorted([*train, *calibration]) == list(range(300, ROWS))
    assert source.notes()["copies"] == 3 * ROWS + 300


def test_equal_rows_of_small_counts_all_count(catalogue):
    random = np.random.default_rng(0)
    z = random.integers(1, 6, ROWS)
    source = catalogue(pd.DataFrame({"z": z, "n": random.poisson(z)}), features=["n"])
    assert sum(map(len, splits(source))) == ROWS
    assert source.reading()["trained_on"] == ""


def kinds_table(path):
    rng = np.random.default_rng(0)
    columns = {"f": 10 ** rng.uniform(-3, 3, 2000), "ra": rng.uniform(-180, 180, 2000)}
    columns |= {"k": rng.integers(1, 9, 2000), "j": rng.integers(1, 9, 2000)}
    pd.DataFrame(columns | {"x": rng.random(2000)}).to_csv(path / "kinds.csv", index=False)
    return path / "kinds.csv", list(columns), ["x"]


def test_a_table_takes_every_kind_of_parameter(tmp_path):
    kinds = {"log": ["f"], "periodic": ["ra"], "integer": ["k", "j"], "where": "k >= j"}
    source = Catalogue(*kinds_table(tmp_path), bounds={"ra": [0, 360]}, **kinds)
    theta = source.diagnostics().theta
    assert source.space.holds(theta).mean() > 0.98 and theta[:, 1].max() > 350
    assert source.space.holds([[1, 10, 5, 4], [1, 10, 4, 5], [1, 10, 4.5, 4]]).tolist() == [1, 0, 0]
    assert source.space.upper[0] > 900
    assert source.notes()["outside_bounds"] == pytest.approx(2000 * 28 / 64, rel=0.1)


@pytest.mark.parametrize(
    ("kinds", "cause"),
    [
        ({"log": ["ra"]}, "above 0"),
        ({"periodic": ["ra"]}, "one whole period"),
        ({"periodic": ["ra"], "bounds": {"ra": [0, 6.283]}}, "many of its periods"),
        ({"integer": ["f"]}, "not whole"),
        ({"where": "k > 9"}, "no part"),
        ({"where": "x > 0"}, r"names \['x'\]"),
        ({"log": ["x"]}, "log must name"),
    ],
)
def test_a_declaration_that_the_labels_contradict_is_refused(tmp_path, kinds, cause):
    with pytest.raises(ValueError, match=cause):
        Catalogue(*kinds_table(tmp_path), **kinds)
