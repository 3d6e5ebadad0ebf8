"""What a simulator may return, and how the output of its calls becomes x."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import (
    VARIES,
    Events,
    from_dense,
    from_list,
    is_listed,
    side_by_side,
    varies,
)
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.core.scratch import narrowed

Part = np.ndarray | Events
#: One call's rows. A list of arrays is held as `Events`, whether or not their lengths vary.
Output = Part | dict[str, Part]
Result = TypeVar("Result")
_WHAT = "The simulator's output"


class SizesVary(InputError):
    """Datasets that had shared a size no longer do. The job must start again, and then succeeds."""


def until_settled(job: Callable[[], Result]) -> Result:
    """`job()`, begun again if its simulator's datasets turn out to vary in size."""
    try:
        return job()
    except SizesVary:
        return job()


def agreed_columns(given: Sequence[str] | None, own: list[str] | None) -> Sequence[str] | None:
    """The names of x's columns, from the user and from the keys of the simulator's dict."""
    if given is not None and own is not None and list(given) != own:
        raise InputError(
            f"The simulator's keys name the columns {own[:20]}, in that order, and not "
            f"{list(given)[:20]}: make them agree."
        )
    return own if given is None else given


def as_output(value: Any, batched: bool) -> Output:
    """A copy, as the function may reuse its arrays."""
    if batched and isinstance(value, list | tuple) and (first := _first_dict(value)):
        names = dict.fromkeys(name for each in (first, *value) for name in each or ())
        value = {name: [each and each.get(name) for each in value] for name in names}
    if isinstance(value, Mapping) and value:
        return {str(name): _as_part(each, batched) for name, each in value.items()}
    return _as_part(value, batched)


def parts_of(output: Output) -> dict[str, Part]:
    return output if isinstance(output, dict) else {"": output}


def rows_in(output: Output) -> set[int | None]:
    return {part.shape[0] if part.shape else None for part in parts_of(output).values()}


def succeeds(output: Output) -> bool:
    """Whether any row holds a number, and no inf."""
    parts = parts_of(output).items()
    x = _as_table({n: p.description()[:, 1:] if isinstance(p, Events) else p for n, p in parts})
    return bool((np.isfinite(x).any(1) & ~np.isinf(x).any(1)).any())


def differing(first: Output, second: Output) -> np.ndarray:
    """Which rows of two outputs for the same θ differ by more than another machine's rounding."""
    a, b = _as_table(first), _as_table(second)
    if _form(first) != _form(second) or a.shape != b.shape:
        return np.ones(len(a), bool)
    rounding = 1e-6 if narrowed(a).dtype == np.float32 else 1e-14
    usual = np.median(abs(np.nan_to_num(a, posinf=0, neginf=0)), 0)
    return ~np.isclose(a, b, rounding, rounding * usual, equal_nan=True).all(1)


def write(file: BinaryIO, output: Output) -> None:
    """A plain array as it is; any other as its names, and then each part's values and sizes."""
    arrays: list[Any] = [output]
    if not isinstance(output, np.ndarray):
        arrays = [np.array(list(parts := parts_of(output)))]
        for part in parts.values():
            arrays += [part.flat(), part.sizes] if isinstance(part, Events) else [part, VARIES]
    for array in arrays:
        np.save(file, array, allow_pickle=False)


def read(file: BinaryIO) -> Any:
    if (first := np.load(file, allow_pickle=False)).dtype.kind != "U":
        return first
    parts = {}
    for name in first.tolist():
        values, sizes = (np.load(file, allow_pickle=False) for _ in range(2))
        parts[name] = Events(values, sizes) if sizes.ndim else values
    return parts.get("", parts)


