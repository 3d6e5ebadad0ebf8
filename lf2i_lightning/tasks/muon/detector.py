"""The calorimeter of Kieseler et al. (arXiv:2107.02119). Lengths are in mm, energies in GeV."""

import math

import numpy as np
from scipy.sparse import csr_array

#: Cells along z (the beam), x (the bend) and y (the field).
GRID = LAYERS, SIDE, _ = (50, 32, 32)
CELLS = math.prod(GRID)
DEPTH = 2032.0
THICKNESS = DEPTH / LAYERS
PITCH = 3.75
#: Momentum times curvature, in GeV/mm, in the field of 2 T.
BENDING = 0.299792458e-3 * 2.0

#: Events are a sparse `(N, CELLS)` array of float32 energies, its columns in the order of `GRID`.
Events = csr_array


def across(index: np.ndarray) -> np.ndarray:
    """The x or y of a cell's centre, from the detector's axis."""
    return (index - (SIDE - 1) / 2) * PITCH


def along(layer: np.ndarray) -> np.ndarray:
    """The z of a layer's centre, from the front face."""
    return (layer + 0.5) * THICKNESS
