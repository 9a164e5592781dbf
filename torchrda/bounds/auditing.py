"""What the labels of randomly drawn rows say about the error of all rows, a tolerance, and λ."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from torchrda.bounds._inputs import Array, as_vector, check_delta
from torchrda.bounds.certificate import DEFAULT_DELTA, Certificate
from torchrda.bounds.limits import Floats, mean_limit
from torchrda.bounds.sequential import betting_limit, count_limit

_GROWTHS = 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 5, 7, 10, 15, 25, 50
_FORESEEN = 3000  # rows


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What labelled rows say about a model's error. It assumes only that the labels are right.

    Attributes:
        low, high: Limits on the error rate or, for regression, on the mean clipped absolute error. From
            `audit`, the chance that either is wrong is at most `delta`. From a run, each is wrong with at
            most that chance, however many sheets are audited and whenever that stops.
        error: That of the audited rows, where a blank one counts as wrong.
        rows, blank: The number of audited rows, and of those without a label.
        verdict: Whether the `tolerance` "holds", "fails" or is "undecided". None if there is none.
        more_labels: If it is undecided, about how many more labels would decide. Blank rows come first.
        smallest_lam: Every λ below it is ruled out, because its bound lies under `low`. A true λ is ruled
            out with probability at most half of `delta` plus the certificate's δ. None without a certificate.
    """

    low: float
    high: float
    error: float
    delta: float
    rows: int
    blank: int
    tolerance: float | None
    verdict: Literal["holds", "fails", "undecided"] | None
    more_labels: int | None
    smallest_lam: float | None = None


@dataclass(frozen=True)
class Sample:
    """The losses of the drawn rows, in [0, 1] and in the order of the draw. NaN is a row left blank.

    Attributes:
        population: The number of rows that they were drawn from. Infinitely many allow only one look.
        first: The number of rows at the first look.
        counted: 1 for the rows that the mean is about, such as one class's, and 0 for others. NaN is a blank
            row that may count. By default all rows count.
    """

    losses: Floats
    population: float
    first: int
    delta: float
    binary: bool
    counted: Floats | None = None

    def audit(self, max_loss: float, tolerance: float | None = None) -> Audit:
        """The result, in a unit in which the largest loss is `max_loss`."""
        (low, high), blank = (max_loss * limit for limit in self.limits()), int(self._blank.sum())
        losses, counted = self._at_worst(self.losses)
        verdict: Any = None
        more = None
        if tolerance is not None:
            verdict = "holds" if high <= tolerance else "fails" if low > tolerance else "undecided"
            more = (blank or self.more_rows(tolerance / max_loss)) if verdict == "undecided" else None
        return Audit(
            low=low,
            high=high,
            error=max_loss * float(counted @ losses / max(counted.sum(), 1)),
            delta=self.delta,
            rows=int(counted.sum()),
            blank=blank,
            tolerance=tolerance,
            verdict=verdict,
            more_labels=more,
        )

    def limits(self) -> tuple[float, float]:
        """Each fails with probability at most δ. Each takes a blank row at its worst."""
        return 1 - self._upper(*self._at_worst(1 - self.losses)), self._upper(*self._at_worst(self.losses))

    def more_rows(self, tolerance: float) -> int:
        """About how many more rows would decide, if they err as often as these did. None may be blank."""
        count = len(self.losses)
        for total in (10 * int(np.ceil(count * growth / 10)) for growth in _GROWTHS):
            if total > min(self.population, max(_FORESEEN, 2 * count)):
                break
            # The rows so far again and again or, for the exact limits, errors at even intervals.
            losses = np.resize(self.losses, total)
            if self.binary and self.counted is None:
                losses[count:] = np.diff(np.round(self.losses.mean() * np.arange(total - count + 1)))
            counted = None if self.counted is None else np.resize(self.counted, total)
            low, high = replace(self, losses=losses, counted=counted).limits()
            if not low <= tolerance < high:
                return total - count
        return int(self.population) - count

    @property
    def _blank(self) -> Any:
        return np.isnan(self.losses + (0 if self.counted is None else self.counted))

    def _at_worst(self, losses: Floats) -> tuple[Floats, Floats]:
        """The `losses`, and whether each row counts, with every blank as bad as it can be."""
        losses, counted = np.nan_to_num(losses, nan=1), self.counted
        return losses, np.ones_like(losses) if counted is None else np.where(counted >= 0, counted, losses)

    def _upper(self, losses: Floats, counted: Floats) -> float:
        if self.population == np.inf:
            return float(mean_limit(losses.sum(), len(losses), self.delta / 2, binary=self.binary))
        if self.binary and self.counted is None:
            return count_limit(losses, int(self.population), self.first, self.delta)
        return betting_limit(losses, int(self.population), self.delta, counted)


def audit(losses: Array, certificate: Certificate | None = None, *, delta: float = DEFAULT_DELTA) -> Audit:
    """An interval for the target error from a few labelled target rows. It assumes nothing about the shift.

    The rows must be drawn at random, not picked because they look doubtful, and the model must not have
    seen their labels.

    Args:
        losses: `predictions != labels` for those rows, which gets Clopper and Pearson's interval. For a
            regressor give the absolute errors; they are clipped as in the certificate.
        certificate: If given, the result says which of its λ the labels rule out.
        delta: The chance that the interval may miss.

    >>> result = audit([True] * 5 + [False] * 45)
    >>> round(result.low, 3), round(result.high, 3)
    (0.033, 0.218)
    """
    check_delta(delta)
    losses = as_vector(losses, "losses")
    count, max_loss = len(losses), certificate.max_loss if certificate else 1.0
    if not count:
        raise ValueError("There are no rows to audit; label a few dozen randomly drawn target rows.")
    binary, losses = losses.dtype == torch.bool and max_loss == 1, losses.double()
    if losses.min() < 0 or (certificate is None and losses.max() > 1):
        raise ValueError("losses must be 0 or more; above 1 they need a certificate, to say where to clip.")
    sample = Sample((losses / max_loss).clamp(max=1).cpu().numpy(), np.inf, count, delta, binary)
    result = sample.audit(max_loss)
    return replace(result, smallest_lam=certificate.largest_lam(result.low) or 0.0) if certificate else result


def share_interval(
    hits: int, misses: int, maybe_hits: int, maybe_misses: int, delta: float
) -> dict[str, Any]:
    """A share such as a recall, with Clopper and Pearson's interval. Each end takes the maybes at worst."""
    low = 1 - mean_limit(misses + maybe_misses, hits + misses + maybe_misses, delta / 2, binary=True)
    high = mean_limit(hits + maybe_hits, hits + misses + maybe_hits, delta / 2, binary=True)
    value = hits / (hits + misses) if hits + misses else None
    return {"value": value, "low": float(low), "high": float(high), "rows": hits + misses}
