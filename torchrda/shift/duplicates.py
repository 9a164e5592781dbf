"""Rows that nearly repeat others."""

import torch
from torch import Tensor

_NEIGHBOURS = 50  # more than a subject mostly has
_NEAR = 0.5


def have_twins(rows: Tensor, others: Tensor, classes: int) -> Tensor:
    """Whether the nearest of the `others` to each row is at most half as far as the fiftieth nearest.

    With small `classes` a nearer one takes its place, lest a class pass for a subject.
    """
    count = min(_NEIGHBOURS, 1 + len(others) // max(2 * classes, 4))
    distances = torch.cdist(rows, others).topk(count, largest=False).values
    return distances[:, 0] < _NEAR * distances[:, -1]
