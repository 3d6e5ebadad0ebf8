"""The muon study's figures.

python -m benchmarks.muon physics        # stopping power and deposit, against published values
python -m benchmarks.muon speed          # events simulated per second
python -m benchmarks.muon memory         # peak memory of training on 400,000 events
python -m benchmarks.muon sweep FOLDER   # coverage by tenth, and lengths, of a finished sweep
python -m benchmarks.muon fresh FOLDER   # its coverage by tenth on 50,000 new events
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch

import lf2i_lightning as lf
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.pairs import Pairs, StoredRows
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.muon import Muons
from lf2i_lightning.data.muon.store import EventBlock, EventStore
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.networks.convolution import ResidualCNN
from lf2i_lightning.tasks.muon.detector import GRID
from lf2i_lightning.tasks.muon.features import compute_features
from lf2i_lightning.tasks.muon.losses import stopping_power
from lf2i_lightning.tasks.muon.simulation import simulate_events
from lf2i_lightning.training.datamodule import PairsDataModule
from lf2i_lightning.training.module import EstimatorModule

# GeV: total MeV cm²/g in lead tungstate, from PUMAS 1.0 (github.com/niess/pumas-materials).
PUBLISHED = {100: 3.122, 200: 4.587, 500: 9.149, 1000: 16.97, 2000: 32.89}


def physics():
    table = pd.DataFrame(stopping_power(np.array(list(PUBLISHED), float)), list(PUBLISHED))
    table = table.assign(total=table.sum(axis=1), published=PUBLISHED.values())
    print(table.round(3).to_string())
    energy = np.linspace(100, 250, 151)
    powers = stopping_power(energy)
    excess = sum(powers.values()) - 2 * powers["knock_on"]
    print(f"critical energy: {np.interp(0, excess, energy):.0f} GeV")
    deposit = Muons("energy_sum", train=20_000).training().x
    error = deposit.std() / np.sqrt(len(deposit))
    print(f"deposit: {deposit.mean():.1f} ± {error:.1f} GeV, sd {deposit.std():.0f} GeV")
    # A few hard collisions decide the sd, so that of a small sample scatters widely.
    small = np.random.default_rng(0).choice(deposit[:, 0], (2000, 1200)).std(1)
    print("sd of 1,200 events, central 90%:", np.quantile(small, [0.05, 0.95]).round())


def speed():
    count = 10_000
    simulate_events([100], seed=0)  # builds the tables
    wall, cpu = time.perf_counter(), time.process_time()
    source = Muons("full", train=count)
    store = source.events("train").store
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(
        f"simulated, with features, and stored, on {torch.get_num_threads()} thread(s): "
        f"{count / wall:,.0f} events/s, {count / cpu:,.0f} per CPU second; "
        f"{store.path.stat().st_size / count:,.0f} bytes each"
    )


def memory(steps=100):
    """A store of full size, made of copies to save time. Every event is read; `steps` train."""
    truth = np.linspace(100, 2000, 2000)
    events = simulate_events(truth, seed=0)
    blocks = [EventBlock(truth, events, compute_features(events))] * (400_000 // len(truth))
    with tempfile.TemporaryDirectory() as folder:
        store = EventStore.cached(Path(folder) / "copies.events", blocks)
        print(f"{len(store):,} events in {store.path.stat().st_size / 1e9:.2f} GB on disk")
        pairs = Pairs(store.truth[:, None], StoredRows(store, np.arange(len(store))))
        embedding = ResidualCNN(store.shape[1:], GRID, patch=(2, 8, 8))
        estimator = Predictor(Space({"energy": (100, 2000)}), store.shape[1:], embedding=embedding)
        order = np.random.default_rng(0).permutation(len(store))
        for rows in chunks(len(store), 64):
            store[order[rows]]
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = pl.Trainer(
            accelerator="cpu", max_steps=int(steps), enable_model_summary=False, **quiet
        )
        trainer.fit(EstimatorModule(estimator), datamodule=PairsDataModule(pairs, 64))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"peak resident memory: {peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.2f} GB"
    )


def sweep(folder):
    """A tenth misses if it is off by more than 3 points and by more than 3.5 standard errors."""
    rows = []
    for path in sorted(Path(folder).glob("*/metrics.json")):
        metrics = json.loads(path.read_bytes())
        for method, levels in metrics["muon"]["coverage"].items():
            for level, tally in levels.items():
                nominal, count = float(level), np.array(tally["count"])
                coverage = tally["hits"] / count
                allowed = np.maximum(0.03, 3.5 * np.sqrt(nominal * (1 - nominal) / count))
                figures = metrics["methods"][method]["levels"][level]
                ends = figures["fixed_points"]["coverage"]
                rows.append(
                    {
                        "input": metrics["notes"]["granularity"],
                        "verdict": metrics["verdict"],
                        "rms": round(metrics["muon"]["rms_error"]),
                        "sets": method,
                        "level": level,
                        "length": f"{figures['mean_size']:.0f} ± {figures['mean_size_error']:.0f}",
                        "tenths": f"{100 * coverage.min():.1f}–{100 * coverage.max():.1f}",
                        "misses": (abs(coverage - nominal) > allowed).sum(),
                        "ends": ", ".join(f"{100 * end:.1f}" for end in ends),
                    }
                )
    print(pd.DataFrame(rows).to_string(index=False))


def fresh(folder):
    with tempfile.TemporaryDirectory() as cache:
        for path in sorted(Path(folder).glob("*/metrics.json")):
            granularity = json.loads(path.read_bytes())["notes"]["granularity"]
            pairs = Muons(granularity, train=50_000, seed=1000, cache=cache).training()
            procedure = lf.load(path.parent)
            covered = pd.DataFrame(procedure.covered(pairs, [0.683, 0.9]), columns=[0.683, 0.9])
            tenth = (10 * procedure.space.to_unit(pairs.theta)[:, 0]).astype(int)
            table = 100 * covered.groupby(tenth).mean().T
            print(granularity, table.round(1).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (physics, speed, memory, sweep, fresh)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
