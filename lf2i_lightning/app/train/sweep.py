"""A sweep: jobs that share a cache and a W&B group, spare each other, and are compared at the end.

Jobs may run in other processes or on other machines, so each leaves a record in the sweep's folder.
"""

import json
import math
import multiprocessing
import shutil
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from lf2i_lightning.app.failures import Resuming, explain
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.core.processes import end_with

_WORK = ".lf2i-sweep"
_RECORDS, _CACHE = f"{_WORK}/jobs", f"{_WORK}/cache"
#: A folder that a sweep has written to has one of these.
_MARKS = (_WORK, "multirun.yaml", "optimization_results.yaml")
_DEFAULT_OBJECTIVE = 0.9


def with_run_dir_as_sweep_dir(arguments: Sequence[str]) -> list[str]:
    """One `run_dir` can't hold many jobs, so it names the folder that holds theirs.

    >>> with_run_dir_as_sweep_dir(["-m", "seed=0,1", "run_dir=runs/a"])
    ['-m', 'seed=0,1', 'hydra.sweep.dir=runs/a']
    """
    if not {"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments):
        return list(arguments)
    return [
        word.replace("run_dir", "hydra.sweep.dir", 1)
        if word.startswith("run_dir=") and not set("$,") & set(word)
        else word
        for word in arguments
    ]


def run_job(config: DictConfig, run: Callable[[], dict[str, Any]]) -> float:
    """Run one job and record how it went. A failure is infinitely bad, and stops nothing."""
    hydra = HydraConfig.get()
    folder = Path(hydra.sweep.dir).absolute()
    record: dict[str, Any] = {"overrides": list(hydra.overrides.task)}
    if "Joblib" in hydra.launcher._target_ and (parent := multiprocessing.parent_process()):
        end_with(cast(int, parent.pid))
    try:
        _join(config, folder, searching="Optuna" in hydra.sweeper._target_)
        record["metrics"] = run()
    except (Exception, SystemExit) as error:
        # An exit with a status is a signal or a requeue. A bare one would end the sweep with 0.
        if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code:
            raise
        if (line := explain(error)) is None:
            traceback.print_exc()
        record["error"] = line or repr(error)
        print(f"Job {hydra.job.num} failed: {record['error']}", file=sys.stderr)
    if record.get("metrics") != {}:  # a later rank of DDP has nothing to tell
        (folder / _RECORDS).mkdir(parents=True, exist_ok=True)
        (folder / _RECORDS / f"{hydra.job.num}.json").write_text(json.dumps(record))
    objective = record.get("metrics", {}).get("objective")
    return math.inf if objective is None else objective


def _join(config: DictConfig, folder: Path, searching: bool) -> None:
    if config.cache_dir is None:
        config.cache_dir, config.cache_gigabytes = str(folder / _CACHE), None
    if searching and config.objective is None:
        config.objective = _DEFAULT_OBJECTIVE
    if (wandb := OmegaConf.select(config, "logger.wandb")) is not None:
        wandb.group = wandb.group or "/".join(folder.parts[-2:])
        wandb.name = wandb.name or f"{folder.name}/{HydraConfig.get().job.num}"


class Sweep(Callback):
    """Runs where the command was typed. Hydra only warns of a callback's errors, so this exits."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir)
        if RunFolder(folder, {}, overwrite=False).provenance.exists():
            _fail(f"{folder} holds a single run: choose another run_dir for the sweep.")
        found = [name for name in ("report.html", "figures") if (folder / name).exists()]
        if found and not any((folder / name).exists() for name in _MARKS):
            _fail(f"{folder} holds {', '.join(found)}, but no sweep: choose another run_dir.")
        shutil.rmtree(folder / _RECORDS, ignore_errors=True)
        Resuming.at(folder.absolute(), overwritten=config.overwrite is True)

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            problem = _conclude(Path(config.hydra.sweep.dir))
        except Exception as error:
            if (problem := explain(error)) is None:
                traceback.print_exc()
                problem = "the sweep's report could not be written."
        if problem is not None:
            _fail(problem)


def _fail(problem: str) -> None:
    print(f"error: {problem}", file=sys.stderr)
    raise SystemExit(1)


def _conclude(folder: Path) -> str | None:
    """Write the comparison report, and say which jobs failed."""
    paths = sorted((folder / _RECORDS).glob("*.json"), key=lambda path: int(path.stem))
    records = {path.stem: json.loads(path.read_bytes()) for path in paths}
    jobs = [
        (varied, record.get("metrics"))
        for varied, record in zip(_varied(list(records.values())), records.values(), strict=True)
    ]
    if any(metrics for _, metrics in jobs):
        from lf2i_lightning.report.sweep import write_sweep_report

        print(f"Sweep report: {write_sweep_report(folder, jobs).absolute()}")
    searched = [metrics["objective"] for _, metrics in jobs if metrics and "objective" in metrics]
    if searched and set(searched) == {None}:
        print(
            "warning: no job passed its check, so none is best: give them more pairs.",
            file=sys.stderr,
        )
    if failed := [number for number, record in records.items() if "error" in record]:
        return (
            f"{len(failed)} of {len(records)} jobs failed ({', '.join(failed)}); to run only "
            f"those again, repeat the command with run_dir={folder}. "
            f"Job {failed[0]}: {records[failed[0]]['error']}"
        )
    shutil.rmtree(folder / _WORK, ignore_errors=True)
    return None


def _varied(records: list[dict[str, Any]]) -> list[dict[str, str]]:
    """For each job, the overrides that aren't the same in all."""
    jobs = [
        {key.lstrip("+"): value for key, _, value in (word.partition("=") for word in words)}
        for words in (record["overrides"] for record in records)
    ]
    keys = [key for key in (jobs[0] if jobs else ()) if len({job.get(key) for job in jobs}) > 1]
    return [{key: job.get(key, "") for key in keys if key != "run_dir"} for job in jobs]
