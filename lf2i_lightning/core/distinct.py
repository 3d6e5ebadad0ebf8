"""The rows of a table that differ."""

import numpy as np
import torch
from torch import Tensor


def distinct(data: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Distinct rows, each row's number among them, and their counts."""
    first, labels = np.zeros(1, np.int64), np.zeros(len(data), np.int64)
    for column in data.numpy().T:  # by column, as sorting whole rows is many times slower
        values, codes = np.unique(column, return_inverse=True)
        _, first, labels = np.unique(labels * len(values) + codes, True, True)
        if len(first) == len(data):
            break
    return data[first], torch.from_numpy(labels), torch.from_numpy(np.bincount(labels))
