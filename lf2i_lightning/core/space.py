"""The parameter space: names, bounds, and which parameters are of interest."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lf2i_lightning.core.axes import Axis
from lf2i_lightning.core.constraints import Constraint, Declared, Projection
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_CATEGORIES, MAX_PARAMETERS, refuse_above
from lf2i_lightning.core.pairs import as_array, by_name, named_columns
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.support import Support, loneliest
from lf2i_lightning.core.warps import are_crowded, warp_for
from lf2i_lightning.core.working import WorkingRegion

# A bound that went through float32 is still on the face.
_ROUNDING = 2e-7
KINDS = ("log", "periodic", "integer")


class Categories(Saveable):
    """The values of a categorical parameter. In an array of θ, each is its index here."""

    def __init__(self, labels: Sequence[Any]) -> None:
        self.labels = tuple(str(label) for label in labels)
        refuse_above(MAX_CATEGORIES, len(self.labels), "categories", "merge the rare ones")
        if len(self.labels) < 2 or len(set(self.labels)) < len(self.labels):
            raise InputError(f"Categories must be two or more distinct labels; got {self.labels}.")

    def arguments(self) -> dict[str, Any]:
        return {"labels": list(self.labels)}


class Space(Saveable):
    """A box of parameters, or the part of it that `where` and `support` mark.

    Each entry of `bounds` is `(lower, upper)`, a list of text labels, or `Categories`. Arrays of
    θ have one column for each, in this order; those that hold only the parameters of interest
    follow the order of `interest`. `log`, `periodic` and `integer` name the parameters of those
    kinds. `where` is an expression in the parameters, such as `"m1 >= m2"`.

    >>> space = Space({"mu": (0, 5), "nu": (0.6, 1.4)}, interest=["mu"])
    >>> space.nuisances
    ('nu',)
    >>> space.holds([[5, 0.6], [5.1, 1]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        bounds: Mapping[str, Any],
        interest: Sequence[str] | None = None,
        support: Support | None = None,
        warps: Mapping[str, np.ndarray] | None = None,
        *,
        log: Sequence[str] | None = (),
        periodic: Sequence[str] | None = (),
        integer: Sequence[str] | None = (),
        where: str | None = None,
        works: WorkingRegion | None = None,
        part_of: "Space | None" = None,
    ) -> None:
        if not isinstance(bounds, Mapping) or not bounds:
            raise InputError('A space needs named bounds, such as {"mu": (0, 5)}.')
        refuse_above(MAX_PARAMETERS, len(bounds), "parameters", "fix or summarise some")
        self.bounds = {str(name): _as_bound(name, bound) for name, bound in bounds.items()}
        self.names = tuple(self.bounds)
        interest = [interest] if isinstance(interest, str) else interest
        self.interest = self.names if interest is None else tuple(map(str, interest))
        chosen = set(self.interest)
        if not chosen or not chosen <= set(self.names) or len(chosen) < len(self.interest):
            raise InputError(
                f"interest must name distinct parameters among {list(self.names)}; "
                f"got {list(self.interest)}."
            )
        self.nuisances = tuple(name for name in self.names if name not in chosen)
        self.categories = {
            name: bound.labels
            for name, bound in self.bounds.items()
            if isinstance(bound, Categories)
        }
        ranges = [
            (0, len(bound.labels) - 1) if isinstance(bound, Categories) else bound
            for bound in self.bounds.values()
        ]
        self.lower, self.upper = np.array(ranges, dtype=np.float64).T.copy()
        self.support = support
        self.warps = {name: knots for name, knots in (warps or {}).items() if name in self.names}
        self._of_interest: Space | None = None
        self.log, self.periodic, self.integer = map(self._of_kind, KINDS, (log, periodic, integer))
        #: The map of each parameter onto its side of the cube.
        self.axes = {
            name: Axis(
                name,
                lower,
                upper,
                log=name in self.log,
                periodic=name in self.periodic,
                integer=name in self.integer,
                knots=self.warps.get(name),
            )
            for name, lower, upper in zip(self.names, self.lower, self.upper, strict=True)
        }
        if not isinstance(where, str | None):
            raise InputError(f'where must be an expression as text, like "a >= b"; got {where!r}.')
        #: `works` is where the simulator does, and `part_of` the constrained space that this one
        #: was selected from.
        self.where, self.works, self.part_of = where, works, part_of
        self.constraint: Constraint | None = None
        if where is not None or works is not None:
            self.constraint = Declared(self, _ROUNDING)
        elif part_of and part_of.constraint:
            projection = Projection(self, part_of.constraint)
            self.constraint = projection if projection.columns else None

    @classmethod
    def from_labels(
        cls,
        theta: np.ndarray,
        names: Sequence[str],
        interest: Sequence[str] | None = None,
        declared: Mapping[str, Any] | None = None,
        **kinds: Any,
    ) -> "Space":
        """The region that the labels cover. `declared` gives categories, and any known bounds.

        `kinds` are the constructor's `log`, `periodic`, `integer` and `where`.
        """
        declared = declared or {}
        learned = [i for i, name in enumerate(names) if name not in declared]

        def around(theta: np.ndarray) -> Space:
            ranges = dict(zip(names, zip(theta.min(0), theta.max(0), strict=True), strict=True))
            return cls({n: declared.get(n, ranges[n]) for n in names}, interest, **kinds)

        for name, least in zip(names, theta.min(0), strict=True):
            if name in (kinds.get("log") or ()) and name not in declared and least <= 0:
                raise InputError(
                    f"{name} is logarithmic, so its labels must be above 0, and one is {least:g}: "
                    "leave such rows out, with null_values or a filter."
                )
        box = around(theta)
        if unbounded := [name for name in box.periodic if name not in declared]:
            raise InputError(f"{unbounded[0]} is periodic: give one whole period as its bounds.")
        for column, name in zip(box.columns(box.periodic), box.periodic, strict=True):
            if np.ptp(labels := theta[:, column]) > 2.5 * (box.upper - box.lower)[column]:
                raise InputError(
                    f"The labels of {name} run from {labels.min():g} to {labels.max():g}, over "
                    "many of its periods: give its bounds in their unit, or wrap them first."
                )
        if not learned:
            return box
        box = around(theta := theta[~loneliest(box.to_unit(theta)[:, learned])])
        unit = box.to_unit(theta[box.holds(theta)])
        return box.replace(support=Support.around(unit, box.columns(box.periodic)))

    @property
    def declarations(self) -> dict[str, Any]:
        """The constructor's `log`, `periodic`, `integer` and `where`."""
        return {name: getattr(self, name) for name in (*KINDS, "where")}

    def arguments(self) -> dict[str, Any]:
        names = ("bounds", "interest", "support", "warps", *KINDS, "where", "works", "part_of")
        return {name: getattr(self, name) for name in names}

    def warped_for(self, theta: np.ndarray) -> "Space":
        """The same space, whose cube gives room to any parameter that `theta` crowds together."""
        warps = {
            name: warp_for(values, *axis.ends)
            for (name, axis), values in zip(self.axes.items(), theta.T, strict=True)
            if name not in (*self.categories, *self.log, *self.periodic)
            and are_crowded(values, *axis.ends)
        }
        return self.replace(warps=warps) if warps else self

    def __repr__(self) -> str:
        kinds = "".join(f", {kind}={list(names)}" for kind, names in self._kinds().items() if names)
        if where := (self.part_of or self).where:
            kinds += f", where={where!r}"
        return f"Space({self.bounds | self.categories}, interest={list(self.interest)}{kinds})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def columns(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names]

    def listed(self, names: Sequence[str], most: int) -> dict[str, np.ndarray]:
        """The values of the categorical `names`, and of such integers as keep all their
        combinations to `most`."""
        counts = dict(zip(self.names, self.upper - self.lower + 1, strict=True))
        chosen = [name for name in names if name in self.categories]
        for name in sorted(set(names) & set(self.integer), key=lambda name: (counts[name], name)):
            if np.prod([counts[each] for each in (*chosen, name)]) <= most:
                chosen.append(name)
        return {name: self.axes[name].lower + np.arange(counts[name]) for name in chosen}

    def select(self, names: Sequence[str]) -> "Space":
        """The space of `names` alone, in that order, all of interest.

        It holds the values that some values of the other parameters complete to a θ of this one.
        """
        return self.box(names).replace(
            support=self.support and self.support.project(self.columns(names)),
            part_of=self.part_of or (self if self.constraint else None),
        )

    def box(self, names: Sequence[str]) -> "Space":
        """`select`, with all that lies within the bounds."""
        bounds = {name: self.bounds[name] for name in names}
        kinds: Any = {k: [n for n in own if n in names] for k, own in self._kinds().items()}
        return Space(bounds, None, None, self.warps, **kinds)

    @property
    def of_interest(self) -> "Space":
        if self._of_interest is None:
            self._of_interest = self.select(self.interest)
        return self._of_interest

    @property
    def is_constrained(self) -> bool:
        """Whether `admits` can be false."""
        return self.constraint is not None

    def to_unit(self, theta: np.ndarray) -> np.ndarray:
        """Each parameter on its declared axis, from 0 to 1."""
        return self._each(lambda axis, values: replace(axis, knots=None).to_unit(values), theta)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        return self._each(lambda axis, values: replace(axis, knots=None).from_unit(values), unit)

    def to_cube(self, theta: np.ndarray) -> np.ndarray:
        """`to_unit` with any warps: the coordinates that calibration and inversion work in."""
        return self._each(Axis.to_unit, theta).clip(0, 1)

    def from_cube(self, cube: np.ndarray, rounded: bool = True) -> np.ndarray:
        """θ within the bounds, its integers `rounded`. It may break a constraint: see `nearest`."""
        return self._each(lambda axis, unit: axis.from_unit(unit, rounded), cube)

    def wrapped(self, theta: np.ndarray) -> np.ndarray:
        """With periodic values brought into their ranges."""
        return self._each(Axis.wrapped, theta) if self.periodic else theta

    def slopes(self, cube: np.ndarray) -> np.ndarray:
        """dθ/du along each axis. Their product is the volume element, which counts integers."""
        return self._each(Axis.slope, cube)

    def admits(self, theta: np.ndarray, lenient: bool = False) -> np.ndarray:
        """Which rows of θ, all within the bounds, meet the constraint."""
        if self.constraint is None:
            return np.ones(len(theta), bool)
        return self.constraint.holds(theta, lenient)

    def nearest(self, theta: np.ndarray, free: Sequence[str] | None = None) -> np.ndarray:
        """θ, with any row that breaks the constraint moved onto its border, along `free` alone."""
        if self.constraint is None:
            return theta
        return self.constraint.nearest(theta, self.columns(self.names if free is None else free))

    def as_theta(self, theta: Any) -> np.ndarray:
        """The user's θ as `(N, all parameters)` float64, with labels turned into indices.

        A periodic value beyond its range is brought into it.
        """
        return self.wrapped(self._as_array(theta))

    def _as_array(self, theta: Any) -> np.ndarray:
        if (named := by_name(theta, self.names)) is not None:
            columns = named_columns(named, self.names, "theta")
        elif self.categories and not hasattr(theta, "detach") and not _is_numeric(theta):
            columns = list(self._as_rows(np.asarray(theta, dtype=object)).T)
        else:
            return self._as_rows(as_array(theta, "theta"))
        return np.column_stack(
            [self._as_numbers(*named) for named in zip(self.names, columns, strict=True)]
        )

    def holds(self, theta: Any) -> np.ndarray:
        """Which rows are inside. `theta` holds all parameters, or those of interest alone."""
        if self.nuisances and self._lacks_nuisances(theta):
            return self.of_interest.holds(theta)
        theta = self.as_theta(theta)
        ends = abs(np.stack([self.lower, self.upper]))
        scale = np.where([name in self.log for name in self.names], ends, ends.max(0))
        below, above = np.minimum(_ROUNDING * scale, 1e-4 * (self.upper - self.lower))
        inside = ((theta >= self.lower - below) & (theta <= self.upper + above)).all(1)
        indices = theta[:, self.columns([*self.categories, *self.integer])]
        inside &= (indices == indices.round()).all(1)
        if self.is_constrained:
            inside[inside] = self.admits(theta[inside], lenient=True)
        if self.support is not None:
            inside[inside] = self.support.holds(self.to_unit(theta[inside]))
        return inside

    def require_inside(self, theta: np.ndarray, remedy: str) -> None:
        outside = np.flatnonzero(~self.holds(theta))
        if len(outside):
            where = "the region that the labels cover in " if self.support else ""
            raise InputError(
                f"{len(outside):,} of {len(theta):,} rows of theta are outside {where}{self}, "
                f"the first being row {outside[0]}, {theta[outside[0]].tolist()}: {remedy}."
            )

    def _of_kind(self, kind: str, names: Any) -> tuple[str, ...]:
        listed = isinstance(names, Iterable) and not isinstance(names, str)
        names = [str(name) for name in (names if listed else [names] * (names is not None))]
        numeric = [name for name in self.names if name not in self.categories]
        if not set(names) <= set(numeric):
            raise InputError(f"{kind} must name parameters among {numeric}; got {names}.")
        return tuple(name for name in numeric if name in names)

    def _kinds(self) -> dict[str, tuple[str, ...]]:
        return {kind: getattr(self, kind) for kind in KINDS}

    def _each(self, map_: Callable[[Axis, np.ndarray], np.ndarray], rows: Any) -> np.ndarray:
        rows = np.asarray(rows, dtype=np.float64)
        rows = np.broadcast_to(rows, (*rows.shape[:-1], len(self.names)))
        return np.stack([map_(axis, rows[..., i]) for i, axis in enumerate(self.axes.values())], -1)

    def _lacks_nuisances(self, theta: Any) -> bool:
        if (named := by_name(theta, self.names)) is not None:
            return not set(self.nuisances) <= set(named)
        shape = np.shape(theta)
        return not shape or shape[-1] != len(self.names)

    def _as_rows(self, theta: np.ndarray) -> np.ndarray:
        width = len(self.names)
        if theta.ndim < 2 and (width == 1 or theta.size == width):
            return theta.reshape(-1, width)
        if theta.ndim != 2 or theta.shape[1] != width:
            raise InputError(
                f"theta must have shape (N, {width}), one column for each of {list(self.names)}; "
                f"got {theta.shape}."
            )
        return theta

    def _as_numbers(self, name: str, column: Any) -> np.ndarray:
        if name in self.categories and not hasattr(column, "detach"):
            index = {label: number for number, label in enumerate(self.categories[name])}
            column = np.atleast_1d(np.asarray(column, dtype=object))
            if unknown := {value for value in column if isinstance(value, str)} - set(index):
                raise InputError(f"{name} must be one of {list(index)}; got {sorted(unknown)}.")
            column = [index[value] if isinstance(value, str) else value for value in column]
        return as_array(column, f"theta's column {name}")


def _is_numeric(theta: Any) -> bool:
    return isinstance(theta, np.ndarray) and theta.dtype.kind in "fiu"


def _as_bound(name: str, bound: Any) -> tuple[float, float] | Categories:
    if isinstance(bound, Categories):
        return bound
    try:
        if not isinstance(bound, str) and all(isinstance(label, str) for label in bound):
            return Categories(list(bound))
        lower, upper = map(float, bound)
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not (np.isfinite([lower, upper]).all() and lower < upper):
        raise InputError(
            f"The bounds of {name} must be two finite numbers with lower < upper, or two or more "
            f"distinct text labels; got {bound!r}."
        )
    return lower, upper
