"""The program of the frozen classifier's head, and its loss for gradient steps."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchrda.losses.terms import ROW_LOSSES
from torchrda.regions.clusters import LearnedRegions
from torchrda.shift.measuring import Reading
from torchrda.solvers.anchored import AnchoredSVM
from torchrda.space import Space

_TINY = 1e-4  # the ridge for a flexible model's columns, which may be nearly collinear


@dataclass(frozen=True, kw_only=True)
class HeadDesign:
    """Poses the head's program. A labelled row has its label, and a target row those of its region.

    The anchor is the linear rule that comes nearest to the regions' own scores. Without it the head would
    learn a small target by heart, and the hinge would give no rank to the rows of a rare class.

    Args:
        target_weight: That of all target rows, against 1 for the labelled ones. These keep the head right on
            rows like the source's.
        margin: The hinge's margin, as a difference of calibrated logits.
        anchor_ridge: Of the anchor's least squares, relative to the mean variance.
    """

    target_weight: float = 3.0
    margin: float = 1.5
    anchor_ridge: float = 0.03

    def pose(
        self,
        space: Space,
        reading: Reading,
        regions: LearnedRegions,
        strength: float,
        lam: float,
        C: float,
    ) -> AnchoredSVM:
        """On the rows of this `reading`. The target has this `strength`, from 0 to 1, times its weight."""
        known, target, variances = reading.known, reading.target, space.deviation**2
        rows, ridge = (
            space.whiten(torch.cat([known.rows, target])),
            self.anchor_ridge * variances.mean() / variances,
        )
        if reading.opinion:
            rows = torch.cat([rows, reading.opinion.columns], 1)
            ridge = pad(ridge, (0, reading.opinion.columns.shape[1]), value=_TINY)
        rows = pad(rows, (0, 1), value=1.0)
        others = target.new_full(target.shape[:1], strength * self.target_weight / max(len(target), 1))
        weights = torch.cat([known.weights / known.weights.sum(), others])
        weights /= weights.sum()
        labels = torch.cat([known.labels[:, None].expand(-1, 2), regions.labels[regions.of_rows]])
        shares = torch.cat([rows.new_full((len(known.rows), 2), 0.5), regions.label_shares[regions.of_rows]])

        weighted, ridge = rows.T * weights, pad(ridge, (0, 1))
        scores = (regions.scores - regions.scores.mean(1, keepdim=True)) / self.margin
        anchor = torch.linalg.solve((weighted @ rows).double() + ridge.diag(), (weighted @ scores).double())
        return AnchoredSVM(rows, labels, shares, weights, anchor.T.float(), lam, C)


class HeadLoss(nn.Module):
    """A `program`'s objective on a batch of its rows, which were drawn in proportion to their weights."""

    def __init__(self, program: AnchoredSVM, row_loss: str) -> None:
        super().__init__()
        self.program, self.row_loss = program, row_loss
        self.terms: dict[str, Tensor] = {}

    def forward(self, weight: Tensor, rows: Tensor, places: Tensor) -> Tensor:
        """From the head's `weight` with the bias last, some `rows`, and their `places` in the program."""
        self.program = self.program.to(weight.device)
        risk = self.program.risks(ROW_LOSSES[self.row_loss](rows @ weight.T), places).mean()
        self.terms = {"risk": risk.detach()}
        return risk + self.program.penalty(weight)
