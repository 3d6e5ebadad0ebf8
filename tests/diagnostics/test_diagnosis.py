import json

import numpy as np
import pytest
import torch
from scipy.stats import norm

import lf2i_lightning as lf
from lf2i_lightning.core.pairs import Pairs, StoredRows
from lf2i_lightning.diagnostics.diagnosis import diagnose
from tests.binomial import NEARBY, binomial
from tests.diagnostics import cases
from tests.diagnostics.cases import GaussianMoments, GaussianPosterior, gaussian_pairs

LINE = lf.Space({"t": (-10, 10)})


def test_an_exact_procedure_has_its_known_coverage_and_length():
    space = lf.Space({"t": (-1000, 1000)})
    procedure = cases.chi_squared_procedure(lf.Waldo(GaussianMoments(space)), space)
    pairs = gaussian_pairs(space, 4000, repeats=1500)
    metrics = diagnose(procedure, pairs, [0.9, 0.683], sets=200).metrics()
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
    assert list(metrics["methods"]) == ["LF2I", "Prediction (χ²)"]
    for level in (0.683, 0.9):
        figures = metrics["levels"][str(level)]
        assert (figures["count"], figures["size_count"]) == (4000, 200)
        assert figures["coverage"] == binomial(level, 4000)
        # Sets at the fixed points, which are on the faces, would be half as long.
        assert figures["mean_size"] == pytest.approx(2 * norm.ppf((1 + level) / 2), rel=0.02)
        assert not figures["worst"]["beyond_chance"]


def test_uncalibrated_sets_fail_far_from_the_prior_and_calibrated_ones_do_not():
    statistic = lf.Waldo(GaussianPosterior(LINE, prior_sd=2))
    pairs = gaussian_pairs(LINE, 6000, seed=1)
    procedure = cases.regressed_procedure(statistic, pairs, LINE, steps=400)
    metrics = diagnose(
        procedure, gaussian_pairs(LINE, 20_000, repeats=3000), [0.9], sets=50
    ).metrics()
    worst = {name: one["levels"]["0.9"]["worst"] for name, one in metrics["methods"].items()}
    ours = worst.pop("LF2I")
    assert ours["coverage"] == binomial(0.9, ours["count"], NEARBY * 6000, among=12)
    assert set(worst) == {"Prediction (χ²)", "Credible"}
    for one in worst.values():
        assert one["where"] in ("t = -10", "t = 10")
        assert one["coverage"] == binomial(norm.sf(2.5 - 1.645 / np.sqrt(0.8)), 3000, among=2)
        assert one["beyond_chance"]


def test_chi_squared_sets_are_seen_to_fail_in_a_corner_of_on_off():
    procedure, pairs = cases.on_off_with_chi_squared()
    metrics = diagnose(procedure, pairs, [0.9], sets=30).metrics()
    figures, points = metrics["methods"]["LF2I"]["levels"]["0.9"], metrics["fixed_points"]
    assert figures["coverage"] == binomial(0.91, 6000)
    corner = list(zip(points["mu"], points["nu"], strict=True)).index((0, 1.4))
    assert figures["fixed_points"]["coverage"][corner] == binomial(0.684, 600)
    assert figures["worst"]["beyond_chance"]
    assert figures["worst_coverage"] == binomial(0.684, figures["worst"]["count"])


def test_a_posterior_statistic_is_shown_beside_prediction_sets_and_alternatives():
    estimator = GaussianPosterior(LINE)
    narrow = cases.chi_squared_procedure(lf.Waldo(GaussianMoments(LINE, width=0.5)), LINE)
    procedure = cases.regressed_procedure(lf.Posterior(estimator), gaussian_pairs(LINE, 500), LINE)
    pairs = gaussian_pairs(LINE, 1500, seed=1)
    methods = diagnose(procedure, pairs, [0.9], alternatives={"narrow": narrow}, sets=30).methods
    rates = {name: one.coverage[0.9].overall.coverage for name, one in methods.items()}
    exact = dict.fromkeys(["Prediction", "Credible"], binomial(0.9, 1500))
    assert rates == exact | {"LF2I": binomial(0.9, 1500, 500), "narrow": binomial(0.589, 1500)}


