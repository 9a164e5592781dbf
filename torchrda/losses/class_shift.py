"""The λ-shift risk with a single region, which guards against a change of class shares."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from torchrda.functional import Cell, cell_statistics, lambda_shift_risk
from torchrda.losses.gather import gather_rows


class ClassShiftLoss(nn.Module):
    """(1−λ) Σ_v σ_v l_v + λ max_v l_v, where l_v is the cross-entropy of class v and σ_v is its share.

    The shares are given, so a batch may hold the classes in any proportion.

    >>> logits, labels = torch.tensor([[0.0, 0.0], [0.0, 30.0]]), torch.arange(2)
    >>> [round(float(ClassShiftLoss(lam)(logits, labels, torch.tensor([0.1, 0.9]))), 2) for lam in (0, 1)]
    [0.07, 0.69]
    """

    def __init__(self, lam: float, cell: Cell = "mean") -> None:
        super().__init__()
        self.lam, self.cell = lam, cell
        self.terms: dict[str, Tensor] = {}

    def forward(self, logits: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
        losses, labels = gather_rows(cross_entropy(logits, labels, reduction="none"), labels)
        cells = cell_statistics(
            losses, torch.zeros_like(labels), labels, num_regions=1, num_labels=len(shares)
        )
        shares = shares * (cells.label_shares > 0)  # the classes in the batch stand in for all
        risk = lambda_shift_risk(
            cells.losses(self.cell), shares / shares.sum().clamp(min=1e-12), losses.new_ones(1), self.lam
        )
        self.terms = {"source": risk.detach()}
        return risk
