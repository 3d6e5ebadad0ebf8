"""A run's life: refuse what can't work, claim the folder, fit, report, publish."""

import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from lf2i_lightning import storage
from lf2i_lightning.app.building import Parts, build_parts
from lf2i_lightning.app.command import handling
from lf2i_lightning.app.failures import Resuming
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.app.train import ranks
from lf2i_lightning.app.train.cache import prune
from lf2i_lightning.app.train.fit import Pipeline
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.app.train.objective import objective
from lf2i_lightning.app.train.provenance import data_digests, digest, provenance
from lf2i_lightning.app.train.reuse import own_code, require_same_behaviour
from lf2i_lightning.app.train.trainer import contained_lightning
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.seeds import seeded, stream
from lf2i_lightning.data.simulated import Simulated
from lf2i_lightning.report.summary import summary
from lf2i_lightning.storage import write_atomically


def run(settings: dict[str, Any], folder: RunFolder, stages: Stages) -> dict[str, Any]:
    """Do what is left of the run, and return its metrics. Only the first rank writes."""
    with seeded(stream(settings["seed"], "run")), contained_lightning(), ExitStack() as stack:
        if is_first := ranks.is_first(settings["trainer"], folder):
            stack.enter_context(folder.claimed())
        if "SLURM_JOB_ID" in os.environ:
            stack.enter_context(handling("SIGUSR1", ranks.requeue))
        Resuming.at(folder.named, overwritten=False)
        stages.begin("data")
        parts = build_parts(settings, folder.simulations)
        code = own_code(folder.identity, parts)
        was_edited = folder.changed_code(code)
        digests = data_digests(parts.source, trains=parts.estimator is not None)
        if parts.measurement:
            digests["measurement"] = digest(parts.measurement.inputs())
        is_simulated = isinstance(parts.source, Simulated)
        folder.require_same_data(digest(digests.values()), is_simulated)
        stages.begin("setup")
        fit = stack.enter_context(Pipeline(settings, parts, folder, stages))
        done = folder.finished and not folder.overwrite
        if done and parts.calibrates:
            require_same_behaviour(folder, parts, fit.data and fit.data.validation)
        if not is_first:
            if not done:
                with ranks.launched(fit.trainer, folder):
                    fit.run(digests, code)
            return {}
        if None not in (settings["cache_dir"], settings["cache_gigabytes"]):
            stack.callback(prune, Path(settings["cache_dir"]), settings["cache_gigabytes"])
        if done:
            print(f"{folder.path} already holds this run; overwrite=true would do it again.")
        else:
            if was_edited:
                folder.clear_procedures()
            _begin(settings, folder, provenance(folder.identity, digest(digests.values()), code))
            fit.start_tracking()
            with ranks.launched(fit.trainer, folder):
                fit.run(digests, code)
            findings = parts.measurement and parts.measurement.carry_out(
                fit.procedure if parts.calibrates else parts.method.statistic, stages
            )
            stages.begin("report")
            _report(settings, parts, fit, findings, folder, stages)
            folder.publish()
        if folder.unfinished.exists():  # it goes last, so a run killed here is logged next time
            fit.log_results()
            shutil.rmtree(folder.unfinished)
    metrics = folder.metrics()
    print(summary(metrics))
    if failures := metrics["notes"].get("simulations", {}).get("summary"):
        print(failures)
    if left_out := metrics["notes"].get("left_out"):
        print(left_out["summary"])
    print(f"Report: {folder.path / 'report.html'}")
    if problems := metrics.get("measurement", {}).get("problems"):
        raise InputError(problems[0])
    return metrics


def _begin(settings: dict[str, Any], folder: RunFolder, record: dict[str, Any]) -> None:
    if folder.overwrite:
        folder.clear()
    Resuming.at(folder.named, settings["overwrite"])
    if folder.named == folder.path and "run_dir" not in folder.typed:
        print(f"Run folder: {folder.path}. Give it as run_dir to resume.", file=sys.stderr)
    folder.remove_partial_files()
    _write_json(folder.provenance, record)
    write_atomically(folder.config, OmegaConf.to_yaml(settings).encode())


def _report(
    settings: dict[str, Any],
    parts: Parts,
    fit: Pipeline,
    findings: Any,
    folder: RunFolder,
    stages: Stages,
) -> None:
    source = parts.source
    facts = {
        **{key: _kind(settings[key]) for key in ("task", "estimator", "statistic", "calibrator")},
        "seed": settings["seed"],
        "seconds": {
            name: spent
            for name, spent in stages.seconds().items()
            if name not in ("report", "total")
        },
        "notes": source.notes(),
    }
    facts = {key: value for key, value in facts.items() if value is not None}
    metrics = {"measurement": findings.metrics()} if findings else {}
    if parts.calibrates:
        metrics |= _report_procedure(settings, parts, fit, findings, folder, facts)
    else:
        from lf2i_lightning.report.measurement.sections import write_measurement_report

        write_measurement_report(folder.path, findings, facts, losses=fit.history.losses)
        storage.save(parts.method.statistic, folder.unfinished, "statistic")
    notes = source.notes() | metrics.get("notes", {})
    metrics |= {"notes": notes, "reused": stages.reused, "seconds": stages.seconds()}
    _write_json(folder.unfinished / "metrics.json", metrics)


def _report_procedure(
    settings: dict[str, Any],
    parts: Parts,
    fit: Pipeline,
    findings: Any,
    folder: RunFolder,
    facts: Any,
) -> dict[str, Any]:
    from lf2i_lightning.report.run import write_report

    source, procedure, diagnosis = parts.source, fit.procedure, fit.diagnosis
    sections = [
        hook(procedure=procedure, diagnosis=diagnosis, source=source) for hook in parts.sections
    ]
    metrics = diagnosis.metrics()
    if "left_out" in procedure.notes:
        metrics["notes"] = {"left_out": procedure.notes["left_out"]}
    for section in sections:
        metrics = section.metrics | metrics
    if settings["objective"] is not None:
        metrics["objective"] = objective(procedure, source, settings["objective"])
    write_report(
        folder.path,
        procedure,
        diagnosis,
        losses=fit.history.losses,
        example=source.example(),
        facts=facts,
        sections=sections,
        findings=findings,
    )
    return metrics


def _kind(node: Any) -> str | None:
    return (
        node["_target_"].rpartition(".")[2]
        if isinstance(node, dict) and "_target_" in node
        else None
    )


def _write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(content, indent=2, default=lambda number: number.tolist())
    write_atomically(path, text.encode())
