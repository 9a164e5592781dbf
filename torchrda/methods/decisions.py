"""What a frozen classifier decided, as findings."""

import torch
from torch import Tensor

from torchrda.methods.flexible import Flexible
from torchrda.regions.clusters import LearnedRegions
from torchrda.shift.findings import Finding, finding
from torchrda.shift.labelled import Known
from torchrda.shift.measuring import Shift

# These decide what is said, and nothing about the model.
_RISEN = 0.05  # the least rise of a class's share that is worth a sentence
_MISSING, _EXPECTED = 0.08, 3  # under this part of the rows expected of it, if those are so many


def labelled_findings(known: Known, own: int) -> list[Finding]:
    """How much the labelled target rows count. They follow the source's `own` rows."""
    few, share = len(known.labels) - own, known.weights[own:].sum() / known.weights.sum()
    if not few:
        return []
    return [finding("labelled_weight", rows=few, share=share) if share < 1 else finding("source_overruled")]


def flexible_findings(flexible: Flexible, merit: float, weight: float) -> list[Finding]:
    """Its `merit` on labelled rows, and the `weight` that the target leaves it."""
    found = [finding("own_model" if flexible.own else "trees", merit=merit)]
    return found + [finding("far_target", weight=weight)] * (f"{weight:.0%}" != f"{merit:.0%}")


def alignment_findings(shift: Shift, regions: LearnedRegions) -> list[Finding]:
    """How the target was read."""
    if shift.odds == torch.inf:
        return [finding("always_aligned")]
    if not shift.differ:
        return [finding("same_domain")]
    if regions.aligned:
        return [finding("aligned_reading", distance=shift.distance)]
    return [finding("aligning_refuted")] if shift.odds > 0 else []


def shift_findings(
    shift: Shift, regions: LearnedRegions, classes: Tensor, new: float, *, reject: bool, guard: bool
) -> list[Finding]:
    """What was measured, and what followed. `new` is the share of the target in groups of no known class."""
    found = []
    if not len(regions.of_rows):
        return []
    if not guard:
        found += [finding("unguarded")]
    elif shift.differ:
        values = {name: getattr(shift, name) for name in ("differ", "offset", "overlap", "trust")}
        found += [finding("measured", error=shift.plain.model.error, **values)]
    found += alignment_findings(shift, regions)
    if shift.differ:
        mixed = regions.mass @ (regions.labels[:, 0] != regions.labels[:, 1]).to(regions.mass)
        found += [finding("regions", count=len(regions.mass), mixed=mixed)]
    if new:
        found += [finding("new_rejected" if reject else "new_kept", share=new)]
    elif reject:
        found += [finding("none_new")]
    return found + _share_findings(shift, regions, classes) if shift.differ and guard else found


def _share_findings(shift: Shift, regions: LearnedRegions, classes: Tensor) -> list[Finding]:
    """The classes that the regions give hardly a row, and the one that has gained most."""
    before, rows = shift.plain.model.class_shares, len(regions.of_rows)
    after = regions.labels[regions.of_rows, 0].bincount(minlength=len(before)) / rows
    allowed = before if regions.aligned else shift.plain.shares
    missing = (after < _MISSING * before) & (rows * before >= _EXPECTED) & (allowed < before / 2)
    found = [finding("missing_classes", labels=classes[missing].tolist())] if missing.any() else []
    rise, label = (allowed.minimum(after) - before).max(0)
    if rise >= _RISEN:
        shares = {"source": before[label], "target": regions.beliefs[:, label].mean()}
        found += [finding("class_shares", label=classes[label], **shares)]
    return found
