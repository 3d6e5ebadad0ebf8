"""Accuracy and speed of the estimators, at their default settings, where the answer is known.

python -m benchmarks.estimators on_off two_moons --estimators flow --seeds 3
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
from omegaconf import OmegaConf
from scipy.special import softmax

import lf2i_lightning as lf
from lf2i_lightning.app.building import build
from lf2i_lightning.core.designs import lattice
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.tasks.on_off import OnOff
from lf2i_lightning.tasks.slcp import SLCP
from lf2i_lightning.tasks.two_moons import TwoMoons
from lf2i_lightning.training.datamodule import BATCH_SIZE, PairsDataModule
from lf2i_lightning.training.module import EstimatorModule, epochs_for
from lf2i_lightning.training.weights import BestWeights

CONF = Path(__file__).parents[1] / "conf"
TASKS = {"on_off": OnOff, "two_moons": TwoMoons, "slcp": SLCP}


def timed(work, *arguments, **options):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def uniform_pairs(task, count, seed):
    rng = np.random.default_rng(seed)
    theta = task.space.from_unit(rng.random((count, len(task.space.names))))
    return lf.Pairs(theta, task.draw(theta, rng).astype(float))


def train(name, space, pairs, seed=0, steps=None):
    """The estimator that `estimator=name` configures, trained as a run trains it."""
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    config = OmegaConf.load(CONF / "estimator" / f"{name}.yaml")
    optimizer = dict(config.get("optimizer", {}))
    with seeded(seed):
        estimator = build(OmegaConf.to_container(config.estimator))(space, pairs.x.shape[1:])
        configured = optimizer.pop("steps", None)
        batch_size = optimizer.pop("batch_size", BATCH_SIZE)
        data = PairsDataModule(pairs, batch_size, seed=seed)
        pl.Trainer(
            accelerator="cpu",
            max_epochs=epochs_for(
                steps or configured or estimator.steps_for(len(data.training)),
                len(data.training),
                batch_size,
            ),
            callbacks=[BestWeights()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(EstimatorModule(estimator, **optimizer), data)
    return estimator


def on_off_posterior(x):
    """Nodes of μ, and the exact marginal posterior's density there, `(len(x), nodes)`."""
    task, middles = OnOff(), (np.arange(100) + 0.5) / 100
    nodes = task.space.from_unit(lattice([middles, middles]))
    rates = task.rates(nodes)
    weights = softmax(x @ np.log(rates).T - rates.sum(1), 1).reshape(len(x), 100, 100).sum(2)
    return nodes[::100, 0], weights * 100 / 5


def mean_error(mean, x):
    """The rms error of On/Off's posterior mean of μ, in posterior sd."""
    mu, density = on_off_posterior(x)
    weights = density / density.sum(1, keepdims=True)
    exact = weights @ mu
    return np.sqrt(np.mean((mean - exact) ** 2 / (weights @ mu**2 - exact**2)))


def measure(task, name, pairs, seed, steps):
    estimator, seconds = timed(
        train, name, task.space, uniform_pairs(task, pairs, seed), seed, steps
    )
    fresh = uniform_pairs(task, 100_000, 10_000)
    (mean, _), taken = timed(estimator.moments, fresh.x)
    found = [f"training {seconds:.1f} s", f"moments {len(fresh) / taken:,.0f}/s"]
    if isinstance(task, OnOff):
        there, covariance = estimator.moments(task.observation)
        found.append(f"error of the mean {mean_error(mean[:1000, 0], fresh.x[:1000]):.3f} sd")
        found.append(f"mu at (93, 81) {there[0, 0]:.3f} ± {covariance[0, 0, 0] ** 0.5:.3f}")
    if hasattr(estimator, "log_prob"):
        theta = fresh.theta[:10_000, task.space.columns(task.space.interest)]
        values, taken = timed(estimator.log_prob, theta, fresh.x[:10_000])
        found.append(f"densities {len(theta) / taken:,.0f}/s, mean log {values.mean():.2f}")
    return "; ".join(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["on_off"], help=f"among {list(TASKS)}")
    parser.add_argument("--estimators", nargs="+", default=["mlp", "flow", "flow_matching"])
    parser.add_argument("--pairs", type=int, default=50_000)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    if unknown := set(given.tasks) - set(TASKS):
        parser.error(f"the tasks are {list(TASKS)}; got {sorted(unknown)}")
    print("Exactly, On/Off's mu at (93, 81) is 1.093 ± 0.686.")
    for task in given.tasks:
        for name in given.estimators:
            for seed in range(given.seeds):
                row = measure(TASKS[task](), name, given.pairs, seed, given.steps)
                print(f"{task}, {name}, seed {seed}: {row}", flush=True)


if __name__ == "__main__":
    main()
