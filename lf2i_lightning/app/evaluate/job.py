"""The work of `lf2i-evaluate`, in order: recalibrate, give sets, diagnose."""

from collections.abc import Sequence
from pathlib import Path

from lf2i_lightning.app.evaluate.request import Request
from lf2i_lightning.app.evaluate.sets import write_sets
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.catalogue.observations import Expectation, ObservationTable
from lf2i_lightning.data.tables.names import listing
from lf2i_lightning.inference.procedure import Procedure, load


def carry_out(request: Request) -> None:
    procedure = load(request.run)
    if request.recalibrate:
        from lf2i_lightning.app.evaluate.labelled import recalibrate

        if request.observations:  # a fault in these is found before the long work
            _opened(request.observations, procedure, request).__exit__()
        with _opened(request.recalibrate, procedure, request) as table:
            _require_labels(table)
            procedure = recalibrate(procedure, table, request)
    if not request.observations:
        return
    levels = request.levels or list(procedure.levels)
    procedure.confidence_sets_at([], levels)  # refuses a level that the run can't support
    with _opened(request.observations, procedure, request) as table:
        if request.diagnose:
            _require_labels(table)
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
    expected = Expectation(procedure.space, procedure.columns, procedure.shapes, procedure.metadata)
    return ObservationTable(
        paths, expected, request.options, request.features, request.id, request.filter
    )


def _require_labels(table: ObservationTable) -> None:
    if lacking := table.lacking_labels:
        raise InputError(
            f"{table.files.paths[0]} has no column {listing(lacking)}: diagnosing and "
            "recalibrating need each row's true value of every parameter, nuisances too."
        )
