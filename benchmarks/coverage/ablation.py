"""The default calibrator with parts left out, to show what they earn."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

CALIBRATOR = "lf2i_lightning.calibrators"
#: What to replace, and with what.
PARTS = {
    "emulator": ("emulated.emulation._field", lambda problem: None),
    "links": ("emulated.emulators.links._OTHERS", ()),
    "skews": ("emulated.emulators.skews.Skews.fitted", lambda *arguments: None),
    "recombining": ("emulated.choosing.recombined", lambda law: None),
    "columns": ("emulated.choosing.by_column", lambda problem: None),
    "rows": ("emulated.choosing.by_row", lambda problem: None),
    "lifts": ("emulated.choosing.lift_of_ties", lambda problem: None),
    "rival": ("emulated.law._MOST_FOR_RIVAL", 0),
    "combs": ("emulated.combs._CLEAR", 1e12),
    "rehearsal": ("emulated.rehearsed", lambda law: None),
    "direct": ("emulated.law._DOUBT", -1e12),
    "warp": (
        "nulls.network.warped",
        lambda points, lower, upper: 3.4 * (points - 0.5) + 0 * lower,
    ),
    "windows": ("emulated.regression.MOST_WINDOWS", 0),
    "bends": ("bends._FAINTEST", 1e9),
    "outskirts": ("emulated.regression._WIDER_IN_OUTSKIRTS", 1.0),
    "ramps": ("emulated.law.fitted_rims", lambda *arguments: None),
    "margin": ("emulated.law.CONFIDENCE", 0),
    "hunt": ("emulated.Emulated.upfront", 1.0),
    "roughness": ("emulated.law.Law.allow_for", lambda *arguments: None),
}


@contextmanager
def without(parts):
    with ExitStack() as stack:
        for target, replacement in map(PARTS.get, parts):
            stack.enter_context(patch(f"{CALIBRATOR}.{target}", replacement))
        yield
