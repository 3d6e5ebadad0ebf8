"""Files with one row for each event, and simulators of datasets, through both commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lf2i_lightning as lf
from lf2i_lightning.app import evaluate
from lf2i_lightning.app.evaluate import labelled, measured
from lf2i_lightning.data.catalogue import Catalogue
from tests.app.runs import metrics, train, write_bare_report
from tests.unbinned import pairs

TABLE = ["experiment=table", "data.path=events.csv", "data.parameters=[rate]", "data.id=toy"]
SIZES = ["data.train=200", "data.calibration=200", "data.diagnostics=60", "measured_sets=2"]
SIMULATOR = """
import numpy as np

def simulate(theta, rng):
    return {"mass": rng.normal(theta[0], 1, 3 if theta[0] < 5.9 else rng.poisson(1))}
"""


def written(path, theta, x):
    """In no order, and with a bare row for each empty dataset."""
    rows = [
        (f"t{number}", rate, *event)
        for number, ((rate,), dataset) in enumerate(zip(theta, x, strict=True))
        for event in (dataset if len(dataset) else [(None, None)])
    ]
    frame = pd.DataFrame(rows, columns=["toy", "rate", "m", "pt"]).sample(frac=1, random_state=0)
    frame.to_csv(path, index=False)
    return frame


def write_page(folder, *args):
    folder.mkdir(exist_ok=True)
    write_bare_report(folder)


def catalogue(path, **options):
    options = {"id": "toy", "extended": True, "bounds": {"rate": [0.2, 6]}} | options
    source = Catalogue(path, ["rate"], options.pop("features", ["m", "pt"]), **options)
    splits = source.training(), source.calibration(), source.diagnostics(), source.reserve()
    sizes = {round(t, 9): n for s in splits for (t,), n in zip(s.theta, s.x.sizes, strict=True)}
    return source, sizes


def test_a_cut_on_events_may_empty_a_dataset_and_one_on_labels_leaves_it_out(tmp_path):
    theta, x = pairs(300)
    written(tmp_path / "events.csv", theta, x)
    source, sizes = catalogue(tmp_path / "events.csv", filter="pt > 0 and rate < 5 and toy != 't0'")
    kept = [(t, each) for (t,), each in zip(theta[1:], x[1:], strict=True) if t < 5]
    assert sizes == {round(t, 9): (each[:, 1] > 0).sum() for t, each in kept}
    assert source.notes()["filtered_out"] == 300 - len(kept)
    assert source.reading()["cuts"] == ["pt > 0"]


def test_a_lone_event_that_works_out_as_nan_is_no_empty_dataset(tmp_path):
    theta, x = pairs(600)
    written(tmp_path / "events.csv", theta, x)
    _, sizes = catalogue(tmp_path / "events.csv", features=["log(m)"])
    valid = [(t, each) for (t,), each in zip(theta, x, strict=True) if (each[:, 0] > 0).all()]
    assert sizes == {round(t, 9): len(each) for t, each in valid}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"id": None}, "data.id=dataset"),
        ({}, {"conditions": ["pt"]}, "no data.conditions"),
        ({"toy": "same"}, {}, "toy = same have different labels"),
        ({"toy": None}, {}, "every row its dataset's id"),
        ({"run": lambda rows: 1 * (rows.rate > 3)}, {"filter": "run == 1"}, "whole datasets"),
    ],
)
def test_a_table_that_leaves_the_datasets_in_doubt_is_refused(change, options, message, tmp_path):
    path = tmp_path / "events.csv"
    written(path, *pairs(100)).assign(**change).to_csv(path, index=False)
    with pytest.raises(lf.InputError, match=message):
        catalogue(path, **options)


def test_a_run_on_a_table_reads_files_frames_and_lists_alike(quick, monkeypatch, refusal):
    monkeypatch.setattr(labelled, "write_report", write_bare_report)
    written("events.csv", *pairs(500))
    options = ["data.features=[m,2*pt]", "data.extended=true", "data.filter='pt > -1'"]
    train(*TABLE, *options, *SIZES, "data.reserve=0", "run_dir=run")
    theta, x = pairs(60, seed=1)
    frame = written("new.csv", theta, x)
    evaluate.main(["run=run", "observations=new.csv", "plots=0"])
    output, procedure = pd.read_csv("sets.csv"), lf.load("run")
    x = [x[int(id[1:])] for id in output.toy]
    assert len(x) == 60
    assert min(map(len, x)) == 0
    frames = [pd.DataFrame(each, columns=["m", "pt"]) for each in x]
    for given in (frame, "new.csv", frames, [each * [1, 2] for each in x]):
        sets = procedure.confidence_sets(given, 0.9)
        np.testing.assert_allclose(sets.upper[:, 0], output.upper, 1e-3)
    assert metrics("sets_report")["notes"]["read"] == 60
    for name, one in zip(("one.csv", "two.csv"), frames, strict=False):
        one.to_csv(name, index=False)
    assert procedure.read("one.csv").x.sizes.tolist() == [(x[0][:, 1] > -1).sum()]
    frame.rename(columns={"toy": "which"}).to_csv("other.csv", index=False)
    assert "id=dataset" in refusal(["run=run", "observations=other.csv"], command=evaluate.main)
    assert "id=dataset" in refusal(
        ["run=run", "observations=[one.csv,two.csv]"], command=evaluate.main
    )
    assert len(procedure.read(frame.set_index("toy")).x) == 60
    with pytest.raises(lf.InputError, match="'which' may tell several apart"):
        procedure.read(frame.rename(columns={"toy": "which"}))


def test_a_simulator_whose_sizes_seldom_vary_is_trained_resumed_and_measured(
    quick, capsys, monkeypatch
):
    Path("own.py").write_text(SIMULATOR)
    task = ["task.function=own.py:simulate", "task.bounds={rate:[0.2,6]}", "task.batched=false"]
    for _ in range(2):
        train("experiment=simulator", *task, *SIZES, "run_dir=run")
    assert "already holds this run" in capsys.readouterr().out
    procedure = lf.load("run")
    assert (procedure.shapes, procedure.columns) == ([(-1, 1)], ["mass"])
    Path("seen.csv").write_text("dataset,mass\n7,2.0\n8,\n7,2.5\n")
    evaluate.main(["run=run", "observations=seen.csv", "plots=0"])
    sets = procedure.confidence_sets({"mass": [[2.5, 2.0], []]}, 0.9)
    np.testing.assert_allclose(pd.read_csv("sets.csv").upper, sets.upper[:, 0], 1e-3)
    Path("one.csv").write_text("run,m\n1,2.0\n1,2.5\n1,90\n")
    monkeypatch.setattr(measured, "write_measurement_report", write_page)
    asked = ["measurement=interval", "measurement.budget=2000", "report=measured", "+" + task[0]]
    reading = ["observations=one.csv", "id=run", "features={mass:m}", "filter='m < 50'"]
    evaluate.main(["run=run", *reading, *asked])
    assert "took 1 events" in "".join(capsys.readouterr())
    assert metrics("measured")["measurement"]["goodness_of_fit"]["value"] < 0.1  # 3 are usual
