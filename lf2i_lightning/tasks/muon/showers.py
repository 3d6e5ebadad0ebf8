"""A collision's energy, spread in depth and width as spots drawn from a shower's profile."""

import numpy as np

from lf2i_lightning.tasks.muon.losses import (
    CRITICAL_ENERGY,
    INTERACTION_LENGTH,
    MOLIERE_RADIUS,
    RADIATION_LENGTH,
)

# Mean energy of a spot, about what one electron leaves in crossing a cell.
_SPOT = 5e-3
# Of a hadronic shower's energy, the part not lost to nuclear binding and neutrons.
_VISIBLE = 0.7


def spots(
    transfer: np.ndarray, hadronic: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each shower's count of spots; each spot's z, x, y from its shower's start `(3, S)`; energy.

    In depth a shower is a gamma distribution, whose maximum moves back with ln E and varies
    from shower to shower. Across, it is a core and a tail, each 2rR²/(r² + R²)², that widen with
    depth; 90% is within a Molière radius. Hadronic showers are longer and wider.
    """
    # Above 1 GeV the spots grow, which bounds the work for the rare TeV shower.
    count = np.ceil(np.minimum(transfer, transfer**0.75) / _SPOT).astype(np.int64)
    total, first = count.sum(), np.cumsum(count) - count

    def each(values: np.ndarray) -> np.ndarray:
        return np.repeat(values.astype(np.float32), count)

    def uniform() -> np.ndarray:
        return rng.random(total, np.float32)

    peak = (np.log(transfer / CRITICAL_ENERGY) - 0.5).clip(0)  # in radiation lengths
    peak *= rng.lognormal(0, 0.2, len(transfer))
    shape = np.where(hadronic, 1 + 0.35 * np.log1p(transfer), 1 + peak / 2)
    # An electron below the critical energy stops before it showers.
    reach = np.minimum(1, transfer / (2 * CRITICAL_ENERGY))
    length = np.where(hadronic, INTERACTION_LENGTH / 2, 2 * RADIATION_LENGTH * reach**2)
    width = MOLIERE_RADIUS * np.where(hadronic, 4, reach)

    shapes = each(shape)
    depth = rng.standard_gamma(shapes, dtype=np.float32)
    age = depth / shapes
    radius = each(width) * (0.3 + 0.7 * age)
    radius *= np.float32(0.15) + np.float32(0.65) * (uniform() < 0.2)  # the core, or the tail
    inside = uniform()
    radius *= np.sqrt(inside / (1 - inside))
    angle = np.float32(2 * np.pi) * uniform()
    offset = np.stack([depth * each(length), radius * np.cos(angle), radius * np.sin(angle)])

    energy = rng.standard_exponential(total, np.float32) + np.float32(1e-6)
    visible = transfer * np.where(hadronic, _VISIBLE, 1)
    return count, offset, energy * each(visible / np.add.reduceat(energy, first))
