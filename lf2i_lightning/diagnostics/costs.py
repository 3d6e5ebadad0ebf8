"""How many observations the costly diagnostics get. Stated costs decide, never a clock."""

from lf2i_lightning.core.space import Space

# By the number of parameters of interest: one, or more.
_SECONDS = (1.8, 3.0)
# Fewer rows than this say little, so they may take several times as long.
_USEFUL_ROWS, _PATIENCE = 400, 2
_MIN_ROWS = 2


def affordable_rows(space: Space, microseconds_per_row: float) -> int:
    rows = _SECONDS[min(len(space.interest), len(_SECONDS)) - 1] * 1e6 / microseconds_per_row
    return int(max(rows, min(_USEFUL_ROWS, _PATIENCE * rows), _MIN_ROWS))
