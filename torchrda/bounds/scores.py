"""Regions from one score a row, cut at the target's quantiles."""

from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda.bounds.certificate import Certificate, Rows
from torchrda.bounds.limits import Floats
from torchrda.bounds.losses import certify_losses

_FEWEST_RANGES, _MOST_RANGES = 3, 6
_ROWS_A_REGION = 20
_MOST_REGIONS = 30  # each costs about one source error of slack
_FEW_CLASSES = 10
_FEW_VALUES = 20


def cut_points(target_scores: Floats, ranges: int) -> Floats:
    """Edges for regions [edge, next edge). They may not depend on the source rows that certify.

    A value that many rows share gets a region to itself, as does each of only a few distinct values: in a
    wider region the two domains could mix such values differently. Source rows beyond the target's range
    fall into regions that carry no target mass, so they cannot vouch for rows unlike them.
    """
    values, counts = np.unique(target_scores, return_counts=True)
    if len(values) <= min(_FEW_VALUES, len(target_scores) / 2):
        shared = values
    else:
        shared = values[counts >= max(2, len(target_scores) / _FEW_VALUES)]
    quantiles = np.quantile(target_scores, np.arange(ranges) / ranges, method="higher")
    return np.unique(np.concatenate([quantiles, shared, np.nextafter([*shared, values[-1]], np.inf)]))


def certify_scores(
    losses: Tensor,
    scores: tuple[Tensor, Tensor],
    *,
    classes: tuple[Tensor, Tensor] | None = None,
    num_classes: int = 1,
    name: str,
    rows: Rows,
    **settings: Any,
) -> Certificate:
    """Certify `losses` over ranges of the score called `name`, each split by `classes` if those are few.

    Each pair holds the source's values and the target's. The `settings` go to `certify_losses`.
    """
    cutting: Tensor | slice = slice(None)
    counted, count = cutting, len(scores[1])
    if rows == "future" and count > 1:  # the rows that place the edges cannot also measure the mass
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        cutting, counted = order.tensor_split([max(1, count // 4)])
    classes = classes if num_classes <= _FEW_CLASSES else None
    labels = [None] if classes is None else range(num_classes)
    affordable = min(len(losses) // _ROWS_A_REGION, _MOST_REGIONS) // len(labels)
    edges = cut_points(scores[1][cutting].cpu().numpy(), min(max(affordable, _FEWEST_RANGES), _MOST_RANGES))
    regions = [torch.bucketize(part.contiguous(), part.new_tensor(edges), right=True) for part in scores]
    if classes is not None:
        regions = [band * len(labels) + part for band, part in zip(regions, classes, strict=True)]
    certificate = certify_losses(losses, regions[0], regions[1][counted], rows=rows, **settings)
    return replace(certificate, _names=tuple(product(_range_names(name, edges), labels)))


def _range_names(name: str, edges: Floats) -> list[str]:
    inner = (
        f"{name} {low:.3g}" if high == np.nextafter(low, np.inf) else f"{name} {low:.3g} to {high:.3g}"
        for low, high in pairwise(edges)
    )
    return [f"{name} below {edges[0]:.3g}", *inner, f"{name} above {edges[-1]:.3g}"]
