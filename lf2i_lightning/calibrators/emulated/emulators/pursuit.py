"""Regression of many columns on θ, with as few terms and as low a rank as the rows allow.

Every needless term is noise in T's law, most of all at a face. So each combination of columns
gets only the products of `Atoms` that earn their price, and new products are sought among the
multiples of those that did, as in Friedman's MARS (1991).
"""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.atoms import (
    Atoms,
    Expansion,
    Term,
    products,
    term_of,
)

# The χ² that any term must earn, beyond its atoms' prices.
_PRICE = 5.0
# Weights whose logarithms spread less than this aren't worth a pursuit of their own.
_EVEN = 0.1
_MOST_CANDIDATES, _MOST_TERMS, _ROUNDS = 700, 80, 4
# In each round: the terms of a direction that are multiplied, and the multiples that become
# candidates, if they promise this χ².
_PARENTS, _OFFERED, _PROMISING = 8, 120, 3
# A term that the chosen ones repeat this closely would only add a wild extrapolation.
_DISTINCT, _RIDGE = 1e-7, 1e-10


class Pursuit:
    """Keeps its candidates from one `fit` to the next. `weights` are the rows' 1 / σ."""

    def __init__(self, atoms: Atoms, table: Tensor, weights: Tensor | None = None) -> None:
        self._atoms, self.table = atoms, table
        self._weights = torch.ones_like(table[0]) if weights is None else weights
        self._terms: list[Term] = []
        self._design, self._gram, self._sizes = table[:0], np.zeros((0, 0)), table[:0, 0]
        plain = np.flatnonzero(atoms.rank == 1).tolist()
        terms = [(atom, 0, 0) for atom in range(len(table))]
        terms += [(second, first, 0) for first, second in combinations(plain, 2)]
        self._most = min(_MOST_CANDIDATES, table.shape[1] // 4)
        self.offer(sorted(terms, key=lambda term: atoms.price[list(term)].sum())[: self._most // 2])

    def weighed(self, log_weights: Tensor, terms: list[Term]) -> "Pursuit":
        """For rows of unequal noise, with `terms` among its candidates."""
        if log_weights.std() < _EVEN:
            return self
        other = self.afresh(log_weights)
        other.offer(terms)
        return other

    def afresh(self, log_weights: Tensor) -> "Pursuit":
        return Pursuit(self._atoms, self.table, (log_weights - log_weights.mean()).double().exp())

    def trends(self) -> Tensor:
        """The simplest atoms, made orthonormal and without the constant: `(trends, rows)`."""
        return torch.linalg.qr(self.table[self._atoms.rank <= 3].T)[0].T[1:].float()

    def offer(self, terms: list[Term]) -> bool:
        """Whether any is a new candidate."""
        known = set(self._terms)
        new = [term for term in dict.fromkeys(terms) if term not in known]
        if not (new := new[: self._most - len(known)]):
            return False
        rows = products(self.table, new).mul_(self._weights)
        sizes = rows.norm(dim=1).clamp(min=1e-100)
        self._terms, self._sizes = self._terms + new, torch.cat([self._sizes, sizes])
        self._design = torch.cat([self._design, rows.div_(sizes[:, None])])
        self._prices = _PRICE + self._atoms.price[np.array(self._terms)].sum(1)
        across = (self._design @ rows.T).numpy()
        across[len(known) :] += _RIDGE * np.eye(len(new))
        self._gram = np.c_[np.r_[self._gram, across[: len(known)].T], across]
        return True

    def fit(self, target: Tensor, rounds: int = _ROUNDS) -> Expansion:
        """`target` is `(rows, columns)`. Columns may share a trend as they are, in their units."""
        target = target.double()
        centre = self._weights.square() @ target / self._weights.square().sum()
        y = (target - centre).mul_(self._weights[:, None])
        signal, squares = (self._design @ y).numpy(), (y.T @ y).numpy()
        for left in range(rounds, -1, -1):
            root = self._noise(signal, squares)
            whitener = np.linalg.inv(root).T
            directions = self._directions(signal @ whitener, whitener.sum(0))
            turned = whitener @ directions
            residual = torch.from_numpy(turned.T) @ y.T
            coefficients = np.stack(list(map(self._sparse, (signal @ turned).T, residual)), 1)
            used = np.flatnonzero(coefficients.any(1) | (np.arange(len(signal)) == 0))
            if not left or len(used) == 1:
                break
            if not self.offer(self._multiples(coefficients, residual)):
                break
            signal = np.r_[signal, (self._design[len(signal) :] @ y).numpy()]
        plain = torch.from_numpy(coefficients[used] @ directions.T @ root.T)
        plain /= self._sizes[used, None]
        plain[0] += centre
        terms = [self._terms[each] for each in used]
        low, high = (products(self.table, terms).T @ plain).aminmax(dim=0)
        return Expansion(terms, plain, torch.stack([high.lerp(low, 1.5), low.lerp(high, 1.5)]))

    def _noise(self, signal: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """A root of the covariance that no candidate explains. Columns may repeat or be exact."""
        left = squares - signal.T @ np.linalg.solve(self._gram, signal)
        unit = np.sqrt(left.diagonal().clip(0) + 1e-10 * squares.diagonal() + 1e-30)
        sizes, axes = np.linalg.eigh(left / np.outer(unit, unit))
        return unit[:, None] * axes * np.sqrt(sizes.clip(1e-4) / (len(self._weights) - len(signal)))

    def _directions(self, signal: np.ndarray, alike: np.ndarray) -> np.ndarray:
        """Orthonormal: that of a trend which all columns share, and those that stand out."""
        alike = alike[:, None] / np.linalg.norm(alike)
        rest, width = signal - signal @ alike @ alike.T, len(alike) - 1
        prices = self._prices
        chosen = _stepwise(self._gram, rest, prices + width - 1 + np.sqrt(2 * width * prices))
        if len(chosen) == 1 or not width:
            return alike
        root = np.linalg.cholesky(self._gram[np.ix_(chosen, chosen)])
        _, sizes, vectors = np.linalg.svd(np.linalg.solve(root, rest[chosen]), full_matrices=False)
        return np.c_[alike, vectors[sizes > (len(chosen) - 1) ** 0.5 + width**0.5].T]

    def _sparse(self, signal: np.ndarray, y: Tensor) -> np.ndarray:
        """Coefficients for one direction, whose `y` becomes its residual.

        Where the noise is louder than its weight allows for, it passes for a trend. So each term
        must also earn its price against the scatter of its own rows (White 1980).
        """
        coefficients = np.zeros_like(signal)
        chosen = np.array(_stepwise(self._gram, signal[:, None], self._prices))
        if len(chosen) == 1:
            return coefficients
        design, gram = self._design[chosen], self._gram[np.ix_(chosen, chosen)]
        scattered = design * (y - torch.from_numpy(np.linalg.solve(gram, signal[chosen])) @ design)
        scatter, kept = (scattered @ scattered.T).numpy(), np.arange(len(chosen))
        while len(kept) > 1:
            inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
            fitted = inverse @ signal[chosen[kept]]
            variance = (inverse @ scatter[np.ix_(kept, kept)] * inverse).sum(1)
            earned = (fitted**2 - variance * self._prices[chosen[kept]]) / variance.clip(1e-300)
            if earned[1:].min() > 0:
                coefficients[chosen[kept]] = fitted
                break
            kept = np.delete(kept, 1 + earned[1:].argmin())
        y -= torch.from_numpy(coefficients[chosen]) @ design
        return coefficients

    def _multiples(self, coefficients: np.ndarray, residual: Tensor) -> list[Term]:
        """For each direction, the multiples of its terms' factors that match its residual best."""
        atoms, table = self._atoms, self.table.float()
        squared, found = table.square(), {}
        for own, left in zip(coefficients.T, residual.float(), strict=True):
            strongest = np.argsort(-abs(own))[: min(np.count_nonzero(own), _PARENTS)]
            factors = (list(filter(None, self._terms[each])) for each in strongest)
            parts = (part for each in factors for n in (1, 2) for part in combinations(each, n))
            if not (parents := sorted(set(map(term_of, parts)))):
                continue
            rows = products(table, parents) * self._weights.float()
            rows /= rows.norm(dim=1, keepdim=True)
            # Each multiple is judged by the part of it that its parent lacks.
            signal, overlap = (torch.cat([rows * left, rows.square()]) @ table.T).chunk(2)
            fresh = 1.001 * rows.square() @ squared.T - overlap.square()
            gains = ((signal - overlap * signal[:, :1]).square() / fresh).numpy() - atoms.price / 2
            gains[(atoms.axis[np.array(parents)][..., None] == atoms.axis).any(1)] = 0
            for place in np.argsort(-gains, None)[: max(_OFFERED // len(residual), 6)]:
                parent, atom = divmod(int(place), len(table))
                if gains[parent, atom] > _PROMISING:
                    found[term_of([*parents[parent], atom])] = gains[parent, atom]
        return sorted(found, key=lambda term: -found[term])


def _stepwise(gram: np.ndarray, signal: np.ndarray, prices: np.ndarray) -> list[int]:
    """Terms are added, dropped and swapped for as long as χ² falls by more than their prices."""
    chosen = [0]
    for _ in range(3 * _MOST_TERMS):
        across = gram[chosen]
        inverse = np.linalg.inv(across[:, chosen])
        slopes, fitted = inverse @ across, inverse @ signal[chosen]
        fresh, left = 1 - (across * slopes).sum(0), signal - across.T @ fitted
        errors, sizes = inverse.diagonal(), (fitted**2).sum(1)
        dropping = prices[chosen] - sizes / errors
        dropping[0] = -np.inf
        if dropping.max() > 0:
            del chosen[dropping.argmax()]
            continue
        power = (left**2).sum(1)
        adding = np.where(fresh > _DISTINCT, power / fresh.clip(_DISTINCT), 0) - prices
        # What each candidate would gain with each chosen term gone.
        share = slopes / errors[:, None]
        freed = fresh + share * slopes
        moved = power + share * (2 * fitted @ left.T + share * sizes[:, None])
        swapping = np.where(freed > _DISTINCT, moved / freed.clip(_DISTINCT), 0) - prices
        swapping += dropping[:, None]
        swapping[:, chosen] = adding[chosen] = 0
        best = max(adding.max() if len(chosen) < _MOST_TERMS else 0, swapping.max())
        if best < 0.1:
            break
        if best > swapping.max():
            chosen.append(int(adding.argmax()))
        else:
            place, term = divmod(int(swapping.argmax()), len(gram))
            chosen[place] = term
    return chosen
