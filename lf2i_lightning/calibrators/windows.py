"""The search for a region in which residuals are high, whatever its shape and direction.

A window is ω(u) = (1 + q(u)²)⁻², for a quadratic q. Its matched filter is
Z = Σ rᵢ (ωᵢ − ω̄) / ‖ω − ω̄‖, which is standard normal for a fixed window and pure noise r. A
network fitted to r seldom finds a thin hole, as no gradient leads there from afar. Hundreds of
windows that each climb their own Z do, at a like cost.
"""

import torch
from torch import Tensor

from lf2i_lightning.calibrators.nulls.network import quadratics
from lf2i_lightning.core.batching import chunks

# Each round keeps the best windows, and lets them narrow: (windows, rows in a step, step length,
# largest ‖q‖). A wide window has a wide basin.
_ROUNDS = ((768, 2048, 0.3, 3.0), (64, 4096, 0.15, 8.0), (8, 8192, 0.05, 50.0))
# Along few axes the starts lie close together, so each has less far to go.
_STEPS, _STEPS_FOR_AN_AXIS = 130, 40
# Windows that climb together, whose values stay in the cache.
_TOGETHER = 64
_BALLS, _BALL_SHARES = 768, (0.005, 0.025)
MOST_ROWS = 200_000


def window(points: Tensor, quadratic: Tensor) -> Tensor:
    """ω at `points`."""
    return _bump(quadratic @ quadratics(points.T))


def matched_filter(points: Tensor, residual: Tensor, quadratic: Tensor) -> float:
    return float(_filters(quadratics(points.T).T, standard(residual), quadratic[:, None]))


def best_window(points: Tensor, residual: Tensor) -> Tensor:
    """The coefficients of q. The rows must be in random order."""
    terms = quadratics(points[:MOST_ROWS].T).T.contiguous()
    residual = standard(residual[:MOST_ROWS])
    dimensions = points.shape[1]
    # Along few axes there are few ways to place a window, so some can afford to start narrow.
    # Along many, the effort is held to that of six.
    most = min(_ROUNDS[0][0] * 28 // max(terms.shape[1], 28), len(terms) // 32)
    count = min(32 * dimensions**3, most)
    steps = min(_STEPS_FOR_AN_AXIS * dimensions, _STEPS)
    narrowing = torch.logspace(0, max(1 - dimensions / 8, 0), count)
    windows, free = _starts(terms, dimensions, count)
    windows *= narrowing
    for turn, (count, batch, rate, sharpest) in enumerate(_ROUNDS):
        windows = _best(terms, residual, windows, count)
        if turn == 1:  # a wide window would not close in on a small hole
            balls = _balls(terms, residual, dimensions)
            windows = torch.cat([windows, _best(terms, residual, balls, count // 2)], 1)
        limit = windows[1:].norm(dim=0).clamp(min=sharpest)
        each = windows, torch.ones_like(windows) if turn else free, rate * sharpest / limit, limit
        parts = zip(*(own.split(_TOGETHER, -1) for own in each), strict=True)
        windows = torch.cat([_climb(terms, residual, batch, steps, *own) for own in parts], 1)
    return _best(terms, residual, windows, 1)[:, 0]


def _best(terms: Tensor, residual: Tensor, windows: Tensor, count: int) -> Tensor:
    if count >= windows.shape[1]:
        return windows
    return windows[:, _filters(terms, residual, windows).topk(count).indices]


def _balls(terms: Tensor, residual: Tensor, dimensions: int) -> Tensor:
    """Round pairs with high residuals, each holding one of the `_BALL_SHARES` of all pairs."""
    count = min(_BALLS, 32 * dimensions**3, len(terms) // 8)
    axes = terms[:, 1 : 1 + dimensions]
    centres = axes[residual[: 8 * count].topk(count).indices]
    first, second = torch.triu_indices(dimensions, dimensions)
    squares = (first == second).float().expand(count, -1)
    constant = centres.square().sum(1, keepdim=True) + dimensions
    distances = torch.cat([constant, -2 * centres, squares], 1)
    sample = distances @ terms[-4096:].T
    radii = sample.topk(max(int(_BALL_SHARES[-1] * sample.shape[1]), 1), largest=False).values
    places = [int(share / _BALL_SHARES[-1] * (radii.shape[1] - 1)) for share in _BALL_SHARES]
    return torch.cat([distances / radii[:, place, None].clamp(min=1e-4) for place in places]).T


def _starts(terms: Tensor, dimensions: int, count: int) -> tuple[Tensor, Tensor]:
    """Slabs, spheres and any quadratics, through random pairs; and which coefficients may move."""
    windows, free = torch.randn(terms.shape[1], count), torch.ones(terms.shape[1], count)
    first, second = torch.triu_indices(dimensions, dimensions)
    curved = slice(1 + dimensions, None)
    windows[curved] /= 2
    windows[curved, 0::4] = free[curved, 0::4] = 0
    windows[curved, 1::4] = 1.5 * (first == second)[:, None]
    windows[0] = 0
    windows *= _ROUNDS[0][3] / windows.norm(dim=0)
    windows[0] = -(terms[torch.randint(len(terms), (count,))] * windows.T).sum(1)
    return windows, free


def _climb(
    terms: Tensor,
    residual: Tensor,
    batch: int,
    steps: int,
    windows: Tensor,
    free: Tensor,
    rate: Tensor,
    sharpest: Tensor,
) -> Tensor:
    """Least squares for r ≈ β (ω − ω̄) with β ≥ 0, by steps in proportion to each ‖q‖."""
    batches = chunks(len(terms), -(-len(terms) // -(-len(terms) // batch)))
    momentum, power, height = torch.zeros_like(windows), torch.zeros(()), torch.zeros(())
    for step in range(steps):
        rows = batches[step % len(batches)]
        q = terms[rows] @ windows
        root = q.square().add_(1).reciprocal_()
        bump = root.square()
        centred = bump - bump.mean(0)
        fitted = residual[rows] @ centred / (centred.square().sum(0) + 1e-4 * len(q))
        height = 0.8 * height + 0.2 * fitted
        error = centred.mul_(height.clamp(min=0)).sub_(residual[rows, None])
        gradient = terms[rows].T @ error.mul_(q).mul_(bump).mul_(root) * free
        momentum = 0.8 * momentum + 0.2 * gradient
        power = 0.9 * power + 0.1 * gradient.square().sum(0)
        length = rate * min(1, 2 * (1 - step / steps)) * windows[1:].norm(dim=0)
        windows = windows + length * momentum / (power / (1 - 0.9 ** (step + 1)) + 1e-12).sqrt()
        windows = windows * (sharpest / windows[1:].norm(dim=0)).clamp(max=1)
    return windows


def _filters(terms: Tensor, residual: Tensor, windows: Tensor) -> Tensor:
    """Z for each window. A few pairs' worth is added to ‖ω‖², so that no outlier is a window."""
    signal = total = squares = torch.zeros(())
    for rows in chunks(len(terms), 4096):
        bump = _bump(terms[rows] @ windows)
        signal, total = signal + residual[rows] @ bump, total + bump.sum(0)
        squares = squares + bump.square().sum(0)
    return signal / (squares - total.square() / len(terms) + 5).sqrt()


def _bump(q: Tensor) -> Tensor:
    return q.square().add_(1).reciprocal_().square_()


def standard(residual: Tensor) -> Tensor:
    residual = residual.float()
    return (residual - residual.mean()) / (residual.std() + 1e-9)
