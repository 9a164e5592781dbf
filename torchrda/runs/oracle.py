"""Scores from the target's labels. They are computed last, for benchmarks, and influence nothing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda.bounds import Certificate
from torchrda.data import Domain
from torchrda.data.labels import is_missing, label_indices, label_key
from torchrda.runs.record import Record
from torchrda.runs.scorer import Outputs


def score(record: Record, target: Domain, outputs: Outputs, bound: Certificate) -> dict[str, Any]:
    """The model's scores beside its source-only reference's. Empty if the target has no usable labels.

    Rows without a label, and rows that were also handed over as labelled, are left out. A class that the
    source lacks counts as an error, unless the row gets the run's label for unknown ones.
    """
    if (labels := target.labels) is None:
        return {}
    classes, unknown, seen = record.scorer.classes, record.scorer.unknown, record.seen
    truth = torch.tensor(labels if classes is None else label_indices(labels, classes))
    scored = ~is_missing(labels)
    if seen:
        scored &= ~seen.trained(target, record.scorer.hashes, seen.batch)
    truth = truth[scored]
    if not len(truth) or (classes is not None and (truth < 0).all()):  # folders that are no classes
        return {}
    truth = truth if unknown is None else truth % len(classes or ())
    scores: dict[str, Any] = {"rows": len(truth)}
    models = {"": outputs}
    if record.scorer.has_baseline:
        models["source_only_"] = record.scorer.baseline(outputs)
    for prefix, each in models.items():
        if classes is None:
            found = _errors(each.model[scored], truth, bound)
        else:
            found = _accuracies(each.predicted[scored], truth, labels[scored])
        found |= {} if unknown is None else _open_scores(each.take(scored), truth)
        scores |= {prefix + name: float(value) for name, value in found.items()}
    loss = scores["clipped_error"] if classes is None else 1 - scores["accuracy"]
    return scores | {"bound_holds": loss <= bound.value}


def _accuracies(predicted: Tensor, truth: Tensor, labels: np.ndarray) -> dict[str, Tensor]:
    """In the balanced accuracy each class of the target counts equally, also one that the source lacks."""
    right = (predicted == truth).double()
    classes = torch.tensor(np.unique([label_key(each) for each in labels.tolist()], return_inverse=True)[1])
    recalls = classes.bincount(right) / classes.bincount()
    return {"accuracy": right.mean(), "balanced_accuracy": recalls.mean()}


def _open_scores(outputs: Outputs, truth: Tensor) -> dict[str, Tensor]:
    """The known classes' mean recall, that of the last class, which is "unknown", and their harmonic mean."""
    right, count = (outputs.predicted == truth).double(), outputs.model.shape[1]
    recalls = truth.bincount(right, minlength=count) / truth.bincount(minlength=count)
    known, unknown = recalls[:-1].nanmean(), recalls[-1]
    if not (known + unknown) > 0:  # the target has only one of the two kinds
        return {}
    return {"known_recall": known, "unknown_recall": unknown, "harmonic_mean": 2 / (1 / known + 1 / unknown)}


def _errors(predictions: Tensor, truth: Tensor, bound: Certificate) -> dict[str, Tensor]:
    errors = (predictions - truth).abs()
    return {"rmse": errors.square().mean().sqrt(), "clipped_error": errors.clamp(max=bound.max_loss).mean()}
