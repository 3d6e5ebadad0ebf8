"""What `lf2i-evaluate` is asked to do, checked before any work."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from lf2i_lightning.app.evaluate.outputs import is_replaceable, other_shardings, require_replaceable
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.levels import as_level
from lf2i_lightning.data.tables.options import FileOptions, as_list
from lf2i_lightning.data.tables.paths import OUTPUT_SUFFIXES, find_paths, suffix_of

_COUNTS = {"shards": 1, "shard": 0, "plots": 0, "resolution": 2, "diagnosed_rows": 1, "seed": 0}


@dataclass(frozen=True)
class Request:
    """conf/evaluate.yaml explains each field."""

    run: Path
    observations: list[Path]
    levels: list[float]
    #: The tables to write, by their option: output, and maybe pieces and regions.
    tables: dict[str, Path]
    #: The same tables from an earlier command with another number of shards.
    superseded: list[Path]
    plot: Path
    report: Path
    recalibrate: list[Path]
    new_run: Path | None
    options: FileOptions
    features: Any
    id: str | None
    filter: Any
    ignore_cuts: list[str]
    #: The address of the user's own code, by its role.
    own: dict[str, str]
    device: str | None
    overwrite: bool
    calibrator: Any
    diagnose: bool | None
    spreadsheet: bool
    shards: int
    shard: int
    plots: int
    resolution: int
    diagnosed_rows: int
    seed: int

    @classmethod
    def from_config(cls, config: DictConfig) -> "Request":
        given: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        _check_numbers(given)
        _refuse_strays(given)
        levels = list(dict.fromkeys(map(as_level, as_list(given["levels"]))))
        run = _path(given["run"])
        if given["task"] or (run / "statistic.json").is_file():
            raise InputError("That run or task is for toys: add measurement=limit or interval.")
        if not _is_run(run):
            raise InputError(
                f"run={run} holds no procedure.json: give the folder of a finished run."
            )
        inputs: dict[str, Any] = {
            key: find_paths(as_list(given[key]), key) for key in ("observations", "recalibrate")
        }
        if not any(inputs.values()):
            raise InputError("Give the table to evaluate, as in observations=obs.csv.")
        tables, superseded = _tables(given) if inputs["observations"] else ({}, [])
        stem = _without_suffix(tables.get("output", Path("sets.csv")))
        request = cls(
            run=run,
            levels=levels,
            tables=tables,
            superseded=superseded,
            own={role: str(name) for role, name in given["own"].items() if name is not None},
            plot=stem.with_name(f"{stem.name}_plot.png"),
            report=_path(given["report"] or stem.with_name(f"{stem.name}_report")),
            new_run=given["new_run"] and _path(given["new_run"]),
            **reading(given),
            **inputs,
            **{key: given[key] for key in ("calibrator", "diagnose", "device")},
            **{key: given[key] for key in ("spreadsheet", "overwrite", *_COUNTS)},
        )
        request._check_folders()
        request._check_files()
        return request

    def _check_folders(self) -> None:
        if bool(self.recalibrate) != (self.new_run is not None):
            raise InputError("Recalibrating takes both recalibrate=pairs.csv and new_run=FOLDER.")
        if self.new_run is not None and self.new_run.exists() and any(self.new_run.iterdir()):
            raise InputError(f"new_run={self.new_run} is not empty: choose a new folder.")
        if self.shards > 1 and (self.recalibrate or self.diagnose):
            raise InputError("Shards give sets only: recalibrate or diagnose in one job first.")
        if _is_run(self.report) or self.report.is_file():
            raise InputError(f"report={self.report} is a file or a run's folder: choose another.")

    def _check_files(self) -> None:
        if len({path.resolve() for path in self.tables.values()}) < len(self.tables):
            raise InputError("output, pieces and regions must be different files.")
        written = list(self.tables.items())
        written += [("output", self.plot)] if written and self.plots and not self.shard else []
        inputs = [path.resolve() for path in (*self.observations, *self.recalibrate)]
        for option, path in [*written, *(("output", path) for path in self.superseded)]:
            if path.exists() and (
                path.is_dir()
                or any(map(path.samefile, inputs))
                or any(map(path.resolve().is_relative_to, inputs))
            ):
                raise InputError(f"{path} is an input or a folder: choose another {option}.")
            if path.resolve().is_relative_to(self.run.resolve()) and not is_replaceable(path):
                raise InputError(f"{path} is a file of the run: choose another {option}.")
        if self.overwrite:
            return
        if self.superseded:
            raise InputError(
                f"{self.superseded[0]} is from another number of shards, so rows would be there "
                "twice: choose another output, or remove the old files with overwrite=true."
            )
        for option, path in written:
            require_replaceable(option, path)


def reading(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `ObservationTable` that say how the files are read."""
    layout = {field.name: given[field.name] for field in fields(FileOptions) if field.name in given}
    return {
        "options": FileOptions(**layout),
        "features": given["features"],
        "id": None if given["id"] is None else str(given["id"]),
        "filter": given["filter"],
        "ignore_cuts": list(map(str, as_list(given["ignore_cuts"]))),
    }


def _path(value: Any) -> Path:
    return Path(str(value)).expanduser()


def _is_run(folder: Path) -> bool:
    return (folder / "procedure.json").is_file()


def _without_suffix(path: Path) -> Path:
    return path.with_name(path.name[: -len(suffix_of(path))] or "sets")


def _refuse_strays(given: dict[str, Any]) -> None:
    """Hydra adds any `+key`, which would then do nothing."""
    known = {field.name for kind in (Request, FileOptions) for field in fields(kind)}
    if strays := set(given) - known - {"output", "pieces", "regions", "measurement", "task"}:
        raise InputError(f"There is no key {min(strays)}: --help lists those that there are.")


def _check_numbers(given: dict[str, Any]) -> None:
    for key, least in _COUNTS.items():
        if type(given[key]) is not int or given[key] < least:
            raise InputError(f"{key} must be a whole number from {least}; got {given[key]!r}.")
    if given["shard"] >= given["shards"]:
        raise InputError(
            f"shard={given['shard']} must be below shards={given['shards']}, as in "
            "-m shards=4 shard=0,1,2,3."
        )
    for key in ("overwrite", "spreadsheet", "diagnose"):
        if not isinstance(given[key], bool | None):
            raise InputError(f"{key} must be true or false; got {given[key]!r}.")


def _tables(given: dict[str, Any]) -> tuple[dict[str, Path], list[Path]]:
    """A shard's files carry its number, so that they sort in the order of their rows."""
    tables, superseded = {}, []
    for option in ("output", "pieces", "regions"):
        if given[option] is None and option != "output":
            continue
        if not (suffix := suffix_of(path := _path(given[option]))):
            raise InputError(f"{option}={path} must end in one of {', '.join(OUTPUT_SUFFIXES)}.")
        superseded += other_shardings(path, _without_suffix(path).name, given["shards"])
        if given["shards"] > 1:
            part = f"{given['shard']:05}-of-{given['shards']:05}"
            path = path.with_name(f"{_without_suffix(path).name}-{part}{suffix}")
        tables[option] = path
    return tables, superseded
