"""The alignment that stays in a predictor where one linear head cannot serve both domains."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from torchrda._pooling import without_lone_values
from torchrda.functional import ordinary_limits
from torchrda.shift.gain_offset import GainOffset

_MISFIT = 0.1  # what a head for both domains may lose
_SURE = 4.0  # standard deviations


def needs_bridge(alone: Tensor, bridged: Callable[[], Tensor]) -> bool:
    """Whether one head `alone` serves the worse of the domains clearly less well than a `bridged` one.

    Each gives a misfit in both domains, (2,): about a share of the rows, or of a regression's squared error.
    """
    return bool(alone.max() > _MISFIT and alone.max() > bridged().max() + _MISFIT)


class Bridge(GainOffset):
    """Aligns each row, unless it is far more like the source's than the target's rows are.

    That is judged by naive Bayes, with Student's t of three degrees of freedom for each column.
    """

    deviation: Tensor
    limit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("deviation", torch.empty(0))
        self.register_buffer("limit", torch.zeros(()))

    def span(self, alignment: GainOffset, target: Tensor) -> Self:
        """Take over an `alignment` that was fitted to the dense `target`."""
        self.gain, self.centre, self.offset = alignment.gain, alignment.centre, alignment.offset
        mapped = alignment(target)
        deviation = without_lone_values(mapped.clamp(*ordinary_limits(mapped))).std(0, correction=0)
        self.deviation = deviation.where(deviation > 0, torch.inf)
        spread, mean = torch.std_mean(self._source_odds(target, mapped), correction=0)
        self.limit = (mean + _SURE * spread).clamp(min=0)
        return self

    def forward(self, features: Tensor) -> Tensor:
        if not len(self.gain):
            return features
        mapped = super().forward(features := features.to_dense())
        return features.where((self._source_odds(features, mapped) > self.limit)[:, None], mapped)

    def _source_odds(self, rows: Tensor, mapped: Tensor) -> Tensor:
        raw, aligned = ((((x - self.offset) / self.deviation).square() / 3).log1p() for x in (rows, mapped))
        return (2 * (aligned - raw) - self.gain.where(self.gain > 0, 1).log()).sum(1)
