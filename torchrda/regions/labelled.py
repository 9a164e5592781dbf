"""How much a few labelled target rows count beside the source."""

import torch

from torchrda.regions.logistic import fit_source_model
from torchrda.regions.rounds import Labelled, random_ranks

OVERRULED = (
    "Set the source aside: the labelled target rows predict one another far better than it predicts them. "
    "Check that both domains use the labels alike."
)
_LEAST_WEIGHT = 5.0


def join_labelled(both: Labelled, generator: torch.Generator) -> tuple[Labelled, bool]:
    """The rows to learn from, and whether the source is not among them.

    `both` holds the source's rows and then the labelled target rows, which have no weights yet. Their share
    of the total becomes the error that a source model makes on them beyond its own and beyond chance. With
    many columns no weight is enough, as a linear rule can learn a few rows by heart and still follow the
    source. So the source is dropped if it errs more than they do alone, by two standard errors.
    """
    count = len(both.weights)
    rows, labels = both.rows[count:], both.labels[count:]
    classes, indices = both.labels[:count].unique(return_inverse=True)
    model = fit_source_model(both.rows[:count], indices, both.weights, random_ranks(indices, generator))
    error = float((classes[model.logits(rows).argmax(1)] != labels).float().mean())
    noise, ones = 0.5 / len(rows) ** 0.5, both.weights.new_ones(len(rows))
    if error > 2 * noise and labels.bincount(minlength=int(both.labels.max()) + 1).min() > 1:
        alone = fit_source_model(rows, labels, ones, random_ranks(labels, generator))
        if error > alone.error + 2 * noise:
            return Labelled(rows, labels, ones), True
    share = max(error - model.error - noise, 0)
    weight = max(share / (1 - share) * count / len(rows), _LEAST_WEIGHT)
    return both._replace(weights=torch.cat([both.weights, weight * ones])), False
