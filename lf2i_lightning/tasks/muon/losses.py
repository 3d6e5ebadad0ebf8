"""A muon's energy loss in lead tungstate, from the cross sections. Nothing here is fitted.

Each process is a function `(muon energy, transfer) -> collisions per GeV of transfer per g/cm²`.
Groom, Mokhov and Striganov review them in "Muon stopping power and range tables" (LBNL-44742).
"""

from collections.abc import Callable

import numpy as np

DENSITY = 0.83  # g/cm² in a mm
RADIATION_LENGTH = 8.9  # mm
MOLIERE_RADIUS = 19.6  # mm
CRITICAL_ENERGY = 9.6e-3  # of electrons, GeV
INTERACTION_LENGTH = 203.0  # of hadrons, mm
#: Transfers below this are part of the continuous loss; those above are drawn one by one.
CUT = 5e-3

_ELECTRON, _MUON, _NUCLEON = 0.51099895e-3, 0.1056583755, 0.938272
_ALPHA, _ELECTRON_RADIUS, _AVOGADRO = 1 / 137.036, 2.81794e-13, 6.02214e23
_ROOT_E = np.sqrt(np.e)
# Z, A and atoms in a molecule of PbWO₄.
_ATOMS = ((82, 207.2, 1), (74, 183.84, 1), (8, 15.999, 4))
_MOLECULES = _AVOGADRO / sum(mass * count for _, mass, count in _ATOMS)  # in a gram
_ELECTRONS = _MOLECULES * sum(charge * count for charge, _, count in _ATOMS)
_RUTHERFORD = 2 * np.pi * _ELECTRON_RADIUS**2 * _ELECTRON * _ELECTRONS  # GeV cm²/g
_PLASMA_ENERGY = 28.816e-9 * np.sqrt(10 * DENSITY * _ELECTRONS / _AVOGADRO)

#: Mean ionisation loss below `CUT`, GeV cm²/g. Above some 10 GeV it is on the Fermi plateau.
CONTINUOUS_LOSS = _RUTHERFORD * np.log(2 * _ELECTRON * CUT / _PLASMA_ENERGY**2)
#: Its variance, GeV² cm²/g.
CONTINUOUS_VARIANCE = _RUTHERFORD * CUT

Process = Callable[[np.ndarray, np.ndarray], np.ndarray]


