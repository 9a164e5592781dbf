"""Random changes to a batch of images."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

Augmentation = Literal["affine", "crop", "photo"]


def augment(batch: Tensor, kind: str) -> Tensor:
    """Change each image of a batch (N, C, H, W) at random, keeping its shape, type and device.

    Args:
        kind: "affine", for digits and symbols: turn by up to 15°, shear, scale each axis by 0.8 to 1.25 and
            move by up to 7.5%. "crop", for photographs: keep 50% to 100% of the area, and flip half.
            "photo" also changes their colours, as another camera or other light would. Other bands than
            grey or three colours are never mixed, and only get a gain each.
    """
    if kind not in get_args(Augmentation):
        raise ValueError(f"The augmentation must be 'affine', 'crop' or 'photo', but is {kind!r}.")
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
        padding = "zeros" if kind == "affine" and batch.shape[1] in (1, 3) else "border"
        changed = grid_sample(batch.float(), grid, padding_mode=padding, align_corners=False)
        changed = _recoloured(changed) if kind == "photo" else changed
    return (changed if batch.is_floating_point() else changed.round().clamp(0, 255)).to(batch.dtype)


def _recoloured(images: Tensor) -> Tensor:
    """Change saturation by up to 60%, contrast by 40%, brightness by 30% and each channel by 15%."""

    def factors(most: float, channels: int = 1) -> Tensor:
        return images.new_empty(len(images), channels, 1, 1).uniform_(1 - most, 1 + most)

    if images.shape[1] not in (1, 3):
        return images * factors(0.3) * factors(0.15, images.shape[1])
    coloured = images.new_empty(len(images), 1, 1, 1).bernoulli_(0.85)  # the others turn grey
    images = images.mean(1, keepdim=True).lerp(images, coloured * factors(0.6))
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, factors(0.4))
    return images * factors(0.3) * factors(0.15, images.shape[1])
