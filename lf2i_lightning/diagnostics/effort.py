"""How many observations the costly diagnostics get. Stated costs decide, never a clock."""

from lf2i_lightning.space import Space

# By the number of parameters of interest: one, two, or more.
_SECONDS = (0.6, 2.0, 6.0)
_SCORES_PER_SET = (150, 3_000, 20_000)
# Fewer rows than this say little, so they may take several times as long.
_USEFUL_ROWS, _PATIENCE = 400, 5
_MIN_ROWS = 30


def affordable_rows(space: Space, microseconds_per_row: float) -> int:
    rows = _SECONDS[_dimension(space)] * 1e6 / microseconds_per_row
    return int(max(rows, min(_USEFUL_ROWS, _PATIENCE * rows), _MIN_ROWS))


def scores_per_set(space: Space) -> int:
    return _SCORES_PER_SET[_dimension(space)]


def _dimension(space: Space) -> int:
    return min(len(space.interest), len(_SECONDS)) - 1
