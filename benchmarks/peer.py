"""This package beside sbi with CatBoost, the route that lf2i takes, on the same On/Off pairs.

python -m benchmarks.peer                    # every row: about 20 minutes, nearly all the peer's
python -m benchmarks.peer training moments   # some rows
python -m benchmarks.peer --scale 0.1        # a tenth of the pairs

The peer gets sbi's NPE defaults, `sample_batched` with 1,000 draws, and CatBoost at the best of
its 25 settings, the search not being timed. Times are wall times; only `command` has imports.
"""

import argparse
import contextlib
import io
import json
import tempfile
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from catboost import CatBoostClassifier, CatBoostRegressor
from sbi.inference import FMPE, NPE
from sbi.utils import BoxUniform

import lf2i_lightning as lf
from benchmarks.estimators import mean_error, on_off_posterior, timed, train, uniform_pairs
from benchmarks.timing import SIZES, command
from lf2i_lightning.core.designs import lattice
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.diagnostics.diagnosis import diagnose
from lf2i_lightning.tasks.on_off import OnOff

TASK = OnOff()
SPACE = TASK.space
LEVELS = [0.683, 0.9, 0.95]
DRAWS = 1000
DEPTHS, ITERATIONS = [1, 3, 5, 7, 10], [100, 300, 500, 700, 1000]
QUIET = {"verbose": False, "allow_writing_files": False}
#: Observations on which errors are measured, and the θ at which each one's density is taken.
JUDGED, DENSITY_ROWS, DENSITY_NODES = 1000, 20, 400


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def sbi_posterior(method, pairs, columns):
    prior = BoxUniform(tensor(SPACE.lower[columns]), tensor(SPACE.upper[columns]))
    with seeded(0), contextlib.redirect_stdout(io.StringIO()):
        inference = method(prior, show_progress_bars=False)
        inference.append_simulations(tensor(pairs.theta[:, columns]), tensor(pairs.x))
        inference.train()
        return inference.build_posterior()


def sbi_moments(posterior, x):
    """μ's mean and variance, `(2, N)`."""
    parts = []
    for batch in tensor(x).split(100):
        mu = posterior.sample_batched((DRAWS,), batch, show_progress_bars=False)[..., 0]
        parts.append(torch.stack([mu.mean(0), mu.var(0)]))
    return torch.cat(parts, 1).double().numpy()


def best_setting(theta, values, level):
    """The depth and iterations with the least pinball loss on a held-out fifth."""
    cut, losses = len(theta) // 5, {}
    for depth in DEPTHS:
        model = quantile_model(level, depth, max(ITERATIONS)).fit(theta[cut:], values[cut:])
        for iterations in ITERATIONS:
            excess = values[:cut] - model.predict(theta[:cut], ntree_end=iterations)
            losses[depth, iterations] = np.mean(excess * (level - (excess < 0)))
    return min(losses, key=losses.get)


def quantile_model(level, depth, iterations):
    loss = f"Quantile:alpha={level}"
    return CatBoostRegressor(loss_function=loss, depth=depth, iterations=iterations, **QUIET)


def quality(theta, covered, lengths):
    cells = np.minimum(SPACE.to_unit(theta) * 3, 2).astype(int) @ [3, 1]
    lowest = min(covered[cells == cell].mean() for cell in np.unique(cells))
    return (
        f"90% sets cover {covered.mean():.3f} ({lowest:.3f} in the worst ninth of the space), "
        f"length {lengths.mean():.2f}"
    )


