"""A fixed-step ODE solver. An adaptive one would make each row depend on its batch."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

#: `field(time, point, wanted)` gives the velocity and, if it is `wanted`, its divergence.
VectorField = Callable[[float, Tensor, bool], tuple[Tensor, Tensor | None]]


def transport(
    field: VectorField, point: Tensor, times: Sequence[float], volume: bool = False
) -> tuple[Tensor, Tensor]:
    """Carry `point` through `times` by the midpoint rule; also ∫ divergence dt, if `volume`."""
    growth = point.new_zeros(())
    for start, end in pairwise(times):
        step = end - start
        halfway = point + step / 2 * field(start, point, False)[0]
        velocity, divergence = field(start + step / 2, halfway, volume)
        point = point + step * velocity
        if divergence is not None:
            growth = growth + step * divergence
    return point, growth
