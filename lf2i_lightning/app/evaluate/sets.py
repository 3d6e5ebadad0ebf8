"""Observations to files of sets, a batch at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lf2i_lightning.app.evaluate.outputs import record
from lf2i_lightning.app.evaluate.request import Request
from lf2i_lightning.core.batching import progress
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_GRID_POINTS, refuse_above
from lf2i_lightning.core.pairs import Selected, take
from lf2i_lightning.data.catalogue.observations import Batch, ObservationTable
from lf2i_lightning.data.tables.writing import writing
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.inference.sets import FLAGS, ConfidenceSets


def write_sets(
    procedure: Procedure, table: ObservationTable, levels: Sequence[float], request: Request
) -> None:
    if "regions" in request.tables:
        points = request.resolution ** len(procedure.space.interest)
        refuse_above(MAX_GRID_POINTS, points, "grid points", "lower resolution, or drop regions")
    flagged: Counter[str] = Counter()
    count, first = 0, None
    with (
        writing(list(request.tables.values())) as writers,
        progress(None, "Sets", unit=" rows") as bar,
    ):
        for batch in _at_least_one(table.batches(request.shard, request.shards)):
            sets = procedure.confidence_sets_at(batch, levels)
            for option, writer in zip(request.tables, writers, strict=True):
                for frame in _frames(option, procedure, batch, sets, request.resolution):
                    writer.write(
                        _placed(frame, batch, table.id, request.spreadsheet and writer.is_text)
                    )
            bits = np.bitwise_or.reduce([one.flag_bits for one in sets])
            flagged.update({flag: int((bits >> at & 1).sum()) for at, flag in enumerate(FLAGS)})
            count, first = count + len(batch.rows), first or (batch if len(batch.rows) else None)
            bar.update(len(batch.rows))
        if not count and request.shards == 1:
            cause = " that passes the filter" if table.filter.expressions else ""
            raise InputError(f"{table.files.path} has no row{cause}: give some observations.")

    written = list(request.tables.values())
    record(written)
    for path in request.superseded:
        path.unlink(missing_ok=True)
    if first is not None and request.plots and request.shard == 0:
        written.append(_plot(procedure, first, levels, request))
        record(written[-1:])
    print(
        f"Sets for {count:,} observations at levels {list(levels)}: {', '.join(map(str, written))}"
    )
    if first and first.ids and len(ids := first.ids.drop_null()) > len(ids.unique()):
        print(f"Values of {table.id} repeat, but this run takes single rows: each has its own set.")
    for line in _remarks(procedure, table, +flagged):
        print(line)


def _at_least_one(batches: Iterator[Batch]) -> Iterator[Batch]:
    """A shard with no rows still writes its columns."""
    yield next(batches, Batch(np.empty(0), rows=np.empty(0, int), ids=pa.array([], pa.string())))
    yield from batches


def _frames(
    option: str, procedure: Procedure, batch: Batch, sets: list[ConfidenceSets], resolution: int
) -> Iterator[pd.DataFrame]:
    if option != "regions":
        frames = [one.frame() if option == "output" else one.piece_frame() for one in sets]
        yield pd.concat(frames, ignore_index=True).sort_values("row", kind="stable")
        return
    space = procedure.space.of_interest
    empty = np.empty((0, len(space.names)))
    if not len(batch.rows):
        yield _region_frame(procedure, 0, sets[0].level, empty)
    for row in progress(range(len(batch.rows)), "Regions"):
        x = procedure.observe(Selected(take(batch.x, np.array([row]))))
        for one in sets:
            axes, inside = procedure.region(x, one.level, resolution)
            points = [axis[at] for axis, at in zip(axes, np.nonzero(inside), strict=True)]
            yield _region_frame(procedure, row, one.level, np.column_stack(points))


def _region_frame(procedure: Procedure, row: int, level: float, points: np.ndarray) -> pd.DataFrame:
    space = procedure.space.of_interest
    columns: dict[str, Any] = {"row": np.full(len(points), row), "level": level}
    for name, values in zip(space.names, points.T, strict=True):
        if name in space.categories:
            values = pd.array(np.take(space.categories[name], values.astype(int)), "string")
        columns[_unused(name, list(columns))] = values
    return pd.DataFrame(columns)


def _placed(frame: pd.DataFrame, batch: Batch, id: str | None, as_text: bool) -> pa.Table:
    """The frame with each row's number in the whole input, and its id."""
    within = frame["row"].to_numpy(int)
    frame = frame.astype(dict.fromkeys(frame.columns[frame.dtypes == np.dtype(object)], "string"))
    table = pa.Table.from_pandas(frame.assign(row=batch.rows[within]), preserve_index=False)
    if id is None or batch.ids is None:
        return table
    ids = pc.binary_join_element_wise("'", batch.ids, "") if as_text else batch.ids
    return table.append_column(_unused(id, table.column_names), ids.take(within))


def _unused(name: str, taken: Sequence[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _plot(procedure: Procedure, batch: Batch, levels: Sequence[float], request: Request) -> Any:
    from lf2i_lightning.report.observations import plot_sets

    shown = np.arange(min(request.plots, len(batch.rows)))
    ids = [None] * len(shown) if batch.ids is None else batch.ids.take(shown).to_pylist()
    labels = [id or f"row {row}" for id, row in zip(ids, batch.rows[shown], strict=True)]
    x = take(batch.x, shown)
    filtered_out = None if batch.filtered_out is None else batch.filtered_out[shown]
    sets = procedure.confidence_sets_at(Selected(x, filtered_out), levels)
    return plot_sets(request.plot, procedure, x, sets, labels)


def _remarks(procedure: Procedure, table: ObservationTable, flagged: Counter[str]) -> Iterator[str]:
    if flagged:
        yield "Flagged: " + ", ".join(f"{count:,} {flag}" for flag, count in flagged.items())
    if flagged["filtered_out"]:
        yield (
            f"The run knows only rows with {' and '.join(cut.text for cut in table.cuts)}. If a "
            "column there says nothing of the features, name it in ignore_cuts=[...]."
        )
    if unchecked := table.unchecked_cuts():
        yield unchecked
    if empty := table.files.empty_rows:
        fate = "kept as invalid observations" if table.files.keep_empty else "not counted as rows"
        yield f"Lines between the rows with every cell empty: {empty:,}, {fate}."
    if table.sizes and not table.grouped:
        yield "Each row was taken as a dataset of n = 1; id=COLUMN groups rows into datasets."
    if procedure.verdict != "pass":
        yield f"The run's verdict is {procedure.verdict}. {procedure.check.describe()}"
