"""`lf2i-evaluate measurement=...`: one observation, measured with a saved run's statistic."""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from lf2i_lightning import storage
from lf2i_lightning.app.evaluate.outputs import record, require_replaceable
from lf2i_lightning.app.evaluate.own_code import imported, own_code
from lf2i_lightning.app.evaluate.request import reading
from lf2i_lightning.app.measuring import Plan
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.core.devices import Device, as_device, move
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.catalogue.observations import ObservationTable, RunInputs
from lf2i_lightning.data.tables.options import as_list
from lf2i_lightning.data.tables.paths import find_paths
from lf2i_lightning.inference.procedure import Procedure, load
from lf2i_lightning.report.measurement.sections import write_measurement_report
from lf2i_lightning.report.run import verdict_section
from lf2i_lightning.report.summary import summary
from lf2i_lightning.tasks.base import Task


def measure_run(given: Any) -> None:
    run, stages = Path(str(given["run"])).expanduser(), Stages()
    folder = Path(str(given["report"] or "measurement_report")).expanduser()
    if not (run / "config.yaml").is_file():
        raise InputError(f"run={run} holds no config.yaml: give the folder of a finished run.")
    if given["recalibrate"] or given["shards"] != 1:
        raise InputError("A measurement is of one observation: leave out recalibrate and shards.")
    if folder.is_file() or (folder / "config.yaml").exists():
        raise InputError(f"report={folder} is a file or a run's folder: choose another.")
    if not given["overwrite"]:
        require_replaceable("report", folder)
    device = as_device(given["device"])
    saved = yaml.safe_load((run / "config.yaml").read_bytes())
    task = _task(saved.get("task"), given["task"])
    addresses = {role: name for role, name in given["own"].items() if name}
    statistic = _statistic(run, task, addresses, device)
    asked = given["measurement"]
    if given["observations"] is not None:
        if not isinstance(statistic, Procedure):
            raise InputError("This run reads no tables: give the data as measurement.observation.")
        asked["observation"] = _observation(statistic, given)
    elif isinstance(asked, dict) and asked.get("observation") is None:
        asked["observation"] = (saved.get("measurement") or {}).get("observation")
    sizes = saved["data"].get("n")
    sizes = [sizes] if isinstance(sizes, int) else sizes
    plan = Plan(asked, task, task.simulator(), given["seed"], sizes)
    findings = plan.carry_out(statistic, stages)

    stages.begin("report")
    verdict = verdict_section(statistic) if isinstance(statistic, Procedure) else None
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("[!.]*")}
    page = write_measurement_report(folder, findings, {"run": run, "seed": given["seed"]}, verdict)
    metrics = {"measurement": findings.metrics(), "seconds": stages.seconds()}
    storage.write_atomically(folder / "metrics.json", json.dumps(metrics, indent=2).encode())
    files = filter(Path.is_file, folder.rglob("[!.]*"))
    record(path for path in files if path.stat().st_mtime_ns != before.get(path))
    print(summary(metrics), f"Report: {page}", sep="\n")
    if findings.problems:
        raise InputError(findings.problems[0])


def _observation(procedure: Procedure, given: dict[str, Any]) -> Any:
    run = RunInputs(procedure.space, procedure.columns, procedure.shapes, procedure.metadata)
    paths = find_paths(as_list(given["observations"]), "observations")
    with ObservationTable(paths, run, **reading(given)) as table:
        return table.whole().x


def _task(saved: Any, changes: dict[str, Any]) -> Task:
    """The run's files choose among the library's own tasks, and never any other code."""
    if not saved:
        raise InputError("A measurement throws toys, and this run has no simulator.")
    arguments = saved | changes
    target = str(arguments.pop("_target_"))
    arguments.pop("scheduler", None)
    if "_target_" in changes:
        kind = imported(target)
    elif target.startswith("lf2i_lightning.tasks.") and "function" not in saved.keys() - changes:
        kind = resolve_name(target)
    else:
        key = "function" if "function" in saved else "_target_"
        raise InputError(
            "This run simulates with your own code, which saved files never run: name it, as in "
            f"+task.{key}={saved[key]}."
        )
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise InputError(f"{target} is no task.")
    try:
        task = kind(**arguments)
    except TypeError as error:
        raise InputError(f"task doesn't suit {kind.__name__}: {error}.") from None
    task.scheduler = changes.get("scheduler")  # nor do they choose where we connect
    return task


def _statistic(run: Path, task: Task, addresses: dict[str, str], device: Device | None) -> Any:
    """The procedure; or the statistic alone, of a run that calibrated none."""
    if storage.exists(run, "statistic"):
        own = {role: imported(address) for role, address in addresses.items()}
        statistic = storage.load(run, "statistic", own | {"task": task})
        if device is not None:
            move(statistic, device)
    else:
        statistic = load(run, device, **own_code(run, addresses))
    trained = getattr(statistic, "space", task.space)
    if trained not in (task.space, task.space.of_interest):
        raise InputError(f"The run is for {trained}, so its task must keep those parameters.")
    return statistic
