"""The default calibrator with one part left out, to show what that part earns."""

from contextlib import nullcontext
from unittest.mock import patch

CALIBRATOR = "lf2i_lightning.calibrators"
#: What to replace, and with what.
PARTS = {
    "emulator": ("emulated.emulation._field", lambda problem: None),
    "direct": ("emulated.law.CLEAR", -1e12),
    "warp": (
        "nulls.network.warped",
        lambda points, lower, upper: 3.4 * (points - 0.5) + 0 * lower,
    ),
    "windows": ("emulated.regression.MOST_WINDOWS", 0),
    "margin": ("emulated.law.CONFIDENCE", 0),
    "aiming": ("emulated.Emulated.upfront", 1.0),
}


def without(part):
    if part is None:
        return nullcontext()
    target, replacement = PARTS[part]
    return patch(f"{CALIBRATOR}.{target}", replacement)
