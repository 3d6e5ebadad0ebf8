"""One measurement's confidence set, in physical units, whatever the kinds of its parameters."""

import numpy as np

from lf2i_lightning.core.designs import lattice
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.measurement.contours import Contour, area, extent
from lf2i_lightning.inference.measurement.experiment import Experiment
from lf2i_lightning.inference.measurement.fits import Fit
from lf2i_lightning.inference.measurement.intervals import Belt
from lf2i_lightning.inference.measurement.results import MeasuredSet
from lf2i_lightning.inference.measurement.toys import Toys
from lf2i_lightning.inference.sets import BITS

_SEAM_POINTS, _BORDER_POINTS = 64, 2049


def confidence_set(toys: Toys, fit: Fit, level: float) -> MeasuredSet:
    space, cut = toys.experiment.whole.of_interest, _cut_open(toys.experiment)
    thrown = toys.experiment.space.of_interest.replace(bounds=cut.bounds, support=cut.support)
    search: Belt | Contour
    polygons: list[np.ndarray] = []
    if len(space.names) == 1:
        search = Belt(toys, fit, level, thrown)
        ends, errors = _within_constraint(cut, *search.pieces())
        boxes = _inwards(cut, ends[..., None])
        kept = boxes[:, 0, 0] <= boxes[:, 1, 0]
        boxes, errors = boxes[kept], errors[kept]
        size, rim = (np.diff(boxes[..., 0]) + len(space.integer)).sum(), boxes.reshape(-1, 1)
        errors = errors.reshape(-1, 1)[[0, -1]] if len(boxes) else np.full((2, 1), np.nan)
    else:
        search = Contour(toys, fit, level, cut, thrown)
        pieces, errors = search.pieces()
        polygons = [line for piece in pieces for line in piece]
        boxes = _inwards(cut, np.reshape([extent(piece) for piece in pieces], (-1, 2, 2)))
        boxes = boxes[(boxes[:, 0] <= boxes[:, 1]).all(1)]
        size, rim = sum(map(area, polygons)), np.vstack([np.zeros((0, 2)), *polygons])
        size = round(size) if len(space.integer) == 2 else size
    flags = BITS["at_edge"] * _at_edge(cut, boxes, rim) | BITS["empty"] * (not len(boxes))
    scan = search.scan()
    scan[:, :-2] = space.wrapped(scan[:, :-2])
    boxes = _closed(space, cut, boxes)
    return MeasuredSet(
        space,
        level,
        size=np.array([size], float),
        estimate=space.wrapped(search.estimate[None]),
        flag_bits=np.array([flags], np.uint8),
        owner=np.zeros(len(boxes), np.int64),
        boxes=boxes[boxes[:, 0, 0].argsort()] if space.periodic else boxes,
        lower_error=errors[:1],
        upper_error=errors[1:],
        scan=scan[scan[:, 0].argsort()] if len(space.names) == 1 else scan,
        polygons=polygons,
    )


def _cut_open(experiment: Experiment) -> Space:
    """The space of interest, each periodic range starting where T is highest, and so no set is."""
    space = experiment.whole.of_interest
    if not space.periodic:
        return space
    count, steps = len(space.names), (np.arange(_SEAM_POINTS) + 0.5) / _SEAM_POINTS
    values = experiment.scores_within(space, space.from_cube(lattice([steps] * count)))
    values, bounds = values.reshape([_SEAM_POINTS] * count), dict(space.bounds)
    for name, column in zip(space.periodic, space.columns(space.periodic), strict=True):
        axis, profile = space.axes[name], np.moveaxis(values, column, 0).reshape(len(steps), -1)
        start = float(axis.from_unit(steps[profile.min(1).argmax()]))
        bounds[name] = start, start + axis.upper - axis.lower
    return space.replace(bounds=bounds, support=None)


def _closed(space: Space, cut: Space, boxes: np.ndarray) -> np.ndarray:
    """Boxes of the space that was `cut` open, as those of `space`."""
    periodic = np.isin(space.names, space.periodic)
    starts, ends = (
        np.isclose(boxes[:, side], end, 0, 1e-9 * (cut.upper - cut.lower))
        for side, end in enumerate((cut.lower, cut.upper))
    )
    if len(space.names) == 1 < len(boxes) and periodic[0] and starts[0, 0] and ends[-1, 0]:
        return space.wrapped(np.concatenate([[[boxes[-1, 0], boxes[0, 1]]], boxes[1:-1]]))
    whole = (starts & ends & periodic)[:, None]
    return np.where(whole, np.stack([space.lower, space.upper]), space.wrapped(boxes))


def _within_constraint(
    space: Space, ends: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pieces `(pieces, 2)` of one parameter and their errors, less what is not in the space."""
    if not space.is_constrained:
        return ends, errors
    found = []
    for piece, error in zip(ends, errors, strict=True):
        start, stop = space.to_cube(piece[:, None])
        theta = space.from_cube(np.linspace(start, stop, _BORDER_POINTS))
        steps = np.diff(np.r_[0, space.admits(theta, lenient=True), 0])
        for rows in np.column_stack([np.flatnonzero(steps > 0), np.flatnonzero(steps < 0) - 1]):
            own = rows == [0, _BORDER_POINTS - 1]
            found.append([np.where(own, piece, theta[rows, 0]), error * own])
    both = np.reshape(found, (-1, 2, 2))
    return both[:, 0], both[:, 1]


def _inwards(space: Space, boxes: np.ndarray) -> np.ndarray:
    """Limited by the integers that they hold."""
    whole = np.stack([np.ceil(boxes[:, 0] - 1e-9), np.floor(boxes[:, 1] + 1e-9)], 1)
    return np.where(np.isin(space.names, space.integer), whole, boxes)


def _at_edge(space: Space, boxes: np.ndarray, rim: np.ndarray) -> bool:
    """Whether a set reaches a bound, or has a border of the constraint just beyond its `rim`."""
    bounds = space.to_cube(np.stack([space.lower, space.upper]))
    on_face = abs(space.to_cube(boxes) - bounds) < 1e-9
    if on_face[..., ~np.isin(space.names, space.periodic)].any():
        return True
    if not (space.is_constrained and len(rim)):
        return False
    cube = space.to_cube(rim)
    steps = np.maximum(0.02 * np.ptp(cube, axis=0), 1e-6)
    if len(space.names) == len(space.integer) == 1:
        steps = 1 / space.slopes(cube)
    moves = np.concatenate([np.eye(len(space.names)), -np.eye(len(space.names))])
    beyond = (cube + moves[:, None] * steps).reshape(-1, len(space.names))
    return not space.admits(space.from_cube(beyond.clip(0, 1)), lenient=True).all()
