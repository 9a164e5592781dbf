"""The λ-shift loss for classifiers."""

import copy
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from torchrda.functional import Cell, cell_counts, cell_statistics, check_cell, check_lam, shares
from torchrda.losses import checks, terms
from torchrda.losses.gather import gather_rows
from torchrda.losses.guard import Guard
from torchrda.losses.memory import Memory
from torchrda.regions import KMeansRegions, Partition, PrototypeRegions, Regions

_REFRESH = 20  # training calls between two updates of the regions
_MAX_REGIONS = 1_000_000
SOURCE_TERM: dict[str, Any] = {"target_weight": 0, "confusion_weight": 0}  # alone

_Sum = tuple[dict[str, Tensor], dict[str, Any]]  # terms and their weights, by name


class LambdaShiftLoss(nn.Module):
    """A drop-in for cross-entropy that also learns from unlabelled target rows.

    It is a weighted sum of three terms:

    - *source*, the paper's λ-shift risk Σ_i T_i [(1−λ) Σ_v σ_iv l_iv + λ max_v l_iv] over the regions i and
      labels v of the source rows;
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
        row_loss: Literal["cross_entropy", "hinge"] = "cross_entropy",
        target_weight: float = 0.1,
        confusion_weight: float = 1.0,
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
        if min(target_weight, confusion_weight, memory, ramp[0], ramp[1] - ramp[0]) < 0:
            raise ValueError("The weights, memory and ramp must not be negative, and the ramp must rise.")
        self.num_classes, self.lam, self.cell, self.row_loss = num_classes, lam, cell, row_loss
        self.target_weight, self.confusion_weight = target_weight, confusion_weight
        self.ramp, self.validate = ramp, validate
        self.regions = PrototypeRegions(num_classes) if regions is None else regions
        self.guard = Guard(num_classes) if guard else None
        features, indices = torch.empty(0, feature_dim or 0), torch.empty(0, dtype=torch.long)
        self.source_memory = Memory(memory, features=features, labels=indices, regions=indices)
        self.target_memory = Memory(memory, features=features, beliefs=torch.empty(0, 0), regions=indices)
        self.steps = 0
        self.terms: dict[str, Tensor] = {}

    @classmethod
    def literal(
        cls, num_classes: int, lam: float = 0.1, *, regions: Regions | None = None, cell: Cell = "max"
    ) -> Self:
        """The paper's objective: the source term alone, with the hinge loss, by default on k-means."""
        regions = KMeansRegions() if regions is None else regions
        return cls(num_classes, lam, regions=regions, cell=cell, row_loss="hinge", guard=False, **SOURCE_TERM)

    @property
    def decisions(self) -> list[str]:
        """What the guard does at present, and why, in plain words."""
        return [] if self.guard is None else self.guard.describe()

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
        checks.check_classes(
            self.num_classes,
            source_labels,
            source_logits=source_logits,
            target_logits=target_logits,
            label_shares=label_shares,
        )
        checks.check_rows(
            "source",
            logits=source_logits,
            labels=source_labels,
            features=source_features,
            regions=source_regions,
        )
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
            count = _MAX_REGIONS if label_shares is None else len(label_shares)
            checks.check_indices("source_labels", labels, 0, self.num_classes)
            checks.check_indices("source_regions", source_regions, 0, count)
            checks.check_indices("target_regions", target_regions, -1, count)
            checks.check_finite(source_logits=source_logits, target_logits=logits)
            checks.check_finite(source_features=source, target_features=target)
        if self.source_memory["labels"].device != labels.device:
            self.to(labels.device)

        with torch.autocast(labels.device.type, enabled=False):
            losses = terms.ROW_LOSSES[self.row_loss](source_logits).gather(1, labels[:, None])[:, 0]
            weights: dict[str, Any]
            if not len(logits):
                found, weights = {"source": losses.mean()}, {}
            elif target_regions is None:
                found, weights = self._with_learned_regions(losses, labels, logits, source, target)
            else:
                own = torch.zeros_like(labels) if source_regions is None else source_regions
                found, weights = self._with_given_regions(
                    losses, labels, logits, Partition(own, target_regions, label_shares)
                )
                if source_regions is None:
                    found["source"] = losses.mean()
        self.terms = {name: term.detach() for name, term in found.items()}
        return sum((weights[name] * found[name] for name in found if name != "source"), found["source"])

    def _with_given_regions(
        self, losses: Tensor, labels: Tensor, logits: Tensor, partition: Partition
    ) -> _Sum:
        if partition.label_shares is None:
            used = (
                self.source_memory.joined("regions", partition.source),
                self.target_memory.joined("regions", partition.target),
            )
            count = 1 + int(torch.cat(used).max())
        else:
            count = len(partition.label_shares)
        found = self._terms(losses, labels, logits, partition, count, guard=None)
        self._remember({"labels": labels, "regions": partition.source}, {"regions": partition.target})
        return found, self._weights(None)

    def _with_learned_regions(
        self, losses: Tensor, labels: Tensor, logits: Tensor, source: Tensor, target: Tensor
    ) -> _Sum:
        beliefs = logits.detach().softmax(1)
        regions, guard = self._survey(source, labels, target, beliefs)
        partition = regions.partition(source, labels, target)
        found = self._terms(losses, labels, logits, partition, regions.num_regions, guard)
        self._remember(
            {"features": source, "labels": labels, "regions": partition.source},
            {"features": target, "beliefs": beliefs, "regions": partition.target},
        )
        return found, self._weights(guard)

    def _terms(
        self,
        losses: Tensor,
        labels: Tensor,
        logits: Tensor,
        partition: Partition,
        count: int,
        guard: Guard | None,
    ) -> dict[str, Tensor]:
        dtype, known = losses.dtype, self.source_memory.joined
        cells = cell_counts(
            known("regions", partition.source), known("labels", labels), count, self.num_classes
        )
        mass = terms.region_weights(
            cells.sum(1), self.target_memory.joined("regions", partition.target), dtype
        )
        batch = cell_statistics(
            losses, partition.source, labels, num_regions=count, num_labels=self.num_classes
        )
        found = {"source": terms.source_term(batch, mass, cells.any(1), self.lam, self.cell)}
        if self.target_weight:
            sigma = shares(cells, dtype) if partition.label_shares is None else partition.label_shares
            sigma = sigma.to(losses)[partition.target] * (partition.target >= 0)[:, None]
            found["target"] = terms.target_term(terms.ROW_LOSSES[self.row_loss](logits), sigma, self.lam)
        if self.confusion_weight:
            weights = shares(cells.sum(0), dtype) if guard is None else guard.class_weights.to(dtype)
            found["confusion"] = terms.confusion_term(logits, weights)
        return found

    def _weights(self, guard: Guard | None) -> dict[str, Any]:
        # The regions centre each domain, as if its class shares were the source's.
        trust, same_shares = (1, 1) if guard is None else (guard.trust, 1 - guard.share_shift)
        return {
            "target": self.target_weight * trust * same_shares,
            "confusion": self.confusion_weight * trust,
        }

    def _progress(self) -> float:
        start, end = self.ramp
        return 1.0 if self.steps >= end else max(self.steps - start, 0) / (end - start)

    def _survey(
        self, source: Tensor, labels: Tensor, target: Tensor, beliefs: Tensor
    ) -> tuple[Regions, Guard | None]:
        """What is learned from the memory, updated if that is due. Before training, eval mode gets copies."""
        left, right = self.source_memory, self.target_memory
        if (width := left["features"].shape[1]) not in (0, source.shape[1]):
            raise ValueError(
                f"The loss remembers {width} features a row, but got {source.shape[1]}. "
                "Pass the same features in every call, and check feature_dim."
            )
        parts = self.regions, self.guard
        if self.steps and (not self.training or self.steps % _REFRESH):
            return parts
        regions, guard = parts if self.training else copy.deepcopy(parts)
        source, labels = left.joined("features", source), left.joined("labels", labels)
        target, beliefs = right.joined("features", target), right.joined("beliefs", beliefs)
        regions.update(source, labels, target, progress=self._progress())
        if guard is not None:
            guard.update(source, labels, target, beliefs, progress=self._progress())
        for memory, placed in zip((left, right), regions.partition(source, labels, target)[:2], strict=True):
            memory["regions"].copy_(placed[: len(memory["regions"])])
        return regions, guard

    def _remember(self, source: dict[str, Tensor], target: dict[str, Tensor]) -> None:
        if self.training:
            self.source_memory.push(**source)
            self.target_memory.push(**target)
            self.steps += 1

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.steps = int(state)
