"""The second half of a simulator's budget: look for the least coverage, simulate there, repeat."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.law import Law
from lf2i_lightning.calibrators.emulated.repeats import Repeats
from lf2i_lightning.calibrators.nulls.network import ANCHOR, QuantileNetwork
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.designs import near_faces
from lf2i_lightning.core.distinct import distinct
from lf2i_lightning.core.seeds import stream

ROUNDS = 8
# The share of a round's groups that follow those that covered least.
_FOLLOWING = 0.3
# The shortest and the longest step from such a group, as powers of ten of an axis.
_STEPS = (-3.0, -1.0)
_FEWEST = 16
# The nuisances that are tried for each aim, from a cube this much wider and then moved onto it.
_TRIES, _STRETCH = 32, 5


def hunt(law: Law, values_of: Callable[[Sample], Tensor]) -> None:
    """Teach `law` the spare simulations, in groups at one θ that grow with their cube root."""
    problem, spare = law.problem, law.problem.spare
    size, worst = math.ceil(spare ** (1 / 3)), None
    rounds: list[tuple[Tensor, Tensor]] = []
    scores: list[Tensor] = []
    learned = 0
    for left in range(min(ROUNDS, spare), 0, -1):
        count, seed = spare // left, stream(problem.seed, "round", left)
        aims = _aims(law, worst, math.ceil(count / size), seed).repeat(size, 1)[:count]
        spare -= count
        if not len(sample := simulated(problem, aims, seed)):
            continue
        points, lift = problem.points(sample), law.lift(sample) if law.lift else 0
        rounds.append((points, law.regressed(points, values_of(sample) + lift)))
        # Only a hole moves the fit enough to learn early. The last rounds test the final fit.
        if left == 3 or (left == 5 and law.regression.windows):
            points, y = map(torch.cat, zip(*rounds[learned:], strict=True))
            order, learned = torch.randperm(len(y)), len(rounds)
            law.learn(points[order], y[order])
            scores = []
        scores += [law.scores(*each) for each in rounds[len(scores) :]]
        hunted = torch.cat([points for points, _ in rounds])
        if repeats := _repeats(problem, hunted, torch.cat(scores)):
            if left % 2:  # no window has quite the shape of its hole
                law.roughness = None
                if law.regression.windows or repeats.show_an_error():
                    law.allow_for(repeats)
            worst = repeats.least_covered(law.roughness)
    law.unread += rounds[learned:]


def _repeats(problem: Problem, points: Tensor, scores: Tensor) -> Repeats | None:
    """None for a few values of θ, such as an integer's, between which nothing can hide."""
    theta, groups, _ = distinct(points[:, problem.parameter_axes])
    return Repeats.of(points, scores, groups) if len(theta) >= _FEWEST else None


def simulated(problem: Problem, points: Tensor, seed: int) -> Sample:
    """Pairs at `points`. Nuisances that are pooled have no axes, and are drawn for each row."""
    assert problem.simulate is not None
    every = replace(problem, pooled=False)
    pooled = near_faces(len(points), every.dimensions, seed)[:, problem.dimensions :]
    pooled = np.random.default_rng(seed).permutation(pooled)
    return problem.simulate(every.theta_at(torch.cat([points, torch.from_numpy(pooled)], 1)))


def _aims(law: Law, worst: Tensor | None, count: int, seed: int) -> Tensor:
    """Some follow the `worst`; of the rest, a third go evenly and the others by σ² + τ²."""
    following = 0 if worst is None else int(_FOLLOWING * count)
    points = near_faces(4 * count + 64, law.problem.dimensions, seed)
    candidates = torch.from_numpy(points).float()
    network = law.regression.surface()
    variance = in_chunks(lambda rows: network.predict(candidates[rows])[2], len(points), 2048) ** 2
    if law.roughness is not None:
        variance += law.roughness(candidates)[1].square()
    if len(law.problem.conditions):  # they come with x, and can't be aimed
        variance = torch.zeros_like(variance)
    weights = (variance / (variance.mean() + 1e-12)).clamp(max=20) + 0.5
    aimed = candidates[torch.multinomial(weights, count - following, replacement=True)]
    if law.problem.nuisances:
        aimed[::2] = _least_favourable(network, aimed[::2], law.problem.known)
    return aimed if worst is None else torch.cat([aimed, _following(worst, following)])


def _least_favourable(network: QuantileNetwork, points: Tensor, known: int) -> Tensor:
    """With the nuisances that may set the worst case: of some tries, the highest bound's.

    Among many, those lie in corners, of which an even design visits few.
    """
    tries = points[:, None].repeat(1, _TRIES, 1)
    tries[..., known:] = (_STRETCH * (torch.rand_like(tries[..., known:]) - 0.5) + 0.5).clamp(0, 1)

    def bound(rows: slice) -> Tensor:
        quantiles, slope, error = network.predict(tries.flatten(0, 1)[rows])
        return quantiles[ANCHOR] + 2 * slope[ANCHOR] * error

    bounds = in_chunks(bound, len(points) * _TRIES, 2048).view(len(points), -1)
    return tries[torch.arange(len(points)), bounds.argmax(1)]


def _following(worst: Tensor, count: int) -> Tensor:
    """At the first of `worst` most of all: a third at the very point, and the rest beside it.

    A coordinate on a face mostly stays there, as what is wrong on a face may not be beside it.
    """
    points = worst[(torch.linspace(0, 1, count).square() * min(count / 2, len(worst) - 1)).long()]
    steps = 10 ** torch.empty(count, 1).uniform_(*_STEPS) * torch.randn_like(points)
    stays = (points % 1 == 0) & (torch.rand_like(points) < 0.7)
    stays[::3] = True
    return (points + steps * ~stays).clamp(0, 1)
