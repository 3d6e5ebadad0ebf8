"""Matching the user's x to the shapes that were calibrated."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events, as_events, varies
from lf2i_lightning.core.pairs import Observations, Rows, as_observations, by_size

Shape = tuple[int, ...]


def as_observed(x: Any, shapes: Sequence[Shape], columns: Sequence[str] | None) -> Observations:
    """The user's `x`, as the kind of observation that has these `shapes`."""
    return (
        as_events(x, shapes[0][1:], columns) if varies(shapes[0]) else as_observations(x, columns)
    )


def by_shape(x: Observations, shapes: Sequence[Shape]) -> Iterator[tuple[np.ndarray, Shape, Rows]]:
    """Row numbers, their calibrated shape and the rows in it. Axes of length 1 may be left out."""
    if len(x) == 0:
        return
    if varies(shapes[0]):
        events = as_events(x, shapes[0][1:])
        yield from ((rows, shapes[0], events[rows]) for rows in events.blocks())
        return
    known = {_squeezed(shape): shape for shape in shapes}
    if isinstance(x, np.ndarray) and _squeezed(x.shape[1:]) not in known and x.shape in shapes:
        x = x[None]
    for rows, part in by_size(x):
        given = tuple(part.shape[1:])
        if (shape := known.get(_squeezed(given))) is None:
            expected = " or ".join(f"({', '.join(['N', *map(str, each)])})" for each in shapes)
            raise InputError(
                f"x must have shape {expected}, as in calibration, but has rows of shape {given}: "
                "give the same columns, and calibrate every dataset size n that you use."
            )
        if given != shape:
            part = np.asarray(part[np.arange(len(rows))]).reshape(-1, *shape)
        yield rows, shape, part


def by_stratum(x: Observations) -> Iterator[tuple[np.ndarray, Rows]]:
    """`by_size`, unless the size is part of the data."""
    return iter([(np.arange(len(x)), x)]) if isinstance(x, Events) else by_size(x)


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
