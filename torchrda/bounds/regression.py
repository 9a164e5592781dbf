"""The certificate of a regressor, for a clipped loss."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from torchrda.bounds._inputs import Array, as_vector, check_not_empty, check_same_rows
from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, Certificate, Scope, check_settings
from torchrda.bounds.groups import as_groups, group_indices
from torchrda.bounds.held_out import HeldOut
from torchrda.bounds.scores import certify_scores


def certify_regression(
    source_predictions: Array,
    source_labels: Array,
    target_predictions: Array,
    *,
    max_loss: float,
    lam: float = DEFAULT_LAM,
    delta: float = DEFAULT_DELTA,
    rows: Scope = "in_hand",
    looks: int = 1,
    source_groups: Array | None = None,
    target_groups: Array | None = None,
) -> Certificate:
    """Bound the target's mean clipped absolute error, min(|prediction − label|, max_loss).

    No finite sample can bound an unbounded loss, hence the clip. Regions are ranges of the prediction.
    See `Certificate` for the assumption and the proof, and `certify` for the other arguments.

    Args:
        source_predictions: (N,), on source rows that the model was not trained on.
        source_labels: (N,).
        target_predictions: (M,).
        max_loss: The clip, in the labels' unit. Choose it without these source rows; twice the standard
            deviation of the training labels suits most tasks.

    >>> import torch
    >>> labels = torch.randn(5000)
    >>> predictions = labels + 0.1 * torch.randn(5000)
    >>> c = certify_regression(predictions[:1000], labels[:1000], predictions[1000:], max_loss=2, lam=0)
    >>> 0.07 < c.estimate < 0.09, 0.08 < c.value < 0.2  # the true error is 0.08
    (True, True)
    """
    settings = check_settings(lam, delta, rows, looks, max_loss)
    source = as_vector(source_predictions, "source_predictions").double()
    target = as_vector(target_predictions, "target_predictions")
    labels = as_vector(source_labels, "source_labels").to(source)
    check_same_rows(source_predictions=source, source_labels=labels)
    check_not_empty(source, target)
    held_out = regressor_held_out(source, labels, max_loss, source_groups)
    return certify_regressor(held_out, target, target_groups, **settings)


def regressor_held_out(
    predictions: Tensor, labels: Tensor, max_loss: float, groups: Array | None = None
) -> HeldOut:
    """From a model's `predictions`, (N,)."""
    predictions, labels = predictions.double(), labels.double()
    losses, guesses = ((each - labels).abs().clamp(max=max_loss) for each in (predictions, labels.median()))
    return HeldOut(predictions, losses, group_indices(groups, len(labels)), float(guesses.mean()))


def certify_regressor(
    source: HeldOut, predictions: Tensor, target_groups: Array | None, **settings: Any
) -> Certificate:
    """`certify_regression`, from the target's `predictions` and from `settings` that have been checked."""
    scores = source.scores, predictions.double()
    groups = as_groups(source.groups, target_groups, len(predictions))
    certificate = certify_scores(source.losses, scores, "prediction", groups=groups, **settings)
    return replace(certificate, loss=loss_name(settings["max_loss"]))


def loss_name(max_loss: float) -> str:
    return f"mean absolute error (clipped at {max_loss:.3g})"
