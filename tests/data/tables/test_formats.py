import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import awkward
import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables import arrow, base, text
from lf2i_lightning.data.tables.files import Files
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


def write_feather(path):
    table = pa.table({name: values.tolist() for name, values in COLUMNS.items()})
    with pa.ipc.new_file(
        path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
    ) as file:
        file.write_table(table, 20)


def write_behind_a_user_block(path):
    with h5py.File(path, "w", userblock_size=2048) as file:
        for name, values in COLUMNS.items():
            file.create_dataset(name, data=values, **hdf5plugin.Blosc())
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "a.feather": write_feather,
    "block.h5": write_behind_a_user_block,
    "a.vot": lambda path: Table(COLUMNS).write(path, format="votable"),
    "binary.xml": lambda path: Table(COLUMNS).write(
        path, format="votable", tabledata_format="binary2"
    ),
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
    for module in (base, arrow, text):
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
    np.testing.assert_array_equal(
        read([*files.values()], ["z"])["z"], np.tile(COLUMNS["z"], len(files))
    )


@pytest.mark.parametrize("name", [name for name in WRITERS if "csv" not in name])
def test_a_file_cut_short_is_refused(files, tmp_path, name):
    content = files[name].read_bytes()
    (path := tmp_path / name).write_bytes(content[: min(len(content) * 2 // 3, 6000) // 8 * 7])
    with pytest.raises(InputError, match=name):
        read(path, ["z", "flux"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.fits", {}),
        ("a.ecsv", {}),
        ("a.h5", {"path": "t", "serialize_meta": True}),
        ("a.vot", {"format": "votable", "tabledata_format": "binary2"}),
        ("a.tbl", {"format": "ipac"}),
        ("a.txt", {"format": "ascii.mrt"}),
    ],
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


def test_a_cds_table_is_described_by_the_readme_beside_it(tmp_path):
    rule = "-" * 80 + "\n"
    (tmp_path / "ReadMe").write_text(
        f"Byte-by-byte Description of file: table*.dat\n{rule}"
        f"   Bytes Format Units   Label   Explanations\n{rule}"
        "   1-  4  A4    ---     Name    Name\n"
        "   5-  9  F5.2  mag     Vmag    ?=99.99 Magnitude\n"
        f"  10- 11  I2    ---     N       ? Visits\n{rule}"
    )
    (path := tmp_path / "table1.dat.gz").write_bytes(gzip.compress(b"M 3112.5011\nM 3299.99\n"))
    table = read(path, ["Vmag", "N"], ["Name"])
    np.testing.assert_array_equal([table["Vmag"], table["N"]], [[12.5, np.nan], [11, np.nan]])
    assert table["Name"] == ["M 31", "M 32"]


def test_a_votable_that_links_to_its_rows_is_not_followed(tmp_path):
    link = f'<BINARY><STREAM href="{(tmp_path / "rows").as_uri()}"/></BINARY>'
    (path := tmp_path / "a.xml").write_text(
        f'<VOTABLE><RESOURCE><TABLE><FIELD name="z" datatype="double"/><DATA>{link}</DATA>'
        "</TABLE></RESOURCE></VOTABLE>"
    )
    with pytest.raises(InputError, match="only links to its rows"):
        read(path, ["z"])


@pytest.mark.parametrize(("start", "name"), [(b"CDF\x01", "netCDF-3"), (b"\x80\x04", "a pickle")])
def test_a_format_that_is_not_read_is_named(tmp_path, start, name):
    (path := tmp_path / "a").write_bytes(start + bytes(100))
    with pytest.raises(InputError, match=name):
        read(path, ["z"])


def test_nulls_in_a_fits_ascii_table(tmp_path):
    columns = [
        fits.Column("n", "I4", null="-99", array=[1, -99, 3, 0]),
        fits.Column("x", "F6.1", null="  -9.9", array=[-9.9, 2, 7777, 0]),
    ]
    fits.TableHDU.from_columns(columns).writeto(path := tmp_path / "a.fits")
    path.write_bytes(path.read_bytes().replace(b"   37777.0", b" " * 10))
    table = read(path, ["n", "x"])
    np.testing.assert_array_equal(table["n"], [1, np.nan, np.nan, 0])
    np.testing.assert_array_equal(table["x"], [np.nan, 2, np.nan, 0])


def test_nulls_in_fits_logical_columns_and_arrays(tmp_path):
    cells = np.array([np.array([1, -9, 3]), np.array([-9])], dtype=object)
    columns = [
        fits.Column("good", "L", array=[True, True]),
        fits.Column("bands", "3L", array=[[True, False, True], [False, False, True]]),
        fits.Column("counts", "PJ()", null=-9, array=cells),
        fits.Column("fixed", "2J", null=-9, array=[[1, -9], [3, 4]]),
    ]
    (unit := fits.BinTableHDU.from_columns(columns)).writeto(path := tmp_path / "a.fits")
    path.write_bytes(path.read_bytes().replace(b"TFFT", b"\0F\0T"))
    fits.setval(path, "TSCAL3", value=2, ext=1)
    with Files([path]) as files:
        (chunk,) = files.chunks(unit.columns.names)
    nan = np.nan
    np.testing.assert_array_equal(chunk.numbers("good"), [1, nan])
    np.testing.assert_array_equal(chunk.numbers("bands"), [[1, 0, 1], [0, nan, 1]])
    np.testing.assert_array_equal(chunk.numbers("counts", True), [[2, nan, 6], [nan] * 3])
    np.testing.assert_array_equal(chunk.numbers("fixed"), [[1, nan], [3, 4]])


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (
            np.int16([2, -9, 7]),
            {"_FillValue": [-9], "scale_factor": [0.5], "add_offset": [10]},
            [11, np.nan, 13.5],
        ),
        (np.float32([1, -9.9, 3]), {"missing_value": -9.9}, [1, np.nan, 3]),
        (np.int32([1, -2, 9]), {"valid_range": [0, 5]}, [1, np.nan, np.nan]),
        (np.int8([1, -56, -1]), {"_Unsigned": "true", "_FillValue": [-1]}, [1, 200, np.nan]),
        (np.float32([1, 2, 9.96921e36]), {}, [1, 2, np.nan]),
    ],
)
def test_netcdf_variables_are_masked_and_scaled(tmp_path, stored, attributes, expected):
    with h5py.File(path := tmp_path / "a.nc", "w") as file:
        file.create_dataset("v", data=stored, fillvalue=None if attributes else stored[-1])
        file["v"].attrs.update(attributes)
        file["n"] = np.zeros(3)
        file["n"].attrs["NAME"] = "This is a netCDF dimension but not a netCDF variable.   3"
    np.testing.assert_array_equal(read(path, ["v"])["v"], expected)
    with pytest.raises(InputError, match="no column 'n'"):
        read(path, ["v", "n"])


def test_a_pandas_frame_of_every_type(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        frame = file.create_group("frame")
        frame.attrs["pandas_type"] = np.bytes_(b"frame")
        for block, name in enumerate(["é", "good", "time", "name"]):
            frame[f"block{block}_items"] = np.array([name.encode()])
        frame["axis1"], frame["block0_values"] = [7, 8], [[1.5], [2.5]]
        frame["axis1"].attrs["name"] = np.bytes_(b"id")
        bits, every = h5py.h5t.STD_B8LE, h5py.h5s.ALL
        truths = h5py.h5d.create(frame.id, b"block1_values", bits, h5py.h5s.create_simple((2, 1)))
        truths.write(every, every, np.uint8([[1], [0]]), bits)
        frame["block2_values"], frame["block3_values"] = [[0], [-(2**63)]], [0]
        frame["block2_values"].attrs["value_type"] = np.bytes_(b"datetime64[s]")
        frame["block3_values"].attrs["PSEUDOATOM"] = np.bytes_(b"object")
    table = read(path, ["é", "good"], ["time", "id"])
    assert (table["é"].tolist(), table["good"].tolist()) == ([1.5, 2.5], [1, 0])
    assert (table["time"], table["id"]) == (["1970-01-01 00:00:00", None], ["7", "8"])
    with pytest.raises(InputError, match="'name' in a pickle"):
        read(path, ["é"], ["name"])


def test_the_package_for_a_compression_filter_is_named(files):
    program = (
        "import sys, pathlib; sys.modules['hdf5plugin'] = None\n"
        "from tests.data.tables.reading import read; read(pathlib.Path(sys.argv[1]), ['z'])"
    )
    command = [sys.executable, "-c", program, files["block.h5"]]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert "needs hdf5plugin" in result.stderr


def test_a_partitioned_folder_is_read_as_pyarrow_reads_it(tmp_path):
    columns = {"z": COLUMNS["z"], "field": np.arange(50) % 3, "band": ["g", None] * 25}
    pq.write_to_dataset(pa.table(columns), tmp_path, ["field", "band"])
    (tmp_path / "_SUCCESS").touch()
    table = read(find_paths([tmp_path], "path"), ["z", "field"], ["band"])
    order = np.argsort(table["z"])[np.argsort(np.argsort(columns["z"]))]
    for name, values in columns.items():
        assert np.array(table[name])[order].tolist() == list(values)


def test_parquet_tensors_views_and_ids_stored_as_floats(tmp_path):
    images = np.arange(12.0).reshape(2, 2, 3)
    columns = {
        "image": pa.FixedShapeTensorArray.from_numpy_ndarray(images),
        "id": [123456789012345.0, np.nan],
        "half": np.float16([0.5, 2]),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    table = read(path, ["image", "half"], ["id"])
    np.testing.assert_array_equal(table["image"], images.reshape(2, 6))
    assert (table["id"], table["half"].tolist()) == (["123456789012345", None], [0.5, 2])
    with Files([{"z": pa.array(["1.5", "NA"], pa.string_view())}]) as files:
        (chunk,) = files.chunks(["z"])
    np.testing.assert_array_equal(chunk.take(np.array([1, 0])).numbers("z"), [np.nan, 1.5])


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of maps")
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.fits", "a.feather", "tree.root"])
def test_no_copy_is_still_mapped_when_it_is_deleted(files, tmp_path, monkeypatch, name):
    """Windows would refuse to delete it."""
    (path := tmp_path / "packed").write_bytes(gzip.compress(files[name].read_bytes()))
    mapped, remove = [], shutil.rmtree

    def watched(folder, **options):
        mapped.append(str(folder) in Path("/proc/self/maps").read_text())
        remove(folder, **options)

    monkeypatch.setattr(shutil, "rmtree", watched)
    assert len(read(path, ["z", "flux"], ["id"])["id"]) == 50
    assert set(mapped) == {False}
