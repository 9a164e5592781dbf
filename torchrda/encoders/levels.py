"""The scale of pictures of measurements, which have no black and no white of their own.

The source's *levels* are a low and a high value for each band. Encoders map them to 0 and 1 in every domain.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torch.utils.data import Dataset

from torchrda._pooling import mean_near
from torchrda._precision import FARTHEST
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import thinned
from torchrda.encoders.inputs import kind_of, require_kind, row_shape

Levels = list[list[float]] | None  # (2, bands); None for ordinary images

_NO_DATA = 1e30  # and beyond: writers of floats mark a gap with the lowest number that there is
_ROWS, _PIXELS = 128, 4096  # that are looked at


def is_measured(inputs: Any) -> bool:
    """Whether these are pictures of measurements, and no ordinary images."""
    return kind_of(inputs) == "images" and inputs.bands is not None


def levels_of(source: Any) -> list[list[float]]:
    """For each band, the dark end of a dark picture and the bright end of a bright one.

    Each is a mean over five pictures, and a few wild pictures or pixels do not move it.
    """
    ends = []
    with torch.random.fork_rng(devices=[]):  # a data set may augment its rows
        bands = max(row_shape(source)[0], len(_values(source, 0, 4)))  # an alpha of a TIFF or an array counts
        for row in thinned(torch.arange(len(source)), _ROWS).tolist():
            pixels = _values(source, row, bands).flatten(1).expand(bands, -1)
            pixels = pixels[:, torch.linspace(0, pixels.shape[1] - 1, min(pixels.shape[1], _PIXELS)).long()]
            ends.append(
                pixels.where(pixels.abs() < _NO_DATA, torch.nan).nanquantile(torch.tensor([0.01, 0.99]), 1)
            )
    found = torch.stack(ends, 1).double()
    found[..., found[0].isfinite().sum(0) < min(SUMMARY_ROWS, len(ends))] = torch.nan  # too few to sum up
    low, high = (
        mean_near(values, values.nanquantile(share, 0, keepdim=True))[0].nan_to_num()
        for values, share in zip(found, (0.1, 0.9), strict=True)
    )
    return [low.tolist(), high.where(high > low + 1e-6 * low.abs(), low + low.abs().clamp(min=1)).tolist()]


def measured_levels(source: Any) -> Levels:
    """The levels of pictures of measurements, and None for any other input."""
    return levels_of(source) if is_measured(source) else None


def scaled(batch: Tensor, levels: Levels) -> Tensor:
    """Pictures (N, bands, H, W) as floats of about 0 to 1, without gaps. With no `levels` they stay."""
    if levels is None:
        return batch
    low, high = torch.tensor(levels, device=batch.device)[..., None, None]
    return ((_filled(batch.float(), (low + high) / 2) - low) / (high - low)).clamp(-FARTHEST, FARTHEST)


class MeasuredRows(Dataset[Tensor]):
    """The pictures in their own units, without gaps, and resized to `size`, (H, W)."""

    def __init__(self, inputs: Any, levels: list[list[float]], size: Sequence[int], encoder: str) -> None:
        self.inputs, self.size = inputs, tuple(size)
        self.low, self.high = torch.tensor(levels)[..., None, None]
        self.images = require_kind(inputs, "images", "dataset", encoder=encoder) == "images"
        self.ordinary = self.images and not is_measured(inputs)
        # An image file of 8 bits cannot be in the units of a deeper source, but it has a black and a white.
        shallow = self.ordinary and not (
            inputs.precise or any(isinstance(x, np.ndarray) for x in inputs.items[:1])
        )
        self.stretched = shallow and min(levels[1]) > 255
        if self.stretched:
            warnings.warn(
                "These pictures have 8 bits, and the source's have more. So their black and white are taken "
                "for the source's dark and bright ends, which is a guess. Save both in the same units.",
                stacklevel=2,
            )

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int) -> Tensor:
        values = _values(self.inputs, int(index), bands := len(self.low))
        if self.ordinary and (len(values), bands) == (1, 3):  # grey among colours
            values = values.expand(3, -1, -1)
        if values.ndim != 3 or len(values) != bands:
            raise ValueError(
                f"{self.inputs.named(index) if self.images else 'A row'} has (bands, height, width) = "
                f"{tuple(values.shape)}, but the source's number of bands is {bands}. Give the same bands, "
                "in the same order."
            )
        if self.stretched:
            values = self.low.lerp(self.high, values / 255)
        values = _filled(values, (self.low + self.high) / 2)
        if values.shape[1:] == self.size:
            return values
        return interpolate(values[None], self.size, mode="bicubic", antialias=True)[0]


def _values(inputs: Any, row: int, bands: int) -> Tensor:
    return torch.as_tensor(inputs.values(row, bands) if kind_of(inputs) == "images" else inputs[row]).float()


def _filled(values: Tensor, otherwise: Tensor) -> Tensor:
    """A pixel without data gets the mean of its band in that picture or, if there is none, `otherwise`."""
    known = values.abs() < _NO_DATA
    total, count = (x.sum((-2, -1), keepdim=True) for x in (values.where(known, 0), known.float()))
    return values.where(known, (total / count.clamp(min=1)).where(count > 0, otherwise))
