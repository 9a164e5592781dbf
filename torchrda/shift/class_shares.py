"""Estimating the target's class shares, and weighing classes."""

from typing import Any

import torch
from torch import Tensor

_HALF_DOUBT = 0.4  # the standard error of a share at which the doubt is one half
_EMPTIED, _ODDS, _LEAST_ODDS = 0.02, 5.0, 0.05
_SURE = 0.8  # the mean confidence below which logits are sharpened


def estimate_class_shares(logits: Tensor, source_shares: Tensor, *, steps: int = 1) -> Tensor:
    """The target's class shares from the source model's `logits` there, by `steps` of Saerens et al.'s EM.

    At convergence, EM would read every error of the source model as a change of shares.
    """
    shares = logits.softmax(1).mean(0)
    for _ in range(steps):
        shares = (logits + (shares / source_shares).log()).softmax(1).mean(0)
    return shares


def missing_classes(logits: Tensor, source_shares: Tensor, trust: float) -> Tensor:
    """Which classes the target seems to lack, by a model's `logits` there, (V,).

    At convergence, EM empties such a class. But it also empties the odd class that the shift has made hard to
    recognise. So the model itself must seldom predict the class: the fewer others are emptied, the more
    seldom. In a small target, chance alone could leave a class out. `trust`, from 0 to 1, scales that limit.
    """
    # From a model that a shift has left unsure, EM would empty many classes that are there.
    logits = logits * (_SURE / logits.softmax(1).amax(1).mean()).clamp(min=1)
    emptied = estimate_class_shares(logits, source_shares, steps=50) < _EMPTIED * source_shares
    seen = (logits.softmax(1).sum(0) + 0.5) / (len(logits) * source_shares + 0.5)
    others = (emptied.sum() - 1) / (len(emptied) - 1)
    limit = (_LEAST_ODDS + _ODDS * others**2).clamp(max=1)
    return emptied & (seen < trust * limit) & (len(logits) * source_shares >= 2)


def share_doubt(error: float, sizes: Tensor, target_rows: int) -> float:
    """How little unlabelled rows pin the target's class shares down, from 0 to 1.

    The shares are seen only through a model. Its rates of error are known from classes of these `sizes`, and
    its predictions from the `target_rows`. Correcting for its errors divides both noises by its skill
    (Youden's J), as in Rogan and Gladen's estimate of prevalence.

    >>> [round(share_doubt(error, torch.tensor([100, 100]), 1000), 2) for error in (0.02, 0.3, 0.5)]
    [0.05, 0.23, 1.0]
    """
    skill = max(1 - error / (1 - 1 / len(sizes)), 0)
    noise = (error * (1 - error) * float((1 / sizes).mean()) + 0.25 / max(target_rows, 1)) ** 0.5
    return noise / (noise + _HALF_DOUBT * skill)


def class_factors(class_weight: Any, classes: list[Any], shares: Tensor) -> Tensor:
    """scikit-learn's `class_weight` as a number for each of the `classes`, which have these `shares`.

    As there, it may name other labels too if it names every class, since a fold may lack a rare one.
    """
    if class_weight == "balanced":
        return 1 / shares.clamp(min=1e-3 / len(shares))
    factors = torch.ones_like(shares)
    # A config's keys are text, and a table's labels may be text or numbers.
    places = {str(label).casefold(): index for index, label in enumerate(classes)}
    named, others = set(), []
    for label, weight in (class_weight or {}).items():
        index = classes.index(label) if label in classes else places.get(str(label).casefold())
        if index is None:
            others.append(label)
        else:
            factors[index] = weight
            named.add(index)
    if others and len(named) < len(classes):
        raise ValueError(
            f"`class_weight` names {others[0]!r}, which is none of the classes {classes[:20]}. Correct it "
            "or, if these rows merely lack that class, give a weight for every class."
        )
    if not factors.any():
        raise ValueError("`class_weight` is 0 for every class. Give at least one a weight above 0.")
    return factors
