"""The paper's regions: a regular grid."""

import math
from typing import Self

import torch
from torch import Tensor

from torchrda._statistics import principal_axes
from torchrda.regions.base import Regions

_MAX_REGIONS = 1_000_000


class GridRegions(Regions, name="grid"):
    """Equal bins along each axis. Rows beyond the edges fall into the outermost bins.

    Args:
        bins: Bins along each axis.
        axes: The most axes to cut. Wider features are first projected on their leading principal axes.
        limits: The grid's lower and upper edge on every axis. By default the range of the rows.

    >>> rows = torch.tensor([[-3.0], [0.1], [0.9]])
    >>> GridRegions(4, limits=(-1, 1)).fit(rows, torch.zeros(3), rows)(rows)
    tensor([0, 2, 3])
    """

    directions: Tensor
    edges: Tensor

    def __init__(self, bins: int = 16, *, axes: int = 2, limits: tuple[float, float] | None = None) -> None:
        super().__init__("edges", directions=torch.empty(0, max(axes, 0)))
        if bins < 1 or axes < 1 or bins**axes > _MAX_REGIONS:
            raise ValueError(f"bins^axes must be from 1 to {_MAX_REGIONS:,} regions, not {bins}^{axes}.")
        if limits is not None and not limits[0] < limits[1]:
            raise ValueError(f"limits must be (lower, upper) with lower < upper, but are {limits}.")
        self.bins, self.axes, self.limits = bins, axes, limits

    @classmethod
    def of_size(cls, num_regions: int) -> Self:
        return cls(math.isqrt(num_regions))

    @property
    def num_regions(self) -> int:  # type: ignore[override]
        return self.bins ** self.directions.shape[1]

    @torch.no_grad()
    def fit(self, source: Tensor, labels: Tensor, target: Tensor) -> Self:
        rows = torch.cat([source, target]).to(torch.promote_types(source.dtype, torch.float32))
        if rows.shape[1] <= self.axes:
            self.directions = torch.eye(rows.shape[1]).to(rows)
        else:
            self.directions = principal_axes(rows, self.axes, torch.Generator())
        low, high = (rows @ self.directions).aminmax(dim=0)
        if self.limits is not None:
            low, high = (torch.full_like(low, limit) for limit in self.limits)
        steps = torch.arange(1, self.bins).to(rows) / self.bins
        self.edges = low[:, None] + (high - low)[:, None] * steps
        return self

    def forward(self, features: Tensor) -> Tensor:
        coordinates = (features.detach().to(self.edges.dtype) @ self.directions).T.contiguous()
        bins = torch.searchsorted(self.edges, coordinates, right=True)
        return (bins * self.bins ** torch.arange(len(bins), device=bins.device)[:, None]).sum(0)
