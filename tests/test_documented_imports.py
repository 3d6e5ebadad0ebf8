"""Every name that the manual shows, or that a released manual showed, can be imported."""

import re
from importlib import import_module
from inspect import ismodule

import pytest

from tests.manual import ROOT

PACKAGE = "lf2i_lightning"
#: What release 0.1.0 showed, in full or in short. Users' code has these: add, but never remove.
RELEASED = """
    ACORE
    BFF
    Categories
    ConfidenceSets
    InputError
    Pairs
    Posterior
    Procedure
    Simulator
    Space
    Space.from_labels
    Waldo
    cal_pit.CalPIT
    calibrate
    calibrators
    calibrators.base.Calibrator
    calibrators.base.Calibrator.fit
    calibrators.base.Calibrator.validate
    calibrators.base.Null
    calibrators.chi_squared.ChiSquared
    calibrators.emulated.Emulated
    calibrators.monte_carlo.MonteCarlo
    calibrators.quantile_regression.QuantileRegression
    diagnostics.coverage.LocalCoverage
    diagnostics.diagnosis.diagnose
    diagnostics.layout.Layout
    RunError
    estimators.adapters.columns.Columns
    estimators.adapters.regressor.Regressor
    estimators.adapters.sbi.SbiPosterior
    estimators.adapters.zuko.ZukoFlow
    estimators.base.Estimator
    estimators.flow.Flow
    load
    networks.convolution.ResidualCNN
    priors.Frequencies
    priors.Product
    protocols.Statistic
    report.coverage.coverage_curves
    report.page.Section
    report.run.write_report
    storage
    storage.load
    tasks.base.Task
    tasks.galaxy.Galaxy
    tasks.muon.features.compute_features
    tasks.muon.simulation.simulate_events
    training
    training.callbacks.Calibrate
    training.callbacks.Diagnose
    training.datamodule.PairsDataModule
    training.module.EstimatorModule
    training.stopping.StopWhenOverfitting
    training.weights.BestWeights
"""


def shown(text):
    """The names in imports, in dotted paths, after `lf.`, and in paths of source files."""
    imports = rf"from {PACKAGE}([\w.]*) import (\([^)]*\)|[\w, ]+)"
    for module, names in re.findall(imports, text):
        for name in re.findall(r"(\w+)(?: as \w+)?", names):
            yield f"{module}.{name}".lstrip(".")
    yield from re.findall(rf"\b(?:{PACKAGE}|lf)\.(\w+(?:\.\w+)*)", text)
    for path in re.findall(rf"\b{PACKAGE}/([\w/]+)\.py\b", text):
        yield path.removesuffix("/__init__").replace("/", ".")


def documented():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    return sorted({name for page in pages for name in shown(page.read_text(encoding="utf-8"))})


def resolve(name):
    """As `from a.b import c` does: modules by their own import path, and then attributes."""
    path, parts = PACKAGE, name.split(".")
    found = import_module(path)
    while parts:
        path = f"{path}.{parts[0]}"
        try:
            found = import_module(path)
        except ModuleNotFoundError as error:
            if error.name != path:
                raise
            break
        parts.pop(0)
    for part in parts:
        found = getattr(found, part)
        assert not ismodule(found), f"{path} is only an attribute, which `import` can't find"
    return found


@pytest.mark.parametrize("name", documented())
def test_a_documented_name_imports(name):
    resolve(name)


@pytest.mark.parametrize("name", RELEASED.split())
def test_a_released_name_still_imports(name):
    resolve(name)


def test_each_way_of_showing_a_name_is_found():
    text = """
        from lf2i_lightning import storage
        from lf2i_lightning.a import B, C as D
        `lf.load(run)`, `lf2i_lightning.e.F` and [this](../lf2i_lightning/g/h.py).
    """
    assert set(shown(text)) == {"storage", "a", "a.B", "a.C", "load", "e.F", "g.h"}
    assert documented()
