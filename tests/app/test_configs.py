"""Every option of every group composes, and makes its objects."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest
import yaml
from hydra import compose, initialize_config_dir
from hydra.utils import get_object

from lf2i_lightning.app.building import build_parts, with_defaults
from lf2i_lightning.app.settings import flatten, resolve
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.app.train.fit import Pipeline
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.core.errors import InputError
from tests.app.runs import ROOT
from tests.workspaces import one_bin, signal, written

CONF = ROOT / "conf"
OPTIONS = sorted(f"{path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml"))
SMALL = ["data.train=100", "data.calibration=2000", "data.diagnostics=100"]
TABLE = ["data.path=cat.csv", "data.parameters=[z]", "data.features=[u]"]
FUNCTION = ["task.function=numpy.random:normal", "task.bounds={mu:[0,1]}"]
WORKSPACE = ["experiment=workspace", "task.path=bkg.json", "task.patch=sig.json"]
# What an option needs beside it. Any other must work with the default experiment.
COMPANIONS = {
    "calibrator=none": ["measurement=limit"],
    "data=table": ["experiment=table", *TABLE],
    "data=muon": ["experiment=muon"],
    "data.granularity": ["experiment=muon"],
    "embedding=cnn": ["experiment=muon", "data.granularity=full"],
    "estimator=cnn": ["experiment=muon", "data.granularity=full"],
    "estimator=none": ["experiment=feldman_cousins"],
    "estimator=odds": ["statistic=acore"],
    "experiment=simulator": FUNCTION,
    "experiment=table": TABLE,
    "prior=log_uniform": ["prior.parameters=[nu]"],
    "statistic=acore": ["estimator=odds"],
    "statistic=bff": ["estimator=odds"],
    "statistic=poisson_ratio": ["experiment=feldman_cousins"],
    "task=cosmic_ray": ["statistic=auto"],
    "task=function": FUNCTION,
    **dict.fromkeys(["task=workspace", "statistic=profile_likelihood"], WORKSPACE),
    "experiment=workspace": WORKSPACE[1:],
}
NEED_A_DOWNLOAD = ("data=gaia_coefficients", "data=gaia_spectra", "experiment=stellar")


@pytest.mark.parametrize("option", OPTIONS)
def test_an_option_composes_and_instantiates(typed_in, option):
    z = np.random.default_rng(0).uniform(size=(3000, 2))
    pd.DataFrame(z, columns=["z", "u"]).to_csv("cat.csv", index=False)
    written("bkg.json", one_bin()), written("sig.json", signal(10.0))
    companions = COMPANIONS.get(option) or COMPANIONS.get(option.partition("=")[0], [])
    # Muon events are slow to simulate, and building the parts reads the calibration pairs.
    is_muon = "muon" in " ".join([option, *companions])
    few = ["data.train=20", "data.calibration=100", "levels=[0.683]"] if is_muon else []
    with initialize_config_dir(str(CONF), version_base="1.3"):
        settings = resolve(compose("train", [option, *companions, *SMALL, *few, "run_dir=run"]))
    for key, target in flatten(settings).items():
        if key.endswith("_target_"):
            assert callable(get_object(target))
    if option in NEED_A_DOWNLOAD:
        with pytest.raises(InputError, match="there is no file"):
            build_parts(settings)
        return
    parts = build_parts(settings)
    assert callable(parts.method.statistic)
    with Pipeline(settings, parts, RunFolder("run", {}, False), Stages()) as fit:
        assert fit.trainer.max_epochs % fit.trainer.check_val_every_n_epoch == 0


@pytest.mark.parametrize("group", ["estimator", "embedding", "optimizer", "scheduler"])
def test_no_file_repeats_a_default_of_python(group):
    for path in CONF.glob(f"{group}/*.yaml"):
        file = yaml.safe_load(path.read_text("utf-8")) or {}
        node = file.get("estimator") or file
        if "_target_" not in node:
            continue
        target = get_object(node["_target_"])
        arguments = inspect.signature(target.__init__ if inspect.isclass(target) else target)
        for key, argument in arguments.parameters.items():
            if key in node and argument.default not in (None, argument.empty):
                default = json.loads(json.dumps(argument.default))
                assert node[key] != default, f"{path.name}: {key}"
                assert node[key] is not None or with_defaults(node)[key] == default


@pytest.mark.parametrize("group", ["task", "data"])
def test_a_problem_is_the_same_from_its_file_as_from_python(group):
    """These files keep their numbers, which `--help` shows and other keys refer to."""
    for path in CONF.glob(f"{group}/*.yaml"):
        node = yaml.safe_load(path.read_text("utf-8"))
        if "_target_" not in node:
            continue
        defaults = with_defaults(dict.fromkeys(node) | {"_target_": node["_target_"]})
        for key, default in defaults.items():
            is_reference = "${" in str(node[key])
            assert is_reference or default in (None, node[key]), f"{path.name}: {key}"
