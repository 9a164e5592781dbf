"""A summary of the source's features, from which rows are drawn that stand in for it."""

from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from torchrda._matrix import filled, is_sparse, read
from torchrda._pooling import (
    group_means,
    most_axes,
    pooled_limits,
    shared_axes,
    sorted_pools,
    without_lone_values,
)
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import mean_by, principal_axes, ranks_within, sum_by
from torchrda.methods.base import Domains, sample
from torchrda.methods.predictor import Predictor
from torchrda.methods.released import ReleasedMixture
from torchrda.space import Space
from torchrda.space.components import Components
from torchrda.space.scaling import commonest_columns

_GROUP_ROWS, _GROUPS = 10, 256  # the fewest rows of a group that is no whole class, and about the most groups
_AXES, _SPLIT_AXES = 256, 32
_ROWS, _CLASS_ROWS, _VALUES, _SPARSE_COLUMNS = 10_000, 20, 25_000_000, 5000  # the most that are summarised
_LEVELS, _REPEATED = 65, 0.05  # quantiles, and the share of rows with one value from which a column has them
_CPU = torch.device("cpu")


class Summary(NamedTuple):
    """A Gaussian for each of G groups of similar rows. They share a covariance, up to a factor.

    A regression's label is one more column. The columns of a category or a count would lose their few values
    that way, so each such column gets them back in the order of the drawn ones, as in a Gaussian copula.

    Attributes:
        width, columns: The number of features, and the D that are kept. Only sparse rows lose any.
        sizes, weights, spreads: Each group's number of rows, their mean weight, and its factor, (G,).
        classes: The class of each group, or None for regression.
        means: (G, D).
        axes, rest: The covariance is axesᵀ axes + diag(rest²); (K, D) and (D,).
        stepped, quantiles: The columns in which a value repeats, (S,), and their quantiles, (65, S).
        whole: Which of those hold only whole numbers, (S,).
    """

    width: int
    columns: Tensor | None
    sizes: Tensor
    weights: Tensor
    spreads: Tensor
    classes: Tensor | None
    means: Tensor
    axes: Tensor
    rest: Tensor
    stepped: Tensor
    quantiles: Tensor
    whole: Tensor

    @classmethod
    def of(cls, source: Domains) -> "Summary":
        """From the features of a `source`, each of whose classes has at least five rows."""
        generator, regression = torch.Generator().manual_seed(0), source.labels.is_floating_point()
        rows, kept, columns = _dense_sample(source, generator)
        labels = source.labels[kept]
        rows = rows.clamp(*pooled_limits(rows, labels if regression else None))
        steps = _steps(rows)
        rows = torch.cat([rows, without_lone_values(labels[:, None])], 1) if regression else rows
        centre = rows.median(0).values
        unit = (rows - centre).abs().mean(0)
        if regression:  # the label counts as much as all features together
            unit[-1] /= len(unit) ** 0.5
        points = (rows - centre) / unit.where(unit > 0, 1)

        start = torch.zeros_like(kept) if regression else labels
        groups = _split(points @ principal_axes(points, _SPLIT_AXES, generator), start)
        sizes = groups.bincount()
        means = group_means(groups, points)
        points, axes = _within(groups, points, generator)
        spreads = mean_by(groups, points.square().mean(1)).sqrt()
        if regression and axes.shape[1] < len(axes):
            # A fit to the drawn rows would lean on any direction between the groups that lacked its noise.
            axes = torch.linalg.qr(torch.cat([axes, means.T, torch.eye(len(axes))[:, -1:]], 1))[0]
            axes = axes @ principal_axes(points @ axes, axes.shape[1], generator)
        along = points @ axes
        rest = (points - along @ axes.T).square().mean(0).sqrt()
        axes = (axes * along.square().mean(0).sqrt()).T
        return cls(
            source.source.shape[1],
            columns,
            sizes,
            mean_by(groups, source.source_weights(kept)),
            spreads,
            None if regression else torch.zeros_like(sizes).scatter(0, groups, labels),
            centre + unit * means,
            axes * unit,
            rest * unit,
            *steps,
        )

    def draw(self, seed: int = 0) -> Domains:
        """As many labelled rows as were summarised. They are sparse if those were."""
        generator = torch.Generator().manual_seed(seed)
        groups = torch.repeat_interleave(self.sizes)
        groups = groups[torch.randperm(len(groups), generator=generator)]
        rows = self._rows(groups, generator)
        rows, labels = (rows[:, :-1], rows[:, -1]) if self.classes is None else (rows, self.classes[groups])
        places = (1 - 2 * torch.linspace(0, 1, len(rows))).arccos() / torch.pi * (_LEVELS - 1)
        below = places.long().clamp(max=_LEVELS - 2)
        values = self.quantiles[below].lerp(self.quantiles[below + 1], (places - below)[:, None])
        values = values.round().where(self.whole, values)
        keys = rows[:, self.stepped]
        if self.columns is not None:  # a Gaussian would blur rare words, so they go by each group's mean
            keys = self.means[:, self.stepped][groups] / keys.exponential_(generator=generator)
        rows[:, self.stepped] = values.scatter(0, keys.argsort(0), values)
        return Domains(self._widened(rows), labels.clone(), sample_weight=self.weights[groups])

    def _rows(self, groups: Tensor, generator: Generator) -> Tensor:
        """Their means, and their covariance along the axes, are exactly the source's."""
        noise = torch.randn(len(groups), len(self.axes) + len(self.rest), generator=generator)
        noise *= normalize(self.spreads[groups], dim=0)[:, None]
        noise -= mean_by(groups, noise)[groups]
        along, rest = noise.tensor_split([len(self.axes)], 1)
        noise = torch.linalg.qr(along)[0] @ self.axes + rest * self.rest
        return self.means[groups] + len(groups) ** 0.5 * noise

    def _widened(self, rows: Tensor) -> Any:
        if self.columns is None:
            return rows.contiguous().numpy()
        from scipy.sparse import csr_matrix

        row, column = rows.nonzero().T
        places = row.numpy(), self.columns[column].numpy()
        return csr_matrix((rows[row, column].numpy(), places), (len(rows), self.width))


