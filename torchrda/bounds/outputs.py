"""The certificate of a classifier or a regressor, for callers that serve both."""

from collections.abc import Sequence
from typing import Any

from torchrda.bounds.certificate import Certificate
from torchrda.bounds.classification import certify
from torchrda.bounds.regression import certify_regression


def certify_outputs(
    source: Sequence[Any], labels: Any, target: Sequence[Any], **settings: Any
) -> Certificate:
    """Each domain has the model's outputs, then any reference's. A `max_loss` means regression."""
    if (max_loss := settings.pop("max_loss", None)) is not None:
        return certify_regression(source[0], labels, target[0], max_loss=max_loss, **settings)
    if len(source) > 1:
        settings |= {"reference_source_logits": source[1], "reference_target_logits": target[1]}
    return certify(source[0], labels, target[0], **settings)
