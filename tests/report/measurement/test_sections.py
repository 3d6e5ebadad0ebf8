import json

import numpy as np
import pandas as pd
import pytest
from hepdata_validator.full_submission_validator import FullSubmissionValidator

import lf2i_lightning as lf
from lf2i_lightning.report.canvas import panels, relabel
from lf2i_lightning.report.measurement.findings import Findings, result_lines
from lf2i_lightning.report.measurement.sections import write_measurement_report
from lf2i_lightning.report.sweep import write_sweep_report
from tests.inference.measurement.cases import gaussian, noisy, squared

# The validator leaves its files open.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def assert_hepdata_accepts(folder):
    validator = FullSubmissionValidator()
    accepted = validator.validate(archive=str(folder / "measurement" / "hepdata.zip"))
    assert accepted, [each.message for file in validator.get_messages().values() for each in file]


def test_a_limit_comes_first_and_goes_into_tables_for_a_paper(tmp_path):
    measurement = gaussian(0.5, (0, 3), budget=20_000)
    limit, sets = measurement.upper_limit(), measurement.confidence_set(0.683)
    findings = Findings(measurement.space, limit, sets, labels={"mu": r"$\mu$"})
    findings.goodness_of_fit = measurement.goodness_of_fit()
    findings.significance = measurement.significance([0])
    page = write_measurement_report(tmp_path, findings, {}).read_text("utf-8")
    assert (
        page.index("<h2>Result") < page.index("mu &lt; ") < page.index("<h2>Goodness of fit: pass")
    )
    drawn = {path.stem for path in (tmp_path / "figures").glob("*.png")}
    assert len(drawn) == 5
    assert {path.stem for path in (tmp_path / "figures").glob("*.pdf")} == drawn
    assert_hepdata_accepts(tmp_path)
    table = pd.read_csv(tmp_path / "measurement" / "upper_limit.csv", index_col="limit")
    assert table["mu"]["observed"] == limit.observed
    metrics = json.loads(json.dumps(findings.metrics(), allow_nan=False))
    assert metrics["upper_limit"]["expected"][4] is None


def test_a_contour_is_written_as_a_polygon_under_names_that_stay_text(tmp_path):
    space = lf.Space({"=a": (-5, 5), "b": (-5, 5)})
    sets = lf.measure(squared, space, [0, 0], simulator=noisy, budget=20_000).confidence_set(0.683)
    write_measurement_report(tmp_path, Findings(space, confidence_set=sets), {})
    polygon = pd.read_csv(tmp_path / "measurement" / "contour.csv")
    assert np.hypot(polygon["'=a"], polygon["b"]).mean() == pytest.approx(1.515, abs=0.1)
    assert_hepdata_accepts(tmp_path)


def test_a_bound_and_a_poor_fit_are_said_in_words():
    measurement = gaussian(15.0, budget=5000)
    answers = measurement.significance([0]), measurement.goodness_of_fit()
    first, second = result_lines(Findings(measurement.space, None, None, *answers).metrics())
    assert "do not publish" in first
    assert "above 3.2" in second
    assert "a bound" in second


def test_labels_replace_names_and_no_other_words():
    figure, (panel,) = panels(1)
    panel.set(xlabel="upper limit on p", ylabel="p-value")
    relabel(figure, {"p": r"$\pi$"})
    assert (panel.get_xlabel(), panel.get_ylabel()) == (r"upper limit on $\pi$", "p-value")


def job(varied, limit, **point):
    band = [limit * ratio for ratio in (0.5, 0.7, 1, 1.4, 2)]
    found = {"level": 0.95, "observed": limit, "error": 0.01}
    found |= {"expected": band, "expected_error": [0.01] * 5}
    about = {"interest": ["mu"], "point": point, "labels": {}}
    return varied, {"measurement": about | {"upper_limit": found}}


def test_a_sweep_over_patch_files_gives_the_limit_against_their_number(tmp_path):
    jobs = [job({"task.patch": f"v2/signal_{mass}_60.json"}, mass / 500) for mass in (900, 300)]
    page = write_sweep_report(tmp_path, [*jobs, ({"task.patch": "bad.json"}, None)]).read_text(
        "utf-8"
    )
    table = pd.read_csv(tmp_path / "measurement" / "limits.csv", index_col="patch_1")
    assert table["observed"].to_dict() == {900: 1.8, 300: 0.6}
    assert (tmp_path / "figures" / "limits.pdf").exists()
    assert "1 of the jobs failed" in page


def test_a_sweep_over_two_masses_gives_the_exclusion_contour(tmp_path):
    grid = [(a, b) for a in (100, 500, 900) for b in (10, 30, 50)]
    jobs = [
        job({"task.signal": f"{a}_{b}"}, np.exp((a + 10 * b) / 700 - 1), m1=a, m2=b)
        for a, b in grid
    ]
    write_sweep_report(tmp_path, jobs)
    lines = pd.read_csv(tmp_path / "measurement" / "exclusion.csv").query("limit == 'observed'")
    assert (lines["m1"] + 10 * lines["m2"]).to_numpy() == pytest.approx(700)
    assert_hepdata_accepts(tmp_path)
