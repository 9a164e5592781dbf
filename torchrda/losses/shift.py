"""The λ-shift loss for classifiers."""

import copy
from typing import Literal, Self

import torch
from torch import Tensor, nn

from torchrda.functional import Cell, cell_counts, cell_statistics, check_cell, check_lam, shares
from torchrda.losses import terms
from torchrda.losses.gather import gather_rows
from torchrda.losses.memory import Memory
from torchrda.regions import KMeansRegions, Partition, PrototypeRegions, Regions

_REFRESH = 10  # calls between two updates of the regions


class LambdaShiftLoss(nn.Module):
    def __init__(
        self,
        num_classes: int,
        lam: float = 0.1,
        *,
        regions: Regions | None = None,
        cell: Cell = "mean",
        row_loss: Literal["hinge", "cross_entropy"] = "hinge",
        target_weight: float = 1.0,
        information_weight: float = 0.3,
        ramp: tuple[int, int] = (300, 2000),
        memory: int = 1024,
        feature_dim: int | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__()
        check_lam(lam)
        check_cell(cell)
        self.num_classes, self.lam, self.cell, self.row_loss = num_classes, lam, cell, row_loss
        self.target_weight, self.information_weight = target_weight, information_weight
        self.ramp, self.validate = ramp, validate
        self.regions = PrototypeRegions(num_classes) if regions is None else regions
        features, indices = torch.empty(0, feature_dim or 0), torch.empty(0, dtype=torch.long)
        self.source_memory = Memory(memory, features=features, labels=indices, regions=indices)
        self.target_memory = Memory(memory, features=features, regions=indices)
        self.steps = 0
        self.terms: dict[str, Tensor] = {}

    @classmethod
    def literal(
        cls, num_classes: int, lam: float = 0.1, *, regions: Regions | None = None, cell: Cell = "max"
    ) -> Self:
        regions = KMeansRegions() if regions is None else regions
        return cls(num_classes, lam, regions=regions, cell=cell, target_weight=0, information_weight=0)

    def forward(
        self,
        source_logits: Tensor,
        source_labels: Tensor,
        target_logits: Tensor,
        *,
        source_features: Tensor | None = None,
        target_features: Tensor | None = None,
        source_regions: Tensor | None = None,
        target_regions: Tensor | None = None,
        label_shares: Tensor | None = None,
    ) -> Tensor:
        dtype = torch.promote_types(source_logits.dtype, torch.float32)
        source_logits, labels, target_logits = (
            source_logits.to(dtype),
            source_labels.long(),
            target_logits.to(dtype),
        )
        if target_regions is None:
            source = (source_logits if source_features is None else source_features).detach().to(dtype)
            target = (target_logits if target_features is None else target_features).detach().to(dtype)
            if self.steps % _REFRESH == 0:
                rows = (
                    self.source_memory.joined("features", source),
                    self.source_memory.joined("labels", labels),
                    self.target_memory.joined("features", target),
                )
                self.regions.update(*rows, progress=self._progress(*self.ramp))
            partition, count = self.regions.partition(source, labels, target), self.regions.num_regions
            extra = {"features": source}, {"features": target}
        else:
            partition = Partition(source_regions, target_regions, label_shares)
            count = (
                len(label_shares)
                if label_shares is not None
                else 1
                + int(
                    torch.cat(
                        [
                            self.source_memory.joined("regions", source_regions),
                            self.target_memory.joined("regions", target_regions),
                        ]
                    ).max()
                )
            )
            extra = {}, {}
        all_labels = self.source_memory.joined("labels", labels)
        row_losses = terms.ROW_LOSSES[self.row_loss]
        losses = row_losses(source_logits).gather(1, labels[:, None])[:, 0]
        if partition.source is None:
            value, sigma = losses.mean(), partition.label_shares
            partition = partition._replace(source=torch.zeros_like(labels))
        else:
            cells = cell_counts(
                self.source_memory.joined("regions", partition.source), all_labels, count, self.num_classes
            )
            placed = self.target_memory.joined("regions", partition.target) + 1
            mass = terms.region_weights(
                cells.sum(1), cell_counts(placed, torch.zeros_like(placed), count + 1, 1)[:, 0], dtype
            )
            statistics = cell_statistics(
                losses, partition.source, labels, num_regions=count, num_labels=self.num_classes
            )
            value = terms.source_term(statistics, mass, cells.sum(1) > 0, self.lam, self.cell)
            sigma = shares(cells, dtype) if partition.label_shares is None else partition.label_shares
        sigma = sigma.to(dtype)[partition.target] * (partition.target >= 0)[:, None]
        found = {"source": value, "target": terms.target_term(row_losses(target_logits), sigma, self.lam)}
        value = value + self.target_weight * found["target"]
        if self.information_weight:
            prior = shares(
                cell_counts(torch.zeros_like(all_labels), all_labels, 1, self.num_classes)[0] + 1, dtype
            )
            found["information"] = terms.information_term(target_logits, prior)
            value = value + self.information_weight * self._progress(0, 500) * found["information"]
        self.terms = {name: term.detach() for name, term in found.items()}
        if self.training:
            self.source_memory.push(labels=labels, regions=partition.source, **extra[0])
            self.target_memory.push(regions=partition.target, **extra[1])
            self.steps += 1
        return value

    def _progress(self, start: int, end: int) -> float:
        return 1.0 if self.steps >= end else max(self.steps - start, 0) / (end - start)
