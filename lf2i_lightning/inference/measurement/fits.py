"""The nuisances at which toys are thrown: their fit to the data, given the parameters of interest.

This is the LHC's profile construction (ATL-PHYS-PUB-2011-011). With an efficient fit its tests
are exact to first order for a pivotal statistic, and conservative for any other (Robins, van der
Vaart and Ventura, JASA 95, 1143).
"""

import math

import numpy as np

from lf2i_lightning.inference.measurement.likelihood_fit import LikelihoodFit
from lf2i_lightning.inference.measurement.region import Region
from lf2i_lightning.inference.measurement.simulated_fit import SimulatedFit
from lf2i_lightning.inference.measurement.toys import Toys
from lf2i_lightning.protocols import FitsItself


class Fit:
    def __init__(self, toys: Toys) -> None:
        self.toys, self.experiment = toys, toys.experiment
        regions = Region.all_of(self.experiment.space)
        self._fits: list[SimulatedFit | LikelihoodFit] = [
            SimulatedFit(toys, region, 1 / len(regions))
            if self.experiment.log_likelihood is None
            else LikelihoodFit(self.experiment, region)
            for region in regions
        ]

    def __call__(self, tested: np.ndarray, toys: int = 0) -> np.ndarray:
        """All parameters, given those of interest, precisely enough for so many `toys`."""
        space, likelihood = self.experiment.space, self.experiment.log_likelihood
        theta, tested = space.lower.copy(), space.of_interest.wrapped(tested)
        if isinstance(likelihood, FitsItself):
            theta = likelihood.fit(self.experiment.x, tested)[0]
        elif space.nuisances:
            fits = [fit for fit in self._fits if fit.region.admits(tested)] or self._fits
            theta = min((fit(tested, toys) for fit in fits), key=lambda found: found[1])[0]
        theta[space.columns(space.interest)] = tested
        return space.nearest(theta[None], space.nuisances)[0]

    @property
    def error(self) -> float:
        """About the most that the fit's own toys may shift a normal score: √(8 / their number).

        A pivotal statistic is not shifted at all.
        """
        fits = [fit for fit in self._fits if isinstance(fit, SimulatedFit)]
        return math.sqrt(
            8 / max((each.count for fit in fits for each in fit.models), default=math.inf)
        )

    def best(self) -> tuple[np.ndarray, SimulatedFit]:
        """The θ that fits best, and a fit by simulation in its categories."""
        found = ((fit(None, 0), fit) for fit in self._fits)
        (theta, _), fit = min(found, key=lambda each: each[0][1])
        return theta, fit if isinstance(fit, SimulatedFit) else SimulatedFit(
            self.toys, fit.region, 1
        )