def can_stand_in(predictor: Predictor) -> bool:
    """Whether rows drawn from a summary could train a model like this one: only the frozen methods' can."""
    return predictor.frozen and isinstance(predictor.body, Space | ReleasedMixture | Components)


def _dense_sample(source: Domains, generator: Generator) -> tuple[Tensor, Tensor, Tensor | None]:
    """Some rows, their places and, if they were sparse, the places of their commonest columns."""
    features, sparse = source.source, is_sparse(source.source)
    width = min(features.shape[1], _SPARSE_COLUMNS) if sparse else features.shape[1]
    count = 1 if source.labels.is_floating_point() else int(source.labels.max()) + 1
    kept = sample(source.labels, generator, max(min(_ROWS, _VALUES // width), _CLASS_ROWS * count))
    rows = without_lone_values(read(features, kept, _CPU))
    if not sparse:
        return rows, kept, None
    columns = commonest_columns(filled(rows), _SPARSE_COLUMNS)
    return rows.index_select(1, columns).to_dense(), kept, columns


def _within(groups: Tensor, points: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    """Each point less its group's mean, and their axes. One that an axis would show counts as 0."""
    count = int(groups.max()) + 1
    most, kept = min(_AXES, most_axes(len(points) - count, points.shape[1])), torch.ones(len(points), 1)
    for _ in range(2):  # the second time without such points, which have shifted the rest of their group
        means = sum_by(groups, kept * points, count) / sum_by(groups, kept, count).clamp(min=1)
        axes, shared = shared_axes(kept * (points - means[groups]), most, generator)
        if shared.all():
            break
        kept = kept * shared[:, None]
    return kept * (points - means[groups]), axes


def _steps(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`Summary`'s last three fields. The quantiles, means of five or more, lie closer in the tails."""
    ordered, lag = rows.sort(0).values, max(int(_REPEATED * len(rows)), 1)
    stepped = (ordered[lag:] == ordered[:-lag]).any(0).nonzero()[:, 0]
    levels = (1 - torch.linspace(0, torch.pi, _LEVELS).cos()) / 2
    pools, means = sorted_pools(ordered[:, stepped], max(len(rows) // SUMMARY_ROWS, 1))
    quantiles = means[pools[(levels * (len(rows) - 1)).round().long()]].float()
    return stepped, quantiles, (rows == rows.round()).all(0)[stepped]


def _split(points: Tensor, groups: Tensor) -> Tensor:
    """Cut each of the `groups` in two across its longest axis, for as long as both parts keep enough rows."""
    least = max(_GROUP_ROWS, len(points) // _GROUPS)
    while True:
        groups = groups.unique(return_inverse=True)[1]
        if not (large := (sizes := groups.bincount()) >= 2 * least).any():
            return groups
        centred = points - mean_by(groups, points)[groups]
        along = centred.sum(1)
        for _ in range(6):  # the power method
            along = (centred * normalize(sum_by(groups, centred * along[:, None], len(sizes)))[groups]).sum(1)
        ahead = sum_by(groups, (along > 0).long(), len(sizes)).clamp(min=least).minimum(sizes - least)
        groups = 2 * groups + (large[groups] & (ranks_within(groups, along) < ahead[groups]))
