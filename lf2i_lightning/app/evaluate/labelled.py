"""What labelled rows can do for a saved run: diagnose it, or calibrate it again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lf2i_lightning.app.building import build
from lf2i_lightning.app.evaluate.outputs import record
from lf2i_lightning.app.evaluate.own_code import copy_parts
from lf2i_lightning.app.evaluate.request import Request
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.core.copies import without_copies
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.expressions import Expression
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.catalogue import seen
from lf2i_lightning.data.catalogue.cuts import cuts_of, without_cuts_on
from lf2i_lightning.data.catalogue.datasets import DatasetReader
from lf2i_lightning.data.catalogue.observations import ObservationTable
from lf2i_lightning.data.catalogue.rows import (
    NO_OBJECT,
    LabelledRows,
    RowReader,
    describe,
    require_whole,
)
from lf2i_lightning.data.catalogue.splits import deal, split_sizes
from lf2i_lightning.diagnostics.diagnosis import diagnose
from lf2i_lightning.inference.calibrate import calibrate
from lf2i_lightning.inference.check import check
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.report.run import write_report
from lf2i_lightning.report.summary import summary
from lf2i_lightning.storage import write_atomically

_FEWEST_DIAGNOSED = 30


def diagnose_run(
    procedure: Procedure, table: ObservationTable, levels: Sequence[float], request: Request
) -> None:
    """Report coverage on the table's rows, with a verdict of their own. The run is unchanged."""
    stages = Stages()
    try:
        rows = _labelled(procedure, table, table.run.reading.get("bounds", {}), "calibrated_on")
        if len(rows.pairs) < _FEWEST_DIAGNOSED:
            raise InputError(
                f"Diagnosing needs {_FEWEST_DIAGNOSED} labelled observations or more. "
                + describe(rows.counts)
            )
    except InputError as error:
        if request.diagnose:
            raise
        print(f"Not diagnosed: {error}")
        return
    print(describe(rows.counts))
    order = np.random.default_rng(stream(request.seed, "diagnosed")).permutation(len(rows.pairs))
    pairs = rows.pairs.take(np.sort(order[: request.diagnosed_rows]))
    stages.begin("check", f"Diagnosing on {len(pairs):,} labelled observations")
    checked = replace(procedure, levels=levels)
    checked = replace(checked, check=check(checked, pairs))
    facts = {"run": str(request.run), "run_verdict": procedure.verdict, **rows.counts}
    with TemporaryDirectory() as draft:  # so that only what is written here is recorded as ours
        metrics = _report(Path(draft), checked, pairs, levels, facts, stages, request.seed)
        for path in filter(Path.is_file, Path(draft).rglob("*")):
            final = request.report / path.relative_to(draft)
            final.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(final, path.read_bytes())
            record([final])
    print(summary(metrics), f"Report: {request.report / 'report.html'}", sep="\n")


def recalibrate(procedure: Procedure, table: ObservationTable, request: Request) -> Procedure:
    """The same statistic with critical values from the table's rows, saved as a new run."""
    assert request.new_run is not None
    stages, old = Stages(), procedure.space
    # The estimator knows nothing beyond the old box.
    box = {
        name: bound
        for name, bound in old.bounds.items()
        if isinstance(bound, tuple) and name not in old.periodic
    }
    metadata = _reading(procedure, table)
    rows = _labelled(procedure, table, box)
    print(describe(rows.counts))
    sizes = split_sizes(len(rows.pairs), dict.fromkeys(("calibration", "diagnostics", "reserve")))
    dealt = deal(rows.objects, sizes, stream(request.seed, "splits"))
    pairs = {split: rows.pairs.take(chosen) for split, chosen in dealt.items()}
    if len(pairs["diagnostics"]) < _FEWEST_DIAGNOSED:
        raise InputError(
            f"{len(rows.pairs)} labelled observations are too few: give some hundreds. "
            + describe(rows.counts)
        )
    space = old
    if old.support is not None:
        declared = {name: old.bounds[name] for name in old.names if name not in box}
        space = Space.from_labels(
            pairs["calibration"].theta, old.names, old.interest, declared, **old.declarations
        )
    fitted = pairs["calibration"].take(np.flatnonzero(space.holds(pairs["calibration"].theta)))
    stages.begin("calibration", f"Calibrating on {len(fitted):,} labelled observations")
    new = calibrate(
        procedure.test_statistic,
        space,
        theta=fitted.theta,
        x=fitted.x,
        seed=request.seed,
        calibrator=build(request.calibrator),
        levels=request.levels or None,
        columns=procedure.columns,
        conditions=procedure.conditions,
        check=pairs["diagnostics"],
        reserve=lambda: pairs["reserve"],
        metadata=metadata | {"calibrated_on": seen.record(fitted)},
    )
    unused = pairs["reserve" if new.check.repaired else "diagnostics"]
    facts = {"recalibrated_from": str(request.run), **rows.counts}
    metrics = _report(request.new_run, new, unused, new.levels, facts, stages, request.seed)
    print(summary(metrics), f"Report: {request.new_run / 'report.html'}", sep="\n")
    if request.own:
        copy_parts(request.run, request.new_run)
    new.save(request.new_run)  # last, as this marks the run as whole
    return new


