"""How much of what a flexible model has learned from the source still holds at other rows."""

from typing import Self

import torch
from torch import Generator, Tensor

from torchrda._modules import DataSizedModule
from torchrda._pooling import cluster_means, pooled_edges, without_lone_values
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import mean_by, shuffled, thinned
from torchrda.space.scaling import commonest_columns, varying_counts

_ROWS, _CANDIDATES, _COLUMNS, _BINS = 5000, 1000, 32, 32  # the most that are looked at
_TOLERANCE = 0.5  # an effect is lost where it may have changed by so many of its standard deviations


class Reach(DataSizedModule):
    """The centres of small regions of the source, and how far from them a model's scores carry.

    Each column explains a share of the scores, and has a *length* over which that effect is lost. It is half
    a standard deviation for a trend, and shorter for a column by which the model knows the source's subjects.
    A row loses a column's share as its distance from the nearest centre grows to that length.

    Attributes:
        columns, shares, lengths: For the features that count.
        centres: (K, columns), times the root of each share and divided by each length.
        usual: The mean loss of source rows that had no part in the centres.
    """

    columns: Tensor
    shares: Tensor
    lengths: Tensor
    centres: Tensor
    usual: Tensor

    def __init__(self) -> None:
        super().__init__("shares", "lengths", "centres", columns=torch.empty(0).long(), usual=torch.zeros(()))

    def fit(self, rows: Tensor, scores: Tensor, generator: Generator, *, unseen: bool = False) -> Self:
        """From dense or sparse `rows`, and a model's `scores` for them, (N, V).

        What no column explains alone is shared out among them, unless the model may read `unseen` ones.
        """
        if len(rows) < 2 * SUMMARY_ROWS:  # too few to tell, so all rows count as near
            return self
        some = shuffled(len(rows), generator, _ROWS).to(rows.device)
        columns = commonest_columns(varying_counts(rows), _CANDIDATES)
        values = without_lone_values(rows.index_select(1, columns).to_dense()[some]).T.contiguous()
        bins, scores = torch.searchsorted(pooled_edges(values, _BINS), values), scores[some]
        found = torch.stack([_effect(*each, scores) for each in zip(values, bins, strict=True)])
        shares, places = found[:, 0].topk(min(_COLUMNS, len(columns)))
        self.columns, self.lengths = columns[places], found[places, 1]
        self.shares = shares / shares.sum().clamp(min=float(unseen))
        held, others = self._points(values[places].T).tensor_split([max(len(some) // 5, SUMMARY_ROWS)])
        self.centres = cluster_means(others, generator)[0]
        self.usual = self._losses(held).mean()
        return self

    def loss(self, features: Tensor) -> float:
        """The share that these rows lose beyond the `usual` one and two standard errors, from 0 to 1."""
        if not len(self.centres):
            return 0.0
        losses = self._losses(self._points(thinned(features.index_select(1, self.columns).to_dense())))
        noise = losses.std(correction=0) / len(losses) ** 0.5
        return float((losses.mean() - 2 * noise - self.usual).clamp(min=0) / (1 - self.usual).clamp(min=1e-6))

    def _points(self, values: Tensor) -> Tensor:
        return values * self.shares.sqrt() / self.lengths

    def _losses(self, points: Tensor) -> Tensor:
        """Each from the centre at which it loses least."""
        gaps = ((some[:, None] - self.centres).square() for some in points.split(256))
        return torch.cat([each.minimum(self.shares).sum(2).amin(1) for each in gaps])


def _effect(column: Tensor, bins: Tensor, scores: Tensor) -> Tensor:
    """The share of the variance of the `scores` that a `column` explains alone, and its length.

    Both come from the mean scores in its `bins`, less what chance gives those.
    """
    bins = bins.unique(return_inverse=True)[1]
    sizes, places, means = bins.bincount(), mean_by(bins, column), mean_by(bins, scores)
    total, noise = scores.var(0).sum(), (scores - means[bins]).var(0).sum() / sizes
    share = ((1 - (noise * sizes).mean() / total).nan_to_num() - len(sizes) / len(column)).clamp(
        min=1 / len(column)
    )
    steps = means.diff(dim=0).square().sum() - (noise[1:] + noise[:-1]).sum()
    slope = (steps / places.diff().square().sum() / (share * total)).nan_to_num().maximum(1 / column.var())
    return torch.stack([share, _TOLERANCE * slope.rsqrt().clamp(min=1e-12)])
