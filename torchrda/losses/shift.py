"""The λ-shift loss for classifiers."""

import copy
from typing import Literal, Self

import torch
from torch import Tensor, nn

from torchrda.functional import Cell, cell_counts, cell_statistics, check_cell, check_lam, shares
from torchrda.losses import checks, terms
from torchrda.losses.gather import gather_rows
from torchrda.losses.memory import Memory
from torchrda.regions import KMeansRegions, Partition, PrototypeRegions, Regions

_REFRESH = 20  # training calls between two updates of the regions
_MAX_REGIONS = 1_000_000


class LambdaShiftLoss(nn.Module):
    """A drop-in for cross-entropy that also learns from unlabelled target rows.

        loss = source + target_weight · target + information_weight · information

    *source* is the paper's λ-shift risk, Σ_i T_i [(1−λ) Σ_v σ_iv l_iv + λ max_v l_iv], over the regions i and
    labels v of the source rows. *target* is the same risk for each target row, with its region's σ.
    *information* asks for confident target predictions that use all classes.

    The regions, T and σ come from the last `memory` rows of each domain. That memory is in the `state_dict`,
    and eval mode leaves it alone. Under DDP the rows of all ranks count.

    Args:
        num_classes: V.
        lam: λ, the share of a region's labels that may differ from the source's.
        regions: By default `PrototypeRegions`, which pair each class with the target cluster it attracts.
        cell: Whether l_iv is the "mean" loss of the cell's rows or, as in the paper, their "max".
        row_loss: The loss of one row.
        target_weight: The weight of the target term.
        information_weight: The weight that the information term has risen to when the `ramp` starts.
        guard: Whether the information term allows for target class shares that differ from the source's.
        ramp: The training calls between which the admitted share of each region grows from 0 to 1.
        memory: Rows of each domain to remember.
        feature_dim: The width of the features, to size the memory up front.
        validate: False skips the checks of values, and then a call never waits for the device.

    Attributes:
        terms: The last call's terms, unweighted and detached, for logging.

    >>> criterion = LambdaShiftLoss(num_classes=3)
    >>> loss = criterion(torch.randn(8, 3), torch.randint(3, (8,)), torch.randn(5, 3))
    >>> list(criterion.terms)
    ['source', 'target', 'information']
    """

    def __init__(
        self,
        num_classes: int,
        lam: float = 0.1,
        *,
        regions: Regions | None = None,
        cell: Cell = "mean",
        row_loss: Literal["cross_entropy", "hinge"] = "cross_entropy",
        target_weight: float = 1.0,
        information_weight: float = 0.3,
        guard: bool = True,
        ramp: tuple[int, int] = (300, 2000),
        memory: int = 1024,
        feature_dim: int | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__()
        check_lam(lam)
        check_cell(cell)
        if num_classes < 2:
            raise ValueError(
                f"num_classes must be at least 2, but is {num_classes}. Give each class a logit."
            )
        if row_loss not in terms.ROW_LOSSES:
            raise ValueError(f"row_loss must be 'cross_entropy' or 'hinge', but is {row_loss!r}.")
        if not isinstance(regions, Regions | None):
            raise TypeError(f"regions must be a Regions module, such as KMeansRegions(64), not {regions!r}.")
        if min(target_weight, information_weight, memory, ramp[0], ramp[1] - ramp[0]) < 0:
            raise ValueError("The weights, memory and ramp must not be negative, and the ramp must rise.")
        self.num_classes, self.lam, self.cell, self.row_loss = num_classes, lam, cell, row_loss
        self.target_weight, self.information_weight = target_weight, information_weight
        self.guard, self.ramp, self.validate = guard, ramp, validate
        self.regions = PrototypeRegions(num_classes) if regions is None else regions
        features, indices = torch.empty(0, feature_dim or 0), torch.empty(0, dtype=torch.long)
        self.source_memory = Memory(memory, features=features, labels=indices, regions=indices)
        self.target_memory = Memory(memory, features=features, regions=indices)
        self.steps = 0
        self.terms: dict[str, Tensor] = {}
        self.decisions: list[str] = []

    @classmethod
    def literal(
        cls, num_classes: int, lam: float = 0.1, *, regions: Regions | None = None, cell: Cell = "max"
    ) -> Self:
        """The paper's objective: the source term alone, with the hinge loss, by default on k-means regions."""
        regions = KMeansRegions() if regions is None else regions
        return cls(
            num_classes,
            lam,
            regions=regions,
            cell=cell,
            row_loss="hinge",
            target_weight=0,
            information_weight=0,
        )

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
        """The loss, a scalar, of N source and M target rows. Without target rows it is the mean row loss.

        Args:
            source_logits, target_logits: (N, V) and (M, V).
            source_labels: Class indices, (N,).
            source_features, target_features: Where the regions lie, (N, D) and (M, D). By default the logits.
            source_regions, target_regions: Your own region of each row, in place of `regions`. A target row
                with −1 is in none. Without `source_regions`, the source term is the mean row loss.
            label_shares: σ of your regions, (K, V). By default it is counted, and finding K waits for the device.
        """
        given = source_regions, target_regions, label_shares
        self._check_shapes(
            source_logits, source_labels, target_logits, source_features, target_features, *given
        )
        dtype = torch.promote_types(source_logits.dtype, torch.float32)
        if source_features is None or target_features is None:
            source_features, target_features = source_logits, target_logits
        source_logits, labels, target_logits, source, target, source_regions, target_regions = gather_rows(
            source_logits.to(dtype),
            source_labels.long(),
            target_logits.to(dtype),
            *(features.detach().flatten(1).to(dtype) for features in (source_features, target_features)),
            *(None if regions is None else regions.long() for regions in given[:2]),
        )
        if self.validate:
            checks.check_indices("source_labels", labels, 0, self.num_classes)
            checks.check_finite(source_logits=source_logits, target_logits=target_logits)
            checks.check_finite(source_features=source, target_features=target)
            count = _MAX_REGIONS if label_shares is None else len(label_shares)
            checks.check_indices("source_regions", source_regions, 0, count)
            checks.check_indices("target_regions", target_regions, -1, count)
        if self.source_memory["labels"].device != labels.device:
            self.to(labels.device)

        with torch.autocast(labels.device.type, enabled=False):
            losses = terms.ROW_LOSSES[self.row_loss](source_logits).gather(1, labels[:, None])[:, 0]
            if not len(target_logits):
                self.terms = {"source": losses.detach().mean()}
                return losses.mean()
            if target_regions is None:
                regions = self._current_regions(source, labels, target)
                partition, count = regions.partition(source, labels, target), regions.num_regions
            else:
                own = torch.zeros_like(labels) if source_regions is None else source_regions
                partition = Partition(own, target_regions, label_shares)
                count = self._count_regions(partition) if label_shares is None else len(label_shares)
            reweigh = target_regions is None or source_regions is not None
            loss = self._sum_terms(losses, labels, target_logits, partition, count, reweigh=reweigh)
        if self.training:
            kept = [{"features": rows} if target_regions is None else {} for rows in (source, target)]
            self.source_memory.push(labels=labels, regions=partition.source, **kept[0])
            self.target_memory.push(regions=partition.target, **kept[1])
            self.steps += 1
        return loss

    def _sum_terms(
        self,
        losses: Tensor,
        labels: Tensor,
        logits: Tensor,
        partition: Partition,
        count: int,
        *,
        reweigh: bool,
    ) -> Tensor:
        cells, mass = self._cells(labels, partition, count, losses.dtype)
        if reweigh:
            batch = cell_statistics(
                losses, partition.source, labels, num_regions=count, num_labels=self.num_classes
            )
            loss = terms.source_term(batch, mass, cells.any(1), self.lam, self.cell)
        else:
            loss = losses.mean()
        found = {"source": loss}
        if self.target_weight:
            sigma = shares(cells, losses.dtype) if partition.label_shares is None else partition.label_shares
            sigma = sigma.to(losses)[partition.target] * (partition.target >= 0)[:, None]
            found["target"] = terms.target_term(terms.ROW_LOSSES[self.row_loss](logits), sigma, self.lam)
            loss = loss.add(found["target"], alpha=self.target_weight)
        if self.information_weight:
            found["information"] = terms.information_term(logits, shares(cells.sum(0) + 1, losses.dtype))
            loss = loss.add(
                found["information"], alpha=self.information_weight * self._progress(0, self.ramp[0])
            )
        self.terms = {name: term.detach() for name, term in found.items()}
        return loss

    def _cells(
        self, labels: Tensor, partition: Partition, count: int, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """The source's cell counts (K, V) and T (K,), over the memory and the batch."""
        regions, labels = (
            self.source_memory.joined("regions", partition.source),
            self.source_memory.joined("labels", labels),
        )
        cells = cell_counts(regions, labels, count, self.num_classes)
        return cells, terms.region_weights(
            cells.sum(1), self.target_memory.joined("regions", partition.target), dtype
        )

    def _count_regions(self, partition: Partition) -> int:
        source = self.source_memory.joined("regions", partition.source)
        return 1 + int(torch.cat([source, self.target_memory.joined("regions", partition.target)]).max())

    def _current_regions(self, source: Tensor, labels: Tensor, target: Tensor) -> Regions:
        """The regions, brought up to date if that is due. Before any training, eval mode gets a copy."""
        width = self.source_memory["features"].shape[1]
        if width not in (0, source.shape[1]):
            raise ValueError(
                f"The loss remembers {width} features a row, but got {source.shape[1]}. "
                "Pass the same features in every call, and check feature_dim."
            )
        if self.steps and (not self.training or self.steps % _REFRESH):
            return self.regions
        regions = self.regions if self.training else copy.deepcopy(self.regions)
        rows = self.source_memory.joined("features", source), self.target_memory.joined("features", target)
        regions.update(
            rows[0], self.source_memory.joined("labels", labels), rows[1], progress=self._progress(*self.ramp)
        )
        if self.training and self.source_memory.written and self.source_memory.size:
            known = (
                self.source_memory["features"],
                self.source_memory["labels"],
                self.target_memory["features"],
            )
            placed = regions.partition(known[0].to(source), known[1], known[2].to(source))
            self.source_memory["regions"].copy_(placed.source)
            self.target_memory["regions"].copy_(placed.target)
        return regions

    def _progress(self, start: int, end: int) -> float:
        return 1.0 if self.steps >= end else max(self.steps - start, 0) / (end - start)

    def _check_shapes(self, *arguments: Tensor | None) -> None:
        source_logits, labels, target_logits, source, target, source_regions, target_regions, sigma = (
            arguments
        )
        for name, logits in (
            ("source_logits", source_logits),
            ("target_logits", target_logits),
            ("label_shares", sigma),
        ):
            if logits is not None and logits.shape[1:] != (self.num_classes,):
                raise ValueError(
                    f"{name} must have one column for each of the {self.num_classes} classes, "
                    f"but has shape {tuple(logits.shape)}."
                )
        if labels is None or labels.ndim != 1 or labels.is_floating_point() or not len(labels):
            raise ValueError("source_labels must be a vector of whole class indices, with at least one row.")
        checks.check_rows(
            "source", logits=source_logits, labels=labels, features=source, regions=source_regions
        )
        checks.check_rows("target", logits=target_logits, features=target, regions=target_regions)
        checks.check_features(source, target)
        if (target_regions is None) != (source_regions is None and sigma is None):
            raise ValueError("target_regions goes with source_regions, label_shares or both.")

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.steps = int(state)
