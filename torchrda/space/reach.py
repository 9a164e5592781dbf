"""How near other rows lie to the source's, in the columns on which a model's scores depend."""

from typing import Self

import torch
from torch import Generator, Tensor

from torchrda._modules import DataSizedModule
from torchrda._pooling import cluster_means, pooled_edges, without_lone_values
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import shuffled, sum_by, thinned
from torchrda.space.scaling import commonest_columns, varying_counts

_ROWS, _CANDIDATES, _COLUMNS, _BINS = 5000, 1000, 32, 32  # the most that are looked at
_NEAR, _FAR = 0.01, 3.0  # in deviations of the whole source; shorter and longer distances count alike


class Reach(DataSizedModule):
    """The centres of small regions of the source, and how far its own rows lie from them.

    Attributes:
        columns, scale: The features that count, and a factor for each.
        centres: (K, columns), scaled.
        usual: The mean distance to the nearest centre, of source rows that had no part in the centres.
    """

    columns: Tensor
    scale: Tensor
    centres: Tensor
    usual: Tensor

    def __init__(self) -> None:
        super().__init__("scale", "centres", columns=torch.empty(0, dtype=torch.long), usual=torch.ones(()))

    def fit(self, rows: Tensor, scores: Tensor, generator: Generator) -> Self:
        """From dense or sparse `rows`, and a model's `scores` for them, (N, V)."""
        if len(rows) < 2 * SUMMARY_ROWS:  # too few to tell, so all rows count as near
            return self
        some = shuffled(len(rows), generator, _ROWS).to(rows.device)
        columns = commonest_columns(varying_counts(rows), _CANDIDATES)
        values = without_lone_values(rows.index_select(1, columns).to_dense()[some])
        shares, places = _explained(values, scores[some]).topk(min(_COLUMNS, len(columns)))
        self.columns, values = columns[places], values[:, places]
        self.scale = ((shares / shares.sum()).sqrt() / values.std(0)).nan_to_num(0, 0)
        held, others = (values * self.scale).tensor_split([max(len(values) // 5, SUMMARY_ROWS)])
        self.centres = cluster_means(others, generator)[0]
        self.usual = self._distances(held).mean()
        return self

    def nearness(self, features: Tensor) -> float:
        """The `usual` distance over that of these rows, up to 1. Two standard errors count for them."""
        if not len(self.centres):
            return 1.0
        features = features.index_select(1, self.columns).to_dense()
        distances = self._distances(thinned(features) * self.scale)
        noise = distances.std(correction=0) / len(distances) ** 0.5
        return float(self.usual / (distances.mean() - 2 * noise).maximum(self.usual))

    def _distances(self, points: Tensor) -> Tensor:
        origin = self.centres.mean(0)
        return torch.cdist(points - origin, self.centres - origin).amin(1).clamp(_NEAR, _FAR)


def _explained(values: Tensor, scores: Tensor) -> Tensor:
    """The share of the variance of the `scores` that each column explains alone and beyond chance, (D,)."""
    values, scores = values.T.contiguous(), scores - scores.mean(0)
    found = []
    for bins in torch.searchsorted(pooled_edges(values, _BINS), values):
        sizes = bins.bincount()
        between = (sum_by(bins, scores, len(sizes)).square().sum(1) / sizes.clamp(min=1)).sum()
        found.append(between / scores.square().sum() - (sizes.count_nonzero() - 1) / len(scores))
    return torch.stack(found).nan_to_num().clamp(min=1 / len(scores))
