"""The λ-shift loss over a given partition. It has no state."""

from collections.abc import Collection
from typing import Literal

import torch
from torch import Tensor

from torchrda import functional
from torchrda.functional import Cell, lambda_shift_risk, shares
from torchrda.regions import Partition

RowLoss = Literal["cross_entropy", "hinge"]
ROW_LOSSES = {"hinge": functional.multiclass_hinge, "cross_entropy": lambda logits: -logits.log_softmax(1)}
_CONFUSION_TEMPERATURE = 2.5  # confident rows would otherwise give no gradient


def lambda_shift_terms(
    losses: Tensor,
    labels: Tensor,
    target_logits: Tensor,
    partition: Partition,
    *,
    counts: Tensor,
    mass: Tensor,
    lam: float,
    cell: Cell,
    row_loss: str,
    target_terms: Collection[str],
    class_weights: Tensor | None = None,
    by_class: bool = False,
) -> dict[str, Tensor]:
    """The source term of one batch, and those of "target" and "confusion" that are in `target_terms`.

    Args:
        losses, labels: Of the source rows, (N,).
        partition: The regions of the batch's rows.
        counts, mass: The source rows in each cell, (K, V), and T, (K,). More rows than the batch's may count.
        class_weights: For the confusion term, (V,). By default they are the source's class shares.
        by_class: As in `Regions`.
    """
    if by_class:
        terms = {"source": class_shift_risk(losses, labels, mass, lam, cell)}
    else:
        shape = {"num_regions": counts.shape[0], "num_labels": counts.shape[1]}
        batch = functional.cell_statistics(losses, partition.source, labels, **shape)
        # A small batch misses some regions that have source rows, and those that it has take over their mass.
        sigma = batch.label_shares
        scale = (mass * counts.any(1)).sum() / (mass @ sigma.sum(1)).clamp(min=1e-12)
        terms = {"source": lambda_shift_risk(batch.losses(cell), sigma, scale * mass, lam)}
    if "target" in target_terms:
        sigma = shares(counts, losses.dtype) if partition.label_shares is None else partition.label_shares
        sigma = sigma.to(losses)[partition.target] * (partition.target >= 0)[:, None]
        terms["target"] = target_term(ROW_LOSSES[row_loss](target_logits), sigma, lam)
    if "confusion" in target_terms:
        weights = shares(counts.sum(0), losses.dtype) if class_weights is None else class_weights
        terms["confusion"] = confusion_term(target_logits, weights.to(losses.dtype))
    return terms


def row_losses(logits: Tensor, labels: Tensor, row_loss: str) -> Tensor:
    """The loss of each row, (N,)."""
    return ROW_LOSSES[row_loss](logits).gather(1, labels[:, None])[:, 0]


def class_shift_risk(losses: Tensor, labels: Tensor, class_shares: Tensor, lam: float, cell: Cell) -> Tensor:
    """The λ-shift risk of a single region: (1−λ) Σ_v σ_v l_v + λ max_v l_v, where σ is `class_shares`.

    The classes in the batch stand in for all, so it may hold them in any proportion.
    """
    shape = {"num_regions": 1, "num_labels": len(class_shares)}
    cells = functional.cell_statistics(losses, torch.zeros_like(labels), labels, **shape)
    sigma = class_shares * (cells.count > 0)
    return functional.worst_case_loss(cells.losses(cell), sigma / sigma.sum().clamp(min=1e-12), lam=lam)[0]


def target_mass(source_counts: Tensor, target_regions: Tensor, dtype: torch.dtype) -> Tensor:
    """T, (K,), from the number of source rows in each region and the region of each target row.

    Nothing is known of the target rows that no region admits, so they are spread as the source is.
    """
    mass = functional.region_mass(target_regions + 1, len(source_counts) + 1, dtype=dtype)
    return mass[1:].addcmul(mass[0], shares(source_counts, dtype))


def target_term(losses: Tensor, label_shares: Tensor, lam: float) -> Tensor:
    """The λ-shift risk of the target rows themselves, from each row's `losses` (M, V) and σ (M, V).

    Flat logits minimise it where (1−λ) max σ < ½, so λ is lowered, row by row, until the leading label
    keeps 0.6 of the weight. Rows without σ count 0.
    """
    leading = label_shares.amax(1)
    safe = (1 - 0.6 / leading.clamp(min=0.6)).clamp(max=lam)
    return functional.worst_case_loss(losses, label_shares, lam=safe) @ (leading.sign() / len(losses))


def confusion_term(logits: Tensor, class_weights: Tensor) -> Tensor:
    """The chance that a row drawn from a predicted class is, predicted again, given another class.

    With equal `class_weights` it is minimum class confusion (Jin et al., ECCV 2020), less its row weights.
    """
    p = (logits / _CONFUSION_TEMPERATURE).softmax(1)
    return 1 - (p.square().sum(0) / (p.sum(0) + 1e-8)) @ class_weights
