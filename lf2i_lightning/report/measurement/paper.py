"""Tables for a paper: each as CSV, and together as a HEPData submission."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from lf2i_lightning.core.levels import BAND
from lf2i_lightning.data.tables.writing import writing
from lf2i_lightning.inference.measurement.results import Histogram, PValue
from lf2i_lightning.report.measurement.findings import Findings
from lf2i_lightning.report.wording import percent
from lf2i_lightning.storage import write_atomically

#: The six limits, or the six values of CLs.
CURVES = ("observed", *(f"expected {n:+} sigma" if n else "expected" for n in BAND))
# Every file that a measurement or a sweep writes, so that none is left from an earlier one.
_NAMES = (
    *("upper_limit", "cls_scan", "toys_upper_limit", "confidence_set", "p_value_scan", "contour"),
    *("significance", "toys_significance", "goodness_of_fit", "toys_goodness_of_fit"),
    *("limits", "exclusion"),
)
Entries = Mapping[str, Any]


@dataclass(frozen=True)
class PaperTable:
    """`errors` are the Monte Carlo errors of some of the `values`."""

    name: str
    description: str
    axes: Entries
    values: Entries
    errors: Entries = field(default_factory=dict)


def write_tables(folder: Path, tables: Sequence[PaperTable], labels: Mapping[str, str]) -> None:
    for name in _NAMES:
        for path in (folder / f"{name}.csv", folder / "hepdata" / f"{name}.yaml"):
            path.unlink(missing_ok=True)
    (folder / "hepdata").mkdir(parents=True, exist_ok=True)
    documents: list[Any] = [{"comment": "Limits and p-values from toys, by lf2i-lightning."}]
    for table in tables:
        errors = [(f"{name} error", column) for name, column in table.errors.items()]
        names, columns = zip(*table.axes.items(), *table.values.items(), *errors, strict=True)
        with writing([folder / f"{table.name}.csv"]) as (writer,):
            writer.write(pa.table([np.asarray(column) for column in columns], list(names)))
        file = f"{table.name}.yaml"
        _write_yaml(folder / "hepdata" / file, [_hepdata(table, labels)])
        about = {"name": table.name, "description": table.description, "keywords": []}
        documents.append(about | {"data_file": file})
    _write_yaml(folder / "hepdata" / "submission.yaml", documents)
    shutil.make_archive(str(folder / "hepdata"), "zip", folder / "hepdata")


def tables_of(findings: Findings) -> Iterator[PaperTable]:
    names = findings.space.interest
    if limit := findings.upper_limit:
        yield PaperTable(
            "upper_limit",
            f"The CLs upper limit on {names[0]} at {percent(limit.level)}.",
            {"limit": CURVES},
            {names[0]: np.r_[limit.observed, limit.expected]},
            {names[0]: np.r_[limit.error, limit.expected_error]},
        )
        cls, errors = (
            dict(
                zip(CURVES, np.transpose([getattr(test, key) for test in limit.scan]), strict=True)
            )
            for key in ("cls", "error")
        )
        mu = {names[0]: [test.mu for test in limit.scan]}
        yield PaperTable("cls_scan", "CLs at each value where toys were thrown.", mu, cls, errors)
        yield _toys("toys_upper_limit", limit.histogram)
    if (sets := findings.confidence_set) is not None:
        heading = f"the {percent(sets.level)} confidence set"
        if len(sets.boxes):
            ends = {"lower": sets.boxes[:, 0].ravel(), "upper": sets.boxes[:, 1].ravel()}
            piece = np.arange(len(sets.boxes)).repeat(len(names))
            axes = {"piece": piece, "parameter": list(names) * len(sets.boxes)}
            yield PaperTable(
                "confidence_set", f"The extent of each piece of {heading}.", axes, ends
            )
        *theta, p, error = sets.scan.T
        axes = dict(zip(names, theta, strict=True))
        about = "The p-value at each point where toys were thrown."
        yield PaperTable("p_value_scan", about, axes, {"p-value": p}, {"p-value": error})
        if len(sets.polygons):
            about = f"Closed polygons around {heading}. Those of holes run clockwise."
            yield lines_table("contour", about, names, sets.polygons)
    for name in ("significance", "goodness_of_fit"):
        if found := getattr(findings, name):
            yield _p_value(name, found)
            yield _toys(f"toys_{name}", found.histogram)


def lines_table(
    name: str, description: str, axes: Sequence[str], lines: Sequence[np.ndarray], **each: Any
) -> PaperTable:
    """A row for each point of each line, with any further columns that hold a value per line."""
    lengths = list(map(len, lines))
    columns = {"polygon": range(len(lines)), **each}
    x, y = np.vstack(lines).T
    repeated = {key: np.repeat(values, lengths) for key, values in columns.items()}
    return PaperTable(name, description, repeated | {axes[0]: x}, {axes[1]: y})


def _p_value(name: str, found: PValue) -> PaperTable:
    kind = "95% upper bound" if found.is_bound else "value"
    errors = {} if found.is_bound else {"p-value": [found.error]}
    about = f"The p-value of the {name.replace('_', ' ')}."
    return PaperTable(name, about, {"kind": [kind]}, {"p-value": [found.value]}, errors)


def _toys(name: str, histogram: Histogram) -> PaperTable:
    about = (
        f"The probability of each bin of the toys' {histogram.quantity}, whose observed value is "
        f"{histogram.observed:.6g}. The outer bins hold all that lies beyond them."
    )
    edges = histogram.edges
    observed = {"observed statistic": np.full(len(edges) - 1, histogram.observed)}
    return PaperTable(
        name, about, {"from": edges[:-1], "to": edges[1:]}, {**histogram.probabilities, **observed}
    )


def _hepdata(table: PaperTable, labels: Mapping[str, str]) -> dict[str, Any]:
    def variable(name: str, column: Any, errors: Any = None) -> dict[str, Any]:
        cells = [{"value": _cell(value)} for value in np.asarray(column).tolist()]
        for cell, error in zip(cells, () if errors is None else errors, strict=False):
            if cell["value"] != "-" and error > 0:  # HEPData refuses an error of zero
                cell["errors"] = [{"symerror": float(f"{error:.2g}"), "label": "Monte Carlo"}]
        return {"header": {"name": labels.get(name, name)}, "values": cells}

    return {
        "independent_variables": [variable(*each) for each in table.axes.items()],
        "dependent_variables": [
            variable(name, column, table.errors.get(name)) for name, column in table.values.items()
        ],
    }


def _cell(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return float(f"{value:.6g}") if np.isfinite(value) else "-"


def _write_yaml(path: Path, documents: Sequence[Any]) -> None:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    write_atomically(path, yaml.dump_all(documents, Dumper=dumper, sort_keys=False).encode())
