"""A workspace's expected counts and their derivatives for many θ at once, by matrix products.

    λ_b = Σ_s exp(Σ_pk L_pksb φ_k(θ_p)) · (nominal_sb + Σ_pk H_pksb φ_k(θ_p))

For a parameter that multiplies samples, φ₀ = log θ. For one that interpolates, the φ_k are
polynomials on [−1, 1] that go on as straight lines. They give pyhf's histosys (code 4p) exactly,
and its normsys (code 4) exactly beyond ±1 and closely within. Only fits use these counts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from lf2i_lightning.tasks.workspace.reading import pyhf

_ALPHA = Polynomial([0, 1])
# |α|, rounded off within ±1.
_ABSOLUTE = Polynomial([0, 0, 15, 0, -10, 0, 3]) / 8
# As many of these as it takes to follow the logarithm of every normsys to the tolerance.
_BUMPS = [_ALPHA**power * (1 - _ALPHA**2) ** 3 for power in range(1, 7)]
_TOLERANCE = 2e-3
#: The least value of a parameter that multiplies.
TINY = 1e-10


@dataclass(frozen=True)
class Expansion:
    """λ `(N, bins)`, and what its derivatives are made from."""

    counts: np.ndarray
    #: ∂λ with respect to each sample's exponent, and then to its sum: `(N, 2 samples, bins)`.
    sensitivities: np.ndarray
    #: φ′ and φ″, `(N, k, parameters)`.
    slopes: np.ndarray
    bends: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Expansion":
        return Expansion(*(part[rows] for part in vars(self).values()))


class Rates:
    def __init__(self, model: Any) -> None:
        config = model.config
        self.nominal = np.zeros((len(config.samples), config.nmaindata))
        self.multiplies = np.zeros(config.npars, bool)
        table = np.zeros((2 + len(_BUMPS), config.npars, 2, *self.nominal.shape))
        normsys = []
        for row, bins, data, modifiers in _samples(model):
            self.nominal[row, bins] = data
            for modifier in modifiers:
                own, variation = config.par_slice(modifier["name"]), modifier["data"]
                if modifier["type"] == "histosys":
                    up, down = np.array([variation["hi_data"], variation["lo_data"]]) - data
                    table[:2, own.start, 1, row, bins] = (up - down) / 2, (up + down) / 2
                elif modifier["type"] == "normsys":
                    normsys.append((own.start, row, bins, variation["lo"], variation["hi"]))
                else:  # one parameter for the sample, or one for each of its bins
                    table[0, self._factors(config, modifier, bins), 0, row, bins] = 1
                    self.multiplies[own] = True
        terms = _normsys_terms(np.array([each[3:] for each in normsys]).reshape(-1, 2))
        for (parameter, row, bins, *_), term in zip(normsys, terms, strict=True):
            table[: len(term), parameter, 0, row, bins] = term[:, None]
        basis = [_ALPHA, _ABSOLUTE, *_BUMPS][: terms.shape[1]]
        self._table = table[: len(basis)].reshape(len(basis) * config.npars, -1)
        by_bin = self._table.reshape(len(self._table), -1, config.nmaindata)
        self._by_bin = np.ascontiguousarray(by_bin.T, np.float32)
        self._polynomials = np.zeros((3, len(basis), 1 + basis[-1].degree()))
        for order, number in np.ndindex(3, len(basis)):
            coefficients = basis[number].deriv(order).coef
            self._polynomials[order, number, : len(coefficients)] = coefficients

    @property
    def size(self) -> int:
        """The multiplications in one evaluation."""
        return self._table.size

    def basis(self, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """φ, φ′ and φ″ `(N, k, columns)` of parameters that interpolate."""
        inner = alpha.clip(-1, 1)
        powers = np.ones((len(alpha), self._polynomials.shape[2], alpha.shape[1]))
        for degree in range(1, powers.shape[1]):
            np.multiply(powers[:, degree - 1], inner, out=powers[:, degree])
        values, slopes, bends = (each @ powers for each in self._polynomials)
        return values + slopes * (alpha - inner)[:, None], slopes, bends

    def __call__(self, theta: np.ndarray) -> Expansion:
        values, slopes, bends = self.basis(theta)
        factors = theta[:, self.multiplies].clip(TINY)
        values[:, 0, self.multiplies], slopes[:, 0, self.multiplies] = np.log(factors), 1 / factors
        both = (values.reshape(len(theta), -1) @ self._table).reshape(-1, 2, *self.nominal.shape)
        scales = np.exp(both[:, 0])
        samples = scales * (self.nominal + both[:, 1])
        return Expansion(samples.sum(1), np.hstack([samples, scales]), slopes, bends)

    def jacobian(self, at: Expansion) -> np.ndarray:
        """∂λ/∂θ, `(N, bins, parameters)`."""
        by_basis = (
            np.ascontiguousarray(at.sensitivities.transpose(2, 0, 1), np.float32) @ self._by_bin
        )
        by_basis = by_basis.reshape(-1, *at.slopes.shape)
        return np.einsum("bnkp,nkp->nbp", by_basis, at.slopes.astype(np.float32)).astype(float)

    def leverage(self, at: Expansion, weights: np.ndarray) -> np.ndarray:
        """∂(weights · λ)/∂φ, `(N, k, parameters)`."""
        by_basis = (at.sensitivities * weights[:, None]).reshape(len(weights), -1) @ self._table.T
        return by_basis.reshape(at.bends.shape)

    @staticmethod
    def _factors(config: Any, modifier: dict[str, Any], bins: np.ndarray) -> np.ndarray:
        own = config.par_slice(modifier["name"])
        if modifier["type"] != "staterror":
            return np.resize(np.arange(own.start, own.stop), len(bins))
        return own.start + np.searchsorted(modifier["bins"], bins)


def _samples(model: Any) -> Iterator[tuple[int, np.ndarray, np.ndarray, list[dict[str, Any]]]]:
    """Each sample of each channel: its row, its bins, its counts and its modifiers."""
    config, found = model.config, []
    # A staterror that channels share has a parameter for each bin of them all.
    shared: dict[str, set[int]] = {}
    for channel in model.spec["channels"]:
        bins = np.arange(config.nmaindata)[config.channel_slices[channel["name"]]]
        for sample in channel["samples"]:
            found.append((config.samples.index(sample["name"]), bins, sample))
            for modifier in sample["modifiers"]:
                shared.setdefault(modifier["name"], set()).update(bins)
    for row, bins, sample in found:
        modifiers = [each | {"bins": sorted(shared[each["name"]])} for each in sample["modifiers"]]
        yield row, bins, np.array(sample["data"], float), modifiers


def _normsys_terms(variations: np.ndarray) -> np.ndarray:
    """For each (lo, hi), the coefficients of the factor's logarithm."""
    down, up = np.log(variations).T
    terms = np.column_stack([up - down, up + down]) / 2
    if not len(terms):
        return terms
    alpha = np.linspace(-1, 1, 41)
    histograms = np.insert(variations, 1, 1, axis=1)[:, None, :, None]
    exact = pyhf().interpolators.code4(histograms, subscribe=False)(np.tile(alpha, (len(terms), 1)))
    rest = np.log(np.asarray(exact)[:, 0, :, 0].clip(1e-3)) - terms @ [alpha, _ABSOLUTE(alpha)]
    for count in range(len(_BUMPS) + 1):
        bumps = np.reshape([bump(alpha) for bump in _BUMPS[:count]], (count, len(alpha)))
        extra = rest @ np.linalg.pinv(bumps)
        if abs(rest - extra @ bumps).max() < _TOLERANCE:
            break
    return np.hstack([terms, extra])
