"""k-means regions."""

from typing import Self

import torch
from torch import Tensor

from torchrda._statistics import sum_by
from torchrda.functional import row_counts
from torchrda.regions.base import Regions

_FIT_ROWS = 20_000  # of each domain; more rows hardly move the centres
_CHUNK = 16_384


def _nearest(features: Tensor, centres: Tensor) -> Tensor:
    # Measured from the centres' mean, since the expanded square cancels badly far from the origin.
    origin = centres.mean(0)
    centres = centres - origin
    half_norms = centres.square().sum(1) / 2
    return torch.cat([((x - origin) @ centres.T - half_norms).argmax(1) for x in features.split(_CHUNK)])


class KMeansRegions(Regions, name="kmeans"):
    """The Voronoi cells of k-means on both domains together. Labels are not used.

    Args:
        num_regions: K. With fewer distinct rows than that, some regions stay empty.
        seed: For the k-means++ start. The global random stream is left alone.

    >>> rows = torch.tensor([[0.0], [0.1], [5.0], [5.1]])
    >>> regions = KMeansRegions(2).fit(rows, torch.zeros(4), rows)
    >>> regions(rows).bincount()
    tensor([2, 2])
    """

    centres: Tensor

    def __init__(self, num_regions: int = 64, *, seed: int = 0) -> None:
        super().__init__("centres")
        if num_regions < 1:
            raise ValueError(f"num_regions must be at least 1, but is {num_regions}.")
        self.num_regions, self.seed = num_regions, seed

    @torch.no_grad()
    def fit(self, source: Tensor, labels: Tensor, target: Tensor) -> Self:
        generator = torch.Generator().manual_seed(self.seed)
        samples = [x[torch.randperm(len(x), generator=generator)[:_FIT_ROWS]] for x in (source, target)]
        rows = torch.cat(samples).to(torch.promote_types(source.dtype, torch.float32))
        centres, distances = [rows[:1]], (rows - rows[:1]).square().sum(1)
        for draw in torch.rand(self.num_regions - 1, generator=generator).tolist():
            cumulative = distances.cumsum(0)
            centres.append(rows[torch.searchsorted(cumulative[:-1], draw * cumulative[-1:])])
            distances = distances.minimum((rows - centres[-1]).square().sum(1))
        self.centres = torch.cat(centres)
        return self._refine(rows, steps=25)

    @torch.no_grad()
    def update(self, source: Tensor, labels: Tensor, target: Tensor, *, progress: float) -> Self:
        if not len(self.centres) or progress == 0:  # early features move too fast to be followed
            return self.fit(source, labels, target)
        return self._refine(torch.cat([source, target]), steps=3)

    def _refine(self, rows: Tensor, steps: int) -> Self:
        centres = self.centres.to(rows)
        for _ in range(steps):
            nearest = _nearest(rows, centres)
            totals, sizes = sum_by(nearest, rows, len(centres)), row_counts(nearest, len(centres))[:, None]
            centres = torch.where(sizes > 0, totals / sizes.clamp(min=1), centres)
        self.centres = centres
        return self

    def forward(self, features: Tensor) -> Tensor:
        return _nearest(features.detach().to(self.centres.dtype), self.centres)
