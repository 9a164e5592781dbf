"""The graph of nearest neighbours."""

from functools import cached_property

import torch
from torch import Tensor

_BLOCK, _QUERIES = 8192, 512
_AVERAGED = 10


class Neighbours:
    """Links each of the `rows` with its `count` nearest, both ways.

    Neighbours are sought within random blocks of at most 8,192 rows, so the cost is linear in the rows.
    """

    def __init__(self, rows: Tensor, count: int, generator: torch.Generator) -> None:
        self.rows, self.count = rows, count
        self.order = torch.randperm(len(rows), generator=generator).to(rows.device)

    @cached_property
    def nearest(self) -> Tensor:
        """The places of each row's neighbours, (M, `count`). They are sought when first needed."""
        nearest = self.order.new_empty(len(self.rows), self.count)
        for block in self.order.tensor_split(1 + len(self.rows) // _BLOCK):
            keys = self.rows[block]
            lengths = keys.square().sum(1)
            for queries in torch.arange(len(block), device=keys.device).split(_QUERIES):
                distances = torch.addmm(lengths, keys[queries], keys.T, alpha=-2)
                distances.scatter_(1, queries[:, None], torch.inf)
                nearest[block[queries]] = block[distances.topk(self.count, largest=False).indices]
        return nearest

    def mean(self, values: Tensor) -> Tensor:
        """The mean of `values`, (M, D), over the rows linked with each row."""
        total = torch.zeros_like(values)
        for column in self.nearest.T:
            total.add_(values[column]).index_add_(0, column, values)
        return total / (self.count + self.nearest.flatten().bincount(minlength=len(values)))[:, None]


def averaged_sample(
    points: Tensor, values: Tensor, classes: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The places of at most 8,191 `points`, and their `values`, averaged with those of up to 10 neighbours.

    The fewer rows there are for each of the `classes`, the fewer neighbours count.
    """
    kept = torch.randperm(len(points), generator=generator)[: _BLOCK - 1].to(points.device)
    points, values = points[kept], values[kept]
    count = min(_AVERAGED, max(len(points) // classes // 2, 2), len(points) - 1)
    nearest = Neighbours(points, count, generator).nearest
    return kept, sum((values[column] for column in nearest.T), values) / (count + 1)
