"""Regions from one score a row, cut at the target's quantiles."""

from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor

from torchrda.bounds.certificate import UNKNOWN_REGION, Certificate
from torchrda.bounds.edges import cut_points
from torchrda.bounds.groups import Groups
from torchrda.bounds.limits import Floats
from torchrda.bounds.losses import certify_losses

_FEWEST_RANGES, _MOST_RANGES = 2, 6
_ROWS_A_REGION = 30  # held-out ones
_GROUPS_FOR_REGIONS = 40
_MOST_REGIONS = 30  # each costs about one source error of slack
FEW_CLASSES = 10


def certify_scores(
    losses: Tensor,
    scores: tuple[Tensor, Tensor],
    name: str,
    classes: tuple[Tensor, Tensor] | None = None,
    num_classes: int = 1,
    groups: tuple[Groups, Groups | None] | None = None,
    unknown: Tensor | None = None,
    **settings: Any,
) -> Certificate:
    """Certify `losses` over ranges of the score called `name`, split by `classes` if the rows allow.

    Each pair holds the source's values and the target's. The `settings` go to `certify_losses`.
    With `groups`, a whole group has the mean of its rows' scores, and falls into one region. The `unknown`
    target rows have a region of their own.
    """
    fewest, about = _FEWEST_RANGES, None
    units_of = torch.arange(len(scores[1]))  # for each target row, its place among the target's scores
    unknown = torch.zeros(len(units_of), dtype=torch.bool) if unknown is None else unknown.cpu()
    if groups:
        (source, target), fewest, classes = groups, 1, None
        about = {"held_out": len(source.sizes), "source": int(source.sizes.max())}
        about["target"] = int((target or source).sizes.max())
        if target and len(losses) // about["source"] >= _GROUPS_FOR_REGIONS:
            scores, units_of = (source.mean(scores[0])[source.index], target.mean(scores[1])), target.index
        else:
            scores, name = (0 * scores[0].cpu(), 0 * scores[1].cpu()), ""
    cutting = counted = torch.ones(count := len(scores[1]), dtype=torch.bool)
    if settings["rows"] == "future" and count > 1 and name:  # rows that place edges cannot measure the mass
        cutting = torch.randperm(count, generator=torch.Generator().manual_seed(0)).argsort() < max(
            1, count // 4
        )
        counted = ~cutting
    known = cutting & (units_of[~unknown].bincount(minlength=count) > 0)
    cutting = known if known.any() else cutting
    affordable = min(len(losses) // (about["source"] if about else 1) // _ROWS_A_REGION, _MOST_REGIONS)
    classes = classes if num_classes <= min(FEW_CLASSES, affordable // fewest) else None
    labels = [None] if classes is None else range(num_classes)
    ranges = min(max(affordable // len(labels), fewest), _MOST_RANGES)
    edges = cut_points(scores[1].cpu()[cutting].numpy(), ranges)
    regions = [torch.bucketize(part.contiguous(), part.new_tensor(edges), right=True) for part in scores]
    if classes is not None:
        regions = [band * len(labels) + part for band, part in zip(regions, classes, strict=True)]
    names = tuple(product(_range_names(name, edges), labels))
    measured = regions[1].cpu()[units_of].where(~unknown, len(names))[counted[units_of]]
    names += ((UNKNOWN_REGION, None),) * bool((measured == len(names)).any())
    return replace(certify_losses(losses, regions[0], measured, **settings), _names=names, _groups=about)


def _range_names(name: str, edges: Floats) -> list[str]:
    if not name:
        return ["all rows"] * (len(edges) + 1)
    shown = [f"{edge:.3g}" for edge in edges]
    inner = (f"{name} {low}" if low == high else f"{name} {low} to {high}" for low, high in pairwise(shown))
    return [f"{name} below {shown[0]}", *inner, f"{name} above {shown[-1]}"]
