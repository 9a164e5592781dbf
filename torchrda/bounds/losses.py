"""The certificate for any bounded loss, over given regions."""

import numpy as np
import torch

from torchrda.bounds._inputs import Array, as_losses, as_regions, check_same_rows
from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, Certificate, Scope, check_settings

MAX_REGIONS = 10_000


def certify_losses(
    source_losses: Array,
    source_regions: Array,
    target_regions: Array,
    *,
    lam: float = DEFAULT_LAM,
    delta: float = DEFAULT_DELTA,
    rows: Scope = "in_hand",
    looks: int = 1,
    max_loss: float = 1.0,
) -> Certificate:
    """Bound the mean target loss, over regions of your own.

    Neither the model nor the regions may have seen the source rows. For `rows="future"` they may not have
    seen the target rows either. See `Certificate` for the assumption and the proof.

    Args:
        source_losses: The loss of each held-out source row, in [0, `max_loss`], (N,). Give errors as
            booleans, which get the tighter binomial limits.
        source_regions: The region of each of those rows, (N,).
        target_regions: The region of each target row, (M,).
        lam, delta, rows, looks: As in `certify`.
        max_loss: The largest loss that any row can have.

    >>> wrong = torch.arange(1000) % 20 == 0
    >>> certify_losses(wrong, torch.arange(1000) // 500, torch.arange(4000) % 2, lam=0)
    Certificate(value=0.069, estimate=0.05, lam=0.0, delta=0.05, rows='in_hand')
    """
    settings = check_settings(lam, delta, rows, looks, max_loss)
    losses = as_losses(source_losses, max_loss)
    source, target = as_regions(source_regions, target_regions)
    check_same_rows(source_losses=losses, source_regions=source)
    binary, losses = losses.dtype == torch.bool and max_loss == 1, losses.double()
    size = 1 + max(int(source.max()), int(target.max()))
    if size > MAX_REGIONS:
        raise ValueError(f"A region index is {size - 1}; number at most {MAX_REGIONS} regions from 0.")
    source = source.to(losses.device)
    totals = source.bincount((losses / max_loss).clamp(max=1), minlength=size).cpu().numpy()
    counts, target_rows = (each.bincount(minlength=size).cpu().double().numpy() for each in (source, target))
    guess = target_rows @ np.where(counts > 0, totals / counts.clip(min=1), 1) / target_rows.sum()
    return Certificate(
        **settings,
        loss="error rate" if binary else "loss",
        _guess=float(max_loss * guess),
        _source_rows=counts,
        _source_totals=totals,
        _target_rows=target_rows,
        _names=tuple((str(index), None) for index in range(size)),
    )
