"""Estimating the target's class shares, and weighing classes."""

from typing import Any

import torch
from torch import Tensor


def estimate_class_shares(logits: Tensor, source_shares: Tensor, *, steps: int) -> Tensor:
    """The target's class shares from the source model's `logits` there, by `steps` of Saerens et al.'s EM.

    Each class gets half a row more, so that none is ruled out.
    """
    shares = source_shares
    for _ in range(steps):
        counts = (logits + (shares / source_shares).log()).softmax(1).sum(0) + 0.5
        shares = counts / counts.sum()
    return shares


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
    if not factors[shares > 0].any():
        raise ValueError("`class_weight` is 0 for every class with rows. Give at least one a weight above 0.")
    return factors