class Contest:
    """Each row gives (what, the peer's seconds, its accuracy, our seconds, our accuracy)."""

    def __init__(self, scale):
        self.scale = scale
        self.train, self.calibration, self.diagnostics = (
            uniform_pairs(TASK, round(count * scale), seed)
            for seed, count in enumerate([50_000, 30_000, 10_000])
        )
        self.judged = self.diagnostics.x[:JUDGED]
        self.trained = {}

    def ours(self, name):
        if name not in self.trained:
            steps = None if self.scale >= 1 else max(20, round(1000 * self.scale))
            self.trained[name] = timed(train, name, SPACE, self.train, steps=steps)
        return self.trained[name]

    @cached_property
    def npe(self):
        return timed(sbi_posterior, NPE, self.train, [0, 1])

    @cached_property
    def npe_moments(self):
        return timed(sbi_moments, self.npe[0], self.judged)

    def error(self, mean):
        return f"mean off by {mean_error(mean[:JUDGED], self.judged):.3f} sd"

    def job(self):
        yield ("whole job, s", *self.peer_job(), *self.our_job())

    def command(self):
        """A whole process, against sbi's training and its moments alone, timed on `JUDGED` rows."""
        splits = self.train, self.calibration, self.diagnostics
        sizes = [f"data.{name}={len(pairs)}" for name, pairs in zip(SIZES, splits, strict=True)]
        rows = len(self.calibration) + len(self.diagnostics)
        peer = self.npe[1] + self.npe_moments[1] * rows / len(self.judged)
        seconds = command("train.py", *sizes, "run_dir=run")[0]
        found = json.loads(Path("run/metrics.json").read_bytes())["levels"]["0.9"]
        ours = f"90% sets cover {found['coverage']:.3f}, length {found['mean_size']:.2f}"
        yield ("train.py, imports and report included, s", peer, "", seconds, ours)

    def training(self):
        flow, seconds = self.ours("flow")
        peer = self.npe[1], self.error(self.npe_moments[0][0])
        yield ("training a flow, s", *peer, seconds, self.error(flow.moments(self.judged)[0][:, 0]))

    def moments(self):
        (mean, _), seconds = self.npe_moments
        peer = 1e6 * seconds / len(mean), self.error(mean)
        many = np.resize(self.diagnostics.x, (round(1e6 * self.scale), 2))
        for name in ("flow", "flow_matching"):
            (mean, _), seconds = timed(self.ours(name)[0].moments, many)
            ours = 1e6 * seconds / len(many), self.error(mean[: len(self.judged), 0])
            yield (f"Waldo moments from {name}, µs each", *peer, *ours)

    def density(self):
        """log p(μ | x) on a grid for each observation, as inversion asks for it.

        The peer is trained on μ alone, which spares it the marginalisation and a dimension.
        """
        x = self.judged[: max(2, round(DENSITY_ROWS * min(self.scale, 1)))]
        nodes, exact = on_off_posterior(x)
        mu = np.tile(nodes, DENSITY_NODES // len(nodes))[:, None]
        posterior = sbi_posterior(FMPE, self.train, [0])
        statistic = lf.Posterior(self.ours("flow_matching")[0])

        def peer():
            rows = tensor(x).split(1)
            return torch.stack(
                [posterior.log_prob(tensor(mu), r, norm_posterior=False) for r in rows]
            )

        def ours():
            summary = statistic.summarize(torch.tensor(x))
            return -statistic.score(summary[:, None], torch.tensor(mu)[None])

        row = ["flow-matching density, µs each"]
        for values, seconds in (timed(peer), timed(ours)):
            found = values[:, : len(nodes)].exp().numpy()
            distance = abs(found - exact).sum(1).mean() * (nodes[1] - nodes[0]) / 2
            row += [1e6 * seconds / values.numel(), f"total variation {distance:.3f}"]
        yield row

    def our_job(self):
        estimator, seconds = self.ours("flow_matching")
        pairs, fresh = self.calibration, self.diagnostics

        def rest():
            procedure = lf.calibrate(
                lf.Waldo(estimator),
                SPACE,
                theta=pairs.theta,
                x=pairs.x,
                levels=LEVELS,
                training=self.train,
            )
            diagnose(procedure, fresh, LEVELS)
            return procedure

        procedure, more = timed(rest)
        lengths = procedure.confidence_sets(self.judged, 0.9).size
        covered = procedure.contains(fresh.x, fresh.theta[:, :1], 0.9)
        return seconds + more, quality(fresh.theta, covered, lengths)

    def peer_job(self):
        posterior, total = self.npe
        pairs, fresh = self.calibration, self.diagnostics
        (mean, variance), seconds = timed(sbi_moments, posterior, pairs.x)
        values = (mean - pairs.theta[:, 0]) ** 2 / variance
        (mean, variance), more = timed(sbi_moments, posterior, fresh.x)
        total += seconds + more
        mu, nu = np.linspace(SPACE.lower, SPACE.upper, 101).T

        def calibrate_and_diagnose(level, setting):
            model = quantile_model(level, *setting).fit(pairs.theta, values)
            # A set for μ must hold at every ν.
            critical = model.predict(lattice([mu, nu])).reshape(len(mu), -1).max(1)
            own = np.interp(fresh.theta[:, 0], mu, critical)
            covered = (mean - fresh.theta[:, 0]) ** 2 / variance <= own
            if not covered.all():
                CatBoostClassifier(iterations=100, **QUIET).fit(fresh.theta, covered)
            inside = (mean[:JUDGED, None] - mu) ** 2 / variance[:JUDGED, None] <= critical
            return quality(fresh.theta, covered, np.trapezoid(inside.astype(float), mu))

        setting, found = best_setting(pairs.theta, values, 0.9), {}
        for level in LEVELS:
            found[level], seconds = timed(calibrate_and_diagnose, level, setting)
            total += seconds
        return total, found[0.9]


ROWS = ["job", "command", "training", "moments", "density"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=ROWS, help=f"among {ROWS}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of pairs")
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"the rows are {ROWS}; got {sorted(unknown)}")
    warnings.filterwarnings("ignore", "Capping max_sampling_batch_size")
    contest = Contest(given.scale)
    print("| work | the peer | its accuracy | ours | our accuracy | ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    # sbi writes its logs into the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for row in given.rows:
            for what, peer, theirs, own, ours in getattr(contest, row)():
                cells = [what, f"{peer:,.1f}", theirs, f"{own:,.2f}", ours, f"{peer / own:,.0f}×"]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