def _reading(procedure: Procedure, table: ObservationTable) -> dict[str, Any]:
    """The run's way from a table to x, with the rules and the filter that were added here."""
    reading, features = dict(table.run.reading), table.definition
    added = table.filter.expressions or table.options.null_values
    if table.run.features is None:
        if not added or table.sizes or list(table.run.columns or ()) != features.names:
            return reading
        reading |= {"features": features.as_json(), "labels": table.labels.as_json()}
        reading["missing"] = list(procedure.test_statistic.accepts_missing())
    own = {term.name: name for name, term in table.sources.items() if not term.derived}

    def spell(name: str) -> str:
        return own.get(table.files.spelling(name), table.files.spelling(name))

    cuts = [cut.text for cut in table.cuts]
    cuts += cuts_of(table.filter, table.labels, features.columns, spell)
    if table.run.extended:
        cuts = without_cuts_on(cuts, [spell(table.id or "")])
    renamed = {name: table.options.nulls_of(column) for column, name in own.items()}
    nulls = table.files.options.with_nulls(renamed).null_values
    return reading | {"cuts": list(dict.fromkeys(cuts)), "null_values": nulls}


def _labelled(
    procedure: Procedure, table: ObservationTable, bounds: Mapping[str, Any], *unwanted: str
) -> LabelledRows:
    """Without the rows that the run was trained on, or that its `unwanted` records hold."""
    reading, files = table.run.reading, table.files
    groups = {name: Expression(text) for name, text in reading.get("groups", {}).items()}
    groups = {name: rule for name, rule in groups.items() if all(map(files.find, rule.columns))}
    group = reading.get("group")
    reader = RowReader(
        table.features,
        table.labels,
        # Every row of a dataset is needed, so a faulty one makes the whole of it invalid instead.
        range(table.width) if table.grouped else procedure.test_statistic.accepts_missing(),
        bounds,
        table.filter,
        groups,
        group=group if group and files.find(group) and not table.grouped else table.id,
    )
    if table.run.extended:
        missing = procedure.test_statistic.accepts_missing()
        reader = replace(
            reader, missing=missing, group=group if group and files.find(group) else None
        )
        rows = DatasetReader(reader, table.id, table.shape).read(files)
    else:
        rows = _as_observations(reader.read(files), table)
    require_whole(rows.pairs.theta, procedure.space.names, procedure.space.integer)
    rows = rows.within(procedure.space)
    used = seen.among(rows.pairs, *(reading.get(key, "") for key in ("trained_on", *unwanted)))
    rows = rows.keeping(np.flatnonzero(~used), "used_by_the_run")
    return rows.keeping(without_copies(rows.pairs)[0], "copies")


def _as_observations(rows: LabelledRows, table: ObservationTable) -> LabelledRows:
    x, numbers = table.as_observations(rows.pairs.x, rows.objects)
    first = np.unique(numbers, return_index=True)[1]
    theta = rows.pairs.theta[first]
    if (theta[numbers] != rows.pairs.theta).any():
        raise InputError(
            f"Rows that share {table.id} have different labels: give each dataset one θ."
        )
    masks = {name: mask[first] for name, mask in rows.pairs.groups.items()}
    objects = np.full(len(first), NO_OBJECT) if table.grouped else rows.objects
    return LabelledRows(Pairs(theta, x, masks), objects, rows.selected[first], rows.counts)


def _report(
    folder: Path,
    procedure: Procedure,
    pairs: Pairs,
    levels: Sequence[float],
    facts: dict[str, Any],
    stages: Stages,
    seed: int,
) -> dict[str, Any]:
    stages.begin("diagnostics")
    diagnosis = diagnose(procedure, pairs, levels, seed=seed)
    stages.begin("report")
    write_report(folder, procedure, diagnosis, facts=facts)
    metrics = diagnosis.metrics() | {"notes": facts, "seconds": stages.seconds()}
    write_atomically(folder / "metrics.json", json.dumps(metrics, indent=2).encode())
    return metrics
