"""Muons through the calorimeter, a layer at a time: where they go and what they lose."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from lf2i_lightning.tasks.muon import losses
from lf2i_lightning.tasks.muon.detector import BENDING, DEPTH, LAYERS, THICKNESS

#: Energies, in GeV, at which a muon may enter.
VALID_ENERGIES = (20.0, 10_000.0)
#: Muons enter along z, evenly within this many mm of the axis in x and in y.
BEAM_HALF_WIDTH = 20.0

# A muon that falls below the first node (one in 10⁴) radiates no more.
_NODES = np.geomspace(2.0, VALID_ENERGIES[1], 120)
_LAYER_MASS = losses.DENSITY * THICKNESS
# Highland's angle times momentum for one layer, its logarithm taken for the whole depth.
_SCATTERING = (
    13.6e-3
    * np.sqrt(THICKNESS / losses.RADIATION_LENGTH)
    * (1 + 0.038 * np.log(DEPTH / losses.RADIATION_LENGTH))
)


@dataclass(frozen=True)
class Tracks:
    """`position` is x and y at each boundary of a layer, `(N, LAYERS + 1, 2)`."""

    position: np.ndarray
    #: The continuous loss in each layer, `(N, LAYERS)`.
    ionisation: np.ndarray
    #: One entry for each collision above the cut, in order of `muon`.
    muon: np.ndarray
    depth: np.ndarray
    transfer: np.ndarray
    hadronic: np.ndarray

    def loss(self) -> np.ndarray:
        return self.ionisation.sum(1) + np.bincount(self.muon, self.transfer, len(self.position))


def transport(energy: np.ndarray, rng: np.random.Generator) -> Tracks:
    count, energy = len(energy), energy.copy()
    position = np.empty((count, LAYERS + 1, 2))
    position[:, 0] = rng.uniform(-BEAM_HALF_WIDTH, BEAM_HALF_WIDTH, (count, 2))
    slope = np.zeros((count, 2))
    spread = losses.CONTINUOUS_VARIANCE / losses.CONTINUOUS_LOSS
    ionisation = rng.gamma(losses.CONTINUOUS_LOSS * _LAYER_MASS / spread, spread, (count, LAYERS))
    collisions = []
    for layer in range(LAYERS):
        kick = _SCATTERING * rng.standard_normal((count, 2)) + [BENDING * THICKNESS, 0]
        kick /= energy.clip(_NODES[0])[:, None]
        position[:, layer + 1] = position[:, layer] + (slope + kick / 2) * THICKNESS
        slope += kick
        ionisation[:, layer] = np.minimum(ionisation[:, layer], energy)
        energy -= ionisation[:, layer]
        muon, transfer, hadronic = _collide(energy, rng)
        lost = np.bincount(muon, transfer, count)
        # Two hard collisions in one layer cannot take more than the muon has.
        transfer *= np.minimum(1, energy[muon] / lost[muon])
        energy = (energy - lost).clip(0)
        collisions.append((muon, (layer + rng.random(len(muon))) * THICKNESS, transfer, hadronic))
    columns = [np.concatenate(column) for column in zip(*collisions, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Tracks(position, ionisation, *(column[order] for column in columns))


def _collide(
    energy: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The collisions in one layer: whose each is, its transfer, and whether it is photonuclear."""
    rates, cumulative, bins = _tables()
    place = np.interp(energy, _NODES, np.arange(len(_NODES)))
    # Choosing between the two nearest nodes at random interpolates their spectra.
    node = (place + rng.random(len(energy))).astype(int).clip(max=len(_NODES) - 1)
    muon = np.repeat(np.arange(len(energy)), rng.poisson(rates[node] * (energy > _NODES[0])))
    entry = np.searchsorted(cumulative, node[muon] + rng.random(len(muon)))
    process, step = np.divmod(entry % (len(losses.PROCESSES) * bins), bins)
    transfer = losses.CUT * (energy[muon] / losses.CUT) ** ((step + rng.random(len(muon))) / bins)
    return muon, transfer, process == losses.PROCESSES.index(losses.photonuclear)


@cache
def _tables() -> tuple[np.ndarray, np.ndarray, int]:
    """Collisions per layer at each node; node + the CDF over (process, bin); the bins' count."""
    spectra = [losses.spectrum(process, _NODES)[1] for process in losses.PROCESSES]
    running = np.concatenate(spectra, axis=1).cumsum(1)
    cumulative = np.arange(len(_NODES))[:, None] + running / running[:, -1:]
    return running[:, -1] * _LAYER_MASS, cumulative.ravel(), spectra[0].shape[1]
