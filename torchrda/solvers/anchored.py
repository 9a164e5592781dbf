"""The frozen classifier's program: the λ-shift hinge of each row, with weights that are held near an anchor.

    minimise  C Σ_j w_j [(1−λ) Σ_v σ_jv l_jv + λ max_v l_jv] + ½‖W − W₀‖²

Row j has two labels v, which may be the same, and l_jv is its multiclass hinge loss for one of them. That is
the largest of V linear pieces, so a row's risk is the largest mean of its 2V pieces over a set of
distributions. Those distributions are the dual variables, and accelerated projected gradients find them.
A step is linear in the rows, so this serves sizes that the interior-point method cannot.
"""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchrda._precision import float64
from torchrda._progress import progress
from torchrda.functional import multiclass_hinge, worst_case_loss
from torchrda.solvers.solution import ConvergenceWarning

_MOST_STEPS, _CHECK = 20_000, 10


class AnchoredSVM(NamedTuple):
    """The rows (N, D) end in a constant 1, so the anchor (V, D) holds the bias too.

    Attributes:
        labels, label_shares: (N, 2).
        weights: w, (N,). They add up to 1.
    """

    rows: Tensor
    labels: Tensor
    label_shares: Tensor
    weights: Tensor
    anchor: Tensor
    lam: float
    C: float

    def to(self, device: torch.device) -> "AnchoredSVM":
        """With all that `risks` and `penalty` read on this `device`. The rows come in batches."""
        labels, shares, anchor = (x.to(device) for x in (self.labels, self.label_shares, self.anchor))
        return self._replace(labels=labels, label_shares=shares, anchor=anchor)

    def risks(self, losses: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """The λ-shift risk of each of these `rows`, from its `losses` for every label, (n, V) → (n,)."""
        return worst_case_loss(losses.gather(1, self.labels[rows]), self.label_shares[rows], lam=self.lam)

    def penalty(self, weight: Tensor) -> Tensor:
        return (weight - self.anchor).square().sum() / (2 * self.C)

    def objective(self, weight: Tensor) -> Tensor:
        """The program's, divided by C."""
        return self.weights @ self.risks(multiclass_hinge(self.rows @ weight.T)) + self.penalty(weight)

    def solve(self, tolerance: float = 1e-6) -> Tensor:
        """The weights W, whose `objective` provably lies within the `tolerance` of the least."""
        rows, shares, weights, anchor = map(float64, (self.rows, *self[2:5]))
        program = AnchoredSVM(rows, self.labels.to(rows.device), shares, weights, anchor, self.lam, self.C)
        return program._solve(tolerance).to(self.anchor.dtype).to(self.anchor.device)

    def _solve(self, tolerance: float) -> Tensor:
        own = one_hot(self.labels, len(self.anchor)).to(self.rows)
        weighted = self.weights[:, None] * self.rows
        low = (1 - self.lam) * self.label_shares[:, :1]  # the first label's part lies between this and λ more

        def weight_of(duals: Tensor) -> Tensor:
            return self.anchor - self.C * (duals - own * duals.sum(2, keepdim=True)).sum(1).T @ weighted

        def pieces(weight: Tensor) -> Tensor:
            scores = (self.rows @ weight.T)[:, None]
            return 1 - own + scores - (own * scores).sum(2, keepdim=True)

        # The dual's curvature is up to 2V times this, but seldom more than a few times.
        curvature = self.C * float(torch.linalg.eigvalsh(weighted.T @ self.rows)[-1])
        duals = ahead = own * self.label_shares[..., None]
        pace = 1.0
        for done in progress(range(_MOST_STEPS), "Solving the head", leave=False):
            weight = weight_of(ahead)
            slope = pieces(weight)
            while True:  # halve the step until it surely gains
                moved = _project(ahead + slope / curvature, low, self.lam)
                step = self.weights @ (moved - ahead).square().sum((1, 2))
                if (weight_of(moved) - weight).square().sum() <= self.C * curvature * step + 1e-24:
                    break
                curvature *= 2
            if self.weights @ ((moved - ahead) * (moved - duals)).sum((1, 2)) < 0:
                pace = 1.0  # the momentum has turned against the slope
            duals, ahead, pace = moved, moved + (pace - 1) / (pace + 2) * (moved - duals), pace + 1
            if done % _CHECK == 0:
                weight = weight_of(duals)
                value = self.weights @ (duals * pieces(weight)).sum((1, 2)) + self.penalty(weight)
                if (gap := float(self.objective(weight) - value)) <= tolerance:
                    return weight
        warnings.warn(
            f"The exact head stopped at a gap of {gap:.1e}: lower C.", ConvergenceWarning, stacklevel=2
        )
        return weight


def _project(duals: Tensor, low: Tensor, lam: float) -> Tensor:
    """The nearest distribution to each row, (N, 2, V), whose first half holds `low`, or up to λ more."""
    free = _onto_simplex(duals.flatten(1), 1.0)
    first = free[:, : duals.shape[2]].sum(1, keepdim=True).clamp(low, low + lam)
    return _onto_simplex(duals, torch.stack([first, 1 - first], 1))


def _onto_simplex(values: Tensor, total: Tensor | float) -> Tensor:
    sums = values.sort(descending=True).values.cumsum(-1)
    levels = (sums - total) / torch.arange(1, values.shape[-1] + 1).to(values)
    return (values - levels.amax(-1, keepdim=True)).relu()
