"""How much a classifier's flexible model counts in each reading of the target."""

import torch
from torch import Tensor

from torchrda._matrix import pick
from torchrda._statistics import log_shares
from torchrda.methods.flexible import Flexible
from torchrda.shift.measuring import Opinion, Reading, Shift

_CLASS_ROWS = 50  # trees learn little of a class with fewer, so they have less say about it


def with_opinions(shift: Shift, flexible: Flexible, rows: Tensor, given: Tensor | None, own: int) -> Shift:
    """The `shift` of these `rows`, with the opinions of a `flexible` model that learned from the first `own`.

    Its weight is its merit, times the target's nearness, times the source's part of the labelled weight. In
    the plain reading, what the distance takes from trees goes to their scores for the aligned rows, as far
    as those are near. That hedges between the readings, except where the target lies among the source's rows.
    """
    known, every = shift.plain.known, torch.arange(len(rows), device=rows.device)
    scores, others = flexible.scores(rows, given), pick(rows, every[own:])
    flexible.gain = 1 / scores[:own].square().sum(1).mean().sqrt()
    prior = log_shares(known.labels[:own], known.weights[:own] + 1e-12, scores.shape[1])
    merit = float(flexible.merit * known.weights[:own].sum() / known.weights.sum())
    learnt = (known.labels[:own].bincount() / (1 if flexible.own else _CLASS_ROWS)).clamp(max=1).square()

    def nearness(others: Tensor) -> float:
        target = pick(others, every[len(known.rows) :] - own)
        return flexible.nearness(target) if shift.differ else 1.0

    def heard(reading: Reading, read: Tensor, mixed: Tensor, part: float) -> Reading:
        logits = flexible.scale * (mixed - prior) + prior
        return reading._replace(opinion=Opinion(flexible.gain * read, logits, merit * part * learnt, merit))

    near = nearness(others)
    aligned, nearer, part = scores, near, near
    if shift.alignment and not flexible.own:
        others = shift.alignment(others)
        aligned, nearer = torch.cat([scores[:own], flexible.scores(others, None)]), nearness(others)
        part += (1 - near) * nearer
    return shift._replace(
        plain=heard(shift.plain, scores, aligned.lerp(scores, near / part), part),
        aligned=shift.aligned and heard(shift.aligned, aligned, aligned, nearer),
    )
