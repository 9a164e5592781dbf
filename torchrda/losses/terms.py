"""The λ-shift loss over a given partition. It has no state."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss

from torchrda import functional
from torchrda.functional import Cell, CellStatistics, lambda_shift_risk, shares

RowLoss = Literal["cross_entropy", "hinge"]
ROW_LOSSES = {"hinge": functional.multiclass_hinge, "cross_entropy": lambda logits: -logits.log_softmax(1)}
_CONFUSION_TEMPERATURE = 2.5  # confident rows would otherwise give no gradient


def row_losses(
    logits: Tensor, labels: Tensor, row_loss: str, weight: Tensor | None = None, ignore_index: int = -100
) -> Tensor:
    """The loss of each row's label, times the `weight` of that class, (N, ...). An ignored row has 0."""
    if row_loss == "cross_entropy":
        return cross_entropy(logits, labels, weight, ignore_index=ignore_index, reduction="none")
    return nll_loss(
        -ROW_LOSSES[row_loss](logits), labels, weight, ignore_index=ignore_index, reduction="none"
    )


def class_shift_risk(cells: CellStatistics, class_shares: Tensor, lam: float, cell: Cell) -> Tensor:
    """The λ-shift risk of a single region: (1−λ) Σ_v σ_v l_v + λ max_v l_v, where σ is `class_shares`.

    The classes in the batch stand in for all, so it may hold them in any proportion.
    """
    sigma = class_shares * (cells.count > 0)
    return functional.worst_case_loss(cells.losses(cell), sigma / sigma.sum().clamp(min=1e-12), lam=lam)[0]


def region_risk(
    cells: CellStatistics, mass: Tensor, occupied: Tensor, weight: Tensor | None, lam: float, cell: Cell
) -> Tensor:
    """The λ-shift risk of a batch's `cells`, (K, V).

    Args:
        mass: T, (K,).
        occupied: Which regions have source rows, in this batch or an earlier one, (K,).
        weight: A factor for the share of each class, (V,).
    """
    sigma, total = cells.label_shares, (mass * occupied).sum()
    if weight is not None:
        factors = sigma @ weight
        sigma, mass = sigma * weight / factors.clamp(min=1e-12)[:, None], mass * factors
    # A small batch misses some regions that have source rows, and those that it has take over their mass.
    scale = total / (mass @ sigma.sum(1)).clamp(min=1e-12)
    return lambda_shift_risk(cells.losses(cell), sigma, scale * mass, lam)


def target_mass(source_counts: Tensor, target_regions: Tensor, dtype: torch.dtype) -> Tensor:
    """T, (K,), from the number of source rows in each region and the region of each target row.

    Nothing is known of the target rows that no region admits, so they are spread as the source is.
    """
    mass = functional.region_mass(target_regions + 1, len(source_counts) + 1, dtype=dtype)
    return mass[1:].addcmul(mass[0], shares(source_counts, dtype))


def target_term(losses: Tensor, label_shares: Tensor, lam: float, *, masked: bool = False) -> Tensor:
    """The λ-shift risk of the target rows themselves, from each row's `losses` (M, V) and σ (M, V).

    Flat logits minimise it where (1−λ) max σ < ½, so λ is lowered, row by row, until the leading label
    keeps 0.6 of the weight. Rows without σ count 0. If logits may be `masked`, their labels are left out.
    """
    if masked:
        impossible = losses.isposinf()
        losses, label_shares = losses.masked_fill(impossible, 0), label_shares.masked_fill(impossible, 0)
    leading = label_shares.amax(1)
    safe = (1 - 0.6 / leading.clamp(min=0.6)).clamp(max=lam)
    return functional.worst_case_loss(losses, label_shares, lam=safe) @ (leading.sign() / len(losses))


def confusion_term(logits: Tensor, class_weights: Tensor) -> Tensor:
    """The chance that a row drawn from a predicted class is, predicted again, given another class.

    With equal `class_weights` it is minimum class confusion (Jin et al., ECCV 2020), less its row weights.
    """
    p = (logits / _CONFUSION_TEMPERATURE).softmax(1)
    return 1 - (p.square().sum(0) / (p.sum(0) + 1e-8)) @ class_weights
