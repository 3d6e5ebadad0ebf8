"""Sizes past which a job is refused at once, rather than left to exhaust memory."""

import math
import shutil
import tempfile

import psutil

from lf2i_lightning.core.errors import InputError

MAX_PARAMETERS = 2_000
MAX_CALIBRATED_PARAMETERS = 20
MAX_ROW_WIDTH = 10_000_000
MAX_GRID_POINTS = 20_000_000
MAX_CATEGORIES = 100
MAX_SIMULATIONS, MAX_DRAWS = 200_000_000, 500_000_000


def refuse_above(limit: int, count: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is past the limit of {limit:,}: {remedy}.")


def require_simulable(observations: float, draws: float, remedy: str) -> None:
    """A dataset is one observation of many `draws`."""
    refuse_above(MAX_SIMULATIONS, math.ceil(observations), "simulations", remedy)
    refuse_above(MAX_DRAWS, math.ceil(draws), "draws in datasets", remedy)


def require_memory(size: float, what: str, remedy: str) -> None:
    """`size` is the fewest bytes that will do."""
    if size > (total := psutil.virtual_memory().total):
        raise InputError(
            f"{what} need {size / 1e9:,.1f} GB of memory or more, and this machine has "
            f"{total / 1e9:,.1f} GB: {remedy}."
        )


def require_disk(size: float, what: str, remedy: str) -> None:
    """Bytes in the temporary folder."""
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} need {size / 1e9:,.1f} GB in {folder}, which has {free / 1e9:,.1f} GB free: "
            f"set TMPDIR to a larger disk, or {remedy}."
        )


def require_calibrable(parameters: int) -> None:
    """A calibration must reach every corner of the space, which one measurement need not."""
    remedy = "fix or summarise some, or measure one observation with lf.measure"
    refuse_above(MAX_CALIBRATED_PARAMETERS, parameters, "parameters", remedy)
