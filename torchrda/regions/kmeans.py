"""k-means regions."""

from typing import Self

import torch
from torch import Tensor

from torchrda._statistics import kmeans, move_centres, nearest_centre
from torchrda.regions.base import Regions

_FIT_ROWS = 20_000  # of each domain; more rows hardly move the centres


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
        self.centres = kmeans(rows, self.num_regions, generator)
        return self

    @torch.no_grad()
    def update(self, source: Tensor, labels: Tensor, target: Tensor, *, progress: float) -> Self:
        if not len(self.centres) or progress == 0:  # early features move too fast to be followed
            return self.fit(source, labels, target)
        rows = torch.cat([source, target])
        self.centres = move_centres(rows, self.centres.to(rows), steps=3)
        return self

    def forward(self, features: Tensor) -> Tensor:
        return nearest_centre(features.detach().to(self.centres.dtype), self.centres)
