"""How much a few labelled target rows count beside the source."""

import torch
from torch import Generator, Tensor

from torchrda.shift.source_model import fit_source_model

_LEAST_WEIGHT = 5.0


def judge_by_labelled(logits: Tensor, classes: Tensor, truth: Tensor) -> tuple[float, float]:
    """The error and the log-likelihood of a model of these `classes`. A tenth of the labels may be wrong."""
    right = classes == truth[:, None]
    chances = 0.9 * (logits.softmax(1) * right).sum(1) + 0.1 / len(classes)
    return float((classes[logits.argmax(1)] != truth).float().mean()), float(chances.log().sum())


def weigh_labelled(
    few: Tensor, labels: Tensor, weights: Tensor, error: float, usual: float, generator: Generator
) -> Tensor:
    """A weight for each of the `labels`: first the source's, which have `weights`, then those of the `few`.

    A source model makes the `error` on these, and the `usual` one on the source.
    The target rows' share of the total becomes the error that a source model makes on them beyond its own and
    beyond chance. With many columns no weight is enough, as a linear rule can learn a few rows by heart and
    still follow the source. So the source gets the weight 0 if it errs more than they do alone, by two
    standard errors.
    """
    count = len(weights)
    truth, ones = labels[count:], weights.new_ones(len(few))
    noise = 0.5 / len(few) ** 0.5
    testable = error > 2 * noise and truth.bincount(minlength=int(labels.max()) + 1).min() > 1
    if testable and error > fit_source_model(few, truth, ones, generator).error + 2 * noise:
        return torch.cat([0 * weights, ones])
    share = max(error - usual - noise, 0)
    return torch.cat([weights, max(share / (1 - share) * count / len(few), _LEAST_WEIGHT) * ones])