def knock_on(energy: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    """Ionisation: δ electrons, with the correction for the photons that they radiate."""
    largest = energy / (1 + _MUON**2 / (2 * _ELECTRON * energy))
    spin = 1 - transfer / largest + transfer**2 / (2 * energy**2)
    soft = np.log1p(2 * transfer / _ELECTRON)
    hard = np.log(4 * energy * (energy - transfer) / _MUON**2)
    radiative = 1 + _ALPHA / (2 * np.pi) * soft * (hard - soft)
    return _RUTHERFORD / transfer**2 * spin * radiative * (transfer < largest)


def bremsstrahlung(energy: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    """After Kelner, Kokoulin and Petrukhin: on screened nuclei of finite size, and on electrons."""
    share = transfer / energy
    recoil = _MUON**2 * share / (2 * (energy - transfer))
    total = np.zeros_like(share)
    for charge, mass, count in _ATOMS:
        size = (1.54 * mass**0.27) ** (1 - 1 / charge)
        elastic, inelastic = 183 * charge ** (-1 / 3), 1429 * charge ** (-2 / 3)
        nucleus = elastic * (_MUON + recoil * (size * _ROOT_E - 2))
        nucleus /= size * (_ELECTRON + recoil * _ROOT_E * elastic)
        electrons = inelastic * _MUON / (1 + recoil * _MUON / (_ELECTRON**2 * _ROOT_E))
        electrons /= _ELECTRON + recoil * _ROOT_E * inelastic
        total += count * charge * (charge * np.log(nucleus.clip(1)) + np.log(electrons.clip(1)))
    strength = 16 / 3 * _ALPHA * (_ELECTRON_RADIUS * _ELECTRON / _MUON) ** 2 * _MOLECULES
    return strength * total * (1 - share + 0.75 * share**2) / transfer


def pair_production(energy: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    """After Kokoulin and Petrukhin, integrated over the asymmetry ρ of the e⁺e⁻ pair."""
    share = transfer / energy
    widest = (1 - 6 * _MUON**2 / (energy**2 * (1 - share))) * np.sqrt(1 - 4 * _ELECTRON / transfer)
    span = np.log1p(-widest.clip(0))
    nodes, weights = np.polynomial.legendre.leggauss(12)
    total = np.zeros_like(share)
    for charge, _, count in _ATOMS:
        gamma = energy / _MUON
        electrons = 0.073 * np.log(gamma / (1 + 1.95e-5 * charge ** (2 / 3) * gamma)) - 0.26
        electrons /= 0.058 * np.log(gamma / (1 + 5.3e-5 * charge ** (1 / 3) * gamma)) - 0.14
        for node, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            rest = np.exp(span * node)  # 1 − ρ, in whose logarithm the integrand is smooth
            kernel = _pair_kernel(charge, share, transfer, (1 - rest) ** 2)
            total -= count * charge * (charge + electrons.clip(0)) * weight * span * rest * kernel
    strength = 4 / (3 * np.pi) * (_ALPHA * _ELECTRON_RADIUS) ** 2 * _MOLECULES
    return strength * total * (1 - share) / transfer


def _pair_kernel(charge: int, share: np.ndarray, transfer: np.ndarray, r: np.ndarray) -> np.ndarray:
    """The electron's diagram plus the muon's, at r = ρ²."""
    ratio, root = _MUON / _ELECTRON, charge ** (1 / 3)
    beta = share**2 / (2 * (1 - share))
    xi = ratio**2 * beta * (1 - r) / 2
    screening = 2 * _ELECTRON * _ROOT_E * 183 / root * (1 + xi) / (transfer * (1 - r))

    y = (5 - r + 4 * beta * (1 + r)) / (
        2 * (1 + 3 * beta) * np.log(3 + 1 / xi) - r - 2 * beta * (2 - r)
    )
    logarithm = np.log(183 / root * np.sqrt((1 + xi) * (1 + y)) / (1 + screening * (1 + y)))
    logarithm -= np.log1p((1.5 * root / ratio) ** 2 * (1 + xi) * (1 + y)) / 2
    factor = ((2 + r) * (1 + beta) + xi * (3 + r)) * np.log1p(1 / xi)
    factor += (1 - r - beta) / (1 + xi) - (3 + r)
    electron = factor.clip(0) * logarithm.clip(0)

    y = (4 + r + 3 * beta * (1 + r)) / ((1 + r) * (1.5 + 2 * beta) * np.log(3 + xi) + 1 - 1.5 * r)
    logarithm = np.log(ratio * 183 / (1.5 * root**2) / (1 + screening * (1 + y)))
    factor = ((1 + r) * (1 + 1.5 * beta) - (1 + 2 * beta) * (1 - r) / xi) * np.log1p(xi)
    factor += xi * (1 - r - beta) / (1 + xi) + (1 + 2 * beta) * (1 - r)
    return electron + factor.clip(0) * logarithm.clip(0) / ratio**2


def photonuclear(energy: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    """After Borog and Petrukhin: a virtual photon breaks up a nucleus."""
    share, scale = transfer / energy, np.sqrt(0.4)
    nucleons = sum(count * (0.22 * mass + 0.78 * mass**0.89) for _, mass, count in _ATOMS)
    absorption = (49.2 + 11.1 * np.log(transfer) + 151.8 / np.sqrt(transfer)) * 1e-30
    above = energy**2 * ((1 - share) / _MUON**2 + (share / scale) ** 2)
    below = 1 + transfer / scale * (1 + scale / (2 * _NUCLEON) + transfer / scale)
    spin = 1 - share + share**2 / 2 * (1 + 2 * (_MUON / scale) ** 2)
    flux = (share - 1 + spin * np.log(above / below)).clip(0) * _ALPHA / (np.pi * transfer)
    return _MOLECULES * nucleons * absorption * flux * (transfer > 0.2)


PROCESSES: tuple[Process, ...] = (knock_on, bremsstrahlung, pair_production, photonuclear)


def spectrum(process: Process, energy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Edges of bins of transfer `(N, bins + 1)`, and collisions in each per g/cm² `(N, bins)`."""
    energy = energy[:, None]
    edges = CUT * ((energy - _MUON) / CUT) ** np.linspace(0, 1, 401)
    middle = np.sqrt(edges[:, 1:] * edges[:, :-1])
    return edges, process(energy, middle) * np.diff(edges)


def stopping_power(energy: np.ndarray) -> dict[str, np.ndarray]:
    """Mean −dE/dx by process, in MeV cm²/g. `knock_on` includes the continuous loss.

    >>> round(float(sum(stopping_power(np.array([1000.0])).values())[0]))
    17
    """
    powers = {}
    for process in PROCESSES:
        edges, collisions = spectrum(process, energy)
        mean = (collisions * np.sqrt(edges[:, 1:] * edges[:, :-1])).sum(1)
        powers[process.__name__] = 1e3 * (mean + CONTINUOUS_LOSS * (process is knock_on))
    return powers
