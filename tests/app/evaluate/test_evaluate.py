import csv
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import lf2i_lightning as lf
from lf2i_lightning.app import train
from lf2i_lightning.app.evaluate import labelled, main
from lf2i_lightning.app.evaluate.outputs import RECORD
from lf2i_lightning.data.tables import text
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.report import run as report
from tests.app.runs import ROOT, contents, tiny, write_bare_report
from tests.binomial import binomial

COLUMNS = ["row", "level", "parameter", "lower", "upper", "estimate", "pieces", "flags"]
QUICK = ["estimator=mlp", "calibrator=chi_squared", "optimizer.steps=150", "logger=none"]


def galaxies(count, seed, noise=0.1):
    random = np.random.default_rng(seed)
    z = random.uniform(0, 1, count)
    u, g = random.normal(z, noise), random.normal(2 * z, noise)
    return pd.DataFrame({"name": [f"{n:04}" for n in range(count)], "z": z, "u": u, "g": g})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run on a table, and one on datasets of 2 or 3 observations."""
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(report, "write_report", write_bare_report)
        galaxies(1500, 0).to_csv("cat.csv", index=False)
        table = "experiment=table data.path=cat.csv data.parameters=[z] data.features=[u,g-u]"
        options = ["data.id=name", "data.null_values=[-99]", "data.groups={near:'z < 0.5'}"]
        options += ["data.filter='u < 2'"]
        train.main([*table.split(), *options, *QUICK, "run_dir=table"])
        train.main(tiny("data.n=[2,3]", "run_dir=datasets", "logger=none"))
    return folder


@pytest.fixture
def evaluate(runs, folder, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_ROWS", 7)
    monkeypatch.setattr(labelled, "write_report", bare_report)
    galaxies(20, 1).drop(columns="z").to_csv("obs.csv", index=False)

    def command(*overrides, run="table"):
        flags = [word for word in overrides if word.startswith("-")]
        usual = [f"run={runs / run}", "observations=obs.csv", "levels=[0.9]", "plots=0"]
        main([*flags, *usual, *(word for word in overrides if word not in flags)])

    return command


def bare_report(folder, *args, **kwargs):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.html").write_text("<html></html>")
    return [folder / "report.html"]


def output(path="sets.csv"):
    return pd.read_csv(path, dtype={"name": str, "flags": str})


def test_the_output_is_what_python_gives(evaluate, runs, folder):
    observed = galaxies(20, 1)
    observed[["g", "name", "u"]].rename(columns=str.upper).to_csv("obs.csv", sep=";", index=False)
    evaluate("levels=[0.683,0.9]", "pieces=pieces.parquet", "regions=regions.csv.gz", "plots=2")
    table, x = output(), np.column_stack([observed.u, observed.g - observed.u])
    assert list(table) == [*COLUMNS, "name"]
    assert table.row.tolist() == np.repeat(range(20), 2).tolist()
    assert table.name.tolist() == observed.name.repeat(2).tolist()
    for level, rows in table.groupby("level"):
        sets = lf.load(runs / "table").confidence_sets(x, level)
        np.testing.assert_allclose(rows.lower, sets.lower[:, 0], atol=1e-5)
        np.testing.assert_allclose(rows.upper, sets.upper[:, 0], atol=1e-5)
    assert len(pd.read_parquet("pieces.parquet")) == table.pieces.sum()
    ends = output("regions.csv.gz").groupby(["row", "level"]).z.agg(["min", "max"])
    np.testing.assert_allclose(ends, table[["lower", "upper"]], atol=1 / 63)
    written = {"obs.csv", "sets.csv", "pieces.parquet", "regions.csv.gz", "sets_plot.png", RECORD}
    assert set(os.listdir()) == written


def test_faulty_rows_are_flagged_and_keep_their_place(evaluate, folder, capsys):
    (folder / "obs.csv").write_text("u,g\n0.5,1\nnan,1\n,\n-99,1\n\n0.5,1\n,\n")
    evaluate()
    table = output()
    assert (table["flags"] == "invalid").tolist() == [False, True, True, True, False]
    assert table.lower.isna().tolist() == [False, True, True, True, False]
    assert "every cell empty: 1, kept" in capsys.readouterr().out


def test_a_filter_keeps_the_rows_numbers(evaluate):
    evaluate("filter='u > 0.5'")
    assert output().row.tolist() == np.flatnonzero(galaxies(20, 1).u > 0.5).tolist()


@pytest.mark.parametrize("shards", [3, 25])
def test_shards_lose_and_double_no_row(evaluate, folder, shards):
    evaluate("output=whole.parquet")
    if shards == 3:
        evaluate("-m", "shards=3", "shard=range(3)", "output=parts/sets.parquet")
        pd.testing.assert_frame_equal(
            pd.read_parquet("parts"), pd.read_parquet("whole.parquet"), atol=1e-5
        )
    else:  # more shards than rows
        evaluate("shards=25", "output=parts/sets.parquet")
        assert (pd.read_parquet("parts").dtypes == pd.read_parquet("whole.parquet").dtypes).all()
    assert set(os.listdir()) == {"obs.csv", "whole.parquet", "parts", RECORD}


def test_ids_stay_text_in_a_spreadsheet(evaluate):
    ids = ["=1+1", "@a", "+44", "-x", "-5", "007", 'a,"b"']
    pd.DataFrame({"=id": ids, "u": 0.5, "g": 1}).to_csv("obs.csv", index=False)

    def last_column(*overrides):
        evaluate("id='=id'", *overrides)
        with open("sets.csv", newline="") as file:
            return [row[-1] for row in csv.reader(file)]

    assert last_column() == ["'=id", "'=1+1", "'@a", "'+44", "'-x", *ids[4:]]
    assert last_column("spreadsheet=true")[1:] == [f"'{id}" for id in ids]
    evaluate("id='=id'", "output=sets.parquet")
    assert pd.read_parquet("sets.parquet")["=id"].tolist() == ids


def test_rows_that_share_an_id_are_one_dataset(evaluate, runs, folder):
    (folder / "obs.csv").write_text("night,x\nb,1\na,5\nb,2\na,6\nb,3\n")
    evaluate("id=night", run="datasets")
    sets = lf.load(runs / "datasets").confidence_sets([[[1], [2], [3]], [[5], [6]]], 0.9)
    assert output()[["row", "night"]].values.tolist() == [[0, "b"], [1, "a"]]
    np.testing.assert_allclose(output().upper, sets.upper[:, 0], atol=1e-4)
    evaluate("id=night", "shards=2", "shard=1", "overwrite=true", run="datasets")
    assert output("sets-00001-of-00002.csv")[["row", "night"]].values.tolist() == [[1, "a"]]


def test_labelled_datasets_are_diagnosed(evaluate, folder):
    theta = np.repeat(np.linspace(-2, 2, 50), 2)
    rows = {"dataset": np.repeat(range(50), 2), "theta": theta, "x": theta + 8}
    pd.DataFrame(rows).sample(frac=1, random_state=0).to_csv("obs.csv", index=False)
    evaluate(run="datasets")
    metrics = json.loads((folder / "sets_report/metrics.json").read_text())
    assert metrics["diagnostic_pairs"]["spread"] == 50
    assert metrics["levels"]["0.9"]["coverage"] < 0.2


def test_a_run_that_fails_on_new_rows_is_mended_by_recalibrating(
    evaluate, runs, folder, monkeypatch
):
    monkeypatch.setattr(text, "CHUNK_ROWS", 1000)
    before = contents(runs / "table")
    galaxies(2000, 2, noise=0.25).to_csv("new.csv", index=False)
    galaxies(1000, 3, noise=0.25).to_csv("obs.csv", index=False)

    def diagnosis():
        return json.loads((folder / "sets_report/metrics.json").read_text())

    evaluate()
    assert diagnosis()["verdict"] == "fail"
    assert diagnosis()["groups"]["near"]["coverage"] < 0.7
    evaluate("recalibrate=new.csv", "new_run=again")
    assert diagnosis()["verdict"] != "fail"
    assert diagnosis()["levels"]["0.9"]["coverage"] == binomial(0.9, 1000, 2000)
    old, new = lf.load(runs / "table"), lf.load("again")
    assert old.statistic([[0.5, 0.5]], [0.4]) == new.statistic([[0.5, 0.5]], [0.4])
    assert contents(runs / "table") == before


@pytest.mark.parametrize(
    ("content", "overrides", "message"),
    [
        ("u,r\n1,2\n", [], "no column 'g'"),
        ("u,g\n", [], "has no row"),
        ("1,2\n", [], "no header"),
        (None, ["observations=absent.csv"], "no file absent.csv"),
        (None, ["run=."], "holds no procedure.json"),
        (None, ["levels=[90]"], "between 0 and 1"),
        (None, ["outptu=a.csv"], "outptu"),
        (None, ["output=sets.txt"], "must end in"),
        (None, ["output=./obs.csv", "overwrite=true"], "is an input"),
        (None, ["pieces=sets.csv"], "different files"),
        (None, ["shards=2", "shard=2"], "below shards"),
        (None, ["id=nmae"], "no column 'nmae'"),
        (None, ["features=[u]"], "give 1 numbers a row"),
        (None, ["ignore_cuts=[u]"], "can't be ignored"),
        (None, ["ignore_cuts=[g]"], "the run cuts on ['u']"),
        (None, ["features={r:g}"], "doesn't for 'r'"),
        (None, ["statistic=math.hypot"], "none of your own code"),
        (None, ["diagnose=true"], "true value"),
        (None, ["recalibrate=obs.csv"], "new_run"),
        (None, ["recalibrate=obs.csv", "new_run=."], "not empty"),
        (None, ["regions=r.csv", "resolution=100000000"], "past the limit"),
        ("x\n1\n2\n", ["datasets"], "id=dataset"),
        ("id,x\n1,1\n1,2\n2,3\n", ["datasets"], "not calibrated"),
        ("id,x\n1,1\n,2\n", ["datasets"], "line 3"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(
    evaluate, folder, capsys, content, overrides, message
):
    if content is not None:
        (folder / "obs.csv").write_text(content)
    before = contents(folder)
    with pytest.raises(SystemExit, match="1"):
        evaluate(run="datasets") if overrides == ["datasets"] else evaluate(*overrides)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents(folder) == before
    assert os.listdir() == ["obs.csv"]


def test_only_an_earlier_output_is_replaced_unasked(evaluate, runs, folder):
    (folder / "sets.csv").write_text("my,data\n")
    (kept := runs / "table/losses.csv").write_text("step,loss\n")
    for overrides in ([], [f"output={kept}", "overwrite=true"]):
        with pytest.raises(SystemExit):
            evaluate(*overrides)
    assert ((folder / "sets.csv").read_text(), kept.read_text()) == ("my,data\n", "step,loss\n")
    evaluate("overwrite=true")
    evaluate("levels=[0.5]")
    assert set(output().level) == {0.5}


def test_a_fault_late_in_the_file_leaves_the_earlier_output(evaluate, folder, monkeypatch):
    evaluate()
    with open("obs.csv", "a") as file:
        file.write("last,oops,1\n")
    before, sizes, sets_at = contents(folder), [], Procedure.confidence_sets_at

    def counted(self, x, levels):
        sizes.append(len(getattr(x, "rows", x)))
        return sets_at(self, x, levels)

    monkeypatch.setattr(Procedure, "confidence_sets_at", counted)
    with pytest.raises(SystemExit):
        evaluate()
    assert (max(sizes), sum(sizes)) == (7, 14)
    assert contents(folder) == before
    assert len(os.listdir()) == 3


def test_a_config_error_comes_before_any_heavy_import(runs, folder):
    command = [sys.executable, "-X", "importtime", ROOT / "evaluate.py", f"run={runs / 'table'}"]
    result = subprocess.run([*command, "observations=absent.csv"], capture_output=True, text=True)
    *imports, line = result.stderr.splitlines()
    assert (result.returncode, line[:20]) == (1, "error: observations:")
    assert not {"torch", "pyarrow", "pandas"} & {each.split()[-1] for each in imports}


def test_the_runs_filter_and_missing_values_hold_under_other_names(evaluate, folder, capsys):
    (folder / "obs.csv").write_text("a,b\n0.5,1\n2.5,1\n0.5,-99\n0.5,7\n")
    evaluate("features={u:a,g:b}", "null_values=[7]", "plots=2")
    assert output()["flags"][1:].tolist() == ["invalid;filtered_out", "invalid", "invalid"]
    assert output().lower.isna().tolist() == [False, True, True, True]
    assert "only rows with u < 2" in capsys.readouterr().out


def test_a_file_that_the_user_made_or_edited_is_kept(evaluate, folder, monkeypatch):
    monkeypatch.setattr("lf2i_lightning.report.observations.plot_sets", bare_plot)
    galaxies(40, 1).to_csv("obs.csv", index=False)

    def is_kept(name):
        (path := folder / name).parent.mkdir(exist_ok=True)
        original = path.read_bytes() if path.exists() else b""
        path.write_bytes(original + b"a note\n")
        before = contents(folder)
        with pytest.raises(SystemExit):
            evaluate("plots=1")
        same = contents(folder) == before
        path.write_bytes(original)
        return same

    assert all(map(is_kept, ["sets_plot.png", "sets_report/report.html"]))
    evaluate("plots=1")
    assert all(map(is_kept, ["sets.csv", "sets_plot.png", "sets_report/report.html"]))
    evaluate("plots=1")


def bare_plot(path, *args):
    path.write_text("a plot")
    return path


@pytest.mark.parametrize(("first", "second"), [(3, 2), (2, 1)])
def test_another_number_of_shards_doubles_no_row(evaluate, first, second):
    def every_shard(count, *overrides):
        for shard in range(count):
            evaluate(f"shards={count}", f"shard={shard}", "output=parts/sets.parquet", *overrides)

    every_shard(first)
    with pytest.raises(SystemExit):
        every_shard(second)
    every_shard(second, "overwrite=true")
    assert pd.read_parquet("parts").row.tolist() == list(range(20))


def test_recalibrating_takes_no_copy_and_no_training_row_and_keeps_its_filter(evaluate, folder):
    new = galaxies(400, 5)
    pd.concat([galaxies(1500, 0), new, new]).to_parquet("new.parquet")
    options = ["calibrator=chi_squared", "observations=null", "filter='g < 5'", "null_values=[7]"]
    evaluate("recalibrate=new.parquet", "new_run=again", *options)
    notes = json.loads((folder / "again/metrics.json").read_text())["notes"]
    assert (notes["copies"], notes["used_by_the_run"]) == pytest.approx((400, 570), abs=3)
    rows = pd.DataFrame({"u": [0.5, 3, 0.5, 7, -99], "g": [1, 1, 6, 1, 1]})
    sets = lf.load("again").confidence_sets(rows, 0.9)
    assert np.isnan(sets.lower[:, 0]).tolist() == [False, True, True, True, True]


OWN_CODE = """
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.statistics.waldo import Waldo


