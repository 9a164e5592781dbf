"""Users' arrays as checked tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda._precision import float64_device

Array = Any  # a tensor, a NumPy array or nested lists


def _as_tensor(values: Array, name: str) -> Tensor:
    """`values`, detached, on the device where they are if that has float64."""
    if not isinstance(values, Tensor):
        values = np.asarray(values)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold numbers, but has dtype {values.dtype}.")
        values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    return values.detach().to(float64_device(values.device))


def as_numbers(values: Array, name: str) -> Tensor:
    """`values` as a tensor of finite numbers."""
    values = _as_tensor(values, name)
    if values.is_floating_point() and values.numel() and not torch.stack(values.aminmax()).isfinite().all():
        raise ValueError(f"{name} holds NaN or infinite values, so nothing can be bounded; check the model.")
    return values


def as_vector(values: Array, name: str) -> Tensor:
    """One finite number for each row, (N,). A single column is accepted."""
    values = as_numbers(values, name)
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} must hold one number for each row, but has shape {tuple(values.shape)}.")
    return values


def as_losses(values: Array, max_loss: float) -> Tensor:
    """The loss of each source row, in [0, `max_loss`] up to rounding, (N,)."""
    losses = as_vector(values, "source_losses")
    if (losses < 0).any() or (losses > max_loss * (1 + 1e-6)).any():
        raise ValueError(
            f"source_losses must lie between 0 and max_loss = {max_loss}, but range from {losses.min():.4g} "
            f"to {losses.max():.4g}; clip them at a value chosen in advance."
        )
    return losses


def as_indices(values: Array, name: str, limit: int | None = None) -> Tensor:
    """Whole numbers from 0 up to, but without, `limit`, (N,)."""
    values = as_vector(values, name)
    indices = values.long()
    if (indices != values).any() or (indices < 0).any() or (limit is not None and (indices >= limit).any()):
        allowed = "from 0 upward" if limit is None else f"from 0 to {limit - 1}"
        raise ValueError(f"{name} must be whole numbers {allowed}, not {values.min()} to {values.max()}.")
    return indices


def as_regions(source: Array, target: Array, limit: int | None = None) -> tuple[Tensor, Tensor]:
    """The region of each row of two domains, neither of them empty."""
    regions = as_indices(source, "source_regions", limit), as_indices(target, "target_regions", limit)
    check_not_empty(*regions)
    return regions


def as_logits(values: Array, name: str) -> Tensor:
    """Scores for two or more classes, (N, V). One score for each row is that of class 1 against class 0.

    A score of −∞, the logarithm of a probability of 0, is allowed as long as each row has a finite one.
    """
    logits = _as_tensor(values, name)
    if logits.ndim == 1 or (logits.ndim == 2 and logits.shape[1] == 1):
        logits = logits.reshape(-1, 1)
        if len(logits) > 1 and logits.min() >= 0 and logits.max() <= 1:
            raise ValueError(f"{name} looks like one probability or label a row; give a column per class.")
        logits = torch.cat([0 - logits.clamp(min=0), logits.clamp(max=0)], 1)
    if logits.ndim != 2 or not logits.shape[1]:
        raise ValueError(f"{name} must have shape (rows, classes), but has {tuple(logits.shape)}.")
    as_numbers(logits.amax(1), name)
    return logits


def check_delta(delta: float) -> None:
    """Refuse a δ outside (0, 1)."""
    if not 0 < delta < 1:
        raise ValueError(f"delta, the chance that a bound fails, must be above 0 and below 1, not {delta}.")


def check_same_rows(**tensors: Tensor) -> None:
    """Refuse tensors of different lengths."""
    if len({len(tensor) for tensor in tensors.values()}) > 1:
        lengths = " and ".join(f"{name} has {len(tensor)}" for name, tensor in tensors.items())
        raise ValueError(f"The numbers of rows must agree, but {lengths}.")


def check_not_empty(source: Tensor, target: Tensor) -> None:
    """Refuse an empty domain."""
    if not len(source):
        raise ValueError("There are no held-out source rows; keep some labelled rows out of training.")
    if not len(target):
        raise ValueError("There are no target rows; give the rows whose error is to be bounded.")
