"""The built-in alignment: each column of the target has a gain and an offset of its own."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchrda._pooling import without_lone_values
from torchrda._statistics import sum_by
from torchrda.functional import ordinary_limits
from torchrda.shift.alignment import Alignment

_FLOOR = 0.03  # of the source's deviation, added to both; a column that went constant is not blown up
_TURNS, _SETTLED = 7, 0.01


class GainOffset(Alignment):
    """x → gain · (x − centre) + offset, for each column. Until it is fitted, it changes nothing.

    This is the location-scale shift of Zhang, Schölkopf, Muandet and Wang (ICML 2013).
    """

    gain: Tensor
    centre: Tensor
    offset: Tensor

    def __init__(self) -> None:
        super().__init__("gain", "centre", "offset")

    @property
    def active(self) -> bool:
        return super().active and len(self.gain) > 0

    def forward(self, features: Tensor) -> Tensor:
        return (features.to_dense() - self.centre) * self.gain + self.offset if len(self.gain) else features

    def weakened(self, weight: float) -> "GainOffset":
        """Move rows only this part of the way."""
        self.gain, self.offset = 1 + weight * (self.gain - 1), self.centre.lerp(self.offset, weight)
        return self


class ColumnMoments(NamedTuple):
    """What a gain and an offset are fitted to. Wild and lone values are capped.

    Attributes:
        means, variances: Of each class of the source and, last, of the target, (V + 1, D).
        noise: The variance that sampling gives to a column's standardised move and to its log gain, (2, D).
        free: Which columns may change, (D,). One with the same two values in both domains is a category.
    """

    means: Tensor
    variances: Tensor
    noise: Tensor
    free: Tensor

    @classmethod
    def of(cls, source: Tensor, labels: Tensor, weights: Tensor, target: Tensor) -> "ColumnMoments":
        """From dense rows. Every class occurs among the `labels`."""
        (low, high), classes = source.aminmax(dim=0), int(labels.max()) + 1
        category = torch.stack([((x == low) | (x == high)).all(0) for x in (source, target)]).all(0)
        source, target = (
            without_lone_values(x.clamp(*ordinary_limits(x))).double() for x in (source, target)
        )
        weights = (weights / sum_by(labels, weights, classes)[labels]).double()[:, None]
        means = sum_by(labels, weights * source, classes)
        variances = sum_by(labels, weights * (source - means[labels]).square(), classes)
        variance, mean = torch.var_mean(target, 0, correction=0, keepdim=True)
        gain_noise = _deviation_noise(source) + _deviation_noise(target)
        noise = torch.stack([torch.full_like(gain_noise, 1 / len(source) + 1 / len(target)), gain_noise])
        return cls(torch.cat([means, mean]), torch.cat([variances, variance]), noise, ~category)

    def match(self, shares: Tensor) -> GainOffset:
        """The map that gives the target the means and deviations of a source with these class `shares`.

        Each change is shrunk by the part of it that sampling would explain (empirical Bayes), so a sample of
        the source's own distribution stays nearly as it is.
        """
        shares, (means, variances, noise, free) = (shares / shares.sum()).double(), self
        mean = shares @ means[:-1]
        deviation = (shares @ (variances[:-1] + (means[:-1] - mean).square())).sqrt()
        free, floor = free & (deviation > 0), _FLOOR * deviation
        stretch = ((deviation + floor) / (variances[-1].sqrt() + floor)).log()
        changes = torch.stack([(mean - means[-1]) / deviation, stretch]).where(free, 0)
        signal = ((changes.square() - noise) * free).sum(1, keepdim=True).clamp(min=0) / free.sum().clamp(
            min=1
        )
        move, stretch = changes * signal / (signal + noise).clamp(min=1e-12)
        alignment = GainOffset()
        alignment.gain, alignment.centre = stretch.exp().float(), means[-1].float()
        alignment.offset = (means[-1] + move * deviation).float()
        return alignment

    def search(
        self, starts: list[Tensor], judge: Callable[[GainOffset, Tensor], tuple[Tensor, float]]
    ) -> Tensor:
        """The target's class shares, fitted together with the map, since new shares move the means too.

        From each of the `starts` it takes turns, as EM does: match the shares, then count them anew. The turn
        with the least misfit is kept.

        Args:
            judge: Gives the predicted class shares and the misfit of the target, under a map and its shares.
        """
        tried = []
        for shares in starts:
            for _ in range(_TURNS):
                counted, misfit = judge(self.match(shares), shares)
                tried.append((misfit, shares))
                if (counted - shares).abs().sum() < _SETTLED:
                    break
                shares = counted
        return min(tried, key=lambda each: each[0])[1]


def _deviation_noise(rows: Tensor) -> Tensor:
    """The sampling variance of the logarithm of each column's deviation: (kurtosis − 1) / 4N."""
    squares = (rows - rows.mean(0)).square()
    return (squares.square().mean(0) / squares.mean(0).square() - 1).nan_to_num(0).clamp(min=0) / (
        4 * len(rows)
    )