class MyEstimator(Predictor):
    pass


class MyStatistic(Waldo):
    pass


def scaled(x, theta, sd=3):
    return ((x - theta) / sd).square().sum(1)


def other(x, theta, sd=3):
    return (x - theta).abs().sum(1)
"""


@pytest.mark.parametrize(
    ("training", "named"),
    [
        (["estimator._target_=own_code.MyEstimator"], "estimator=own_code.MyEstimator"),
        (["statistic._target_=own_code.MyStatistic"], "statistic=own_code.py:MyStatistic"),
        (
            ["statistic._target_=own_code.scaled", "+statistic.sd=1", "estimator=none"],
            "statistic._target_=own_code.scaled",
        ),
    ],
)
def test_a_run_with_the_users_own_code(evaluate, folder, capsys, training, named):
    (folder / "own_code.py").write_text(OWN_CODE)
    (folder / "obs.csv").write_text("x\n0.5\n")
    bare = (
        ["optimizer.steps", "calibrator=quantile_regression"]
        if "estimator=none" in training
        else []
    )
    train.main(tiny("statistic=waldo", *training, *bare, "logger=none", "run_dir=own"))
    with pytest.raises(SystemExit):
        evaluate(run=folder / "own")
    assert f"name it, as in {named[:9]}=" in capsys.readouterr().err
    evaluate(named, run=folder / "own")
    assert output().lower[0] < 0.5 < output().upper[0]
    if bare:
        with pytest.raises(SystemExit):
            evaluate("statistic=own_code.other", run=folder / "own")
        assert "does not reproduce" in capsys.readouterr().err


def test_a_run_on_simulations_keeps_the_filter_that_it_is_recalibrated_with(evaluate, unbroken):
    theta = np.linspace(-9, 9, 400)
    pd.DataFrame({"theta": theta, "x": theta + np.sin(9 * theta)}).to_csv("new.csv", index=False)
    options = ["calibrator=chi_squared", "observations=null", "filter='x > -5 and theta < 8'"]
    evaluate("recalibrate=new.csv", "new_run=again", *options, run=unbroken)
    assert lf.load("again").read([-6, 0, 8.5]).filtered_out.tolist() == [True, False, False]
