"""A best guess at a classifier's target error. It carries no guarantee."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from torchrda._statistics import best_scale, bias_toward, smoothed_shares, thinned

_NUMBERS = 500_000  # logits of each domain that are looked at
_LEAST_ROWS = 1000


class Calibration(NamedTuple):
    """What the guess needs of the logits of held-out source rows, each taken from its row's largest.

    Attributes:
        scale: The factor, an inverse temperature, that makes them probabilities.
        margin: The median gap between a row's two largest.
        floor: What stands for −∞.
        shares: Of the classes, (V,).
        rows: The number of rows behind the scale.
    """

    scale: float
    margin: float
    floor: float
    shares: Tensor
    rows: int

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor) -> "Calibration":
        shares = smoothed_shares(labels, logits.shape[1])
        labels, (logits, floor) = _sample(labels, logits.shape[1]), _below_largest(logits)
        logits = logits.clamp(min=(floor := floor or -2.0))
        unit = float(-logits.mean()) or 1.0
        # Platt's smoothing keeps the scale finite when no row is wrong.
        loss = partial(cross_entropy, target=labels, label_smoothing=2 / (len(labels) + 2))
        scale = float(best_scale(logits / unit, loss, -1, 2)) / unit
        return cls(scale, _margin(logits), floor, shares, len(labels))

    def rounded(self) -> "Calibration":
        """The margin and the floor each come from one row, so they are cut to two digits and to one."""
        return self._replace(margin=float(f"{self.margin:.2g}"), floor=float(f"{self.floor:.1g}"))


def estimate_error(
    source: Calibration, target: Tensor, predicted: Tensor, *, contradicted: float | None, calibrated: bool
) -> float:
    """The geometric mean of two readings of the `target`'s logits, raised where a reference disagrees.

    Each reading is the mean probability that `predicted` is wrong. The first takes the predicted class
    shares at their word. The second first moves the probabilities to within a standard error of the source's
    shares, and so counts the rows that drifted into another class, as in Lu et al.'s confidence optimal
    transport (NeurIPS 2023).

    Args:
        contradicted: The share of target rows on which a reference predicts another class. A model
            that has one trained on the target, so its margins there are first scaled down to the source's.
        calibrated: Whether the model has calibrated itself on the target. The first reading then keeps that.
    """
    target, floor = _below_largest(target)
    target, shares = target.clamp(min=min(floor, source.floor)), source.shares
    usual, found = source.margin, _margin(target)
    shrunk = target * usual / found if contradicted is not None and found > usual > 0 else target
    scaled = shrunk * source.scale
    noise = (shares * (1 - shares) * (1 / source.rows + 1 / len(target))).sqrt()
    moved, shares = scaled, normalize(scaled.softmax(1).mean(0).clamp(shares - noise, shares + noise), 1, 0)
    for _ in range(3):
        moved = moved + bias_toward(moved, shares)
    predicted = _sample(predicted, len(shares))[:, None]
    first, second = (
        1 - float(each.softmax(1).gather(1, predicted).mean())
        for each in (target if calibrated else scaled, moved)
    )
    guess = (first * second) ** 0.5
    return guess + guess * (1 - guess) * (contradicted or 0)


def _below_largest(logits: Tensor) -> tuple[Tensor, float]:
    """Some rows of the `logits`, less their largest, and twice the lowest of those that is finite."""
    logits = _sample(logits, logits.shape[1]).double()
    logits = logits - logits.amax(1, keepdim=True)
    return logits, 2 * float(logits.nan_to_num(neginf=0).min())


def _margin(logits: Tensor) -> float:
    return float(-logits.topk(2).values[:, 1].median())


def _sample(rows: Tensor, classes: int) -> Tensor:
    """Rows often take turns by class, so they are shuffled before some are picked."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return rows[thinned(order, max(_NUMBERS // classes, _LEAST_ROWS)).to(rows.device)].cpu()
