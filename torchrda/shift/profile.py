"""A summary of the source's columns, by which later rows are found to be unlike it."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrda._pooling import (
    group_means,
    mean_near,
    pooled_limits,
    pooled_range,
    shared_axes,
    without_lone_values,
)
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import beyond_span

_AXES, _ROWS_AN_AXIS = 32, 10
_LEAST_VARIANCE = 0.05
_FAR = 0.25  # standard deviations beyond the range, which a little noise does not reach


class Profile(NamedTuple):
    """Rows are dense, (N, D), and may hold NaN for a gap.

    Attributes:
        low, high, mean, deviation: Of each column's ordinary values. Each end is a mean of five.
        centre, spread: The same two moments after the column's tails have been drawn in.
        axes, variances: The leading principal components of those columns, and last the variance of the rest.
        class_means: In the same units, (V, D). Where shares are not judged, all rows are one class.
        reach: Twice the distance from the range that 99% of the held-out rows stay within.
        usual: The shares of the held-out rows that are `outside`, that are `unrelated`, and that are
            `unrelated` once each column is shuffled.
        rows: The numbers of training and of held-out rows behind all this.
    """

    low: Tensor
    high: Tensor
    mean: Tensor
    deviation: Tensor
    centre: Tensor
    spread: Tensor
    axes: Tensor
    variances: Tensor
    class_means: Tensor
    reach: float
    usual: tuple[float, float, float]
    rows: tuple[int, int]

    @classmethod
    def of(cls, source: Tensor, classes: Tensor, held_out: Tensor) -> "Profile":
        generator, common = torch.Generator().manual_seed(0), classes.bincount()[classes] >= SUMMARY_ROWS
        if common.any():  # a sample may have few rows of a class
            source, classes = source[common], classes[common]
        source = without_lone_values(source)
        source = source.where(
            ~source.isnan(), mean_near(source, source.nanmedian(0).values[None]).nan_to_num()
        )
        source = source.clamp(*pooled_limits(source))
        (low, high), (deviation, mean) = pooled_range(source), torch.std_mean(source, 0, correction=0)
        deviation = deviation.where(low < high, torch.inf)  # the model cannot use a constant column
        spread, centre = torch.std_mean(((source - mean) / deviation).asinh(), 0, correction=0)
        scales = low, high, mean, deviation, centre, spread.where(spread > 0, 1)
        profile = cls(*scales, Tensor(), Tensor(), Tensor(), 0.0, (0, 0, 0), (len(source), len(held_out)))
        points = profile.points(source)
        axes, shared = shared_axes(points, min(_AXES, 1 + len(points) // _ROWS_AN_AXIS), generator)
        along, rest = (part.mean(0) for part in _energies(points[shared], axes))
        variances = torch.cat([along, rest / max(int((low < high).sum()) - len(along), 1)])
        distances = profile.beyond(held_out).norm(dim=1)
        profile = profile._replace(
            axes=axes,
            variances=variances.clamp(min=_LEAST_VARIANCE),
            class_means=group_means(classes.unique(return_inverse=True)[1], points),
            reach=max(2 * float(mean_near(distances, distances.quantile(0.99)[None])), _FAR),
        )
        shuffled = held_out.gather(0, torch.rand(held_out.shape, generator=generator).argsort(0))
        found = profile.outside(held_out), profile.unrelated(held_out), profile.unrelated(shuffled)
        return profile._replace(usual=tuple(float(x.float().mean()) for x in found))  # type: ignore[arg-type]

    def points(self, rows: Tensor) -> Tensor:
        """The rows within the source's range, with their tails drawn in, and standardised."""
        bent = ((rows.clamp(self.low, self.high) - self.mean) / self.deviation).asinh()
        return ((bent - self.centre) / self.spread).nan_to_num().float()

    def beyond(self, rows: Tensor) -> Tensor:
        """By how many standard deviations each value lies outside its column's range."""
        return ((rows - rows.clamp(self.low, self.high)).abs() / self.deviation).nan_to_num().clamp(max=1e9)

    def outside(self, rows: Tensor) -> Tensor:
        """Whether each row lies much further from the source's range than held-out rows do."""
        return self.beyond(rows).norm(dim=1) > self.reach

    def unrelated(self, rows: Tensor) -> Tensor:
        """Whether independent Gaussian columns explain each row better than the source's correlated ones."""
        energies = torch.cat(_energies(self.points(rows), self.axes), 1)
        others = max(int(self.deviation.isfinite().sum()) - self.axes.shape[1], 0)
        volume = self.variances[:-1].log().sum() + others * self.variances[-1].log()
        return energies @ (1 / self.variances - 1) + volume > 0

    def drift(self, rows: Tensor) -> float:
        """The largest move of a column's mean, in standard deviations, that no new class shares explain."""
        means, gap = self.class_means.double(), self.points(rows).mean(0).double()
        return float(beyond_span(gap - means.mean(0), means - means.mean(0)).abs().max())


def _energies(points: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
    """The squared length of each point along each of the `axes`, (N, K), and beside them all, (N, 1)."""
    along = (points @ axes).square()
    return along, (points.square().sum(1, keepdim=True) - along.sum(1, keepdim=True)).clamp(min=0)
