"""Regions that pair each source class with the target cluster that it attracts."""

from collections.abc import Callable
from typing import Self

from torch import Generator, Tensor
from torch.nn.functional import normalize

from torchrda._neighbours import Neighbours
from torchrda._precision import float64
from torchrda._progress import progress
from torchrda._statistics import ranks_within, spherical_kmeans, sum_by, unit_rows
from torchrda.regions.base import Regions
from torchrda.regions.metric import Metric, Moments, noise_ridge

_ROUNDS, _KMEANS_STEPS = 5, 3
_NEIGHBOURS, _NEIGHBOUR_VOTE = 5, 0.3
_SHARPNESS = 10.0  # cosine → logit
_ABSENT = -30.0  # the score of a label without rows


class ClusterRegions(Regions):
    """One region a class, around a prototype halfway from its source rows to their target cluster.

    The regions lie in a metric that is learned from the source rows and, round by round, from the target
    rows that they admit. This is kin to Wang and Breckon's selective pseudo-labelling (AAAI 2020).

    Args:
        weight, bias: Linear scores, (V, D) and (V,), that are added to those of the prototypes. Until `fit`
            is called, they alone decide.
        cosine: How far rows are compared by their direction alone, from 0 to 1.
    """

    cosine: Tensor
    projection: Tensor
    origin: Tensor
    prototypes: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, *, cosine: float = 0.0) -> None:
        metric = {"projection": weight.T[:, :0], "origin": bias[:0], "prototypes": 0 * bias[:, None]}
        super().__init__(weight=weight, bias=bias, cosine=bias.new_tensor(cosine), **metric)

    @property
    def num_regions(self) -> int:  # type: ignore[override]
        return len(self.bias)

    def fit(  # type: ignore[override]
        self,
        source: Tensor,
        labels: Tensor,
        target: Tensor,
        *,
        weights: Tensor,
        ridge: float,
        smoothing: float,
        balance: Callable[[Tensor], Tensor],
        generator: Generator,
        missing: Tensor | None = None,
    ) -> Self:
        """In round k of 5, admit the surest k/5 of each region's target rows and learn the metric again.

        Args:
            weights: Of the source rows, (N,).
            ridge: As in `Metric.learn`.
            smoothing: How far each target row moves toward its neighbours during the rounds. The last metric
                is learned on the rows themselves, so that it serves rows without neighbours.
            balance: Gives a bias for the regions, (V,), from the target's scores, (M, V).
            missing: The classes that attract no target rows, (V,). Each keeps its source rows' region.
        """
        classes, linear = self.num_regions, target @ self.weight.T + self.bias
        source, target = self._unit(source), self._unit(target)
        missing = labels.new_zeros(classes).bool() if missing is None else missing
        linear, present = linear + _ABSENT * missing, ~missing[:, None]
        moments = Moments.of(source, labels, weights, classes)
        inflation = noise_ridge(moments)
        # In a small target, a row has few neighbours of its own class.
        count = min(_NEIGHBOURS, len(target) // (2 * classes)) if smoothing else 0
        graph = (
            Neighbours(target, count, cosine=bool(self.cosine > 0.5), generator=generator) if count else None
        )
        smoothed = target if graph is None else self._unit(target.lerp(graph.mean(target), smoothing))

        def learn(rows: Tensor, admitted: Tensor, regions: Tensor) -> Tensor:
            members, regions = rows[admitted], regions[admitted]
            joined = Moments.of(members, regions, members.new_ones(len(members)), classes)
            metric = Metric.learn(moments.merged(joined), ridge, inflation)
            points = metric.points(rows)
            sums = sum_by(labels, metric.points(source) * weights[:, None], classes)
            anchors, start = normalize(sums), normalize(sums.index_add(0, regions, points[admitted]))
            centres = spherical_kmeans(points, anchors * present, start, _KMEANS_STEPS if smoothing else 0)
            centres = centres.where(present, anchors)
            (self.projection, self.origin), self.prototypes = metric, _SHARPNESS * (anchors + centres) / 2
            return points @ self.prototypes.T + linear

        regions = labels.new_zeros(len(target))
        admitted = regions > 0
        for done in progress(range(_ROUNDS + 1 if len(target) else 0), "Learning regions", leave=False):
            scores = learn(smoothed, admitted, regions)
            own = votes = (scores + balance(scores)).softmax(1)
            if graph is not None:
                for _ in range(3):
                    votes = own.lerp(graph.mean(votes), _NEIGHBOUR_VOTE)
            confidence, regions = votes.max(1)
            admitted = ranks_within(regions, confidence) < regions.bincount()[regions] * (done + 1) / _ROUNDS
        self.bias = self.bias + balance(learn(target, admitted, regions))
        return self

    def scaled(self, factor: Tensor) -> Self:
        """Multiply the scores."""
        self.prototypes, self.weight, self.bias = (
            factor * x for x in (self.prototypes, self.weight, self.bias)
        )
        return self

    def numbered(self, classes: Tensor, count: int) -> Self:
        """Number the regions by `classes`, among `count`. No row enters the others."""
        for name, fill in (("prototypes", 0.0), ("weight", 0.0), ("bias", _ABSENT)):
            present = getattr(self, name)
            whole = present.new_full((count, *present.shape[1:]), fill)
            setattr(self, name, whole.index_copy(0, classes, present))
        return self

    def embed(self, features: Tensor) -> Tensor:
        """The score of each region as a logit, (N, V)."""
        points = Metric(self.projection, self.origin).points(self._unit(features))
        # In float32, a row's last digits would depend on its place in the batch.
        linear = (float64(features) @ float64(self.weight).T).to(features.dtype).to(features.device)
        return points @ self.prototypes.T + linear + self.bias

    def forward(self, features: Tensor) -> Tensor:
        return self.embed(features).argmax(1)

    def _unit(self, rows: Tensor) -> Tensor:
        return unit_rows(rows, self.cosine)
