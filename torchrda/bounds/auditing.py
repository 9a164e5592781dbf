"""What a few labelled target rows say about the error, and about λ."""

from dataclasses import dataclass

import torch

from torchrda.bounds._inputs import Array, as_vector, check_delta
from torchrda.bounds.certificate import DEFAULT_DELTA, Certificate
from torchrda.bounds.limits import mean_limit


@dataclass(frozen=True)
class Audit:
    """The result of `audit`.

    Attributes:
        rows: The number of labelled rows.
        error: Their mean loss.
        low, high: The ends of the interval for the target's mean loss.
        delta: The chance that the interval misses.
        smallest_lam: Every λ below it is ruled out, because its bound lies under `low`. A true λ is ruled
            out with probability at most half of `delta` plus the certificate's δ. None without a certificate.
    """

    rows: int
    error: float
    low: float
    high: float
    delta: float
    smallest_lam: float | None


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
    total = float((losses / max_loss).clamp(max=1).sum())
    low = max_loss * (1 - float(mean_limit(count - total, count, delta / 2, binary=binary)))
    high = max_loss * float(mean_limit(total, count, delta / 2, binary=binary))
    smallest_lam = None if certificate is None else certificate.largest_lam(low) or 0.0
    return Audit(count, max_loss * total / count, low, high, delta, smallest_lam)
