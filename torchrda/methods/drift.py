"""Whether a regression's target was measured differently, or only holds other rows.

Both move the columns' means. If the rows are others, the source model is right as it is, and aligning would
remove a true change of the labels. But other rows of the same kind keep the relations between the columns,
and a new instrument breaks them. So the evidence is how far aligning lowers the Mahalanobis distance.
"""

import torch
from torch import Generator, Tensor

from torchrda._pooling import levelled
from torchrda.losses.heads import RidgeHead
from torchrda.shift.findings import Finding, finding
from torchrda.shift.gain_offset import GainOffset
from torchrda.shift.measuring import DECISIVE
from torchrda.space.components import Components

_EVEN_RATIO, _STEEPNESS = 2.2, 8.0  # both readings count equally where aligning divides the distance by 2.2
_COMPONENTS = 64
_LARGEST_TILT = 1.5  # in standard deviations of the predictions


def weigh_drift(
    source: Tensor,
    labels: Tensor,
    weights: Tensor,
    target: Tensor,
    labelled: tuple[Tensor, Tensor] | None,
    generator: Generator,
    *,
    always: bool,
) -> tuple[GainOffset, tuple[Finding, ...]]:
    """The map for dense `target` rows. The model is linear, so it is the weighted mean of both readings."""
    body = (
        Components().to(source.device).fit(source, len(source), "table", generator, labels, most=_COMPONENTS)
    )
    head, rows = RidgeHead().to(source.device), body(source)
    head.start(rows, labels, weights)
    body.clip.fill_(False)

    def whitened(features: Tensor) -> Tensor:
        return (body(features) - head.mean) @ head.whitening

    # The gap between the means is a change of the labels as far as it does not point in other directions too.
    gap, direction = whitened(target).mean(0), torch.nn.functional.normalize(head.weight, dim=0)
    usual = (rows - head.mean) @ head.whitening
    stray = (gap.square().sum() - (gap @ direction).square()) / (usual.var(0, correction=0).sum() - 1).clamp(
        min=1
    )
    tilt = (gap @ direction / (1 + stray)).clamp(-_LARGEST_TILT, _LARGEST_TILT)
    one_class = torch.zeros_like(labels).long()
    tilted = weights * levelled((tilt * (usual @ direction).clamp(-4, 4)).exp(), one_class)
    alignment = GainOffset().match(source, tilted, target, jointly=True)

    raw, aligned = (whitened(x).norm(dim=1).median() + 1e-6 for x in (target, alignment(target)))
    odds = _STEEPNESS * (raw / aligned / _EVEN_RATIO).log()
    if labelled is not None:
        few, truth = labelled
        # Gaussian likelihoods. Aligned rows should err about as the source does; others may err in any way.
        errors = torch.stack([(head(body(x)) - truth).square().mean() for x in (few, alignment(few))])
        least = (head(rows) - labels).square().mean() + 1e-12
        variances = errors.clamp(min=least).minimum(least * errors.new_tensor([torch.inf, 9]))
        odds -= len(few) / 2 * (errors / variances + variances.log()).diff()[0]
    weight = 1.0 if always or odds > DECISIVE else float(odds.sigmoid())
    if odds < -DECISIVE and not always:
        return GainOffset().to(source.device), ()
    alignment.gain = 1 + weight * (alignment.gain - 1)
    alignment.offset = alignment.centre.lerp(alignment.offset, weight)
    return alignment, (finding("drift", weight=weight, distance=aligned / raw),)
