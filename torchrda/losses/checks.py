"""Checks on the arguments of a loss. Those on shapes are free; those on values wait for the device."""

import math

from torch import Tensor

from torchrda.regions import Regions


def check_rows(domain: str, **tensors: Tensor | None) -> None:
    """Refuse arguments of one domain that differ in their number of rows."""
    shapes = {f"{domain}_{name}": tuple(each.shape) for name, each in tensors.items() if each is not None}
    if len({shape[:1] for shape in shapes.values()}) > 1:
        raise ValueError(f"These must have one entry for each {domain} row, but their shapes are {shapes}.")


def check_classes(count: int, labels: Tensor, **by_class: Tensor | None) -> None:
    """Refuse `labels` that are no class indices, and matrices without a column for each class."""
    if labels.ndim != 1 or labels.is_floating_point() or not len(labels):
        raise ValueError("source_labels must be a vector of whole class indices, with at least one row.")
    for name, matrix in by_class.items():
        if matrix is not None and matrix.shape[1:] != (count,):
            raise ValueError(f"{name} needs a column for each of the {count} classes, not {matrix.shape}.")


def check_features(source: Tensor | None, target: Tensor | None) -> None:
    """Refuse features of one domain alone, or of two widths."""
    if (source is None) != (target is None):
        raise ValueError("Pass both source_features and target_features, or neither.")
    if source is not None and target is not None and source.shape[1:] != target.shape[1:]:
        raise ValueError(
            f"The domains' features differ in width: {tuple(source.shape)} and {tuple(target.shape)}. "
            "Take both from the same layer."
        )


def check_finite(**tensors: Tensor | None) -> None:
    """Refuse NaN and infinity."""
    for name, tensor in tensors.items():
        # The sum is the cheap test, but it can overflow.
        if tensor is not None and not math.isfinite(tensor.detach().sum()) and not tensor.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity. Check the inputs, or lower the learning rate.")


def check_indices(name: str, indices: Tensor | None, low: int, count: int) -> None:
    """Refuse indices outside [low, count)."""
    if indices is not None and indices.numel():
        least, most = (int(end) for end in indices.aminmax())
        if least < low or most >= count:
            raise ValueError(
                f"{name} must lie between {low} and {count - 1}, but range from {least} to {most}. "
                "Number them from 0, and check how many the loss was told to expect."
            )


def check_regions(regions: Regions, found: Tensor, rows: int) -> None:
    """Refuse what `regions` gave for so many `rows`, unless it is the index of each one's region."""
    name = f"The results of {type(regions).__name__}.forward"
    if not isinstance(found, Tensor) or found.is_floating_point() or found.shape != (rows,):
        raise ValueError(f"{name} must be a tensor of one int64 index for each row.")
    check_indices(name, found, 0, regions.num_regions)
