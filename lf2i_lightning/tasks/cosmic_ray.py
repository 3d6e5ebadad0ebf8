"""A toy air-shower array, after the Heitler–Matthews model. It is no substitute for CORSIKA."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task

# By particle: gamma, proton, iron.
_NUCLEONS = np.array([1, 1, 56])
_MAXIMUM_AT_1_PEV = np.array([600.0, 570.0, 570.0])  # g/cm²
_ELONGATION = np.array([85.0, 58.0, 58.0])  # g/cm² per decade of energy
_FLUCTUATION = np.array([45.0, 55.0, 20.0])  # g/cm²
_MUON_YIELD = np.array([0.05, 1.0, 1.0])

_VERTICAL_DEPTH = 600.0  # g/cm², a site at 4,400 m
_ATTENUATION = 70.0  # g/cm²


class CosmicRay(Task):
    """A primary's identity, log₁₀ of its energy in GeV, and its zenith angle in degrees.

    The array records the numbers of electrons and muons, the age of the shower, and the angle
    from the arrival times, which it measures better for large showers.
    """

    columns = ("log_electrons", "log_muons", "age", "timing_angle")

    def __init__(
        self, interest: Sequence[str] | None = None, observation: Sequence[float] | None = None
    ) -> None:
        bounds = {"particle": ["gamma", "proton", "iron"], "log_energy": (5, 7), "zenith": (0, 45)}
        self.space = Space(bounds, interest)
        self.observation = observation

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        kind, zenith = theta[:, 0].astype(int), theta[:, 2]
        energy, nucleons = 10 ** theta[:, 1], _NUCLEONS[kind]
        # A nucleus showers like its nucleons, each with an equal share of the energy.
        maximum = _MAXIMUM_AT_1_PEV[kind] + _ELONGATION[kind] * np.log10(energy / nucleons / 1e6)
        maximum += _FLUCTUATION[kind] * rng.gumbel(-0.45, 0.78, len(theta))  # mean 0, sd 1
        depth = _VERTICAL_DEPTH / np.cos(np.radians(zenith))
        # The Gaisser–Hillas profile.
        profile = np.exp((maximum * np.log(depth / maximum) + maximum - depth) / _ATTENUATION)
        size = energy / 1.6 * profile * rng.lognormal(0, 0.15, len(theta))
        made = _MUON_YIELD[kind] * nucleons * (energy / nucleons / 20) ** 0.85
        electrons = rng.poisson(0.01 * size)
        muons = rng.poisson(0.01 * made * rng.lognormal(0, 0.25, len(theta)))
        age = rng.normal(3 * depth / (depth + 2 * maximum), 0.08)
        angle = rng.normal(zenith, 1 + 20 / np.sqrt(1 + electrons))
        return np.column_stack([np.log10(1 + electrons), np.log10(1 + muons), age, angle])
