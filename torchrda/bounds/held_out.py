"""What a bound needs of the held-out source rows, and a form of it that gives no row away."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import mean_by
from torchrda.bounds.estimate import Calibration
from torchrda.bounds.groups import Groups


class HeldOut(NamedTuple):
    """A model's results on N labelled source rows that it never saw.

    Attributes:
        scores: What places a row in a region: a classifier's margin, or a regressor's prediction, (N,).
        losses: Whether each row is wrong or, for regression, its clipped error, (N,).
        groups: The index of each row's subject, if a subject has several rows, (N,).
        guess_error: The mean loss of the best constant prediction.
        labels, predicted: A classifier's indices in [0, V), (N,). The label V is any class that it lacks.
        calibration: What the estimate needs of a classifier's logits.
        is_pooled: Whether this is a result of `pooled`.
    """

    scores: Tensor
    losses: Tensor
    groups: Tensor | None
    guess_error: float
    labels: Tensor | None = None
    predicted: Tensor | None = None
    calibration: Calibration | None = None
    is_pooled: bool = False

    def pooled(self) -> "HeldOut":
        """The same, with scores and a regression's errors known only as means of 5 or more rows.

        With the model's weights, an exact score can be solved for its row. So rows that are neighbours by
        their scores form pools, and the new scores run evenly from one pool's mean to the next. A score that
        many rows share stays as it is. Only a few rows at the edge of a region change sides, and no label
        has a part in which, so the bound's proof stands for the rows that a region then holds.
        """
        if self.is_pooled:
            return self
        scores = self.scores.cpu()
        if self.groups is not None:  # a whole group falls into one region, by its mean
            scores = Groups(self.groups, self.groups.bincount()).mean(scores)[self.groups]
        order = scores.argsort(stable=True)
        scores, pools = map(torch.from_numpy, _pool(scores[order].numpy()))
        losses = self.losses.cpu()[order]
        if losses.is_floating_point():
            losses = mean_by(pools, losses)[pools]
        rows = (x if x is None else x.cpu()[order] for x in (self.groups, self.labels, self.predicted))
        groups, labels, predicted = rows
        calibration = self.calibration and self.calibration.rounded()
        return HeldOut(scores, losses, groups, self.guess_error, labels, predicted, calibration, True)


def _pool(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """New scores for the `ordered` ones, and the pool of each."""
    values, pools, counts = np.unique(ordered, return_inverse=True, return_counts=True)
    scores, shared = ordered.copy(), np.flatnonzero((counts >= SUMMARY_ROWS) & np.isfinite(values))
    rare = np.flatnonzero((counts[pools] < SUMMARY_ROWS) & np.isfinite(ordered))
    if count := len(rare) // SUMMARY_ROWS:
        ranks = np.arange(len(rare))
        own = ranks * count // len(rare)
        middles, means = (np.bincount(own, each) / np.bincount(own) for each in (ranks, ordered[rare]))
        scores[rare], pools[rare] = np.interp(ranks, middles, means), len(values) + own
    elif len(shared):  # too few for a pool of their own
        pools[rare] = shared[np.abs(ordered[rare, None] - values[shared]).argmin(1)]
        scores[rare] = values[pools[rare]]
    else:
        scores[rare], pools[rare] = 0, 0
    return scores, pools
