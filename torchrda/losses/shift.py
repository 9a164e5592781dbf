"""The λ-shift loss for classifiers."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from torchrda._sentences import describe
from torchrda.functional import (
    Cell,
    cell_counts,
    cell_statistics,
    check_cell,
    check_choice,
    check_lam,
    row_counts,
    shares,
)
from torchrda.losses import checks, terms
from torchrda.losses.rows import Rows, gathered, repeat_counted
from torchrda.losses.source import SourceLosses, position_losses, two_class_labels, two_logits
from torchrda.losses.tracker import RegionTracker, Sample, stateful
from torchrda.regions import KMeansRegions, PrototypeRegions, Regions
from torchrda.regions.base import Partition
from torchrda.shift.guard import RunningGuard

_REFRESH = 20  # training calls between two updates of the regions
_MAX_REGIONS = 1_000_000
_BACKGROUND = 5  # a class of a map that is so many times as common as the average other one
_REMEMBERED_MAPS = 8  # batches of maps that share the memory, of which one alone could fill it


class LambdaShiftLoss(RegionTracker):
    """A drop-in for cross-entropy that also learns from unlabelled target rows.

    It is a weighted sum of three terms:

    - *source*, the λ-shift risk Σ_i T_i [(1−λ) Σ_v σ_iv l_iv + λ max_v l_iv]. Region i holds the share T_i of
      the target, σ_iv of its source rows have the label v, and l_iv is their loss. The default regions
      count as one here, whose σ is their estimate of the target's class shares, so λ weighs the worst class;
    - *target*, the same risk for each target row, with its region's σ;
    - *confusion*, which asks for confident target predictions that use all classes.

    The regions, T and σ come from the last `memory` rows of each domain. That memory is in the `state_dict`,
    and eval mode leaves it alone. Under DDP the rows of all ranks count. Without a target, it is torch's
    cross-entropy.

    Args:
        num_classes: V.
        lam: λ, the share of a region's labels that may differ from the source's.
        weight: A factor for the share of each class in the source term, (V,).
        ignore_index, label_smoothing: As in `nn.CrossEntropyLoss`.
        max_positions: How many pixels or tokens of each domain's batch place the regions, and enter the
            terms on the target. With the default regions, the source term uses them all.
        regions: By default `PrototypeRegions`, which pair each class with the target cluster it attracts.
        cell: Whether l_iv is the "mean" loss of the cell's rows or, as in the paper, their "max".
        row_loss: The loss of one row.
        target_weight, confusion_weight: The full weights of those terms.
        guard: Whether to weaken those terms if classes are no clusters, and to allow for new class shares.
            On maps with a background class, it also scales λ by the share of the other classes, and
            lets no region admit a target position.
        ramp: Two counts of training calls. Between them, the share of its target rows that each region
            admits grows from 0 to 1.
        memory: Rows of each domain to remember.
        feature_dim: The width of the features, to size the memory up front.
        validate: False skips the checks of values, and then a call on rows without a `target_mask` never
            waits for the device.

    Attributes:
        terms: The last call's terms, unweighted and detached, for logging.

    >>> criterion = LambdaShiftLoss(num_classes=3)
    >>> loss = criterion(torch.randn(8, 3), torch.randint(3, (8,)), torch.randn(5, 3))
    >>> list(criterion.terms)
    ['source', 'target', 'confusion']
    """

    weight: Tensor | None
    _background_share = 0.0  # in the last call

    def __init__(
        self,
        num_classes: int,
        lam: float = 0.1,
        *,
        weight: Tensor | Sequence[float] | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        max_positions: int = 4096,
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
            raise ValueError(
                f"num_classes must be at least 2, not {num_classes}. A model with one logit has 2."
            )
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing must lie between 0 and 1, but is {label_smoothing}.")
        if max_positions < 1:
            raise ValueError(f"max_positions must be at least 1, but is {max_positions}.")
        if weight is not None:
            weight = weight.detach() if isinstance(weight, Tensor) else torch.tensor(weight)
            checks.check_weight(weight, num_classes)
        check_choice("row_loss", row_loss, *terms.ROW_LOSSES)
        if min(target_weight, confusion_weight, memory, ramp[0], ramp[1] - ramp[0]) < 0:
            raise ValueError("The weights, memory and ramp must not be negative, and the ramp must rise.")
        regions = PrototypeRegions(num_classes) if regions is None else regions
        super().__init__(regions, memory, feature_dim or 0, torch.long, beliefs=torch.empty(0, 0))
        self.num_classes, self.lam, self.cell, self.row_loss = num_classes, lam, cell, row_loss
        self.target_weight, self.confusion_weight = target_weight, confusion_weight
        self.ramp, self.validate, self.max_positions = ramp, validate, max_positions
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.register_buffer("weight", weight)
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
        return [] if self.guard is None else describe(self.guard.findings(self._background_share))

    @stateful
    def forward(
        self,
        source_logits: Tensor,
        source_labels: Tensor,
        target_logits: Tensor | None = None,
        *,
        source_features: Tensor | None = None,
        target_features: Tensor | None = None,
        target_mask: Tensor | None = None,
        source_regions: Tensor | None = None,
        target_regions: Tensor | None = None,
        label_shares: Tensor | None = None,
    ) -> Tensor:
        """The loss, a scalar, of N source and M target rows. The dots stand for axes of pixels or tokens.

        Without `target_logits` it is the mean loss of this rank's rows, and the memory stays as it is.

        Args:
            source_logits, target_logits: (N, V, ...) and (M, V, ...), where −∞ masks a class. Two classes
                may have one logit, (N,) or (N, 1, ...).
            source_labels: Class indices, (N, ...), or probabilities in the shape of the logits.
            source_features, target_features: (N, D, ...) and (M, D, ...), to place the regions; by default
                the logits.
            target_mask: (M, ...), which is False or 0 at padding.
            source_regions, target_regions: Your own region of each row, −1 for a target row in none. They
                replace `regions` and the guard. Without `source_regions`, the source term is the mean
                row loss.
            label_shares: σ of your regions, (K, V). Without it σ is counted, which waits for the device.
        """
        logits, labels = self._labelled(source_logits, source_labels)
        if target_logits is None:
            if not (target_features is None and target_mask is None and target_regions is None):
                raise ValueError("target_features, target_mask and target_regions need target_logits.")
            return self._alone(self._score(logits, labels).mean())
        others = (two_logits(target_logits) if self.num_classes == 2 else target_logits).to(logits.dtype)
        checks.check_classes(self.num_classes, target_logits=others, label_shares=label_shares)
        checks.check_positions("source", logits, source_features, regions=source_regions)
        checks.check_positions("target", others, target_features, regions=target_regions, mask=target_mask)
        checks.check_domains(logits, others, source_features, target_features)
        if (target_regions is None) != (source_regions is None and label_shares is None):
            raise ValueError("target_regions goes with source_regions, label_shares or both.")

        source = Rows.of(logits, source_features, source_regions, labels)
        target = Rows.of(others, target_features, target_regions)
        mask = None if target_mask is None else target_mask.bool()
        scores, source, target = (self._sample if logits.ndim > 2 else self._join)(source, target, mask)
        if not len(source.values):  # torch's mean is NaN then, which a training loop has no use for
            return self._alone(scores.losses.sum())
        if not len(target.values):
            return self._alone(scores.mean())
        stand_in = source_features is None
        masked = not self.validate or self._check(source, target, label_shares, stand_in)
        source, target = source.placeable(masked and stand_in), target.placeable(masked and stand_in)
        if self.source_memory["labels"].device != labels.device:
            self.to(labels.device)
        with torch.autocast(labels.device.type, enabled=False):
            return self._adapt(scores, source, target, label_shares, masked)

    def _labelled(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """A logit for each class, in at least float32, and int64 labels or probabilities to match."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        labels = labels.to(logits.dtype) if labels.is_floating_point() else labels.long()
        if self.num_classes == 2 and (both := two_logits(logits)) is not logits:
            logits, labels = both, two_class_labels(labels, both)
        checks.check_classes(self.num_classes, source_logits=logits)
        checks.check_label_form(labels, logits)
        return logits, labels

    def _score(self, logits: Tensor, labels: Tensor, *, spread: bool = False) -> SourceLosses:
        """The loss at each position. If they are `spread`, every rank has its own."""
        complete = self.validate and checks.check_labels(labels, self.num_classes, self.ignore_index)
        weight, soft = None if self.weight is None else self.weight.to(logits), labels.is_floating_point()
        losses = position_losses(
            logits, labels, self.row_loss, weight, self.ignore_index, self.label_smoothing
        )
        counted = None
        if spread or not complete:
            counted = labels.any(1) if soft else labels != self.ignore_index
            labels = (labels.max(1).indices if soft else labels).where(counted, self.num_classes)
        return SourceLosses(losses, labels, counted, soft, weight, self.num_classes, spread)

    def _join(self, source: Rows, target: Rows, mask: Tensor | None) -> tuple[SourceLosses, Rows, Rows]:
        """The rows of all ranks that count. Those of the source then hold losses in place of logits."""
        source, target = gathered(source, target if mask is None else target.select(mask))
        scores = self._score(source.values, source.labels)
        source = Rows(scores.unweighted(), source.features, source.regions, scores.labels)
        if scores.counted is not None and self.validate:
            source = source.select(scores.counted)
        elif scores.counted is not None:  # to drop rows, the CPU would have to wait for their number
            source = source._replace(labels=scores.labels.clamp(max=self.num_classes - 1))
            source = source.select(repeat_counted(scores.counted))
        return scores, source, target

    def _sample(self, source: Rows, target: Rows, mask: Tensor | None) -> tuple[SourceLosses, Rows, Rows]:
        """As `_join`, for maps. Only a sample of their positions becomes rows."""
        scores = self._score(source.values, source.labels, spread=True)
        if self.validate:
            checks.check_losses(scores.losses)
        source = Rows(scores.unweighted(), source.features, source.regions, scores.labels)
        source = source.sample(scores.counted, self.max_positions, seed=2 * self.steps)
        target = target.sample(mask, self.max_positions, seed=2 * self.steps + 1)
        return scores, *gathered(source, target)

    def _check(self, source: Rows, target: Rows, label_shares: Tensor | None, stand_in: bool) -> bool:
        """Refuse bad values. True means that logits are masked: the target's, or those that `stand_in`."""
        limit = _MAX_REGIONS if label_shares is None else len(label_shares)
        checks.check_indices("source_regions", source.regions, 0, limit)
        checks.check_indices("target_regions", target.regions, -1, limit)
        checks.check_losses(source.values)
        masked = checks.check_masked("target_logits", target.values)
        if stand_in:
            return checks.check_masked("source_logits", source.features) or masked
        checks.check_finite(source_features=source.features, target_features=target.features)
        return masked

    def _alone(self, loss: Tensor) -> Tensor:
        self.terms = {"source": loss.detach()}
        return loss

    def _adapt(
        self, scores: SourceLosses, source: Rows, target: Rows, label_shares: Tensor | None, masked: bool
    ) -> Tensor:
        """The sum of the terms. The batch is then remembered."""
        count: int | None
        labels, logits, dtype = source.labels, target.values, target.values.dtype
        guard, lam, left, right = None, self.lam, {"labels": labels}, {}
        if target.regions is None:
            batch = source.features, labels, target.features
            left["features"] = source.features
            right = {"features": target.features, "beliefs": logits.detach().softmax(1)}
            # Clustering would split a background among all regions, and λ could outweigh the foreground.
            background = self._background(labels) if scores.spread and self.guard is not None else 0.0
            regions, guard = self._survey(batch, right["beliefs"], admit=not background)
            lam, self._background_share = lam * (1 - background), background
            partition, count = regions.partition(*batch), regions.num_regions
        else:
            own = torch.zeros_like(labels) if source.regions is None else source.regions
            partition = Partition(own, target.regions, label_shares)
            count = None if label_shares is None else len(label_shares)
        history, known = self._history(partition), self.source_memory.joined("labels", labels)
        count = count or 1 + int(torch.cat(history[:2]).max())
        counts = cell_counts(history.source, known, count, self.num_classes)
        mass = terms.target_mass(counts.sum(1), history.target, dtype)

        if target.regions is None and self.regions.by_class:
            mass = mass if scores.weight is None else mass * scores.weight
            loss = scores.rescaled(terms.class_shift_risk(scores.by_class(), mass, lam, self.cell))
        elif target.regions is None or source.regions is not None:
            shape = {"num_regions": count, "num_labels": self.num_classes}
            cells = cell_statistics(source.values, partition.source, labels, **shape)
            risk = terms.region_risk(cells, mass, counts.any(1), scores.weight, lam, self.cell)
            loss = scores.rescaled(risk)
        else:
            loss = scores.mean()
        found, trust = {"source": loss}, {} if guard is None else guard.strengths()
        if self.target_weight:
            sigma = shares(counts, dtype) if partition.label_shares is None else partition.label_shares
            sigma = sigma.to(logits)[partition.target] * (partition.target >= 0)[:, None]
            losses = terms.ROW_LOSSES[self.row_loss](logits)
            found["target"] = terms.target_term(losses, sigma, lam, masked=masked)
            loss = loss + self.target_weight * trust.get("target", 1) * found["target"]
        if self.confusion_weight:
            # The guard's weights start equal, which would drive a background's pixels into rare classes.
            weights = shares(counts.sum(0), dtype) if guard is None or scores.spread else guard.class_weights
            found["confusion"] = terms.confusion_term(logits, weights.to(dtype))
            loss = loss + self.confusion_weight * trust.get("confusion", 1) * found["confusion"]
        most = 1 + self.source_memory.size // _REMEMBERED_MAPS if scores.spread else None
        self._remember(partition, left, right, most)
        self.terms = {name: term.detach() for name, term in found.items()}
        return loss

    def _survey(self, batch: Sample, beliefs: Tensor, *, admit: bool) -> tuple[Regions, RunningGuard | None]:
        """The regions and the guard, updated if that is due. Regions may be told to `admit` no target row."""
        (start, end), guard = self.ramp, self.guard
        progress = 1.0 if self.steps >= end else max(self.steps - start, 0) / (end - start or 1)
        due = not self.steps or (self.training and not self.steps % _REFRESH)
        regions = self._follow(batch, due, progress if admit else 0.0)
        if due and guard is not None:
            guard = guard if self.training else copy.deepcopy(guard)
            guard.update(*self._recent(*batch), self.target_memory.joined("beliefs", beliefs), progress)
        return regions, guard

    def _background(self, labels: Tensor) -> float:
        """The share of a class that dwarfs the others in these `labels` and the remembered ones, or 0."""
        found = shares(row_counts(self.source_memory.joined("labels", labels), self.num_classes))
        largest = float(found.max())
        return largest if largest > _BACKGROUND * (1 - largest) / (self.num_classes - 1) else 0.0
