"""What the solvers refuse."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

from torchrda.functional import check_cell, check_choice, check_lam

Backend = Literal["native", "cvxpylayers"]


def check_settings(*, lam: float, C: float, cell: str, backend: str) -> None:
    check_lam(lam)
    check_cell(cell)
    if not 0 < C < math.inf:
        raise ValueError(f"C must be positive and finite, but is {C}.")
    check_choice("backend", backend, *get_args(Backend))


def check_data(features: Tensor, labels: Tensor, regions: Tensor, target_mass: Tensor) -> None:
    if features.ndim != 2 or not features.numel():
        raise ValueError(f"features must have shape (rows, columns), neither 0, not {tuple(features.shape)}.")
    if not labels.shape == regions.shape == features.shape[:1]:
        raise ValueError(
            f"labels and regions must hold one value for each of the {len(features)} rows, "
            f"but have shapes {tuple(labels.shape)} and {tuple(regions.shape)}."
        )
    if not (features.sum(dtype=torch.float64) + labels.sum(dtype=torch.float64)).isfinite():
        raise ValueError("The features or labels hold NaN or infinity: impute or drop those rows.")
    if target_mass.ndim != 1 or not (target_mass.isfinite() & (target_mass >= 0)).all():
        raise ValueError("target_mass must be a vector of each region's share of the target, at least 0.")
    if regions.is_floating_point() or regions.min() < 0 or regions.max() >= len(target_mass):
        raise ValueError(
            f"regions must be whole numbers from 0 to {len(target_mass) - 1}, which index target_mass, "
            f"but are {regions.dtype} from {regions.min().item()} to {regions.max().item()}."
        )


def check_classes(labels: Tensor, num_classes: int | None) -> None:
    if num_classes is None:
        if (labels.abs() != 1).any():
            raise ValueError("labels must be -1 or +1; for class indices, pass num_classes.")
    elif num_classes < 2:
        raise ValueError(f"num_classes must be at least 2, but is {num_classes}.")
    elif ((labels < 0) | (labels >= num_classes) | (labels != labels.long())).any():
        raise ValueError(f"labels must be class indices from 0 to {num_classes - 1}.")


def check_shares(label_shares: Tensor, shape: tuple[int, int], regions: Tensor, labels: Tensor) -> None:
    if label_shares.shape != shape:
        raise ValueError(
            f"label_shares must have a row for each region and a column for each class, {shape}, "
            f"but has the shape {tuple(label_shares.shape)}."
        )
    if not (label_shares.isfinite().all() and (label_shares[regions, labels] > 0).all()):
        raise ValueError("label_shares must be finite, and above 0 for each label that a region's rows have.")
