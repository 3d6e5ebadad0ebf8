import gzip
import sys

import awkward
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables import base, parquet, text
from lf2i_lightning.data.tables.paths import find_paths
from tests.data.tables.reading import read

RANDOM = np.random.default_rng(0)
COLUMNS = {
    "id": 5853498713190525696 + np.arange(50),
    "z": RANDOM.normal(size=50),
    "flux": RANDOM.normal(size=(50, 3)),
}


def write_text(path):
    rows = [f'{id},{z},"{flux.tolist()}"\n' for id, z, flux in zip(*COLUMNS.values(), strict=True)]
    path.write_text("id,z,flux\n" + "".join(rows))


def write_group(path):
    with h5py.File(path, "w") as file:
        for name, values in (COLUMNS | {"wavelength": np.arange(3)}).items():
            file[f"survey/{name}"] = values
        file["about/version"] = [1]


def write_tree(path):
    with uproot.recreate(path) as file:
        kinds = {name: (values.dtype, values.shape[1:]) for name, values in COLUMNS.items()}
        file.mktree("events", kinds).extend(COLUMNS)


def write_rntuple(path):
    with uproot.recreate(path) as file:
        file.mkrntuple("events", awkward.Array(COLUMNS))


WRITERS = {
    "a.csv": write_text,
    "a.ecsv": lambda path: Table(COLUMNS).write(path),
    "a.fits": lambda path: Table(COLUMNS).write(path),
    "a.parquet": lambda path: pq.write_table(
        pa.table({name: values.tolist() for name, values in COLUMNS.items()}), path, 20
    ),
    "compound.h5": lambda path: Table(COLUMNS).write(path, path="t", serialize_meta=True),
    "group.h5": write_group,
    "a.npy": lambda path: np.save(path, Table(COLUMNS).as_array()),
    "a.npz": lambda path: np.savez_compressed(path, **COLUMNS, note=np.array([{}])),
    "tree.root": write_tree,
    "rntuple.root": write_rntuple,
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in (base, parquet, text):
        monkeypatch.setattr(module, "CHUNK_ROWS", 16)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name, write in WRITERS.items():
        write(folder / name)
    return {name: folder / name for name in WRITERS}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_columns(files, tmp_path, name, packed):
    path = files[name]
    if packed:
        (path := tmp_path / "no suffix").write_bytes(gzip.compress(files[name].read_bytes()))
    table = read(path, ["Z", "flux"], ["id"], scratch=str(tmp_path / "scratch"))
    np.testing.assert_array_equal(table["Z"], COLUMNS["z"])
    np.testing.assert_array_equal(table["flux"], COLUMNS["flux"])
    assert table["id"] == [str(id) for id in COLUMNS["id"]]
    assert not list(tmp_path.glob("scratch/*"))


def test_files_of_different_formats_are_joined_by_name(files):
    np.testing.assert_array_equal(read([*files.values()], ["z"])["z"], np.tile(COLUMNS["z"], 10))


@pytest.mark.parametrize("name", [name for name in WRITERS if "csv" not in name])
def test_a_file_cut_short_is_refused(files, tmp_path, name):
    content = files[name].read_bytes()
    (path := tmp_path / name).write_bytes(content[: min(len(content) * 2 // 3, 6000) // 8 * 7])
    with pytest.raises(InputError, match=name):
        read(path, ["z", "flux"])


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.fits", {}), ("a.ecsv", {}), ("a.h5", {"path": "t", "serialize_meta": True})],
)
def test_masked_cells_are_missing(tmp_path, name, options):
    columns = {"n": MaskedColumn([1, 2], mask=[0, 1]), "x": MaskedColumn([1.0, 2.0], mask=[1, 0])}
    Table(columns).write(tmp_path / name, **options)
    table = read(tmp_path / name, ["n", "x"])
    np.testing.assert_array_equal([table["n"], table["x"]], [[1, np.nan], [np.nan, 2]])


def test_fits_arrays_of_variable_length_scaled_columns_and_text(tmp_path):
    cells = [np.array([row, 2.0]) if row % 2 else np.array([]) for row in range(40)]
    columns = [
        fits.Column("flux", "PD()", array=np.array(cells, dtype=object)),
        fits.Column("n", "I", bzero=32768, array=np.full(40, 40000, np.uint16)),
        fits.Column("name", "5A", array=["ab "] * 40),
    ]
    fits.BinTableHDU.from_columns(columns).writeto(tmp_path / "a.fits")
    table = read(tmp_path / "a.fits", ["flux", "n"], ["name"])
    np.testing.assert_array_equal(table["flux"][-2:], [[np.nan, np.nan], [39, 2]])
    assert (table["n"][-1], table["name"][-1]) == (40000, "ab")


def test_of_several_tables_the_user_chooses(tmp_path):
    units = [fits.BinTableHDU(Table({"z": [z]}), name=name) for name, z in (("A", 1), ("B", 2))]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(path := tmp_path / "a.fits")
    with pytest.raises(InputError, match="several tables: set key"):
        read(path, ["z"])
    assert read(path, ["z"], key="b")["z"] == read(path, ["z"], key=2)["z"] == [2]


def test_a_matrix_has_numbered_columns(tmp_path):
    np.save(path := tmp_path / "a.npy", COLUMNS["flux"].astype(">f4"))
    np.testing.assert_allclose(read(path, ["col2"])["col2"], COLUMNS["flux"][:, 1], rtol=1e-6)
    assert read(path, ["b"], names=["a", "b", "c"])["b"].shape == (50,)


def test_a_frame_in_the_layout_of_pandas(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["frame/block0_items"], file["frame/block0_values"] = [b"u", b"g"], [[1.0, 2], [3, 4]]
        file["frame"].attrs["pandas_type"] = np.bytes_(b"frame")
    assert read(path, ["g"])["g"].tolist() == [2, 4]


def test_parquet_structs_and_dictionaries(tmp_path):
    columns = {"muon": [{"pt": 1.5}, None], "kind": pa.array(["a", "b"]).dictionary_encode()}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    table = read(path, ["muon.pt"], ["kind"])
    np.testing.assert_array_equal(table["muon.pt"], [1.5, np.nan])
    assert table["kind"] == ["a", "b"]


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(path := tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(InputError, match="Python objects"):
        read(path, ["col1"])


def test_columns_of_unequal_length_are_refused(files):
    with pytest.raises(InputError, match="differ in their number of rows"):
        read(files["group.h5"], ["z", "wavelength"])


def test_a_reader_that_is_not_installed_names_its_extra(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"lf2i-lightning\[hdf5\]"):
        read(files["group.h5"], ["z"])


def test_paths_patterns_and_folders_give_each_file_once(tmp_path):
    for name in ("b.csv", "a.csv", "_SUCCESS"):
        (tmp_path / name).touch()
    found = find_paths([tmp_path / "b.csv", tmp_path / "*.csv", tmp_path], "path")
    assert [path.name for path in found] == ["b.csv", "a.csv"]
    with pytest.raises(InputError, match="no file"):
        find_paths([tmp_path / "*.fits"], "path")
