"""Rows that nearly repeat others."""

import torch
from torch import Tensor

_NEIGHBOURS = 50  # more than a subject mostly has
_NEAR = 0.5


def have_twins(rows: Tensor, others: Tensor) -> Tensor:
    """Whether the nearest of the `others` to each row is at most half as far as the fiftieth nearest."""
    count = min(_NEIGHBOURS, 1 + len(others) // 4)
    distances = torch.cdist(rows, others).topk(count, largest=False).values
    return distances[:, 0] < _NEAR * distances[:, -1]
