"""Matching the user's x to the shapes that were calibrated."""

from collections.abc import Iterator, Sequence

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Observations, Rows, by_size

Shape = tuple[int, ...]


def by_shape(x: Observations, shapes: Sequence[Shape]) -> Iterator[tuple[np.ndarray, Shape, Rows]]:
    """Row numbers, their calibrated shape and the rows in it. Axes of length 1 may be left out."""
    if len(x) == 0:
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


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
