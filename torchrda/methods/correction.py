"""A correction of any model's scores, learned from a few labelled target rows and no source rows."""

from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from torchrda._modules import DataSizedModule
from torchrda._statistics import shuffled

# The standard deviations of the prior, in logits or in a regression's typical errors. Cross-validation
# weighs each pair of the last two, so the labels decide how far the model moves. The slopes double from one
# logit for a whole block of columns, up to what it takes if a thousandth of its variance tells the classes.
# All three were chosen on the wide benchmark.
_SCALE, _BIASES, _SLOPES = 0.4, (0.2, 1.0), (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_FOLDS = 5
_TRIED_SCORES, _TRIED_ROWS = 20_000, 200  # cross-validation takes so many scores, but at least so many rows
_LEAST_CHANCE = 1e-4  # of all unlikely classes together, so that labels can overrule a model that is sure


class Correction(DataSizedModule):
    """Scores s, (N, V) or (N,), and the head's input z, (N, D) → scale · s + z @ weight + bias."""

    scale: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, width: int = 0, count: int = 1) -> None:
        super().__init__(scale=torch.ones(()), weight=torch.zeros(width, count), bias=torch.zeros(count))

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Correction":
        (correction := cls()).load_state_dict(state)
        return correction

    def forward(self, scores: Tensor, rows: Tensor) -> Tensor:
        found = self.scale * _columns(scores) + (rows @ self.weight + self.bias).to(scores)
        return found if scores.ndim == 2 else found[:, 0]


class Scored(NamedTuple):
    """A model's `scores` for some rows, and its head's input for them in one or more `blocks` of columns."""

    scores: Tensor
    blocks: list[Tensor]

    @property
    def rows(self) -> Tensor:
        return torch.cat([self.scores.new_zeros(len(self.scores), 0).float(), *self.blocks], 1)


def fit_correction(
    start: Correction | None, labelled: Scored, labels: Tensor, batch: Scored
) -> tuple[Correction, Tensor]:
    """The likeliest correction under a Gaussian prior around `start`; and some labels' held-out losses.

    The unlabelled `batch` sets the prior's units: each block of columns has a total variance of 1 there.
    The losses are absolute errors in a regression, and otherwise cross-entropies.
    """
    base, rows = _columns(labelled.scores).double(), labelled.rows.double()
    start, regression = start or Correction(rows.shape[1], base.shape[1]), labels.is_floating_point()
    now = start(labelled.scores, labelled.rows).double().view_as(base)
    middle = _columns(batch.scores).double().mean(0) * regression
    centre = batch.rows.double().mean(0)
    spreads = [((x - x.mean(0)).double().norm() / len(x) ** 0.5).expand(x.shape[1]) for x in batch.blocks]
    spread = torch.cat([centre[:0], *spreads])
    rows = (rows - centre) / (spread := spread.where(spread > 0, torch.inf))
    unit = float((now[:, 0] - labels).square().mean().sqrt().clamp(min=1e-12)) if regression else 1.0
    axes = torch.linalg.svd(rows, full_matrices=False).Vh.T  # the solution lies in the span of the rows
    problem = _Problem(
        now / unit, (base - middle) / unit, rows @ axes, labels / unit if regression else labels
    )

    some = shuffled(len(labels), Generator().manual_seed(0), max(_TRIED_SCORES // now.shape[1], _TRIED_ROWS))
    tried, priors = _Problem(*(x[some] for x in problem)), torch.tensor([*product(_BIASES, _SLOPES)]).double()
    losses = torch.stack([tried.held_out_losses(prior) for prior in priors])
    # A regression's noise is unknown, and so it is set to its likeliest value.
    weights = (-len(some) / 2 * (losses.sum(1) + 1e-30).log() if regression else -losses.sum(1)).softmax(0)
    scale, bias, slopes = (x[0] for x in problem.solve(weights @ priors, torch.ones(1, len(labels))))

    found, weight = Correction(), unit * axes @ slopes / spread[:, None]
    found.scale, found.weight = (start.scale + scale[0, 0]).float(), (start.weight + weight).float()
    found.bias = (start.bias + unit * bias[0] - scale[0] * middle - centre @ weight).float()
    return found, weights @ (unit * (2 * losses).sqrt() if regression else losses)


class _Problem(NamedTuple):
    """N labelled rows: their scores `now`, those that the scale multiplies, their input, and their labels."""

    now: Tensor
    base: Tensor
    rows: Tensor
    labels: Tensor

    def losses(self, scale: Tensor, bias: Tensor, slopes: Tensor) -> Tensor:
        """Of each of F solutions on each row, (F, N)."""
        scores = self.now + scale * self.base + bias + self.rows @ slopes
        if self.labels.is_floating_point():
            return (scores[..., 0] - self.labels).square() / 2
        return -scores.log_softmax(2)[:, torch.arange(len(self.labels)), self.labels]

    def solve(self, prior: Tensor, used: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One solution for each of F sets of rows, which are marked in `used`, (F, N)."""
        count, (width, classes) = len(used), (self.rows.shape[1], self.now.shape[1])
        shapes = (1, 1), (1, classes), (width, classes)
        with torch.inference_mode(False), torch.enable_grad():
            free = [torch.zeros(count, *x, dtype=torch.float64, requires_grad=True) for x in shapes]
            optimizer = torch.optim.LBFGS(free, max_iter=100, history_size=10, line_search_fn="strong_wolfe")

            def solution() -> Any:
                return tuple(x * size for x, size in zip(free, (_SCALE, *prior), strict=True))

            def objective() -> Tensor:
                optimizer.zero_grad()
                value = (used * self.losses(*solution())).sum() + sum(x.square().sum() for x in free) / 2
                value.backward()
                return value.detach()

            optimizer.step(objective)
        return tuple(x.detach() for x in solution())

    def held_out_losses(self, prior: Tensor) -> Tensor:
        """That of each row under the solution which did not see it, (N,)."""
        held = torch.arange(len(self.labels)) % _FOLDS == torch.arange(_FOLDS)[:, None]
        return (held * self.losses(*self.solve(prior, ~held))).sum(0)


def _columns(scores: Tensor) -> Tensor:
    """A regression's predictions as one column, or log probabilities that have a floor."""
    if scores.ndim == 1:
        return scores[:, None]
    return (scores.softmax(1) + _LEAST_CHANCE / scores.shape[1]).log()
