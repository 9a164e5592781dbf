"""The terms of `LambdaShiftLoss`, as functions of one batch."""

import torch
from torch import Tensor

from torchrda.functional import (
    Cell,
    CellStatistics,
    lambda_shift_risk,
    multiclass_hinge,
    region_mass,
    shares,
    worst_case_loss,
)

ROW_LOSSES = {"hinge": multiclass_hinge, "cross_entropy": lambda logits: -logits.log_softmax(1)}
_CONFUSION_TEMPERATURE = 2.5  # confident rows would otherwise give no gradient


def region_weights(source_counts: Tensor, target_regions: Tensor, dtype: torch.dtype) -> Tensor:
    """T, (K,), from the number of source rows in each region and the region of each target row.

    Nothing is known of the target rows that no region admits, so they are spread as the source is.
    """
    mass = region_mass(target_regions + 1, len(source_counts) + 1, dtype=dtype)
    return mass[1:].addcmul(mass[0], shares(source_counts, dtype))


def source_term(
    statistics: CellStatistics, mass: Tensor, supported: Tensor, lam: float, cell: Cell
) -> Tensor:
    """The paper's λ-shift risk on a batch.

    `supported` marks the regions that have source rows at all. A small batch misses some of them, and
    those that it has take over their mass.
    """
    sigma = statistics.label_shares
    scale = (mass * supported).sum() / (mass @ sigma.sum(1)).clamp(min=1e-12)
    return lambda_shift_risk(statistics.losses(cell), sigma, scale * mass, lam)


def target_term(losses: Tensor, label_shares: Tensor, lam: float) -> Tensor:
    """The λ-shift risk of the target rows themselves, from each row's `losses` (M, V) and σ (M, V).

    Flat logits minimise it where (1−λ) max σ < ½, so λ is lowered, row by row, until the leading label
    keeps 0.6 of the weight. Rows without σ count 0.
    """
    leading = label_shares.amax(1)
    safe = (1 - 0.6 / leading.clamp(min=0.6)).clamp(max=lam)
    return worst_case_loss(losses, label_shares, lam=safe) @ (leading.sign() / len(losses))


def confusion_term(logits: Tensor, class_weights: Tensor) -> Tensor:
    """The chance that a row drawn from a predicted class is, predicted again, given another class.

    With equal `class_weights` it is minimum class confusion (Jin et al., ECCV 2020), less its row weights.
    """
    p = (logits / _CONFUSION_TEMPERATURE).softmax(1)
    return 1 - (p.square().sum(0) / (p.sum(0) + 1e-8)) @ class_weights