def test_rows_on_disk_are_summarised_once_and_give_the_same_metrics():
    estimator, pairs = GaussianMoments(LINE), gaussian_pairs(LINE, 300)
    procedure = cases.chi_squared_procedure(lf.Waldo(estimator), LINE)
    validation = gaussian_pairs(LINE, 50, seed=2)
    expected = diagnose(procedure, pairs, [0.9], validation=validation).metrics()
    estimator.rows_read, stored = 0, Pairs(pairs.theta, StoredRows(pairs.x, np.arange(300)))
    assert diagnose(procedure, stored, [0.9], validation=validation).metrics() == expected
    assert estimator.rows_read == 300 + 50


def test_groups_are_counted_and_labels_outside_the_space_are_not_covered():
    procedure = cases.chi_squared_procedure(lf.Waldo(GaussianMoments(LINE)), LINE)
    theta = np.linspace(0.01, 12.49, 500)[:, None]
    groups = {"inside": theta[:, 0] < 10, "beyond": theta[:, 0] > 10, "none": [False] * 500}
    metrics = diagnose(procedure, Pairs(theta, theta, groups), [0.9], sets=30).metrics()
    found = {name: (one["coverage"], one["count"]) for name, one in metrics["groups"].items()}
    assert found == {"inside": (1, 400), "beyond": (0, 100), "none": (None, 0)}
    assert metrics["levels"]["0.9"]["coverage"] == 0.8
    assert metrics["diagnostic_pairs"]["outside_space"] == 100


def test_a_failure_at_one_dataset_size_or_condition_is_located():
    procedure, pairs = cases.noisy_datasets(count=4000)
    metrics = diagnose(procedure, pairs, [0.9], sets=30).metrics()
    assert list(metrics["variables"]) == ["t", "noise", "dataset size n"]
    assert list(metrics["methods"]) == ["LF2I", "χ²"]
    curves = metrics["methods"]["LF2I"]["levels"]["0.9"]["curves"]
    assert curves["dataset size n"]["coverage"] == [binomial(0.814, 2000), binomial(0.976, 2000)]
    assert curves["noise"]["coverage"][-1] < curves["noise"]["coverage"][0] - 0.1
    assert metrics["levels"]["0.9"]["worst"]["where"].endswith("noise ≤ 2, dataset size n = 1")


def test_a_users_module_gets_tensors_and_never_sees_invalid_rows():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.eye(1))

        def moments(self, x):
            return torch.distributions.Normal(x @ self.gain, 1).mean, torch.ones_like(x)

        def log_prob(self, theta, x):
            return torch.distributions.Normal(x @ self.gain, 1).log_prob(theta)[:, 0]

        def sample(self, x, count, seed=0):
            noise = torch.randn(len(x), count, 1, generator=torch.Generator().manual_seed(seed))
            return (x @ self.gain)[:, None] + noise

    procedure = cases.chi_squared_procedure(lf.Waldo(Model(), LINE), LINE)
    pairs = gaussian_pairs(LINE, 1000)
    pairs.x[::2] = np.nan
    metrics = diagnose(procedure, pairs, [0.9], sets=200).metrics()
    assert metrics["diagnostic_pairs"]["invalid"] == 500
    assert metrics["health"]["parameters"]["t"]["pull_rms"] == pytest.approx(1, abs=0.1)
    for name in ("LF2I", "Credible"):
        figures = metrics["methods"][name]["levels"]["0.9"]
        assert 2 * figures["coverage"] == binomial(0.9, 500)
        assert figures["mean_size"] == pytest.approx(3.1, abs=0.15)


def test_an_estimator_of_more_parameters_than_are_tested_keeps_its_own_order():
    bounds = {"a": (-9, 9), "b": (100, 120)}
    space = lf.Space(bounds, interest=["b"])
    procedure = cases.chi_squared_procedure(
        lf.Waldo(GaussianPosterior(lf.Space(bounds)), space), space
    )
    metrics = diagnose(procedure, gaussian_pairs(space, 500), [0.9], sets=30).metrics()
    assert metrics["health"]["findings"] == []
    assert "Credible" not in metrics["methods"]


def test_bad_requests_are_refused():
    procedure = cases.chi_squared_procedure(lf.Waldo(GaussianMoments(LINE)), LINE)
    pairs = gaussian_pairs(LINE, 10)
    with pytest.raises(ValueError, match="between 0 and 1"):
        diagnose(procedure, pairs, [90])
    with pytest.raises(ValueError, match="one labelled pair"):
        diagnose(procedure, pairs.take(np.arange(0)), [0.9])
    with pytest.raises(ValueError, match="are taken"):
        diagnose(procedure, pairs, [0.9], alternatives={"LF2I": procedure})
