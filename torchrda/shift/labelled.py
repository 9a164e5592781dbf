"""How much a few labelled target rows count beside the source."""

import torch
from torch import Generator, Tensor

from torchrda.shift.source_model import fit_source_model

_LEAST_WEIGHT = 5.0


def weigh_labelled(rows: Tensor, labels: Tensor, weights: Tensor, generator: Generator) -> Tensor:
    """The weight of each of the `rows`: first the source's, which have `weights`, then the target's.

    The target rows' share of the total becomes the error that a source model makes on them beyond its own and
    beyond chance. With many columns no weight is enough, as a linear rule can learn a few rows by heart and
    still follow the source. So the source gets the weight 0 if it errs more than they do alone, by two
    standard errors.
    """
    count = len(weights)
    few, truth, ones = rows[count:], labels[count:], weights.new_ones(len(rows) - count)
    classes, indices = labels[:count].unique(return_inverse=True)
    model = fit_source_model(rows[:count], indices, weights, generator)
    error = float((classes[model.logits(few).argmax(1)] != truth).float().mean())
    noise = 0.5 / len(few) ** 0.5
    testable = error > 2 * noise and truth.bincount(minlength=int(labels.max()) + 1).min() > 1
    if testable and error > fit_source_model(few, truth, ones, generator).error + 2 * noise:
        return torch.cat([0 * weights, ones])
    share = max(error - model.error - noise, 0)
    return torch.cat([weights, max(share / (1 - share) * count / len(few), _LEAST_WEIGHT) * ones])
