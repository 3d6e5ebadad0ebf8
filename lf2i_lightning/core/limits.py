"""Sizes past which a job is refused at once, rather than left to exhaust memory."""

from lf2i_lightning.core.errors import InputError

MAX_PARAMETERS = 2_000
MAX_CALIBRATED_PARAMETERS = 20
MAX_ROW_WIDTH = 10_000_000
MAX_GRID_POINTS = 20_000_000
MAX_CATEGORIES = 100
MAX_SIMULATIONS = 200_000_000


def refuse_above(limit: int, count: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is past the limit of {limit:,}: {remedy}.")


def require_calibrable(parameters: int) -> None:
    """A calibration must reach every corner of the space, which one measurement need not."""
    remedy = "fix or summarise some, or measure one observation with lf.measure"
    refuse_above(MAX_CALIBRATED_PARAMETERS, parameters, "parameters", remedy)
