"""The search for how a hole bends, once a part of it has been found.

A window is ω(u) = (1 + |g(u)|²)⁻², where each component of g is a quadratic plus a sum of sines.
With one component it is a sheet, and with two a tube. A fit from the part that is known would end
at the first sharp turn. So many windows start there, wide, and climb their matched filter as they
narrow; and the best of each kind go on, in several copies, with more sines.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from lf2i_lightning.calibrators.nulls.network import BENDS, quadratics
from lf2i_lightning.calibrators.windows import MOST_ROWS, standard, window
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.networks.fitting import descend


class _Round(NamedTuple):
    #: Of each kind; and the copies of each.
    windows: int
    copies: int
    #: The strongest few stay, and the others are drawn anew.
    kept: int
    sines: int
    steps: int
    rate: float
    #: The share of the pairs in a window at the start.
    widest: float


_ROUNDS = (
    _Round(32, 1, 0, 4, 250, 0.08, 0.5),
    _Round(6, 2, 2, 6, 200, 0.08, 0.5),
    _Round(3, 2, 2, 10, 250, 0.06, 0.4),
    _Round(2, 2, 4, BENDS, 250, 0.05, 0.25),
    _Round(1, 3, 7, BENDS, 300, 0.03, 0.2),
)
_NARROWEST = 0.06
# Sheets, tubes and free sheets come in turn. They are ranked apart, as one kind is quicker to match
# a part of any hole. A free sheet starts anywhere, and shuns products, which stall it at one bend.
_, _TUBE, _FREE = _KINDS = range(3)
# Only scores past this count. Half of a batch are such pairs, which makes a step far less noisy.
_HIGH, _BATCH = 1.5, 512
_FREQUENCY = 1.6
# The least Z that can tell a shape. Sines raise any Z² a little: by this factor, and this much.
_FAINTEST, _BETTER, _BY_CHANCE = 8.0, 1.1, 80.0
# In Z, for each unit of a sine's weight and of a product's.
_SINE_PRICE, _PRODUCT_PRICE = 0.5, 3.0
# A sine's weight moves this much slower than the rest.
_SLOWER = 0.3


@dataclass(frozen=True)
class Bends:
    """Windows along a first axis, with the weights that `QuantileNetwork` gives these names."""

    quadratic: Tensor
    inner: Tensor
    outer: Tensor

    def __getitem__(self, chosen: Tensor | slice) -> "Bends":
        return Bends(self.quadratic[chosen], self.inner[chosen], self.outer[chosen])

    def scaled(self, factors: Tensor) -> "Bends":
        return Bends(factors * self.quadratic, self.inner, factors * self.outer)

    def squares(self, terms: Tensor) -> Tensor:
        """|g|² `(windows, rows)`, from the `quadratics` of some points."""
        sines = (self.inner @ terms[: self.inner.shape[2]]).sin()
        return (self.quadratic @ terms + self.outer @ sines).square().sum(1)

    def with_sines(self, strongest: int, count: int) -> "Bends":
        windows, _, inputs = self.inner.shape
        kept = self.outer.norm(dim=1).argsort(descending=True)[:, :strongest]
        shape = windows, count - kept.shape[1]
        waves = normalize(torch.randn(*shape, inputs - 1), dim=2) * (0.5 + torch.rand(*shape, 1))
        fresh = torch.cat([2 * math.pi * torch.rand(*shape, 1), _FREQUENCY * waves], 2)
        inner = torch.cat([self.inner.take_along_dim(kept[..., None], 1), fresh], 1)
        outer = pad(self.outer.take_along_dim(kept[:, None], 2), (0, shape[1]))
        return Bends(self.quadratic.clone(), inner, outer)


def bent(points: Tensor, residual: Tensor, quadratic: Tensor) -> Bends:
    """One window for the hole that `quadratic` matches: that itself, unless one does far better."""
    dimensions, residual = points.shape[1], residual[:MOST_ROWS].float()
    terms, excess = quadratics(points[:MOST_ROWS].T), (residual - _HIGH).relu() + 1e-6
    sines = torch.randn(1, BENDS, 1 + dimensions) / dimensions**0.5
    plain = Bends(pad(quadratic[None, None], (0, 0, 0, 1)), sines, torch.zeros(1, 2, BENDS))
    to_beat = float(_matches(plain, terms, residual)[0])
    plain = plain.scaled(torch.tensor(0.7))  # a fit does best from a window that is too wide
    if dimensions == 1 or to_beat < _FAINTEST:
        return plain
    high = terms[:, torch.multinomial(excess, len(excess) // 2, replacement=True)]
    pairs = float(len(excess) * excess.mean() ** 2 / excess.var())
    kinds = len(_KINDS)
    bends = _starts(points[:MOST_ROWS], excess, quadratic, kinds * _ROUNDS[0].windows)
    for turn in _ROUNDS:
        copies = bends[torch.arange(kinds * turn.windows).repeat(turn.copies)]
        bends = _climbed(copies.with_sines(turn.kept, turn.sines), terms, high, pairs, turn)
        scale = _radius(bends.squares(terms[:, :8192]), _NARROWEST)[..., None] ** -0.5
        bends = bends.scaled(scale)
        matches = _matches(bends, terms, residual)
        if turn is _ROUNDS[0] and matches.max() < to_beat:
            return plain
        order = kinds * matches.view(-1, kinds).argsort(0, descending=True) + torch.arange(kinds)
        best, bends = bends[matches.argmax()[None]], bends.scaled(1 / scale)[order.flatten()]
    return best if matches.max() ** 2 > _BETTER * to_beat**2 + _BY_CHANCE else plain


def _matches(bends: Bends, terms: Tensor, residual: Tensor) -> Tensor:
    """Each window's matched filter Z."""
    squares = in_chunks(lambda rows: bends.squares(terms[:, rows]).T, len(residual), 2048)
    bumps = squares.add_(1).reciprocal_().square_()
    return standard(residual) @ bumps / bumps.std(0) / len(residual) ** 0.5


