"""A best guess at a classifier's target error. It carries no guarantee."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from torchrda._statistics import best_scale, bias_toward, smoothed_shares, thinned

_NUMBERS = 500_000  # logits of each domain that are looked at
_LEAST_ROWS = 1000


def estimate_error(
    source: Tensor, labels: Tensor, target: Tensor, *, contradicted: float | None, calibrated: bool
) -> float:
    """The geometric mean of two readings of the logits, raised where a reference disagrees.

    Each reading is the mean probability that the prediction is wrong. The first takes the predicted class
    shares at their word. The second first moves the probabilities to within a standard error of the source's
    shares, and so counts the rows that drifted into another class, as in Lu et al.'s confidence optimal
    transport (NeurIPS 2023). A temperature that is fitted to the source makes the logits probabilities.

    Args:
        contradicted: The share of target rows on which a reference predicts another class. A model
            that has one trained on the target, so its margins there are first scaled down to the source's.
        calibrated: Whether the model has calibrated itself on the target. The first reading then keeps that.
    """
    most, count = max(_NUMBERS // source.shape[1], _LEAST_ROWS), source.shape[1]
    shares = smoothed_shares(labels, count)
    source, labels, target = (_sample(each, most) for each in (source, labels, target))
    source, target = (each.double() - each.double().amax(1, keepdim=True) for each in (source, target))
    lowest = min(float(each.nan_to_num(neginf=0).min()) for each in (source, target)) or -1.0
    source, target = (each.clamp(min=2 * lowest) for each in (source, target))  # a probability of 0
    unit = float(-source.mean()) or 1.0
    usual, found = (float(-each.topk(2).values[:, 1].median()) for each in (source, target))
    shrunk = target * usual / found if contradicted is not None and found > usual > 0 else target
    # Platt's smoothing keeps the scale finite when no row is wrong.
    loss = partial(cross_entropy, target=labels, label_smoothing=2 / (len(labels) + 2))
    scaled = shrunk / unit * best_scale(source / unit, loss, -1, 2)
    noise = (shares * (1 - shares) * (1 / len(labels) + 1 / len(target))).sqrt()
    moved, shares = scaled, normalize(scaled.softmax(1).mean(0).clamp(shares - noise, shares + noise), 1, 0)
    for _ in range(3):
        moved = moved + bias_toward(moved, shares)
    predicted = target.argmax(1, keepdim=True)
    first, second = (
        1 - float(each.softmax(1).gather(1, predicted).mean())
        for each in (target if calibrated else scaled, moved)
    )
    guess = (first * second) ** 0.5
    return guess + guess * (1 - guess) * (contradicted or 0)


def _sample(rows: Tensor, most: int) -> Tensor:
    """Rows often take turns by class, so they are shuffled before some are picked."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return rows[thinned(order, most).to(rows.device)].cpu()
