"""What the labels of randomly drawn rows say about the error of all rows, and about a tolerance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torchrda.bounds.limits import Floats, mean_limit
from torchrda.bounds.sequential import betting_limit, count_limit

_GROWTHS = 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 5, 7, 10, 15, 25, 50
_FORESEEN = 3000  # rows


@dataclass(frozen=True)
class Sample:
    """The losses of the drawn rows, in [0, 1] and in the order of the draw. NaN is a row left blank.

    Attributes:
        population: The number of rows that they were drawn from.
        first: The number of rows at the first look.
    """

    losses: Floats
    population: int
    first: int
    delta: float
    binary: bool

    def limits(self, more: Any = ()) -> tuple[float, float]:
        """Each fails with probability at most δ. Each takes a blank row at its worst."""
        losses = np.concatenate([self.losses, more])
        return 1 - self._upper(1 - np.nan_to_num(losses, nan=0)), self._upper(np.nan_to_num(losses, nan=1))

    def more_rows(self, tolerance: float) -> int:
        """About how many more rows would decide, if they err as often as the labelled ones did."""
        count, rate = len(self.losses), float(np.nanmean(self.losses))
        for total in (10 * int(np.ceil(count * growth / 10)) for growth in _GROWTHS):
            if total > min(self.population, max(_FORESEEN, 2 * count)):
                break
            # Errors at even intervals; or, for a regression, the losses so far again and again.
            more = np.diff(np.round(rate * np.arange(total - count + 1)))
            low, high = self.limits(
                more if self.binary else np.resize(self.losses[self.losses >= 0], len(more))
            )
            if not low <= tolerance < high:
                return total - count
        return self.population - count

    def _upper(self, losses: Floats) -> float:
        if self.binary:
            return count_limit(losses, self.population, self.first, self.delta)
        return betting_limit(losses, self.population, self.delta)


def share_interval(
    hits: int, misses: int, maybe_hits: int, maybe_misses: int, delta: float
) -> dict[str, Any]:
    """A share such as a recall, with Clopper and Pearson's interval. Each end takes the maybes at worst."""
    low = 1 - mean_limit(misses + maybe_misses, hits + misses + maybe_misses, delta / 2, binary=True)
    high = mean_limit(hits + maybe_hits, hits + misses + maybe_hits, delta / 2, binary=True)
    value = hits / (hits + misses) if hits + misses else None
    return {"value": value, "low": float(low), "high": float(high), "rows": hits + misses}
