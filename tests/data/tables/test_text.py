import csv
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.files import Files
from tests.data.tables.reading import read

CLEAN = "name,z,u\n007,0.5,-21.25\nb,1.5,1200.5\nc,0.25,3\n"
ROWS = CLEAN.partition("\n")[2]
SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": "".join(f"  {line}  \n" for line in CLEAN.replace(",", "    ").splitlines()),
    "space after": CLEAN.replace(",", ", "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "capitals": "NAME,Z ,U\n" + ROWS,
    "title": "My catalogue\n\n" + CLEAN,
    "padded title": "Exported,2024,\n,,\n" + CLEAN,
    "two header rows": "object,labels,photometry\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("b,", "\n  \n,,\nb,") + ",,\n,,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": "name,z,u\n" + ROWS.replace("\n", ",\n"),
    "comments": "# made by hand, today, here\n" + CLEAN.replace("b,", "# a remark\nb,"),
    "commented header": "# Survey one\n# name z u\n# (units vary)\n" + ROWS.replace(",", " "),
    "typed header": "#C:name;F:z;D:u\n" + ROWS,
    "source extractor": "#  1 name Id\n#  2 z Redshift\n#  3 u Flux [Jy]\n"
    + ROWS.replace(",", " "),
    "joined files": CLEAN.replace("c,", "name,z,u\nc,"),
    "other spellings": CLEAN.replace("-21.25", "−2.125D+01").replace("1.5,", "+15E-1,"),
    "pandas index": ",name,z,u\n" + "".join(f"0,{line}\n" for line in ROWS.splitlines()),
    "space around quotes": "name , z , u\n" + ROWS.replace("b,", ' "b" ,'),
    "vizier": "#\n#   VizieR Astronomical Server\n#RESOURCE=yCat_1\n#Column\tz\t(F4.2)\tz\n\n"
    + CLEAN.replace("u\n", "u\n , ,mag\n---,----,------\n").replace(",", "\t")
    + "\n#END#\n",
    "vizier with no units": CLEAN.replace("u\n", "u\n , , \n---,-,----\n").replace(",", ";"),
    "no final newline": CLEAN.strip(),
}