def _starts(points: Tensor, excess: Tensor, quadratic: Tensor, count: int) -> Bends:
    """Planes through high pairs, tilted from the quadratic, and that itself."""
    dimensions, kind = points.shape[1], torch.arange(count)[:, None] % len(_KINDS)
    through = points[torch.multinomial(window(points, quadratic) * excess, count)].requires_grad_()
    with torch.enable_grad():
        (normal,) = torch.autograd.grad((quadratic @ quadratics(through.T)).sum(), through)
    tilt = 1.4 * torch.rand(count, 1) * normalize(torch.randn(count, dimensions))
    first, second = normalize(normalize(normal) + tilt), torch.randn(count, dimensions)
    first = first.where(kind != _FREE, normalize(torch.randn(count, dimensions)))
    second = normalize(second - first * (first * second).sum(1, keepdim=True))
    normals = torch.stack([first, second * (kind == _TUBE)], 1)
    offsets = -normals @ quadratics(through.detach().T)[1 : 1 + dimensions].T[..., None]
    planes = pad(torch.cat([offsets, normals], 2), (0, len(quadratic) - 1 - dimensions))
    planes[::12, 0] = quadratic / quadratic[1:].norm()
    return Bends(planes, torch.zeros(count, 0, 1 + dimensions), torch.zeros(count, 2, 0))


def _climbed(bends: Bends, terms: Tensor, high: Tensor, pairs: float, turn: _Round) -> Bends:
    """`high` are drawn from `terms` by their excess, and are worth so many `pairs`."""
    quadratic, inner, slow = weights = bends.quadratic, bends.inner, bends.outer / _SLOWER
    shares = iter(np.geomspace(turn.widest, _NARROWEST, turn.steps))
    products = slice(inner.shape[2], None)
    is_free = torch.arange(len(quadratic)) % len(_KINDS) == _FREE
    product_price = torch.where(is_free, 10 * _PRODUCT_PRICE, _PRODUCT_PRICE)

    def loss(rows: Tensor) -> Tensor:
        now = Bends(quadratic, inner, _SLOWER * slow)
        others = torch.randint(terms.shape[1], rows.shape)
        squares = now.squares(torch.cat([high[:, rows], terms[:, others]], 1))
        spread = squares[:, len(rows) :].mean(1, keepdim=True)
        unit = _radius((squares[:, len(rows) :] / spread).detach(), next(shares)) * spread
        inside, everywhere = (1 + squares / unit).square().reciprocal().chunk(2, 1)
        z = pairs**0.5 * (inside.mean(1) - everywhere.mean(1)) / everywhere.std(1)
        price = _SINE_PRICE * now.outer.abs().sum((1, 2))
        price = price + product_price * quadratic[..., products].abs().sum((1, 2))
        return (price / spread[:, 0].sqrt() - z).sum()

    learned = [each.requires_grad_() for each in weights]
    descend(learned, loss, high.shape[1], turn.steps, turn.rate, _BATCH)
    return Bends(quadratic.detach(), inner.detach(), _SLOWER * slow.detach())


def _radius(squares: Tensor, share: float) -> Tensor:
    """The |g|² within which about that `share` of the rows lie, `(windows, 1)`."""
    nearest = squares.topk(max(int(2 * share * squares.shape[1]), 1), largest=False, sorted=False)
    return nearest.values.sqrt().mean(1, keepdim=True).square() + 1e-12
