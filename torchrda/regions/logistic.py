"""The guard's yardstick: a calibrated logistic regression that has seen only labelled rows."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

_C = 10.0  # scikit-learn's inverse penalty, for rows of about unit length
_FOLDS, _ENOUGH_ROWS = 4, 600


class SourceModel(NamedTuple):
    """Logits are `rows @ weight + bias`.

    Attributes:
        weight: (D, V).
        bias: (V,).
        class_shares: Of the labelled rows, (V,).
        error: The mean over classes of the error on held-out rows, with no class favoured for its size.
    """

    weight: Tensor
    bias: Tensor
    class_shares: Tensor
    error: float

    def logits(self, rows: Tensor) -> Tensor:
        return rows @ self.weight + self.bias


def fit_source_model(rows: Tensor, labels: Tensor, weights: Tensor, ranks: Tensor) -> SourceModel:
    """Fit on weighted rows in which every class occurs; `ranks` is a random order within each class."""
    sizes = labels.bincount()
    mass = weights.new_zeros(len(sizes)).index_add(0, labels, weights)
    rows, folds = pad(rows, (0, 1), value=1.0), (ranks + labels) % _FOLDS
    folds[sizes[labels] == 1] = -1  # a class cannot spare its only row
    logits = rows.new_zeros(len(rows), len(sizes))
    tested = torch.zeros_like(labels, dtype=torch.bool)
    for fold in range(_FOLDS):
        held = folds == fold
        solution = _solve(rows[~held], labels[~held], weights[~held], torch.zeros_like(rows.T @ logits))
        logits[held] = rows[held] @ solution
        tested |= held
        if tested.sum() >= _ENOUGH_ROWS:
            break
    solution, error = _solve(rows, labels, weights, solution), 0.0
    if tested.any():
        logits, truth = logits[tested], labels[tested]
        wrong = (logits - mass.log()).argmax(1) != truth
        error = float(
            (truth[wrong].bincount(minlength=len(sizes)) / truth.bincount(minlength=len(sizes))).nanmean()
        )
        solution = solution * _scale(logits, truth)
    return SourceModel(solution[:-1], solution[-1], mass / mass.sum(), error)


def _scale(logits: Tensor, labels: Tensor) -> Tensor:
    """The factor that calibrates held-out logits. Platt's smoothing keeps it finite when none is wrong."""
    scales = torch.logspace(-0.5, 1, 31, device=logits.device)
    losses = [
        cross_entropy(scale * logits, labels, label_smoothing=2 / (len(labels) + 2)) for scale in scales
    ]
    return scales[torch.stack(losses).argmin()]


def _solve(rows: Tensor, labels: Tensor, weights: Tensor, start: Tensor) -> Tensor:
    """L-BFGS on rows that end in a constant 1. The gradient is written out, so it runs in any grad mode."""
    total = weights.sum()
    penalty = pad(torch.ones_like(rows[0, 1:]), (0, 1))[:, None] / (_C * total)
    # The columns are uncorrelated, so the Hessian is close to diagonal.
    step = (rows.square().mean(0)[:, None] / (2 * start.shape[1]) + penalty).rsqrt()
    point, share, index = start / step, (weights / total)[:, None], labels[:, None]
    optimizer = torch.optim.LBFGS(
        [point], max_iter=60, history_size=10, tolerance_change=1e-5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        solution = point * step
        log_p = (rows @ solution).log_softmax(1)
        residual = (log_p.clamp(min=-30).exp() * share).scatter_add(1, index, -share)
        point.grad = (rows.T @ residual + penalty * solution) * step
        return (penalty * solution.square()).sum() / 2 - (share * log_p.gather(1, index)).sum()

    optimizer.step(objective)
    return point * step
