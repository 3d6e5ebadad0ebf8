"""Models from the real libraries, against those libraries' own answers."""

import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
import zuko
from sbi.inference.posteriors import DirectPosterior, VectorFieldPosterior
from sbi.neural_nets import (
    classifier_nn,
    likelihood_nn,
    posterior_flow_nn,
    posterior_nn,
    posterior_score_nn,
)
from sbi.utils import BoxUniform
from sklearn.linear_model import BayesianRidge, LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.estimators.adapters.columns import Columns
from lf2i_lightning.estimators.adapters.regressor import Regressor
from lf2i_lightning.estimators.adapters.sbi import SbiPosterior
from lf2i_lightning.estimators.adapters.zuko import ZukoFlow
from lf2i_lightning.inference.formats.format_1 import migrate
from tests.estimators.fitted import SPACE, pairs

THETA, X = pairs(200)
WIDE = lf.Space({"b": (-12, 12), "a": (-12, 12)})
PRIOR = BoxUniform(torch.tensor(WIDE.lower).float(), torch.tensor(WIDE.upper).float())
with seeded(0):
    LABELS, CONTEXT = torch.randn(2, 200, 2)


def test_a_regressors_outputs_follow_the_space_and_come_back_interest_first(tmp_path):
    model = LinearRegression().fit(pd.DataFrame(X, columns=list("uvw")), THETA)
    adapter = Regressor(model, SPACE, variance=[4, 9])
    mean, covariance = adapter.moments(X)
    np.testing.assert_allclose(mean, (X @ model.coef_.T + model.intercept_)[:, ::-1])
    np.testing.assert_array_equal(covariance[0], np.diag([9, 4]))
    storage.save(lf.Waldo(adapter), tmp_path, "waldo")
    loaded = storage.load(tmp_path, "waldo", {"model": model}).estimator
    np.testing.assert_array_equal(loaded.moments(X)[1], covariance)


def test_a_regressors_own_sd_is_used():
    model = BayesianRidge().fit(X, THETA[:, 1])
    variance = Regressor(model, SPACE).moments(X)[1][:, 0, 0]
    np.testing.assert_allclose(variance, model.predict(X, return_std=True)[1] ** 2)


def scaled(model):
    return make_pipeline(StandardScaler(), "passthrough", model)


@pytest.mark.parametrize(
    "wrap",
    [
        scaled,
        lambda model: make_pipeline(scaled(model)),
        lambda model: GridSearchCV(scaled(model), {"bayesianridge__tol": [1e-3]}, cv=2),
        lambda model: scaled(MultiOutputRegressor(model)),
    ],
)
def test_the_sd_of_a_wrapped_regressor_is_used(wrap):
    model = wrap(BayesianRidge())
    model.fit(X, THETA if "MultiOutput" in repr(model) else THETA[:, 1])
    mean, sd = scaled(BayesianRidge()).fit(X, THETA[:, 1]).predict(X, return_std=True)
    found = Regressor(model, SPACE).moments(X)
    np.testing.assert_allclose([found[0][:, 0], found[1][:, 0, 0]], [mean, sd**2])


def test_a_pipeline_with_no_sd_still_gives_its_mean():
    model = scaled(LinearRegression()).fit(X, THETA[:, 1])
    np.testing.assert_allclose(Regressor(model, SPACE).moments(X)[0][:, 0], model.predict(X))


def as_in_format_1(kind, model, space):
    return storage.Saveable.kinds[migrate({"class": kind, "arguments": {}})["class"]](model, space)


def test_a_format_1_run_keeps_the_variance_that_it_was_calibrated_with():
    bare, piped = (
        model.fit(X, THETA[:, 1]) for model in (BayesianRidge(), scaled(BayesianRidge()))
    )
    assert (as_in_format_1("Regressor", piped, SPACE).moments(X)[1] == 6**2 / 12).all()
    expected = Regressor(bare, SPACE).moments(X)[1]
    assert (as_in_format_1("Regressor", bare, SPACE).moments(X)[1] == expected).all()


def test_a_models_columns_in_another_order_are_refused():
    frame = pd.DataFrame(X, columns=list("uvw"))
    adapter = Regressor(LinearRegression().fit(frame, THETA), SPACE)
    np.testing.assert_array_equal(adapter.moments(frame)[0], adapter.moments(X)[0])
    with pytest.raises(lf.InputError, match="in that order"):
        adapter.moments(frame[list("wvu")])
    with pytest.raises(lf.InputError, match="in that order"):
        lf.calibrate(lf.Waldo(adapter), SPACE, theta=THETA, x=frame[list("wvu")])


@pytest.mark.parametrize("name", ["maf", "mdn", "zuko_nsf"])
def test_an_sbi_likelihood_is_not_taken_for_a_posterior(name):
    likelihood = likelihood_nn(name, hidden_features=8)(LABELS, CONTEXT)
    with pytest.raises(lf.InputError, match="could be a likelihood"):
        SbiPosterior(likelihood, WIDE)
    assert as_in_format_1("SbiPosterior", likelihood, WIDE).size == 2
    x = torch.cat([CONTEXT, LABELS], 1)
    assert SbiPosterior(posterior_nn(name, hidden_features=8)(LABELS, x), WIDE).size == 2


def test_an_sbi_ratio_is_not_taken_for_a_posterior():
    with pytest.raises(lf.InputError, match="NPE, FMPE or NPSE"):
        SbiPosterior(classifier_nn("mlp")(LABELS, CONTEXT), WIDE)


