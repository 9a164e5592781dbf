"""The certificate for any bounded loss, over given regions or over ranges of one score a row."""

from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda.bounds._inputs import Array, as_losses, as_regions, check_same_rows
from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, Certificate, Scope, check_settings
from torchrda.bounds.limits import Floats

MAX_REGIONS = 10_000
Pair = tuple[Tensor, Tensor]  # the source's values and the target's
_FEWEST_RANGES, _MOST_RANGES = 3, 6
_ROWS_A_REGION = 20
_MOST_REGIONS = 30  # each costs about one source error of slack
_FEW_CLASSES = 10
_FEW_VALUES = 20
_ROUNDING = 2e-5  # of a typical score; float32 models differ by about a tenth of that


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


def cut_points(target_scores: Floats, ranges: int) -> Floats:
    """Edges for regions [edge, next edge). They may not depend on the source rows that certify.

    A value that many rows share gets a region to itself, as does each of only a few distinct values: in a
    wider region the two domains could mix such values differently. Source rows beyond the target's range
    fall into regions that carry no target mass, so they cannot vouch for rows unlike them.

    The same row scores a little differently in another batch or on another processor. So values are rounded
    to a fine grid, and each edge keeps a step away from the value that placed it.
    """
    size = np.median(np.abs(target_scores)) or np.abs(target_scores).max() or 1.0
    step = min(_ROUNDING * size, np.ptp(target_scores) / 1000 or np.inf)
    grid = np.round(target_scores / step)
    values, counts = np.unique(grid, return_counts=True)
    if len(values) <= min(_FEW_VALUES, len(grid) / 2):
        shared = values
    else:
        shared = values[counts >= max(2, len(grid) / _FEW_VALUES)]
    quantiles = np.quantile(grid, np.arange(ranges) / ranges, method="higher")
    return step * np.unique(np.concatenate([quantiles - 1, shared - 1, shared + 1, values[-1:] + 1]))


def certify_scores(
    losses: Tensor,
    scores: Pair,
    name: str,
    classes: Pair | None = None,
    num_classes: int = 1,
    **settings: Any,
) -> Certificate:
    """Certify `losses` over ranges of the score called `name`, each split by `classes` if those are few."""
    cutting: Tensor | slice = slice(None)
    counted, count = cutting, len(scores[1])
    if settings["rows"] == "future" and count > 1:  # rows that place the edges cannot also measure the mass
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        cutting, counted = order.tensor_split([max(1, count // 4)])
    classes = classes if num_classes <= _FEW_CLASSES else None
    labels = [None] if classes is None else range(num_classes)
    affordable = min(len(losses) // _ROWS_A_REGION, _MOST_REGIONS) // len(labels)
    edges = cut_points(scores[1][cutting].cpu().numpy(), min(max(affordable, _FEWEST_RANGES), _MOST_RANGES))
    regions = [torch.bucketize(part.contiguous(), part.new_tensor(edges), right=True) for part in scores]
    if classes is not None:
        regions = [band * len(labels) + part for band, part in zip(regions, classes, strict=True)]
    certificate = certify_losses(losses, regions[0], regions[1][counted], **settings)
    return replace(certificate, _names=tuple(product(_range_names(name, edges), labels)))


def _range_names(name: str, edges: Floats) -> list[str]:
    shown = [f"{edge:.3g}" for edge in edges]
    inner = (f"{name} {low}" if low == high else f"{name} {low} to {high}" for low, high in pairwise(shown))
    return [f"{name} below {shown[0]}", *inner, f"{name} above {shown[-1]}"]
