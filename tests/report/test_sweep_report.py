import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.diagnostics.diagnosis import diagnose
from lf2i_lightning.report.pooling import settings_of
from lf2i_lightning.report.sweep import write_sweep_report
from tests.binomial import binomial
from tests.diagnostics import cases
from tests.report.test_page import Page


@pytest.fixture(scope="module")
def jobs():
    space, found = lf.Space({"t": (-50, 50)}), []
    for name, width in (("<b>$^^$", 1.0), ("narrow", 0.5)):
        statistic = lf.Waldo(cases.GaussianMoments(space, width=width))
        procedure = cases.chi_squared_procedure(statistic, space)
        for seed in (0, 1):
            pairs = cases.gaussian_pairs(space, 3000, seed)
            metrics = diagnose(procedure, pairs, [0.9], sets=150, seed=seed).metrics()
            found.append(({"model": name, "seed": seed}, metrics))
    return found


def test_seeds_are_pooled(jobs):
    exact, narrow = settings_of(jobs)
    assert (exact.varied, len(exact.runs)) == ({"model": "<b>$^^$"}, 2)
    each = [run["levels"]["0.9"] for run in narrow.runs]
    pooled = narrow.figures("0.9")
    assert pooled["coverage"] == pytest.approx(np.mean([one["coverage"] for one in each]))
    assert pooled["error"] >= 0.99 * each[0]["error"] / np.sqrt(2)
    assert pooled["worst"]["coverage"] == min(one["worst_coverage"] for one in each)
    coverage, size = narrow.curves("0.9")["t"]
    assert coverage.values == binomial(0.589, 600, among=10)
    assert size.values[1:-1] == pytest.approx(np.full(8, 1.645), rel=0.01)


def test_seeds_that_disagree_widen_the_error(jobs):
    (mixed,) = settings_of([({"seed": seed}, jobs[seed][1]) for seed in (0, 2)])
    assert 0.9 - 2 * mixed.figures("0.9")["error"] == binomial(0.589, 3000, 3000)


def test_the_report_compares_settings_and_lists_unfinished_jobs(tmp_path, jobs):
    page = Page(write_sweep_report(tmp_path, [*jobs, ({"model": "crashed", "seed": 0}, None)]))
    assert "b" not in page.tags
    assert "<b>$^^$2 inconclusive90%" in page.text
    assert "crashed1 unfinished" in page.text
    figures = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert {"against_model", "coverage_0_9", "size_0_9"} < figures


def test_a_sweep_with_no_finished_job_still_gets_its_table(tmp_path):
    assert "1 unfinished" in Page(write_sweep_report(tmp_path, [({"a": 1}, {})])).text
