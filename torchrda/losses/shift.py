"""The λ-shift loss for classifiers."""

import copy
from typing import Any, Self

import torch
from torch import Tensor

from torchrda._sentences import describe
from torchrda.functional import Cell, cell_counts, check_cell, check_choice, check_lam
from torchrda.losses import checks, terms
from torchrda.losses.gather import gather_rows
from torchrda.losses.tracker import RegionTracker, Sample
from torchrda.regions import KMeansRegions, Partition, PrototypeRegions, Regions
from torchrda.shift.guard import RunningGuard

_REFRESH = 20  # training calls between two updates of the regions
_MAX_REGIONS = 1_000_000


class LambdaShiftLoss(RegionTracker):
    """A drop-in for cross-entropy that also learns from unlabelled target rows.

    It is a weighted sum of three terms:

    - *source*, the λ-shift risk Σ_i T_i [(1−λ) Σ_v σ_iv l_iv + λ max_v l_iv]. Region i holds the share T_i of
      the target, σ_iv of its source rows have the label v, and l_iv is their loss. The default regions
      count as one here, whose σ is their estimate of the target's class shares, so λ weighs the worst class;
    - *target*, the same risk for each target row, with its region's σ;
    - *confusion*, which asks for confident target predictions that use all classes.

    The regions, T and σ come from the last `memory` rows of each domain. That memory is in the `state_dict`,
    and eval mode leaves it alone. Under DDP the rows of all ranks count.

    Args:
        num_classes: V.
        lam: λ, the share of a region's labels that may differ from the source's.
        regions: By default `PrototypeRegions`, which pair each class with the target cluster it attracts.
        cell: Whether l_iv is the "mean" loss of the cell's rows or, as in the paper, their "max".
        row_loss: The loss of one row.
        target_weight, confusion_weight: The full weights of those terms.
        guard: Whether to weaken those terms if classes are no clusters, and to allow for new class shares.
        ramp: Two counts of training calls. Between them, the share of its target rows that each region
            admits grows from 0 to 1.
        memory: Rows of each domain to remember.
        feature_dim: The width of the features, to size the memory up front.
        validate: False skips the checks of values, and then a call never waits for the device.

    Attributes:
        terms: The last call's terms, unweighted and detached, for logging.

    >>> criterion = LambdaShiftLoss(num_classes=3)
    >>> loss = criterion(torch.randn(8, 3), torch.randint(3, (8,)), torch.randn(5, 3))
    >>> list(criterion.terms)
    ['source', 'target', 'confusion']
    """

    def __init__(
        self,
        num_classes: int,
        lam: float = 0.1,
        *,
        regions: Regions | None = None,
        cell: Cell = "mean",
        row_loss: terms.RowLoss = "cross_entropy",
        target_weight: float = 0.1,
        confusion_weight: float = 1.0,
        guard: bool = True,
        ramp: tuple[int, int] = (300, 2000),
        memory: int = 1024,
        feature_dim: int | None = None,
        validate: bool = True,
    ) -> None:
        check_lam(lam)
        check_cell(cell)
        if num_classes < 2:
            raise ValueError(f"num_classes must be at least 2, not {num_classes}. Give each class a logit.")
        check_choice("row_loss", row_loss, *terms.ROW_LOSSES)
        if min(target_weight, confusion_weight, memory, ramp[0], ramp[1] - ramp[0]) < 0:
            raise ValueError("The weights, memory and ramp must not be negative, and the ramp must rise.")
        regions = PrototypeRegions(num_classes) if regions is None else regions
        super().__init__(regions, memory, feature_dim or 0, torch.long, beliefs=torch.empty(0, 0))
        self.num_classes, self.lam, self.cell, self.row_loss = num_classes, lam, cell, row_loss
        self.target_weight, self.confusion_weight = target_weight, confusion_weight
        self.ramp, self.validate = ramp, validate
        self.guard = RunningGuard(num_classes) if guard else None

    @classmethod
    def literal(
        cls, num_classes: int, lam: float = 0.1, *, regions: Regions | None = None, cell: Cell = "max"
    ) -> Self:
        """The paper's objective: the source term alone, with the hinge loss, by default on k-means."""
        regions = KMeansRegions() if regions is None else regions
        alone: dict[str, Any] = {"target_weight": 0, "confusion_weight": 0, "guard": False}
        return cls(num_classes, lam, regions=regions, cell=cell, row_loss="hinge", **alone)

    @property
    def decisions(self) -> list[str]:
        """What the guard does at present, and why, in plain words."""
        return [] if self.guard is None else describe(self.guard.findings())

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
            source_features, target_features: (N, D) and (M, D), to place the regions; by default the logits.
            source_regions, target_regions: Your own region of each row, −1 for a target row in none. They
                replace `regions` and the guard. Without `source_regions`, the source term is the mean
                row loss.
            label_shares: σ of your regions, (K, V). Without it σ is counted, which waits for the device.
        """
        matrices = {"source_logits": source_logits, "target_logits": target_logits}
        checks.check_classes(self.num_classes, source_labels, **matrices, label_shares=label_shares)
        given = {"labels": source_labels, "features": source_features, "regions": source_regions}
        checks.check_rows("source", logits=source_logits, **given)
        checks.check_rows("target", logits=target_logits, features=target_features, regions=target_regions)
        checks.check_features(source_features, target_features)
        if (target_regions is None) != (source_regions is None and label_shares is None):
            raise ValueError("target_regions goes with source_regions, label_shares or both.")
        if source_features is None or target_features is None:
            source_features, target_features = source_logits, target_logits

        dtype = torch.promote_types(source_logits.dtype, torch.float32)
        source_logits, labels, logits, source, target, source_regions, target_regions = gather_rows(
            source_logits.to(dtype),
            source_labels.long(),
            target_logits.to(dtype),
            *(features.detach().flatten(1).to(dtype) for features in (source_features, target_features)),
            *(None if regions is None else regions.long() for regions in (source_regions, target_regions)),
        )
        if self.validate:
            limit = _MAX_REGIONS if label_shares is None else len(label_shares)
            checks.check_indices("source_labels", labels, 0, self.num_classes)
            checks.check_indices("source_regions", source_regions, 0, limit)
            checks.check_indices("target_regions", target_regions, -1, limit)
            checks.check_finite(source_logits=source_logits, target_logits=logits)
            checks.check_finite(source_features=source, target_features=target)
        if self.source_memory["labels"].device != labels.device:
            self.to(labels.device)

        with torch.autocast(labels.device.type, enabled=False):
            losses = terms.row_losses(source_logits, labels, self.row_loss)
            if not len(logits):
                self.terms = {"source": losses.detach().mean()}
                return losses.mean()
            count: int | None
            guard, left, right = None, {"labels": labels}, {}
            if target_regions is None:
                left["features"], right = source, {"features": target, "beliefs": logits.detach().softmax(1)}
                regions, guard = self._survey((source, labels, target), right["beliefs"])
                partition, count = regions.partition(source, labels, target), regions.num_regions
            else:
                own = torch.zeros_like(labels) if source_regions is None else source_regions
                partition = Partition(own, target_regions, label_shares)
                count = None if label_shares is None else len(label_shares)
            history, known = self._history(partition), self.source_memory.joined("labels", labels)
            count = count or 1 + int(torch.cat(history[:2]).max())
            counts = cell_counts(history.source, known, count, self.num_classes)
            weights = {"target": self.target_weight, "confusion": self.confusion_weight}
            found = terms.lambda_shift_terms(
                losses,
                labels,
                logits,
                partition,
                counts=counts,
                mass=terms.target_mass(counts.sum(1), history.target, dtype),
                lam=self.lam,
                cell=self.cell,
                row_loss=self.row_loss,
                target_terms=[name for name in weights if weights[name]],
                class_weights=None if guard is None else guard.class_weights,
                by_class=target_regions is None and self.regions.by_class,
            )
            if source_regions is None and target_regions is not None:
                found["source"] = losses.mean()
        self._remember(partition, left, right)
        self.terms = {name: term.detach() for name, term in found.items()}
        trust = {} if guard is None else guard.strengths()
        return sum((weights[x] * trust.get(x, 1) * found[x] for x in found if x in weights), found["source"])

    def _survey(self, batch: Sample, beliefs: Tensor) -> tuple[Regions, RunningGuard | None]:
        """The regions and the guard, updated if that is due."""
        (start, end), guard = self.ramp, self.guard
        progress = 1.0 if self.steps >= end else max(self.steps - start, 0) / (end - start)
        due = not self.steps or (self.training and not self.steps % _REFRESH)
        regions = self._follow(batch, due, progress)
        if due and guard is not None:
            guard = guard if self.training else copy.deepcopy(guard)
            guard.update(*self._recent(*batch), self.target_memory.joined("beliefs", beliefs), progress)
        return regions, guard
