"""Learned regions inside a training loop."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize, one_hot

from torchrda._statistics import spherical_kmeans, sum_by
from torchrda.regions.base import Partition, Regions


class PrototypeRegions(Regions):
    """One region a class: its source rows, and the target cluster that their prototype attracts.

    Each domain is centred, and spherical k-means runs on the target from the source's class means. A region
    admits the target rows with the widest gap between their two best cosines first. The idea is kin to
    selective pseudo-labelling (Wang and Breckon, AAAI 2020).

    Args:
        num_classes: V, which is also the number of regions.
    """

    by_class = True
    centre: Tensor
    prototypes: Tensor
    seen: Tensor
    least_gap: Tensor

    def __init__(self, num_classes: int) -> None:
        zeros = torch.zeros(num_classes)
        super().__init__("centre", "prototypes", seen=zeros.bool(), least_gap=zeros)
        self.num_regions = num_classes

    def fit(self, source: Tensor, labels: Tensor, target: Tensor) -> Self:
        return self.update(source, labels, target, progress=1.0)

    @torch.no_grad()
    def update(self, source: Tensor, labels: Tensor, target: Tensor, *, progress: float) -> Self:
        self.centre = target.mean(0)
        source, rows = normalize(source - source.mean(0)), normalize(target - self.centre)
        anchors = normalize(sum_by(labels, source, self.num_regions))
        self.seen = torch.zeros_like(self.seen).index_fill_(0, labels, True)
        self.prototypes = spherical_kmeans(rows, anchors, anchors, 5)
        regions, gaps = self._nearest(rows)
        members = one_hot(regions, self.num_regions).bool()
        ranked = torch.where(members, gaps[:, None], -torch.inf).sort(0, descending=True).values
        admitted = (progress * members.sum(0)).long()
        least = ranked.gather(0, (admitted - 1).clamp(min=0)[None])[0]
        self.least_gap = least.where(admitted > 0, torch.inf) if progress < 1 else torch.zeros_like(least)
        return self

    def _nearest(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        best, index = linear(rows, self.prototypes.to(rows)).where(self.seen, -1).topk(2, dim=1)
        return index[:, 0], torch.sub(*best.unbind(1))

    def forward(self, features: Tensor) -> Tensor:
        return self._nearest(normalize(features.detach() - self.centre))[0]

    def partition(self, source: Tensor, labels: Tensor, target: Tensor) -> Partition:
        regions, gaps = self._nearest(normalize(target.detach() - self.centre))
        admitted = torch.where(gaps >= self.least_gap[regions], regions, -1)
        return Partition(labels, admitted, torch.eye(self.num_regions, device=labels.device))
