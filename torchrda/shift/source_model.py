"""The source model: a calibrated logistic regression that has seen only labelled rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import cross_entropy, pad
from torch.optim import LBFGS

from torchrda._progress import progress
from torchrda._statistics import best_scale, bias_toward, log_shares, random_ranks

_FOLDS, _ENOUGH_ROWS = 4, 600
_MOST_RIVALS = 7  # a class that is taken for ever more others is no better a cluster for it


class SourceModel(NamedTuple):
    """Its errors are measured on held-out rows, with no class favoured for its size."""

    weight: Tensor  # (D, V)
    bias: Tensor
    class_shares: Tensor  # of the labelled rows, (V,)
    error: float  # the mean over classes
    overlap: float  # how often a class is taken for one given rival: `error`, divided among its rivals

    def logits(self, rows: Tensor) -> Tensor:
        return rows @ self.weight + self.bias


def fit_source_model(
    rows: Tensor, labels: Tensor, weights: Tensor, generator: Generator, *, C: float
) -> SourceModel:
    """Fit on weighted rows in which every class occurs. `C` is scikit-learn's inverse penalty."""
    sizes = labels.bincount()

    def prior_of(some: Tensor | slice) -> Tensor:
        return log_shares(labels[some], weights[some], len(sizes))

    prior = prior_of(slice(None))
    shares = prior.exp()
    rows = pad(rows, (0, 1), value=1.0)
    logits = rows.new_zeros(len(rows), len(sizes))
    tested = torch.zeros_like(labels, dtype=torch.bool)
    solution = start = rows.new_zeros(rows.shape[1], len(sizes))
    for held in held_out_folds(labels, generator):
        solution = _solve(rows[~held], labels[~held], weights[~held], start, C)
        # Each fold has a prior of its own, which would count against the very rows that it leaves out.
        logits[held] = rows[held] @ solution - prior_of(~held)
        tested |= held
    solution, error, overlap = _solve(rows, labels, weights, solution, C), 0.0, 0.0
    if tested.any():
        # The penalty has shrunk the evidence, but not the prior. So the former alone is rescaled.
        truth = labels[tested]
        evidence, solution[-1] = logits[tested], solution[-1] - prior
        losses = platt_losses(truth)
        for _ in range(2):
            scale = best_scale(evidence, lambda x: losses(x + prior) @ weights[tested], -0.25, 1.25)
            bias = bias_toward(scale * rows @ solution + prior, shares, weights=weights)
            evidence, solution = scale * evidence + bias, scale * solution
            solution[-1] += bias
        error, overlap = _errors(evidence.argmax(1), truth, len(sizes))
        solution[-1] += prior
    return SourceModel(solution[:-1], solution[-1], shares, error, overlap)


def platt_losses(truth: Tensor) -> Callable[[Tensor], Tensor]:
    """Logits → each row's cross-entropy, with Platt's smoothing. That keeps a fitted scale finite."""
    return partial(cross_entropy, target=truth, label_smoothing=2 / (len(truth) + 2), reduction="none")


def held_out_folds(labels: Tensor, generator: Generator, enough: int = _ENOUGH_ROWS) -> Iterator[Tensor]:
    """Masks of the rows to hold out, a quarter of each class in turn, until `enough` have been."""
    folds = (random_ranks(labels, generator) + labels) % _FOLDS
    folds[labels.bincount()[labels] == 1] = _FOLDS  # a class cannot spare its only row
    for fold in range(_FOLDS):
        if (folds < fold).sum() < enough and (held := folds == fold).any():
            yield held


def logistic_scores(rows: Tensor, labels: Tensor, weights: Tensor, others: Tensor, *, C: float) -> Tensor:
    """The logits of `others` under a logistic regression on the `rows`, which is not calibrated."""
    rows, others = (pad(x, (0, 1), value=1.0) for x in (rows, others))
    return others @ _solve(rows, labels, weights, rows.new_zeros(rows.shape[1], int(labels.max()) + 1), C)


def _errors(predicted: Tensor, truth: Tensor, classes: int) -> tuple[float, float]:
    """The error and the overlap. The number of rivals is 1 / the chance that two errors of a class agree."""
    wrong = predicted != truth
    errors = truth[wrong].bincount(minlength=classes)
    error = float((errors / truth.bincount(minlength=classes)).nanmean())
    alike = (classes * truth + predicted)[wrong].unique(return_counts=True)[1]
    rivals = (int((errors * (errors - 1)).sum()) + classes - 1) / (int((alike * (alike - 1)).sum()) + 1)
    return error, error / min(rivals, classes - 1, _MOST_RIVALS)


def _solve(rows: Tensor, labels: Tensor, weights: Tensor, start: Tensor, C: float) -> Tensor:
    """L-BFGS on rows that end in a constant 1. The gradient is written out, so it runs in any grad mode."""
    total = weights.sum()
    penalty = pad(torch.ones_like(rows[0, 1:]), (0, 1))[:, None] / (C * total)
    # The columns are uncorrelated, so the Hessian is close to diagonal.
    step = (rows.square().mean(0)[:, None] / (2 * start.shape[1]) + penalty).rsqrt()
    point, share, index = start / step, (weights / total)[:, None], labels[:, None]
    optimizer = LBFGS(
        [point], max_iter=60, history_size=10, tolerance_change=1e-5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        bar.update()
        solution = point * step
        log_p = (rows @ solution).log_softmax(1)
        residual = (log_p.clamp(min=-30).exp() * share).scatter_add(1, index, -share)
        point.grad = (rows.T @ residual + penalty * solution) * step
        return (penalty * solution.square()).sum() / 2 - (share * log_p.gather(1, index)).sum()

    with progress(None, "Fitting the source model", leave=False, unit=" passes") as bar:
        optimizer.step(objective)
    return point * step
