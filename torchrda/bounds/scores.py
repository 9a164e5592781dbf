"""Regions from one score a row, cut at the target's quantiles."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from torchrda.bounds.certificate import Certificate, Rows, certify_losses
from torchrda.bounds.limits import Floats

_BINS = 4
_FEW_VALUES = 20


def cut_points(target_scores: Floats) -> Floats:
    """Edges for regions [edge, next edge). They depend on the target alone, as a certificate requires.

    A value that many rows share gets a region to itself, as does each of only a few distinct values: in a
    wider region the two domains could mix such values differently. Source rows beyond the target's range
    fall into regions that carry no target mass, so they cannot vouch for rows unlike them.
    """
    values, counts = np.unique(target_scores, return_counts=True)
    if len(values) <= min(_FEW_VALUES, len(target_scores) / 2):
        shared = values
    else:
        shared = values[counts >= max(2, len(target_scores) / _FEW_VALUES)]
    quantiles = np.quantile(target_scores, np.arange(_BINS) / _BINS, method="higher")
    return np.unique(np.concatenate([quantiles, shared, np.nextafter([*shared, values[-1]], np.inf)]))


def certify_scores(
    losses: Tensor,
    source_scores: Tensor,
    target_scores: Tensor,
    *,
    name: str,
    lam: float,
    delta: float,
    rows: Rows,
    looks: int,
    max_loss: float = 1.0,
) -> Certificate:
    """Certify `losses` over regions of the score called `name`."""
    cutting = counted = target_scores.double()
    if rows == "future" and len(counted) > 1:  # the rows that place the edges cannot also measure the mass
        order = torch.randperm(len(counted), generator=torch.Generator().manual_seed(0)).to(counted.device)
        cutting, counted = counted[order].tensor_split([max(1, len(order) // 4)])
    edges = cut_points(cutting.cpu().numpy())
    source, target = (
        torch.bucketize(scores.contiguous(), scores.new_tensor(edges), right=True)
        for scores in (source_scores.double(), counted)
    )
    certificate = certify_losses(
        losses, source, target, lam=lam, delta=delta, rows=rows, looks=looks, max_loss=max_loss
    )
    inner = (
        f"{name} {low:.3g}" if high == np.nextafter(low, np.inf) else f"{name} {low:.3g} to {high:.3g}"
        for low, high in pairwise(edges)
    )
    outer = f"{name} below {edges[0]:.3g}", f"{name} above {edges[-1]:.3g}"
    return replace(certificate, _descriptions=(outer[0], *inner, outer[1]))
