"""Dealing a catalogue's rows into training, calibration, diagnostics and the reserve."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.expressions import Expression
from lf2i_lightning.data.catalogue.rows import NO_OBJECT
from lf2i_lightning.data.tables.options import as_list
from lf2i_lightning.data.tables.paths import find_paths

# In the order dealt, so that a change to the training size leaves the held-out rows as they were.
SHARES = {"diagnostics": 0.16, "reserve": 0.08, "calibration": 0.38, "train": 0.38}
# More rows than these buy little, and are better spent on training.
_ENOUGH = {"diagnostics": 50_000, "reserve": 50_000, "calibration": 200_000}
# The verdict `pass` takes 5,000 pairs inside the space, which are worth a third of the rows
# left; those of the reserve, which most runs never use, a fifth.
_FOR_A_VERDICT, _WORTH = 5_100, {"diagnostics": 3, "reserve": 5}
FEWEST = {"diagnostics": 1, "reserve": 0, "calibration": 25, "train": 20}

Paths = tuple[Path, ...]


def paths_of_splits(path: Any, own: Mapping[str, Any]) -> dict[str, Paths]:
    """A split with no file shares `path`, or else the file of the split before it."""
    shared = tuple(find_paths(as_list(path), "data.path"))
    paths: dict[str, Paths] = {}
    owners = dict.fromkeys((file.resolve() for file in shared), "data.path")
    before: Paths = ()
    for split, patterns in own.items():
        option = f"data.{split}_path"
        files = tuple(find_paths(as_list(patterns), option))
        for file in files:
            if (owner := owners.setdefault(file.resolve(), option)) != option:
                raise InputError(
                    f"{file} is in both {owner} and {option}, but splits may share no row: give "
                    "it once, and the splits with no file of their own divide data.path."
                )
        # The second check must be on rows like those of the first.
        paths[split] = before = files or (before if split == "reserve" else shared or before)
        if not before:
            raise InputError("Give the labelled table, as in data.path=catalogue.csv.")
    return paths


def check_size(split: str, size: Any) -> None:
    is_number = isinstance(size, int | float) and not isinstance(size, bool)
    if size is not None and not (is_number and size >= 0 and (size < 1 or size % 1 == 0)):
        raise InputError(
            f"data.{split} must be a number of rows, a fraction such as 0.3, or null; got "
            f"{size!r}. A file of its own goes in data.{split}_path."
        )


def split_sizes(rows: int, asked: Mapping[str, float | None]) -> dict[str, int]:
    """Rows for each split in `asked`. Those given as None share what the others leave.

    >>> split_sizes(1000, {"train": 0.5, "calibration": None, "diagnostics": 100, "reserve": 0})
    {'diagnostics': 100, 'reserve': 0, 'calibration': 400, 'train': 500}
    """
    sizes = {
        split: int(size * rows + 1e-6) if isinstance(size, float) and size <= 1 else int(size)
        for split, size in asked.items()
        if size is not None
    }
    if (left := rows - sum(sizes.values())) < 0:
        given = ", ".join(f"data.{split}={asked[split]}" for split in sizes)
        raise InputError(
            f"{given} need {sum(sizes.values()):,} rows, and {rows:,} are usable: ask for fewer, "
            "or give fractions that add up to 1 at most."
        )
    free = [split for split in SHARES if split in asked and split not in sizes]
    for number, split in enumerate(free):
        size = round(left * SHARES[split] / sum(SHARES[other] for other in free[number:]))
        if left >= _WORTH.get(split, np.inf) * _FOR_A_VERDICT:
            size = max(size, _FOR_A_VERDICT)
        sizes[split] = min(size, _ENOUGH.get(split, size)) if len(asked) > 1 else size
        left -= sizes[split]
    return {split: sizes[split] for split in SHARES if split in asked}


def deal(objects: np.ndarray, sizes: Mapping[str, int], seed: int) -> dict[str, np.ndarray]:
    """Row numbers for each split, at random. Rows of one object stay together."""
    random = np.random.default_rng(seed)
    _, first, inverse = np.unique(objects, return_index=True, return_inverse=True)
    leaders = np.where(objects == NO_OBJECT, np.arange(len(objects)), first[inverse])
    ranks = random.permutation(len(objects))[leaders]
    order = np.argsort(ranks, kind="stable")
    # Each cut moves on to where the next object starts.
    starts = np.append(np.flatnonzero(np.diff(ranks[order], prepend=-1)), len(order))
    cuts = starts[np.searchsorted(starts, np.cumsum(list(sizes.values())))]
    parts = np.split(order, cuts)[:-1]
    return {split: random.permutation(part) for split, part in zip(sizes, parts, strict=True)}


def selection_rule(selection: Any, named: Mapping[str, Any]) -> tuple[Expression | None, float]:
    """The rule, and the share of training rows that obey it."""
    if selection in (None, "none"):
        return None, 1.0
    if named and str(selection).isidentifier() and selection not in named:
        raise InputError(f"data.selection must be one of {['none', *named]}, or an expression.")
    chosen = named.get(str(selection), selection)
    rule, share = (
        (chosen.get("rule"), chosen.get("share", 1)) if isinstance(chosen, Mapping) else (chosen, 1)
    )
    if rule is None or not isinstance(share, int | float) or not 0 < share <= 1:
        raise InputError(
            f"A selection needs a rule, and a share above 0 and up to 1; got {chosen}."
        )
    return Expression(str(rule)), share


def select(selected: np.ndarray, share: float, seed: int) -> np.ndarray:
    """As many rows as possible, of which `share` are `selected` ones."""
    random = np.random.default_rng(seed)
    inside, outside = (random.permutation(np.flatnonzero(side)) for side in (selected, ~selected))
    total = min(len(inside) / share, len(outside) / (1 - share) if share < 1 else np.inf)
    chosen = [inside[: round(total * share)], outside[: round(total * (1 - share))]]
    return np.sort(np.concatenate(chosen))