def test_xgboost_gives_the_mean_and_a_second_model_the_variance():
    mean = xgboost.XGBRegressor(n_estimators=5, n_jobs=1).fit(X, THETA[:, 1])
    spread = xgboost.XGBRegressor(n_estimators=5, n_jobs=1).fit(X, 1 + X[:, 0] ** 2)
    found = Regressor(mean, SPACE, spread.get_booster()).moments(X)
    np.testing.assert_array_equal(found[0][:, 0], mean.predict(X))
    np.testing.assert_array_equal(found[1][:, 0, 0], spread.predict(X))


def test_a_torch_module_runs_without_dropout_and_may_give_variances():
    class Model(torch.nn.Sequential):
        def forward(self, x):
            mean = super().forward(x)
            return mean, mean.exp()

    model = Model(torch.nn.Linear(3, 1), torch.nn.Dropout())
    mean, covariance = Regressor(model, SPACE).moments(X)
    np.testing.assert_array_equal(mean, model[0](torch.tensor(X).float()).detach())
    np.testing.assert_allclose(covariance[:, 0], np.exp(mean), rtol=1e-6)


def test_columns_may_lie_anywhere_and_hold_sds():
    mean, covariance = Columns(SPACE, means=[2], variances=[0], sd=True).moments(
        [[3, 9, 1], [-3, 9, 1]]
    )
    assert (mean[0, 0], covariance[0, 0, 0]) == (1, 9)
    assert np.isnan(covariance[1, 0, 0])


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: Regressor(object(), SPACE), "predict"),
        (lambda: Regressor(abs, SPACE, variance=-1), "positive"),
        (lambda: Regressor(abs, SPACE).moments(X), "gives 3 parameters"),
        (lambda: SbiPosterior(LinearRegression(), SPACE), "NPE, FMPE or NPSE"),
        (lambda: ZukoFlow(zuko.flows.MAF(1, 3), SPACE).moments(X), "interest_only"),
        (lambda: Columns(SPACE, (1,)), "variances in"),
        (lambda: Columns(SPACE, means=["z"]), "number one column"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(use, cause):
    with pytest.raises(lf.InputError, match=cause):
        use()


def assert_is_the_law(adapter, draws, log_prob, tolerance):
    """`draws` and `log_prob` are the library's own, for the first row of the context."""
    mean, covariance = adapter.moments(CONTEXT[:3])
    sd = draws.std(0).numpy()
    np.testing.assert_allclose((mean[0] - draws.mean(0).numpy()) / sd, 0, atol=0.25)
    np.testing.assert_allclose(covariance[0].diagonal() ** 0.5, sd, rtol=0.2)
    np.testing.assert_allclose(adapter.moments(CONTEXT[2:3])[0], mean[2:], atol=1e-4)
    np.testing.assert_allclose(adapter.log_prob(LABELS[:4], CONTEXT[:1]), log_prob, atol=tolerance)


@pytest.mark.parametrize("kind", [zuko.flows.NSF, zuko.flows.CNF, zuko.mixtures.GMM])
def test_a_zuko_law_keeps_its_density_and_moments(kind):
    with seeded(0), torch.no_grad():
        model = kind(2, 2, hidden_features=[8])
        law = model(CONTEXT[0])
        assert_is_the_law(
            ZukoFlow(model, WIDE), law.sample((2000,)), law.log_prob(LABELS[:4]), 5e-3
        )


def test_a_flows_nuisance_is_integrated_out():
    with seeded(0), torch.no_grad():
        model = zuko.flows.MAF(2, 2, hidden_features=[8])
        b = torch.linspace(-12, 12, 2001)
        joint = model(CONTEXT[0]).log_prob(torch.stack([b, 0 * b + 0.5], 1))
    found = ZukoFlow(model, lf.Space(WIDE.bounds, ["a"])).log_prob([0.5], CONTEXT[:1])
    assert found.item() == pytest.approx(torch.trapezoid(joint.exp(), b).log().item(), abs=0.01)


@pytest.mark.parametrize("name", ["maf", "mdn", "zuko_nsf"])
def test_an_sbi_density_keeps_its_density_and_moments(name):
    # Deeper untrained flows spill over the bounds, where the adapter truncates them.
    depth = {} if name == "mdn" else {"num_transforms": 2}
    with seeded(0), torch.no_grad():
        network = posterior_nn(name, hidden_features=8, **depth)(LABELS, CONTEXT).eval()
        draws = network.sample((2000,), CONTEXT[:1])[:, 0]
        log_prob = network.log_prob(LABELS[:4, None], CONTEXT[:1])[:, 0]
    assert_is_the_law(SbiPosterior(DirectPosterior(network, PRIOR), WIDE), draws, log_prob, 1e-5)


@pytest.mark.parametrize("builder", [posterior_flow_nn, posterior_score_nn])
def test_sbis_flow_matching_and_diffusion_keep_their_density_and_moments(builder):
    with seeded(0):
        network = builder(hidden_features=16, num_layers=1)(LABELS, CONTEXT)
        posterior = VectorFieldPosterior(network, PRIOR, sample_with="ode")
        draws = posterior.sample((500,), x=CONTEXT[:1], show_progress_bars=False)
        log_prob = posterior.log_prob(LABELS[:4], x=CONTEXT[:1], norm_posterior=False)
    assert_is_the_law(SbiPosterior(posterior, WIDE), draws, log_prob, 0.15)