def saved(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return path


def assert_clean(table):
    assert table["z"].tolist() == [0.5, 1.5, 0.25]
    assert table["u"].tolist() == [-21.25, 1200.5, 3]
    assert table["name"] == ["007", "b", "c"]


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    assert_clean(read(saved(tmp_path, SAME[form]), ["z", "u"], ["name"]))


@pytest.mark.parametrize(
    ("text", "cause", "override"),
    [
        (ROWS, r"no header.*names=", {"names": ["name", "z", "u"]}),
        (
            CLEAN.replace("1200", '"1,200').replace(".5\nc", '.5"\nc'),
            "thousands=",
            {"thousands": ","},
        ),
        ("name,z,u\n,km/s,mag\n" + ROWS, r"line 2.*skip=\[2\]", {"skip": [2]}),
        ("name,z,u\n,-,-\n" + ROWS, r"line 2.*skip=\[2\]", {"skip": [2]}),
        (CLEAN + "Total,2.25,1182.25\n", r"line 5.*skip=\[5\]", {"skip": [5]}),
        (CLEAN + "d,0.7\n", r"line 5: 2 cells", {"skip": 5}),
        (CLEAN + "d,0,7,3\n", r"line 5: 4 cells", {"skip": 5}),
        (CLEAN + "d,0.7,(3)\n", "line 5.*may be negative", {"skip": 5}),
        (CLEAN + 'd,0.7,"3\n', "quotation mark", {"skip": 5}),
        (CLEAN + "#4,0.7,3\n", "line 5 starts with #", {"comment": "#"}),
        ("name,z,z\n" + ROWS, "2 columns that could be 'z'", {"names": ["name", "z", "u"]}),
        ("z,u\n" + ROWS, "line 1 names 2 columns.* 3 cells", {"names": ["name", "z", "u"]}),
        ("# z u\n" + ROWS, "names 2 columns.* 3 cells", {"names": ["name", "z", "u"]}),
        ("a,b\n" + ROWS, "line 1 has 2 names for 3 columns", {"names": ["name", "z", "u"]}),
        (CLEAN.replace("b,", '"5 inch,1,2\n"b",'), "line 3: a quotation mark", {"skip": 3}),
        (CLEAN.replace(",", "¦"), "it has .'name¦z¦u'", {"delimiter": "¦"}),
    ],
)
def test_an_ambiguous_file_is_refused_with_an_override_that_settles_it(
    tmp_path, text, cause, override
):
    path = saved(tmp_path, text)
    with pytest.raises(InputError, match=cause):
        read(path, ["z", "u"], ["name"])
    assert_clean(read(path, ["z", "u"], ["name"], **override))


def test_a_comma_before_three_digits_is_not_guessed(tmp_path):
    path = saved(tmp_path, "a;b\n1,234;5\n2,500;6\n")
    with pytest.raises(InputError, match="decimal="):
        read(path, ["a"])
    assert read(path, ["a"], decimal=",")["a"].tolist() == [1.234, 2.5]
    assert read(path, ["a"], thousands=",")["a"].tolist() == [1234, 2500]


def test_nor_is_a_point_among_whole_numbers_and_semicolons(tmp_path):
    path = saved(tmp_path, "a;b\n1.200;5\n93;6\n")
    with pytest.raises(InputError, match="thousands="):
        read(path, ["a"])
    assert read(path, ["a"], decimal=".")["a"].tolist() == [1.2, 93]
    assert read(path, ["a"], thousands=".")["a"].tolist() == [1200, 93]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_the_user(tmp_path, encoding):
    path = saved(tmp_path, "name,z\nMüller,1\n", encoding)
    with pytest.raises(InputError, match="encoding"):
        read(path, ["z"])
    assert read(path, ["z"], ["name"], encoding=encoding)["name"] == ["Müller"]


def test_missing_values_keep_their_rows(tmp_path):
    path = saved(tmp_path, "a,b\nnan,nan\n,1\n#N/A,2\n-99,-99\n4,--\n")
    table = read(path, ["a", "b"], null_values={"a": -99})
    np.testing.assert_array_equal(table["a"], [np.nan] * 4 + [4])
    np.testing.assert_array_equal(table["b"], [np.nan, 1, 2, -99, np.nan])


def test_a_spreadsheet_error_is_no_comment(tmp_path):
    with pytest.raises(InputError, match=r"line 3.*#DIV/0!"):
        read(saved(tmp_path, "a,b\n1,2\n#DIV/0!,3\n5,6\n"), ["a"])


def test_numbers_can_name_columns(tmp_path):
    assert read(saved(tmp_path, "z,400,410\n1,2,3\n4,5,6\n"), ["z", "410"])["410"].tolist() == [
        3,
        6,
    ]
    assert read(saved(tmp_path, "0,1\n5,6\n"), ["0", "1"])["1"].tolist() == [6]


def test_a_bad_first_row_of_a_file_with_no_header_is_not_passed_over(tmp_path):
    with pytest.raises(InputError, match="line 1: 2 cells"):
        read(saved(tmp_path, "1,2\n1,2,3\n4,5,6\n"), ["col1"])


@pytest.mark.parametrize("cell", ["(1.5, 2, nan)", "[1.5,2,null]", "[ 1.5  2.  nan]", "{1.5,2,}"])
def test_arrays_written_as_text(tmp_path, cell):
    cell = cell.replace(",}", ",NULL}")
    table = read(saved(tmp_path, f'id,flux\n1,\n2,"{cell}"\n'), ["flux"])
    np.testing.assert_array_equal(table["flux"], [[np.nan] * 3, [1.5, 2, np.nan]])


@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False), st.text('ab ,;"|\t0', min_size=1), st.integers(0, 99)
        ),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from(",;\t|"),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("text") / "table.txt"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("x", "note", "n"), *rows])
    table = read(path, ["x", "n"], ["note"])
    assert table["x"].tolist() == [row[0] for row in rows]
    assert table["n"].tolist() == [row[2] for row in rows]
    assert table["note"] == [row[1].strip() or None for row in rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("NA,NA\n1,2\n3,4\n", [np.nan, 1, 3]),
        ("a,b\nNA,NA\n1,2\n", [np.nan, 1]),
        ("# a b\nnan nan\n-- --\n1 2\n", [np.nan, np.nan, 1]),
        (",\n1,2\n3,4\n", [np.nan, 1, 3]),
        ("a\tb\n\t\n1\t2\n\t\n", [np.nan, 1]),
        ("NA,NA,x\n1,2,y\n3,4,z\n", [np.nan, 1, 3]),
        ("\n1\n2\n\n", [np.nan, 1, 2]),
        ("a\n\n1\n\n2\n3\n", [np.nan, 1, np.nan, 2, 3]),
        ('""\n1\n2\n', [np.nan, 1, 2]),
        ("\na\n1\n2\n", [1, 2]),
        ("a\r\r\n1\r\r\n2\r\r\n3\r\r\n", [1, 2, 3]),
        ("0,1\n2,3\n0,1\n", [2, 0]),
    ],
)
def test_no_row_vanishes(tmp_path, text, expected):
    with Files(
        [saved(tmp_path, text)], expected=["a", "0", "1"] if text[0] == "0" else ["a"]
    ) as files:
        files.keep_empty, name = True, files.names[0]
        (chunk,) = files.chunks([name])
    np.testing.assert_array_equal(chunk.numbers(name), expected)


@pytest.mark.parametrize("rows", [1, 2, 3, 100])
def test_no_cell_depends_on_where_a_chunk_ends(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("lf2i_lightning.data.tables.text.CHUNK_ROWS", rows)
    path = saved(tmp_path, 'z,note\n-99,"a,\nb\nc"\n"NA",d\nNA, "e\n""f"""\n1,g\n')
    table = read(path, ["z"], ["note"], null_values=["-99"])
    np.testing.assert_array_equal(table["z"], [np.nan, np.nan, np.nan, 1])
    assert table["note"] == ["a,\nb\nc", "d", 'e\n"f"', "g"]
    with pytest.raises(InputError, match="line 9"):
        read(saved(tmp_path, path.read_text() + "oops,h\n"), ["z"])


def test_a_name_says_nothing_of_compression(tmp_path):
    (tmp_path / "a.csv.gz").write_text(CLEAN)
    (tmp_path / "a.csv").write_bytes(gzip.compress(CLEAN.encode()))
    for path in tmp_path.iterdir():
        assert_clean(read(path, ["z", "u"], ["name"]))


def test_a_second_table_from_vizier_is_not_run_into_the_first(tmp_path):
    with pytest.raises(InputError, match="second table"):
        read(saved(tmp_path, SAME["vizier"] * 2), ["z"])
