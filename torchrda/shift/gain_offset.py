"""The built-in alignment: each column of the target has a gain and an offset of its own."""

from typing import Self

import torch
from torch import Tensor

from torchrda._pooling import without_lone_values
from torchrda.functional import ordinary_limits
from torchrda.shift.alignment import Alignment

_HALF_ROWS, _SURE = 60, 3.0  # the target rows with which gains count half; standard errors
_FLOOR = 0.03  # of the source's deviation, added to both; a column that hardly varies is not blown up


class GainOffset(Alignment):
    """x → gain · (x − centre) + offset, for each column. Until it is fitted, it changes nothing.

    This is the location-scale shift of Zhang, Schölkopf, Muandet and Wang (ICML 2013).
    """

    gain: Tensor
    centre: Tensor
    offset: Tensor

    def __init__(self) -> None:
        super().__init__("gain", "centre", "offset")

    def forward(self, features: Tensor) -> Tensor:
        return (features.to_dense() - self.centre) * self.gain + self.offset if len(self.gain) else features

    def match(self, source: Tensor, weights: Tensor, target: Tensor, *, jointly: bool = False) -> Self:
        """Give the dense `target` the means and deviations of the weighted `source`, without wild values.

        A column with the same two values in both domains is a category, and stays as it is. One that is
        constant in the target gets the gain 0, since nothing shows how to read it should it vary again.

        Each change loses the part that sampling would explain (empirical Bayes), so that a sample of the
        source's own distribution stays nearly as it is.

        Args:
            jointly: Treat all columns alike instead. A regression may rest on small differences between them,
                which that would upset. The offsets then count in full. Few rows show gains poorly, so those
                count as the rows grow many, or as far as one of them lies beyond all chance.
        """
        low, high = source.aminmax(dim=0)
        category = torch.stack([((x == low) | (x == high)).all(0) for x in (source, target)]).all(0)
        source, target = (x.clamp(*ordinary_limits(x)) for x in (source, target))
        source, target = (
            without_lone_values(source).double(),
            (target if jointly else without_lone_values(target)).double(),
        )
        shares = weights.double() / weights.sum()
        mean, (spread, centre) = shares @ source, torch.std_mean(target, 0, correction=0)
        deviation = (shares @ (source - mean).square()).sqrt()
        free, floor = ~category & (source.amin(0) < source.amax(0)), _FLOOR * deviation
        changes = torch.stack([(mean - centre) / deviation, ((deviation + floor) / (spread + floor)).log()])
        changes = changes.where(free, 0)
        noise = _noise(source) + _noise(target)
        if jointly:
            clearest = float((changes[1].square() / (noise[1] + 1 / len(target))).max())
            changes[1] *= 1 - min(
                1 / (1 + (len(target) / _HALF_ROWS) ** 3), (_SURE**2 / max(clearest, 1)) ** 2
            )
        else:
            signal = ((changes.square() - noise) * free).sum(1, keepdim=True) / free.sum().clamp(min=1)
            changes *= signal.clamp(min=0) / (signal.clamp(min=0) + noise).clamp(min=1e-12)
        self.gain, self.centre = (changes[1].exp() * ((spread > 0) | ~free)).float(), centre.float()
        self.offset = (centre + changes[0] * deviation).float()
        return self


def _noise(rows: Tensor) -> Tensor:
    """The sampling variance of each column's standardised mean, and of its log deviation; (2, D)."""
    squares = (rows - rows.mean(0)).square()
    kurtosis = (squares.square().mean(0) / squares.mean(0).square()).nan_to_num(1).clamp(min=1)
    return torch.stack([torch.ones_like(kurtosis), (kurtosis - 1) / 4]) / len(rows)
