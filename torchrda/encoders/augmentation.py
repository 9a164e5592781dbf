"""Random changes to a batch of images."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


def augment(batch: Tensor, kind: str) -> Tensor:
    """Change each image of a batch (N, C, H, W) at random, keeping its shape, type and device.

    Args:
        kind: "affine", for digits and symbols: turn by up to 15°, shear, scale each axis by 0.8 to 1.25 and
            move by up to 7.5%. "crop", for photographs: keep 50% to 100% of the area, and flip half.
    """
    if kind not in ("affine", "crop"):
        raise ValueError(f"The augmentation must be 'affine' or 'crop', but is {kind!r}.")
    if batch.ndim != 4:
        raise ValueError(f"Only images can be augmented, not rows of shape {tuple(batch.shape[1:])}.")
    a, b, c, d, x, y = torch.rand(6, len(batch), device=batch.device) * 2 - 1
    if kind == "affine":
        angle, shear, zoom, stretch = a * math.radians(15), b * 0.15, 1.15**c, 1.087**d
        cos, sin = angle.cos() * zoom, angle.sin() * zoom
        entries = [cos * stretch, shear - sin, x * 0.15, sin, cos / stretch, y * 0.15]
    else:
        width, height = 0.5 ** ((a + 1) / 4), 0.5 ** ((b + 1) / 4)
        zero = torch.zeros_like(a)
        entries = [torch.where(c < 0, -width, width), zero, x * (1 - width), zero, height, y * (1 - height)]
    with torch.autocast(batch.device.type, enabled=False):
        matrices = torch.stack(entries, 1).view(-1, 2, 3).float()
        grid = affine_grid(matrices, [*batch.shape], align_corners=False)
        padding = "zeros" if kind == "affine" else "border"
        changed = grid_sample(batch.float(), grid, padding_mode=padding, align_corners=False)
    return (changed if batch.is_floating_point() else changed.round()).to(batch.dtype)
