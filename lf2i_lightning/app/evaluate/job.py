"""The work of `lf2i-evaluate`, in order: recalibrate, give sets, diagnose."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lf2i_lightning.app.evaluate.outputs import require_replaceable
from lf2i_lightning.app.evaluate.own_code import own_code
from lf2i_lightning.app.evaluate.request import Request
from lf2i_lightning.app.evaluate.sets import write_sets
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.catalogue.observations import ObservationTable, RunInputs
from lf2i_lightning.data.tables.names import canonical, listing
from lf2i_lightning.inference.procedure import Procedure, load


def carry_out(request: Request) -> None:
    procedure = load(request.run, request.device, **own_code(request.run, request.own))
    if request.recalibrate:
        from lf2i_lightning.app.evaluate.labelled import recalibrate

        if request.observations:  # a fault in these is found before the long work
            with _opened(request.observations, procedure, request) as table:
                _check(table, request)
        with _opened(request.recalibrate, procedure, request) as table:
            _require_labels(table)
            procedure = recalibrate(procedure, table, request)
        request = replace(request, ignore_cuts=[])  # the new run has none of them
    if not request.observations:
        return
    levels = request.levels or list(procedure.levels)
    procedure.confidence_sets_at([], levels)  # refuses a level that the run can't support
    with _opened(request.observations, procedure, request) as table:
        _check(table, request)
        write_sets(procedure, table, levels, request)
        if request.diagnose is False or request.shards > 1:
            return
        lacking = table.lacking_labels
        if not lacking:
            from lf2i_lightning.app.evaluate.labelled import diagnose_run

            diagnose_run(procedure, table, levels, request)
        elif len(lacking) < len(table.labels.columns):
            print(f"Not diagnosed, as the rows have no true value of {listing(lacking)}.")


def _opened(paths: Sequence[Path], procedure: Procedure, request: Request) -> ObservationTable:
    run = RunInputs(procedure.space, procedure.columns, procedure.shapes, procedure.metadata)
    return ObservationTable(
        paths,
        run,
        request.options,
        request.features,
        request.id,
        request.filter,
        request.ignore_cuts,
    )


def _check(table: ObservationTable, request: Request) -> None:
    if request.diagnose:
        _require_labels(table)
    diagnoses = request.diagnose is not False and request.shards == 1 and not table.lacking_labels
    if diagnoses and not request.overwrite:
        require_replaceable("report", request.report)
    ignored = set(map(canonical, request.ignore_cuts))
    if not request.recalibrate and ignored & set(map(canonical, table.definition.columns)):
        raise InputError(
            "A cut on a feature can't be ignored, as the run never saw a row beyond it: "
            "recalibrate on such rows, with the same ignore_cuts."
        )


def _require_labels(table: ObservationTable) -> None:
    if lacking := table.lacking_labels:
        raise InputError(
            f"{table.files.path} has no column {listing(lacking)}: diagnosing and "
            "recalibrating need each row's true value of every parameter, nuisances too."
        )
