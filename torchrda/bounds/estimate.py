"""A best guess at the target error of an adapted model. It carries no guarantee."""

import numpy as np

from torchrda.bounds.limits import Floats


def adapted_estimate(
    source_error: float, own_margins: tuple[Floats, Floats], reference_margins: tuple[Floats, Floats]
) -> float:
    """Count the rows that the model doubts, and of the others the share that it may have talked itself into.

    The first part is average thresholded confidence (Garg et al. 2022) on the model's own margins: the
    threshold has as many source rows under it as the model gets wrong. Training on the target inflates its
    margins, so they are first scaled down to the source's median. The second part is how much more often
    the model contradicts the reference on the target than on the source. Adapting hides its errors there;
    but so it does its successes, and where it mends most of the reference's errors the guess is too high.

    Each pair holds the source's margins and the target's.
    """
    source, target = own_margins
    if np.median(target) > np.median(source) > 0:
        target = target * (np.median(source) / np.median(target))
    threshold = np.quantile(source, source_error, method="inverted_cdf")
    tied = (source_error - np.mean(source < threshold)) / np.mean(source == threshold)
    doubted = np.mean(target < threshold) + tied * np.mean(target == threshold)
    on_source, on_target = (np.mean(margins < 0) for margins in reference_margins)
    return float(doubted + (1 - doubted) * max(0, on_target - on_source))
