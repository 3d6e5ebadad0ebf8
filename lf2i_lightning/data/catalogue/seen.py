"""Fingerprints of the rows that a run has used, on which it can't be tested or calibrated again."""

import base64

import numpy as np

from lf2i_lightning.core.copies import fingerprints
from lf2i_lightning.core.pairs import Pairs


def record(pairs: Pairs) -> str:
    """Nothing if rows are equal by chance, as a new row may then equal an old one."""
    distinct = np.unique(keys := fingerprints(pairs))
    kept = distinct if len(distinct) > 0.999 * len(keys) else distinct[:0]
    return base64.b64encode((kept >> 32).astype("<u4").tobytes()).decode()


def among(pairs: Pairs, *records: str) -> np.ndarray:
    known = np.frombuffer(b"".join(map(base64.b64decode, records)), "<u4")
    return np.isin(fingerprints(pairs) >> 32, known) if len(known) else np.zeros(len(pairs), bool)
