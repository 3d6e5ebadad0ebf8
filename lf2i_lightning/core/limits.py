"""Sizes past which a job is refused at once, rather than left to exhaust memory."""

from lf2i_lightning.core.errors import InputError

MAX_PARAMETERS = 20
MAX_ROW_WIDTH = 10_000_000
MAX_GRID_POINTS = 20_000_000
MAX_CATEGORIES = 100
MAX_SIMULATIONS = 200_000_000


def refuse_above(limit: int, count: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is past the limit of {limit:,}: {remedy}.")
