"""How much a few labelled target rows count beside the source."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torchrda.shift.source_model import SourceModel, fit_source_model

_LEAST_WEIGHT = 5.0  # source rows for each labelled target row
_WRONG = 0.1  # the share of labels that may be wrong, so that no single one rules a reading out


class Known(NamedTuple):
    """Labelled rows."""

    rows: Tensor
    labels: Tensor
    weights: Tensor


def join_labelled(
    source: Known, model: SourceModel, few: Tensor, truth: Tensor, generator: Generator, C: float
) -> tuple[Known, SourceModel, float]:
    """The `source` with the `few`, a model of both, and the log-likelihood of the `few` under the `model`.

    The target rows' share of the weight is the error that the source's model makes on them beyond its own and
    beyond chance. With many columns no weight is enough, as a linear rule can learn a few rows by heart and
    still follow the source. So the source gets the weight 0 if it errs more than they do alone, by two
    standard errors.
    """
    if not len(few):
        return source, model, 0.0
    logits, classes, labels = model.logits(few), source.labels.unique(), torch.cat([source.labels, truth])
    chances = (1 - _WRONG) * (logits.softmax(1) * (classes == truth[:, None])).sum(1) + _WRONG / len(classes)
    error, noise = float((classes[logits.argmax(1)] != truth).float().mean()), 0.5 / len(few) ** 0.5
    share, ones = max(error - model.error - noise, 0), source.weights.new_ones(len(few))
    weights = source.weights, max(share / (1 - share) * len(source.rows) / len(few), _LEAST_WEIGHT) * ones
    testable = error > 2 * noise and truth.bincount(minlength=int(labels.max()) + 1).min() > 1
    if testable and error > fit_source_model(few, truth, ones, generator, C=C).error + 2 * noise:
        weights = 0 * source.weights, ones
    known = Known(torch.cat([source.rows, few]), labels, torch.cat(weights))
    kept = known.weights > 0
    model = fit_source_model(known.rows[kept], labels[kept], known.weights[kept], generator, C=C)
    return known, model, float(chances.log().sum())
