from dataclasses import replace

import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.diagnostics.diagnosis import diagnose
from lf2i_lightning.report.page import Section
from lf2i_lightning.report.run import ASSUMPTION, write_report
from lf2i_lightning.report.summary import summary
from tests.diagnostics import cases
from tests.report.test_page import Page

# Markup, and mathtext that matplotlib would refuse to draw.
HOSTILE = r"<b>$\frac{$"
EVERY_REPORT = {"coverage", "sizes", "size_histograms", "statistic", "statistic_distribution"}


def report(folder, procedure, diagnosis, **options):
    path, *figures = write_report(folder, procedure, diagnosis, **options)
    page = Page(path)
    assert sum(link.startswith("data:image/png") for link in page.links) == len(figures)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert "b" not in page.tags
    assert ASSUMPTION in page.text
    return page.text, {figure.stem for figure in figures} ^ EVERY_REPORT


def test_a_failed_run_gets_every_figure_and_says_where_it_failed(tmp_path):
    space = lf.Space({HOSTILE: (-8, 8), "b": (-8, 8)})
    pairs = cases.gaussian_pairs(space, 1000, repeats=200)
    pairs = Pairs(pairs.theta, pairs.x, {HOSTILE: pairs.theta[:, 0] > 4})
    statistic = lf.Waldo(cases.GaussianPosterior(space, prior_sd=2))
    procedure = cases.chi_squared_procedure(statistic, space, pairs)
    losses = {"train_loss": [(1, 3.0), (2, 2.0)], "val_loss": [(2, 2.1)]}
    diagnosis = diagnose(procedure, pairs, [0.683, 0.9], alternatives={HOSTILE: procedure}, sets=30)
    extras = {"facts": {"notes": {"dropped": HOSTILE}}, "sections": [Section("Mine", "my words")]}
    text, figures = report(tmp_path, procedure, diagnosis, losses=losses, **extras)
    assert figures == {
        *("coverage_levels", "coverage_fixed_points", "coverage_map_1", "coverage_groups"),
        *("joint_region", "posterior", "loss", "health"),
    }
    for words in (
        "Verdict: fail",
        procedure.check.describe(),
        f"notes.dropped{HOSTILE}",
        "my words",
    ):
        assert words in text
    lines = summary(diagnosis.metrics() | {"seconds": {"training": 1.23}}).splitlines()
    assert lines[0].startswith("Verdict: fail")
    assert f"{diagnosis.metrics()['levels']['0.9']['worst_coverage']:.3f}" in lines[3]
    assert any("too narrow" in line for line in lines)
    assert lines[-1] == "Seconds: training 1.2"


def test_limits_that_lose_an_accepted_truth_are_warned_of(tmp_path, monkeypatch):
    space, rng = lf.Space({"mass": (0, 1e6)}), np.random.default_rng(0)
    theta = rng.lognormal(5, 2, (600, 1)).clip(max=1e6)
    pairs = Pairs(theta, theta + rng.normal(0, 3e3, theta.shape))
    procedure = cases.chi_squared_procedure(
        lf.Waldo(cases.GaussianMoments(space, width=3e3)), space, pairs
    )
    assert "Warning" not in summary(diagnose(procedure, pairs, [0.9], sets=200).metrics())

    invert = lf.Procedure.confidence_sets_at

    def misplaced(*arguments):
        return [replace(one, boxes=one.boxes + 1e5) for one in invert(*arguments)]

    monkeypatch.setattr(lf.Procedure, "confidence_sets_at", misplaced)
    diagnosis = diagnose(procedure, pairs, [0.9], sets=200)
    assert diagnosis.layout.variables["mass"].logarithmic
    assert diagnosis.metrics()["levels"]["0.9"]["lost_count"] == pytest.approx(180, abs=15)
    assert "Warning: The limits of" in summary(diagnosis.metrics())
    assert "Do not rely on the limits" in report(tmp_path, procedure, diagnosis)[0]


def test_a_bare_statistic_on_datasets_with_conditions(tmp_path):
    procedure, pairs = cases.noisy_datasets(noise=HOSTILE)
    text, figures = report(tmp_path, procedure, diagnose(procedure, pairs, [0.9], sets=100))
    assert figures == {"coverage_map_1", "coverage_map_2", "coverage_map_3"}
    assert "health" not in text


@pytest.mark.parametrize("continuous", [{}, {"e": (0, 6)}], ids=["alone", "beside_a_number"])
def test_a_categorical_parameter(tmp_path, continuous):
    space, rng = (
        lf.Space({"kind": [HOSTILE, "proton", "iron"], **continuous}),
        np.random.default_rng(0),
    )
    theta = np.c_[rng.integers(3, size=900), rng.uniform(0, 6, 900)][:, : len(space.names)]
    pairs = Pairs(theta, theta + rng.normal(0, 0.5, theta.shape))
    procedure = cases.regressed_procedure(lambda x, t: ((x - t) ** 2).sum(1), pairs, space, 30)
    text, figures = report(tmp_path, procedure, diagnose(procedure, pairs, [0.9], sets=60))
    assert figures == ({"coverage_map_1", "joint_region"} if continuous else set())
    assert ("mean size" if continuous else "mean label count") in text


def test_three_parameters_on_a_learned_support(tmp_path):
    rng = np.random.default_rng(0)
    theta = rng.normal(0, 3, (1200, 3)) @ [[1, 0.9, 0], [0, 0.5, 0], [0, 0, 1]] + [1e6, 0, 0]
    space = lf.Space.from_labels(theta[:600], ["a", "b", "c"])
    pairs = Pairs(theta, theta + rng.normal(size=theta.shape))
    statistic = lf.Waldo(cases.GaussianMoments(space))
    inside = pairs.take(np.flatnonzero(space.holds(theta[:200])))
    procedure = cases.chi_squared_procedure(statistic, space, inside)
    diagnosis = diagnose(procedure, pairs.take(np.arange(600, 1200)), [0.9], sets=5)
    text, figures = report(tmp_path, procedure, diagnosis)
    assert {"joint_region", "posterior", "coverage_map_3"} < figures
    assert "outside the space count as not covered" in text
