"""Periodic coordinates, in turns.

A model of one gives a direction, E[(cos, sin) | x]. It then learns the angle as seen from there:
turned, so that the direction is at ½ and the seam lies opposite, where the angle is least likely.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def on_circle(turns: Tensor) -> Tensor:
    """`(..., k)` to `(..., 2k)`: the cosines, then the sines."""
    return torch.cat([(math.tau * turns).cos(), (math.tau * turns).sin()], -1)


def turn(unit: Tensor, places: Sequence[int], directions: Tensor, back: bool = False) -> Tensor:
    """The leading coordinates `unit`, of which `places` are periodic, turned or turned `back`."""
    if not (own := [place for place in places if place < unit.shape[-1]]):
        return unit
    cos, sin = directions.detach().double().chunk(2, -1)
    shift = (0.5 - sin.atan2(cos) / math.tau)[..., : len(own)]
    turned = (unit[..., own] + (-shift if back else shift)) % 1
    unit = unit.expand(*turned.shape[:-1], -1).clone()
    unit[..., own] = turned.to(unit)
    return unit


def sideways(directions: Tensor) -> Tensor:
    """Zeros, with the gradient that each direction's angle would have at a length of 1."""
    cos, sin = directions.chunk(2, -1)
    angle = sin.detach().atan2(cos.detach())
    across = (sin * angle.cos() - cos * angle.sin()) / math.tau
    return across - across.detach()


def nearest_turn(unit: Tensor, places: Sequence[int], centre: Tensor) -> Tensor:
    """`unit`, with its periodic `places` moved by whole turns to within a half of `centre`."""
    if not places:
        return unit
    periodic = unit.new_tensor([place in places for place in range(unit.shape[-1])])
    return unit - (unit - centre).round() * periodic
