"""Measures of how far two domains lie apart. They are estimates, and guarantee nothing."""

import torch
from torch import Tensor

from torchrda.bounds._inputs import Array, as_indices, as_numbers, as_regions, as_vector, check_same_rows
from torchrda.functional import region_mass

__all__ = ["hdh_divergence", "lipschitzness", "unsupported_mass", "weight_ratio"]

_SAMPLE = 2000
_CHUNK = 4096


def hdh_divergence(source_features: Array, target_features: Array) -> float:
    """Estimate the HΔH divergence of linear models, from 0 (alike) to 1 (separable).

    A ridge classifier learns to tell the domains apart on half of the rows (up to 2,000 of each domain).
    The result is P_T(A) − P_S(A) on the other half, for the half-space A that it calls "target". The
    divergence is a supremum over more sets than that one, so this estimates it from below.
    """
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    source = _as_features(source_features, "source_features")
    target = _as_features(target_features, "target_features")
    if min(len(source), len(target)) < 2 or source.shape[1] != target.shape[1]:
        raise ValueError(
            "The divergence needs two or more rows of equal width from each domain, but the shapes are "
            f"{tuple(source.shape)} and {tuple(target.shape)}."
        )
    (source, source_test), (target, target_test) = (
        rows[_sample(len(rows))].cpu().double().tensor_split(2) for rows in (source, target)
    )
    model = make_pipeline(StandardScaler(), RidgeClassifier(alpha=source.shape[1], class_weight="balanced"))
    model.fit(torch.cat([source, target]).numpy(), [0] * len(source) + [1] * len(target))
    on_source, on_target = (model.predict(rows.numpy()).mean() for rows in (source_test, target_test))
    return max(0.0, float(on_target - on_source))


def weight_ratio(source_regions: Array, target_regions: Array) -> float:
    """The smallest ratio of source mass to target mass among the regions that hold target rows.

    >>> weight_ratio([0, 0, 0, 1], [0, 1])
    0.5
    """
    source, target = _masses(source_regions, target_regions)
    return float((source / target)[target > 0].min())


def unsupported_mass(source_regions: Array, target_regions: Array) -> float:
    """The share of the target rows that lie in regions without source rows.

    >>> unsupported_mass([0, 1], [0, 1, 1, 2])
    0.25
    """
    source, target = _masses(source_regions, target_regions)
    return float(target[source == 0].sum())


def lipschitzness(features: Array, labels: Array, slopes: Array) -> list[float]:
    """The empirical curve of probabilistic Lipschitzness, φ(L) for each L of `slopes`.

    φ(L) is the share of rows that have a row of another label closer than 1/L. It falls quickly where the
    classes are clusters. Up to 2,000 rows are compared with all rows; more rows would find closer
    neighbours, so this estimates φ from below.

    >>> lipschitzness([[0.0], [1.0], [2.0], [5.0]], [0, 0, 1, 1], [0.1, 0.4, 2])
    [1.0, 0.75, 0.0]
    """
    features = _as_features(features, "features").double()
    labels = as_indices(labels, "labels").to(features.device)
    check_same_rows(features=features, labels=labels)
    if not len(features):
        raise ValueError("There are no rows; give the features of some labelled rows.")
    asked = _sample(len(features))
    nearest = features.new_full((len(asked),), torch.inf)
    for rows, row_labels in zip(features.split(_CHUNK), labels.split(_CHUNK), strict=True):
        alike = labels[asked, None] == row_labels
        distances = torch.cdist(features[asked], rows).masked_fill_(alike, torch.inf)
        nearest = nearest.minimum(distances.amin(1))
    return (as_vector(slopes, "slopes").to(nearest)[:, None] * nearest < 1).double().mean(1).tolist()


def _as_features(values: Array, name: str) -> Tensor:
    features = as_numbers(values, name)
    if features.ndim < 2:
        raise ValueError(f"{name} must have shape (rows, features), but has {tuple(features.shape)}.")
    return features.flatten(1)


def _sample(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:_SAMPLE]


def _masses(source_regions: Array, target_regions: Array) -> list[Tensor]:
    source, target = as_regions(source_regions, target_regions)
    names, regions = torch.cat([source, target.to(source.device)]).unique(return_inverse=True)
    return [region_mass(x, len(names), dtype=torch.float64) for x in regions.tensor_split([len(source)])]
