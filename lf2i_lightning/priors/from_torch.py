"""Any torch distribution as a prior."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.space import Space
from lf2i_lightning.priors.base import Generator, Prior


class TorchPrior(Prior):
    """A torch distribution, or the name of one in `torch.distributions` with its arguments.

    Only the named form can be saved. One of a single number applies to each parameter. It is
    truncated by rejection, and normalised by the share of a fixed sample that falls inside.
    """

    _TRIAL, _LEAST_MASS = 100_000, 1e-3

    def __init__(
        self,
        distribution: Any,
        options: Sequence[Any] = (),
        parameters: Sequence[str] | None = None,
    ) -> None:
        self.parameters = parameters
        self._masses: dict[Space, float] = {}
        if isinstance(distribution, str):
            kind = getattr(torch.distributions, distribution, None)
            if not (isinstance(kind, type) and issubclass(kind, torch.distributions.Distribution)):
                raise InputError(f"torch.distributions has no distribution {distribution!r}.")
            tensors: list[Any] = [torch.tensor(as_array(v, "A prior's option")) for v in options]
            try:
                build: Any = kind
                distribution = build(*tensors, validate_args=True)  # zuko turns the default off
            except (TypeError, ValueError, RuntimeError) as error:
                cause = str(error).splitlines()[0]
                raise InputError(f"Fix the options of the {distribution} prior: {cause}") from None
        self.distribution = distribution
        self._width = math.prod(distribution.batch_shape + distribution.event_shape)

    def _inside(self, box: Space, count: int, seed: int) -> np.ndarray:
        with seeded(seed):
            theta = as_array(self.distribution.sample((count,)), "A draw").reshape(count, -1)
        return theta[((theta >= box.lower) & (theta <= box.upper)).all(1)]

    def _mass(self, box: Space) -> float:
        if self._width != len(box.names):
            raise InputError(
                f"The prior has {self._width} dimensions, for the parameters {list(box.names)}: "
                "give it one for each, or name its own in prior.parameters."
            )
        if box not in self._masses:
            self._masses[box] = len(self._inside(box, self._TRIAL, 0)) / self._TRIAL
        if self._masses[box] < self._LEAST_MASS:
            raise InputError(
                f"Under {self._LEAST_MASS:.1%} of the prior lies in {box}: move it into the space."
            )
        return self._masses[box]

    def _boxes(self, box: Space) -> list[Space]:
        return [box.select([name]) for name in box.names] if self._width == 1 else [box]

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        return np.hstack([self._reject(own, count, rng) for own in self._boxes(box)])

    def _reject(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        size = min(self._TRIAL, math.ceil((count + 100) / self._mass(box)))
        parts, kept = [], 0
        # Twice the expected number of rounds and more, which chance can't exhaust.
        for _ in range(10 + 2 * math.ceil(count / size / self._mass(box))):
            parts.append(self._inside(box, size, int(rng.integers(2**32))))
            kept += len(parts[-1])
            if kept >= count:
                return np.concatenate(parts)[:count]
        raise InputError(f"Too few draws of the prior lie in {box}: move it into the space.")

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        law = self.distribution
        with seeded(0):
            like = law.sample()
        values = torch.tensor(theta).to(like).reshape(-1, *like.shape)
        allowed = law.support.check(values).reshape(len(values), -1).all(1)
        result = np.full(len(values), -np.inf)
        if allowed.any():
            terms = as_array(law.log_prob(values[allowed]), "The prior's density")
            result[allowed.cpu().numpy()] = terms.reshape(len(terms), -1).sum(1)
        log_mass = sum(math.log(self._mass(own)) for own in self._boxes(box))
        return result.reshape(len(theta), -1).sum(1) - log_mass
