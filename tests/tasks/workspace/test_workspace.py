import numpy as np
import pyhf
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.statistics.profile_likelihood import ProfileLikelihood
from lf2i_lightning.tasks.workspace import WorkspaceTask
from tests.workspaces import (
    every_modifier,
    modifier,
    one_bin,
    patch_set,
    sample,
    signal,
    workspace,
    written,
)


def task_of(folder, background, patch=None, **options):
    patch = None if patch is None else written(folder / "patch.json", patch)
    return WorkspaceTask(written(folder / "background.json", background), patch, **options)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return task_of(tmp_path_factory.mktemp("workspace"), every_modifier(), signal(2.0, 6.0))


def test_the_likelihood_and_the_counts_are_pyhfs(task):
    likelihood, model = task.log_likelihood, task.log_likelihood.model
    theta = task.prior.within(task.space).sample(40, 0)
    whole = likelihood.whole(theta)
    x = np.tile(task.observation, (len(theta), 1))
    exact = np.array([model.logpdf(row, task.observation)[0] for row in whole])
    assert np.ptp(likelihood(x, theta) - exact) < 1e-8
    counts = np.array([model.expected_actualdata(row) for row in whole])
    assert likelihood.profiler.rates(whole).counts == pytest.approx(counts, rel=3e-3)
    assert task.space.names[0] == "mu"
    assert not {"held", "few[1]"} & set(task.space.names)


def test_toys_have_pyhfs_means_and_widths(task):
    theta = task.log_likelihood.fit(task.observation[None], 1.0)
    pdf = task.log_likelihood.model.make_pdf(task.log_likelihood.whole(theta)[0])
    np.random.seed(0)
    theirs, ours = pdf.sample((10_000,)), task.simulate(theta.repeat(10_000, 0))
    assert (abs(ours.mean(0) - theirs.mean(0)) < 0.06 * theirs.std(0)).all()
    assert ours.std(0) == pytest.approx(theirs.std(0), rel=0.05)
    assert len(task.columns) == ours.shape[1]


def test_the_statistic_and_the_asymptotic_limits_are_pyhfs(task):
    model = task.log_likelihood.model
    fit = [getattr(model.config, f"suggested_{key}")() for key in ("init", "bounds", "fixed")]
    theta = task.log_likelihood.fit(task.observation[None], 1.0)
    x = task.simulate(theta.repeat(4, 0), np.random.default_rng(0))
    exact = [pyhf.infer.test_statistics.tmu_tilde(2.0, row, model, *fit) for row in x]
    found = ProfileLikelihood(task)(torch.tensor(x), torch.full((4, 1), 2.0))
    assert found.numpy() == pytest.approx(np.array(exact), abs=0.02)
    limits = task.asymptotics.upper_limits(0.95)
    assert pyhf.infer.hypotest(limits[0], task.observation, model) == pytest.approx(0.05, rel=0.03)
    _, band = pyhf.infer.hypotest(limits[2], task.observation, model, return_expected_set=True)
    assert band[1] == pytest.approx(0.05, rel=0.03)


def test_a_fit_crosses_the_flat_side_of_a_one_sided_variation(tmp_path):
    shower = modifier("shower", "histosys", {"hi_data": [12.0], "lo_data": [4.0]})
    background = workspace({"region": [sample("background", [4.0], shower)]}, {"region": [20]})
    likelihood = task_of(tmp_path, background, signal(1.0)).log_likelihood
    x, grid = np.array([[20, -1.5]]), np.linspace([0, -5], [0, 5], 501)
    best = grid[likelihood(x.repeat(len(grid), 0), grid).argmax()]
    assert best[1] > 0
    assert likelihood.fit(x, 0)[0] == pytest.approx(best, abs=0.03)


@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_a_bin_with_no_nuisance_has_the_exact_limit_at_any_scale(tmp_path, size):
    background = workspace({"region": [sample("background", [3.0])]}, {"region": [1]})
    task = task_of(tmp_path, background, signal(size))
    options = {"simulator": task.simulator(), "log_likelihood": task.log_likelihood}
    measurement = lf.measure(ProfileLikelihood(task), task.space, [1], budget=15_000, **options)
    assert measurement.upper_limit().observed * size == pytest.approx(3.643, rel=0.03)


def test_a_patch_set_is_searched_by_name_or_by_values(tmp_path):
    patches = patch_set(one_bin(), {(100, 1): signal(5.0), (200, 1): signal(10.0)})
    by_name, by_values = (
        task_of(tmp_path, one_bin(), patches, signal=each) for each in ("m200_w1", [100, 1])
    )
    assert by_name.point == {"mass": 200, "width": 1}
    assert by_values.space.upper[0] == pytest.approx(2 * by_name.space.upper[0], rel=0.1)


SET = patch_set(one_bin(), {(100, 1): signal(5.0), (200, 1): signal(10.0)})


@pytest.mark.parametrize(
    ("background", "patch", "options", "message"),
    [
        ("{", None, {}, "not valid JSON"),
        ('{"channels": NaN}', None, {}, "holds NaN"),
        (signal(1.0), None, {}, "no HistFactory workspace"),
        ({"channels": []}, None, {}, "not a valid workspace"),
        (one_bin(), None, {}, "add a signal with task.patch"),
        (one_bin(-1), signal(1.0), {}, "none negative"),
        (one_bin(), signal(1.0, 2.0), {}, "needs 2 observed counts"),
        (one_bin(), signal(0.0), {}, "signal is empty"),
        (one_bin(), signal(1.0) * 2, {}, "two samples of one name"),
        (one_bin(), [{"op": "remove", "path": "/channels/7"}], {}, "doesn't apply"),
        (one_bin(), {"op": "add"}, {}, "neither a JSON patch"),
        (one_bin(), signal(1.0), {"measurement": "other"}, r"one of \['fit'\]"),
        (one_bin(), SET, {}, "one of the 2 patches .* m100_w1, m200_w1"),
        (one_bin(49), SET, {"signal": "m100_w1"}, "digest"),
    ],
)
def test_a_bad_workspace_or_patch_is_named(tmp_path, background, patch, options, message):
    with pytest.raises(lf.InputError, match=message):
        task_of(tmp_path, background, patch, **options)