class OutputLayout:
    """The shape of each part of an observation, as far as the calls so far have shown it.

    An array that stands for one θ, in a list or from a function of one row, is a dataset of any
    size from the time that its length has varied, or been 0.
    """

    def __init__(self, batched: bool) -> None:
        self.batched = batched
        self.shapes: dict[str, tuple[int, ...]] = {}
        #: The names of x's columns, if the simulator gives any.
        self.columns: list[str] | None = None
        #: Whether a part whose length is the same so far could yet turn out to be a dataset.
        self.may_vary = False
        #: The parts that have held only NaN, or no event, so that their shape is a guess.
        self._guessed: set[str] = set()

    @property
    def lacks_events(self) -> bool:
        return any(varies(self.shapes[name]) for name in self._guessed)

    def see(self, output: Output) -> None:
        if self._is_bare_failure(output):
            return
        parts = parts_of(output)
        if self.shapes and parts.keys() != self.shapes.keys():
            raise InputError(
                f"The simulator returned the entries {list(self.shapes)}, then {list(parts)}: "
                "return the same ones at every call."
            )
        for name, part in parts.items():
            shapes = part.shape[1:], (VARIES, *part.shape[2:])
            if self.shapes.get(name) not in shapes or name in self._guessed:
                self._see(name, part)

    def assemble(self, outputs: dict[int, Output], count: int) -> Any:
        """x from outputs by their first row, which it uses up. Other rows are failures."""
        by_name: dict[str, dict[int, Part]] = {name: {} for name in self.shapes}
        for first in sorted(outputs):
            if not self._is_bare_failure(output := outputs.pop(first)):
                for name, part in parts_of(output).items():
                    by_name[name][first] = part
        parts = {
            name: (_as_events if varies(shape) else _as_array)(by_name[name], shape, count)
            for name, shape in self.shapes.items()
        }
        self.may_vary &= not any(map(varies, self.shapes.values()))
        if list(parts) == [""]:
            return parts[""]
        ragged = [part for part in parts.values() if isinstance(part, Events)]
        if ragged:  # a failure in one entry is that of the whole row
            failed = np.logical_or.reduce([_failed(part) for part in ragged])
            for part in parts.values():
                if not isinstance(part, Events):  # an empty dataset has no event to carry its NaN
                    failed |= (ragged[0].sizes == 0) & ~np.isfinite(part).reshape(count, -1).all(1)
            parts |= {n: _failing(p, failed) for n, p in parts.items() if isinstance(p, Events)}
        x, self.columns = side_by_side(parts, "the simulator's output")
        return x

    def _is_bare_failure(self, output: Output) -> bool:
        if self.batched or not isinstance(output, np.ndarray):
            return False
        return output.ndim == 1 and bool(np.isnan(output[0]))

    def _see(self, name: str, part: Any) -> None:
        known, shape = self.shapes.get(name), part.shape[1:]
        is_dataset = isinstance(part, Events) or (not self.batched and part.ndim > 1)
        if not is_dataset:
            shows = not np.isnan(part).all()
        else:
            part = part if isinstance(part, Events) else from_dense(part)
            sizes = part.sizes[~_failed(part)]
            shows = bool(sizes.any())
            if len(sizes):
                shape = (int(sizes[0]) if shows and not np.ptp(sizes) else VARIES, *shape[1:])
            else:
                shape = (max(1, int(part.sizes[0])), *shape[1:])
        self.may_vary |= is_dataset
        if known is None:
            self.shapes[name] = shape
            self._guessed |= set() if shows else {name}
        elif not shows:
            self.shapes[name] = (VARIES, *known[1:]) if varies(shape) else known
        elif name in self._guessed:
            self.shapes[name] = (VARIES, *shape[1:]) if varies(known) else shape
            self._guessed.remove(name)
        elif is_dataset and known and known[1:] == shape[1:]:
            self.shapes[name] = known if known == shape else (VARIES, *shape[1:])
        elif {known, shape} != {(), (1,)}:
            raise InputError(
                f"The simulator returned an observation of shape {known}, then one of shape "
                f"{shape}: all must have one shape, unless they are datasets of varying size, "
                "which come as a list with an array of events for each θ."
            )


def _first_dict(rows: Sequence[Any]) -> Mapping[str, Any] | None:
    """If each row is a dict, or None for a failure."""
    found = next((row for row in rows if row is not None), None)
    is_dict = isinstance(found, Mapping) and all(isinstance(row, Mapping | None) for row in rows)
    return found if is_dict else None


def _as_part(value: Any, batched: bool) -> Part:
    if batched and is_listed(value):
        events = from_list(value, _WHAT)
        return (
            events.with_values(as_array(events.flat(), _WHAT).copy()) if events is value else events
        )
    x = as_array(np.nan if value is None else value, _WHAT).copy()
    return x if batched else x[None]


def _failed(x: Events) -> np.ndarray:
    """The datasets that hold NaN and nothing else."""
    blank = np.isnan(x.flat()).reshape(-1, math.prod(x.shape[2:])).all(1)
    return x.reduce(np.logical_and, blank, False)


def _failing(x: Events, rows: np.ndarray) -> Events:
    """`x` with one NaN event in the place of these datasets."""
    if not rows.any():
        return x
    values = np.concatenate([x.values, np.full((1, *x.shape[2:]), np.nan)])
    return Events(values, np.where(rows, 1, x.sizes), np.where(rows, len(x.values), x.starts))


def _as_array(parts: dict[int, Part], shape: tuple[int, ...], count: int) -> np.ndarray:
    x, filled = np.empty((count, *shape)), np.zeros(count, bool)
    while parts:  # each is let go once copied, so that x is never held twice
        first, part = parts.popitem()
        rows: Any = slice(first, first + len(part))
        if isinstance(part, Events):
            kept = np.flatnonzero(~_failed(part))
            rows, part = first + kept, part[kept].flat()
        if part.size == x[rows].size:  # else it is a failure, in a shape of its own
            x[rows], filled[rows] = part.reshape(-1, *shape), True
    x[~filled] = np.nan
    return x


def _as_events(parts: dict[int, Part], shape: tuple[int, ...], count: int) -> Events:
    """The first event is NaN, and stands for every failure."""
    sizes, starts, end = np.ones(count, np.int64), np.zeros(count, np.int64), 1
    values = np.empty((1 + sum(map(_events_in, parts.values())), *shape[1:]))
    values[0] = np.nan
    for first in list(parts):
        part = parts.pop(first)
        if isinstance(part, np.ndarray) and part.ndim > 1:
            part = from_dense(part)
        if isinstance(part, Events) and (part.shape[1:] == shape or not part.sizes.any()):
            rows, flat = slice(first, first + len(part)), part.flat().reshape(-1, *shape[1:])
            sizes[rows], starts[rows] = part.sizes, end + np.cumsum(part.sizes) - part.sizes
            values[end : (end := end + len(flat))] = flat
    return Events(values[:end], sizes, starts)


def _events_in(part: Part) -> int:
    return int(part.sizes.sum()) if isinstance(part, Events) else math.prod(part.shape[:2])


def _form(output: Output) -> dict[str, tuple[int, ...]]:
    return {name: part.shape for name, part in parts_of(output).items()}


def _as_table(output: Output) -> np.ndarray:
    """`(N, k)`, with datasets by their description."""
    parts = [
        part.description() if isinstance(part, Events) else part.reshape(len(part), -1)
        for _, part in sorted(parts_of(output).items())
    ]
    return parts[0] if len(parts) == 1 else np.hstack(parts)
