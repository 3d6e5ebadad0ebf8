"""`python train.py`, as a newcomer types it."""

import subprocess
import sys

import numpy as np
from scipy.stats import poisson

import lf2i_lightning as lf
from tests.app.runs import ROOT


def test_the_default_run_covers_everywhere_by_enumeration_with_short_intervals(tmp_path):
    subprocess.run([sys.executable, ROOT / "train.py"], cwd=tmp_path, check=True)
    (run,) = tmp_path.glob("outputs/*/*")
    assert (run / "report.html").exists()
    procedure = lf.load(run)
    assert procedure.verdict == "pass"

    mu, nu = np.meshgrid(np.linspace(0, 5, 21), np.linspace(0.6, 1.4, 11), indexing="ij")
    on = poisson.pmf(np.arange(260), (70 * nu + 15 * mu)[..., None])
    off = poisson.pmf(np.arange(260), 70 * nu[..., None])
    counts = np.argwhere(np.einsum("ijk,ijl->kl", on, off) > 1e-6)
    mass = on[..., counts[:, 0]] * off[..., counts[:, 1]]
    assert mass.sum(-1).min() > 0.9995  # what is left out counts as not covered

    observed = procedure.observe(counts)
    inside = np.stack([procedure.contains(observed, [value], 0.9) for value in mu[:, 0]])
    assert (mass * inside[:, None]).sum(-1).min() >= 0.89
    assert (mass @ procedure.confidence_sets(observed, 0.9).size).mean() <= 2.30
